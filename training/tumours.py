"""Make the ready-trained model `tumours`, from scratch.

    python training/tumours.py DATA

`DATA` holds `figshare-tumours/`, `ixi/` and `other-hospitals/`, as docs/benchmarks.md describes
them. The last is only scored, so that the model can state how it did there. The networks are first
trained on four folds of figshare, and saved as a model of its own for `benchmarks/tumours.py` to
score on the fifth. A short last stage on all five folds then gives the model that ships.

Training takes one thread and a C++ compiler, and resumes from its checkpoints. Each step draws
from a seed of its own, so a resumed run gives the same weights as an unbroken one.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from tumours_network import UNet, export, loss
from tumours_slices import (
    CLASS_SHARES,
    CLASSES,
    PASTED_SHARES,
    SHARES,
    SIZE,
    Head,
    Slice,
    random_rois,
    random_slice,
)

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
from braincad.segmentation.tumours import INPUT_SIZE, ROI_SIZE

HELD_OUT_FOLD = 5
HELD_OUT_HEADS = 24  # The first of IXI, in the order of their names.
DETECTOR_WIDTHS, SEGMENTER_WIDTHS = (32, 96, 160, 192), (32, 64, 96, 128)
BATCH_SIZE, ROI_SLICES = 16, 12  # The slices in each step of the detector, and of the segmenter.
WARM_UP_STEPS = 50
DECAY_SHARE = 0.6  # Of a stage's steps, at the end, over which the learning rate falls to 0.
MUON_RATE, ADAM_RATE = 0.008, 0.003
CLASS_WEIGHTS = torch.tensor([0.85, 1.2, 1.2])
CHECKPOINT_STEPS = 500

# The logit of presence above which a slice has a tumour. It was chosen on other-hospitals, where
# about as many tumours are then found as other slices are cleared.
THRESHOLD = 2.5


class Stage(NamedTuple):
    """A stage of training. Its steps are numbered on from the stage before, as they are seeds."""

    name: str
    detector_steps: range
    segmenter_steps: range
    rate: float  # As a share of the learning rates.


FOUR_FOLDS = Stage("four-folds", range(13_000), range(20_000, 31_000), 1)
ALL_FOLDS = Stage("all-folds", range(13_000, 14_500), range(31_000, 32_200), 0.25)


def train_both(
    networks: tuple[UNet, UNet], slices: list[Slice], heads: list[Head], stage: Stage, work: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Train the detector and then the segmenter for a stage, and give both in ONNX form."""
    detector, segmenter = networks
    by_class = [[each for each in slices if each.label == code] for code in range(len(CLASSES))]

    def whole(rng: np.random.Generator) -> list[Slice]:
        return [random_slice(by_class, heads, INPUT_SIZE, rng) for _ in range(BATCH_SIZE)]

    train(detector, whole, stage.detector_steps, stage.rate, work / f"detector-{stage.name}.pt")
    exported = export(detector, INPUT_SIZE)
    onnx = exported.tobytes()

    def rois(rng: np.random.Generator) -> list[Slice]:
        drawn = [random_slice(by_class, heads, SIZE, rng) for _ in range(ROI_SLICES)]
        return [roi for each in drawn for roi in random_rois(each, onnx, rng)]

    train(segmenter, rois, stage.segmenter_steps, stage.rate, work / f"segmenter-{stage.name}.pt")
    return exported, export(segmenter, ROI_SIZE)


def train(
    network: UNet,
    draw: Callable[[np.random.Generator], list[Slice]],
    steps: range,
    rate: float,
    checkpoint: Path,
) -> None:
    """Run one stage of training, or what is left of it. Each step seeds its own batch's `draw`."""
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

    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    compiled, losses = torch.compile(network.train()), []
    for step in range(done, len(steps)):
        batch = draw(np.random.default_rng(steps[step]))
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


def training_priors() -> np.ndarray:
    """Give each class's weight in the loss. The model divides by it, to favour no class."""
    drawn = SHARES[0] * np.array(CLASS_SHARES) + SHARES[3] * np.array(PASTED_SHARES)
    return drawn * CLASS_WEIGHTS.numpy()


def make_model(
    networks: tuple[np.ndarray, np.ndarray], slices: pd.DataFrame, volumes: list[Path]
) -> Model:
    """Wrap the networks as a model that knows the `slices` and `volumes` of their training."""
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
        fitted=FittedTumours(*networks, THRESHOLD, Softmax(1.0, -np.log(training_priors()))),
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
    networks = UNet(DETECTOR_WIDTHS), UNet(SEGMENTER_WIDTHS)
    for stage, rows in (FOUR_FOLDS, table[table["fold"] != HELD_OUT_FOLD]), (ALL_FOLDS, table):
        with threadpool_limits(1):
            trained = train_both(networks, [slices[at] for at in rows.index], heads, stage, work)
        model = make_model(trained, rows, volumes)
        model.save(work / f"tumours-{stage.name}.braincad")
    with_outside_scores(model, data / "other-hospitals/scans.csv").save(options.out)


if __name__ == "__main__":
    main()
