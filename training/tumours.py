import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from tumours_network import UNet, loss
from tumours_slices import CLASSES, Head, Slice, random_slice

HELD_OUT_FOLD, HELD_OUT_HEADS = 5, 24
STEPS, FINAL_STEPS = 17_000, 2_000
BATCH_SIZE = 16
WARM_UP_STEPS = 50
DECAY_SHARE = 0.6  # Of a stage's steps, at the end, over which the learning rate falls to 0.
MUON_RATE, ADAM_RATE = 0.008, 0.003
FINAL_RATE = 0.25  # As a share of the rates above.
CLASS_WEIGHTS = torch.tensor([0.85, 1.2, 1.2])
CHECKPOINT_STEPS = 500


def train(
    network: UNet,
    slices: list[Slice],
    heads: list[Head],
    steps: range,
    rate: float,
    checkpoint: Path,
) -> None:
    """Run one stage of training, or what is left of it. Each step is its own seed."""
    kernels = [value for name, value in network.named_parameters() if name.endswith("kernel")]
    others = [value for name, value in network.named_parameters() if not name.endswith("kernel")]
    optimisers = [
        torch.optim.Muon(kernels, weight_decay=0.05, momentum=0.9, ns_steps=4),
        torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.01, fused=True),
    ]
    parts, done = [network, *optimisers], 0
    if checkpoint.exists():
        done, states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    by_class = [[each for each in slices if each.label == code] for code in range(len(CLASSES))]
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    compiled, losses = torch.compile(network.train()), []
    for step in range(done, len(steps)):
        rng = np.random.default_rng(steps[step])
        batch = [random_slice(by_class, heads, rng) for _ in range(BATCH_SIZE)]
        images = torch.from_numpy(np.stack([each.image for each in batch]))[:, None]
        masks = torch.from_numpy(np.stack([each.mask for each in batch]))[:, None]
        with torch.autocast("cpu", enabled=has_bfloat16):
            outputs = compiled(images)
        terms = loss(outputs, masks, torch.tensor([each.label for each in batch]), CLASS_WEIGHTS)
        network.zero_grad()
        terms.sum().backward()
        losses.append(terms.detach().numpy())
        left = (len(steps) - step) / (DECAY_SHARE * len(steps))
        for optimiser, peak in zip(optimisers, (MUON_RATE, ADAM_RATE), strict=True):
            optimiser.param_groups[0]["lr"] = peak * rate * min(1, (step + 1) / WARM_UP_STEPS, left)
            optimiser.step()

        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == len(steps):
            staged = checkpoint.with_suffix(".new")
            torch.save((step + 1, [part.state_dict() for part in parts]), staged)
            staged.replace(checkpoint)
            means, minutes = np.mean(losses[-CHECKPOINT_STEPS:], 0), time.process_time() / 60
            print(
                f"step {step + 1}: losses {means.round(3)}, {minutes:.1f} CPU-minutes", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("braincad-training"))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    figshare, ixi = options.data / "figshare-tumours", options.data / "ixi"
    table = pd.read_csv(figshare / "scans.csv")
    volumes = sorted((ixi / "t1").glob("*.nii.gz"))[HELD_OUT_HEADS:]

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Tiny probabilities would otherwise slow every step.
    torch.manual_seed(0)
    network = UNet()
    with threadpool_limits(1):
        heads = [Head.read(path, ixi / "structures" / path.name) for path in volumes]
        slices = [
            Slice.read(figshare / row.image, figshare / row.mask, row.label)
            for row in table.itertuples()
        ]
        four_folds = [slices[at] for at in np.flatnonzero(table["fold"] != HELD_OUT_FOLD)]
        train(network, four_folds, heads, range(STEPS), 1, options.work / "tumours-four-folds.pt")


if __name__ == "__main__":
    main()
