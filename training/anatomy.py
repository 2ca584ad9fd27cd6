"""Make the atlas and the network behind `braincad measure`, from scratch.

    python training/anatomy.py IXI_FOLDER

The folder holds `t1/NAME.nii.gz` and `structures/NAME.nii.gz`, with voxels of 2 mm. Every fifth
head, in the order of their names, is left out for `benchmarks/anatomy.py`. Training takes one
thread, and resumes from its checkpoint. Each step draws from a seed of its own, so a resumed run
gives the same weights as an unbroken one.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from anatomy_network import UNet, backpropagate, export
from anatomy_patches import LabelledHead, make_atlas, random_patch
from threadpoolctl import threadpool_limits

from braincad.segmentation.anatomy_atlas import WEIGHTS_FOLDER, Atlas

STEPS = 9_000
WARM_UP_STEPS = 50
DECAY_SHARE = 0.5  # Of the steps, at the end, over which the learning rate falls to 0.
# In this last share, batch normalisation uses its running statistics, as it will on whole heads.
FROZEN_SHARE = 0.25
MUON_RATE, ADAM_RATE = 0.006, 0.003
# A last stage blurs the patches as a scanner does. Without it, blur reads as larger ventricles.
FINE_TUNING_STEPS = 1_250
FINE_TUNING_RATE = 0.2  # As a share of the rates above. It too falls to 0.
CHECKPOINT_STEPS = 250


def read_heads(folder: Path) -> list[LabelledHead]:
    """Read the training heads, which are all but every fifth."""
    images = sorted((folder / "t1").glob("*.nii.gz"))
    del images[4::5]
    return [LabelledHead.read(image, folder / "structures" / image.name) for image in images]


def train(heads: list[LabelledHead], atlas: Atlas, steps: int, checkpoint: Path) -> UNet:
    """Train the network on three patches a step, of which one holds the deep structures."""
    torch.manual_seed(0)
    network = UNet()
    kernels = [value for name, value in network.named_parameters() if name.endswith("kernel")]
    others = [value for name, value in network.named_parameters() if not name.endswith("kernel")]
    optimisers = [
        torch.optim.Muon(kernels, MUON_RATE, weight_decay=0.05, momentum=0.9),
        torch.optim.AdamW(others, ADAM_RATE, betas=(0.9, 0.99), weight_decay=0.01, fused=True),
    ]
    parts, done = [network, *optimisers], 0
    if checkpoint.exists():
        done, states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    losses = []
    for step in range(done, steps + FINE_TUNING_STEPS):
        rng = np.random.default_rng(step)
        patches = [
            random_patch(
                heads[rng.integers(len(heads))], atlas, rng, deep=deep, fine_tuning=step >= steps
            )
            for deep in (True, False, False)
        ]
        batch = [torch.from_numpy(np.stack(part)) for part in zip(*patches, strict=True)]
        network.train(step < (1 - FROZEN_SHARE) * steps)
        with torch.autocast("cpu", enabled=has_bfloat16):
            outputs = network(*batch[:3])
        network.zero_grad()
        losses.append(backpropagate(outputs, batch[1], *batch[3:]))
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        schedule = min(1, (step + 1) / WARM_UP_STEPS, (steps - step) / (DECAY_SHARE * steps))
        if step >= steps:
            schedule = FINE_TUNING_RATE * (1 - (step - steps) / FINE_TUNING_STEPS)
        for optimiser, rate in zip(optimisers, (MUON_RATE, ADAM_RATE), strict=True):
            optimiser.param_groups[0]["lr"] = rate * schedule
            optimiser.step()

        if (step + 1) % CHECKPOINT_STEPS == 0:
            staged = checkpoint.with_suffix(".new")
            torch.save((step + 1, [part.state_dict() for part in parts]), staged)
            staged.replace(checkpoint)
            mean, minutes = np.mean(losses[-CHECKPOINT_STEPS:]), time.process_time() / 60
            print(f"step {step + 1}: Dice loss {mean:.4f}, {minutes:.1f} CPU-minutes", flush=True)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--out", type=Path, default=WEIGHTS_FOLDER)
    parser.add_argument("--checkpoint", type=Path, default=Path("braincad-training/anatomy.pt"))
    options = parser.parse_args()
    for folder in options.out, options.checkpoint.parent:
        folder.mkdir(parents=True, exist_ok=True)

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Tiny probabilities would otherwise slow every step.
    with threadpool_limits(1):
        heads = read_heads(options.folder)
        atlas = make_atlas(heads)
        network = train(heads, atlas, options.steps, options.checkpoint)
    np.savez_compressed(options.out / "atlas.npz", shares=atlas.shares)
    export(network, options.out / "network.onnx")


if __name__ == "__main__":
    main()
