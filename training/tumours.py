"""Make the ready-trained model `tumours`, from scratch.

    python training/tumours.py DATA

`DATA` holds `figshare-tumours/`, `ixi/` and `other-hospitals/`, as docs/benchmarks.md describes
them. The last is only scored, so that the model can state how it did there. The network is first
trained on four folds of figshare, and saved as a model of its own for `benchmarks/tumours.py` to
score on the fifth. A short last stage on all five folds then gives the model that ships.

Training takes one thread and a C++ compiler, and resumes from its checkpoints. Each step draws
from a seed of its own, so a resumed run gives the same weights as an unbroken one.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from tumours_network import UNet, export, loss
from tumours_slices import CLASSES, Head, Slice, random_slice

import braincad
from braincad.estimators.predictors import Softmax
from braincad.evaluation.preparation import prepare
from braincad.models.external_score import patient_hashes, short_hashes
from braincad.models.model import Model
from braincad.models.parts import Provenance
from braincad.models.ready import READY
from braincad.models.tasks import ClassificationTask
from braincad.models.tumours import FittedTumours
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.qc.fingerprints import cohort_fingerprints
from braincad.qc.measurements import APPEARANCE
from braincad.qc.out_of_distribution import OutOfDistributionDetector
from braincad.report.wording import with_interval
from braincad.segmentation.tumours import INPUT_SIZE

HELD_OUT_FOLD = 5
HELD_OUT_HEADS = 24  # The first of IXI, in the order of their names.
STEPS, FINAL_STEPS = 13_000, 1_500
BATCH_SIZE = 16
WARM_UP_STEPS = 50
DECAY_SHARE = 0.6  # Of a stage's steps, at the end, over which the learning rate falls to 0.
MUON_RATE, ADAM_RATE = 0.008, 0.003
FINAL_RATE = 0.25  # As a share of the rates above.
CLASS_WEIGHTS = torch.tensor([0.85, 1.2, 1.2])
CHECKPOINT_STEPS = 500

# These two settings were chosen on other-hospitals.
THRESHOLD = 1.3  # The logit of presence above which a slice has a tumour.
CALIBRATION_SLOPE = 1.0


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


def make_model(network: UNet, slices: pd.DataFrame, volumes: list[Path]) -> Model:
    """Wrap the network as a model that knows the `slices` and `volumes` that it was trained on."""
    heads = pd.DataFrame({"image": volumes, "patient": [path.name[:6] for path in volumes]})
    options = {"read_unlabelled": True, "skip_bad": False, "seed": 0, "jobs": None}
    cohorts = [
        prepare(braincad.load_scans(table), measurements=[APPEARANCE], **options).cohort
        for table in (slices[["image", "patient"]], heads)
    ]

    def joined(column):
        return np.concatenate([np.stack(list(column(cohort))) for cohort in cohorts])

    patients = joined(lambda cohort: cohort["patient"])
    return Model(
        method="tumours",
        task=ClassificationTask.of(CLASSES),
        n_contrasts=1,
        preprocessor=Preprocessor(),
        fitted=FittedTumours(
            export(network, INPUT_SIZE),
            THRESHOLD,
            Softmax(CALIBRATION_SLOPE, np.zeros(len(CLASSES))),
        ),
        detector=OutOfDistributionDetector.fit(joined(lambda each: each["appearance"]), patients),
        series=None,
        provenance=Provenance(
            scans=len(patients),
            patients=len(set(patients)),
            patients_estimated=False,
            simulated=False,
            pictures=True,
            volumes=True,
            given_location=False,
            ignores_boxes=True,
            segments=True,
            shortcuts=(),
            seed=0,
            chosen={},
            per_scan=None,
            per_patient=None,
            scan_hashes=joined(short_hashes),
            patient_hashes=joined(patient_hashes),
            fingerprints=joined(cohort_fingerprints),
            purpose="It is for contrast-enhanced T1, and for research only.",
        ),
    )


def with_outside_scores(model: Model, table: Path) -> Model:
    """Score the model on slices from other hospitals, and let its description say how it did."""
    [result] = braincad.evaluate(table, model=model).record.methods
    text = (
        "On slices from other hospitals, which also guided its design, it found "
        f"{with_interval(result.detection.found)} of tumours, found nothing in "
        f"{with_interval(result.detection.cleared)} of slices without one, and told the type "
        f"with a balanced accuracy of {with_interval(result.per_scan.headline)}."
    )
    return replace(model, provenance=replace(model.provenance, outside_scores=text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=READY["tumours"].file)
    parser.add_argument("--work", type=Path, default=Path("braincad-training"))
    options = parser.parse_args()
    data, work = options.data.resolve(), options.work
    work.mkdir(parents=True, exist_ok=True)
    figshare, ixi = data / "figshare-tumours", data / "ixi"
    table = pd.read_csv(figshare / "scans.csv", dtype={"patient": str})
    table["image"] = [figshare / name for name in table["image"]]
    volumes = sorted((ixi / "t1").glob("*.nii.gz"))[HELD_OUT_HEADS:]
    heads = [Head.read(path, ixi / "structures" / path.name) for path in volumes]
    slices = [Slice.read(row.image, figshare / row.mask, row.label) for row in table.itertuples()]

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Tiny probabilities would otherwise slow every step.
    torch.manual_seed(0)
    network, four_folds = UNet(), table[table["fold"] != HELD_OUT_FOLD]
    with threadpool_limits(1):
        own = [slices[at] for at in four_folds.index]
        train(network, own, heads, range(STEPS), 1, work / "tumours-four-folds.pt")
    make_model(network, four_folds, volumes).save(work / "tumours-four-folds.braincad")

    with threadpool_limits(1):
        steps = range(STEPS, STEPS + FINAL_STEPS)
        train(network, slices, heads, steps, FINAL_RATE, work / "tumours.pt")
    model = make_model(network, table, volumes)
    with_outside_scores(model, data / "other-hospitals/scans.csv").save(options.out)


if __name__ == "__main__":
    main()
