"""Registration of real volumes: python benchmarks/alignment.py DATA [PART]...

The parts are heads, peer, thick, bias, tumours and early_exit.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from braincad.features.wavelets import wavelet_features
from braincad.io.scan import Scan
from braincad.io.source import MaskSource, ScanSource
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor, stack_to_voxels
from braincad.preprocessing.registration import (
    FULL_SEARCH_VERSION,
    Registration,
    RegistrationStatus,
    bias_affine,
    bias_field,
    template,
)
from braincad.preprocessing.resampling import resample
from braincad.preprocessing.template_fit import AffineFitter, Resolution
from braincad.preprocessing.template_search import separation


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def prepared(scan: Scan) -> PreprocessedScan:
    view = PreprocessedScan(scan)
    view.slices(128)
    return view


def cropped(scan: Scan) -> PreprocessedScan:
    return PreprocessedScan(
        scan, known_registration=Registration(RegistrationStatus.NO_MATCH, np.eye(4))
    )


def to_voxels(view: PreprocessedScan) -> np.ndarray:
    return stack_to_voxels(view.scan) @ view.registration.affine


def moved(scan: Scan, rng: np.random.Generator) -> tuple[Scan, np.ndarray]:
    """Turned by 15 degrees and shifted by 20 mm, in a wider field; and its voxels' old places."""
    axis, direction = (each / np.linalg.norm(each) for each in rng.normal(size=(2, 3)))
    turn = Rotation.from_rotvec(15 * axis, degrees=True).as_matrix()
    matrix = turn * scan.spacing / scan.spacing[:, None]
    shape = np.add(scan.shape, 30)
    shift = np.divide(scan.shape, 2) - matrix @ (shape / 2) + 20 * direction / scan.spacing
    voxels = ndimage.affine_transform(scan.voxels[0], matrix, shift, tuple(shape))
    return replace(scan, voxels=voxels[None]), from_matvec(matrix, shift)


def shaded(scan: Scan) -> Scan:
    """Under a gain that runs from 0.7 to 1.4 along each axis."""
    ramps = np.ix_(*(np.linspace(-0.35, 0.35, length, dtype=np.float32) for length in scan.shape))
    return replace(scan, voxels=scan.voxels * np.exp(sum(ramps)))


def change(before: list[PreprocessedScan], after: list[PreprocessedScan]) -> str:
    """How far each head's features move, as a share of the distance to the nearest other head."""
    rows = [
        [wavelet_features(view, level=3, envelope=0)[:22].ravel() for view in views]
        for views in (before, after)
    ]
    others = np.sort(cdist(rows[0], rows[0]))[:, 1]
    shares = cdist(*rows).diagonal() / others
    return f"{np.median(shares):.0%} (worst {shares.max():.0%})"


def read_heads(data: Path) -> tuple[list[Scan], tuple[Scan, ...], tuple[np.ndarray, ...]]:
    scans = [ScanSource((path,)).read() for path in sorted(data.glob("formats/ixi-t1/*.nii.gz"))]
    rng = np.random.default_rng(0)
    return scans, *zip(*(moved(scan, rng) for scan in scans), strict=True)


def heads(data: Path) -> None:
    scans, turned, _ = read_heads(data)
    views, seconds = zip(*(timed(prepared, scan) for scan in scans), strict=True)
    aligned = sum(not view.registration.failed for view in views)
    print(f"{aligned} of {len(views)} heads aligned; CPU s to standard slices: ", end="")
    print(f"median {np.median(seconds):.1f}, first {seconds[0]:.1f}\n")
    print("| Change in `dwt` features | Aligned | Only cropped |\n|---|---|---|")
    for name, others in ("15° and 20 mm", turned), ("Shading", list(map(shaded, scans))):
        crops = change(list(map(cropped, scans)), list(map(cropped, others)))
        print(f"| {name} | {change(views, list(map(PreprocessedScan, others)))} | {crops} |")


def peer(data: Path) -> None:
    from peers.simple_itk import TEMPLATE, itk_affine

    scans, turned, places = (part[:3] for part in read_heads(data))
    fixed = TEMPLATE.get_fdata()
    brain = fixed > 0.2
    prepared(scans[0])  # loads our template, as the import did the peer's
    print("| Registration | CPU s | Correlation with the template | mm apart once moved |")
    print("|---|---|---|---|")
    for name, fit in (
        ("braincad", lambda s: to_voxels(PreprocessedScan(s))),
        ("SimpleITK", itk_affine),
    ):
        results = []
        for scan, other, back in zip(scans, turned, places, strict=True):
            affine, seconds = timed(fit, scan)
            values = resample(scan.voxels[0], affine @ TEMPLATE.affine, fixed.shape)[brain]
            correlation = np.corrcoef(values, fixed[brain])[0, 1]
            results.append([seconds, correlation, separation(affine, back @ fit(other))])
        print("| {} | {:.1f} | {:.2f} | {:.2f} |".format(name, *np.median(results, axis=0)))


def thick(data: Path) -> None:
    """Both fits are judged by braincad's match, for want of a reference."""
    from peers.simple_itk import itk_affine

    matches: dict[str, list[float]] = {"braincad": [], "SimpleITK": []}
    for path in sorted(data.glob("lgg/*_flair.nii.gz"))[::9]:
        view = PreprocessedScan(ScanSource((path,)).read())
        voxels = (view.scan.voxels[0] / view.first_contrast[1].median).clip(0, 1.4)
        for name, affine in ("braincad", to_voxels(view)), ("SimpleITK", itk_affine(view.scan)):
            judge = AffineFitter(voxels, affine, Resolution(2, 2), aspect=1)
            matches[name].append(judge.refine(affine, 0).match)
    print("| Registration | Match on every ninth lgg volume |\n|---|---|")
    for name, values in matches.items():
        print(f"| {name} | {', '.join(f'{value:.2f}' for value in values)} |")


def bias(data: Path) -> None:
    from peers.simple_itk import itk_bias

    atlas, results = template(), []
    brain, white = atlas.outside < 0, atlas.white > 0.95

    def ours(voxels: np.ndarray, _: np.ndarray) -> np.ndarray:
        field = bias_field(voxels, np.linalg.inv(atlas.affine))
        return resample(field, np.linalg.solve(bias_affine(), atlas.affine), voxels.shape)

    for path in sorted(data.glob("formats/ixi-t1/*.nii.gz"))[-3:]:
        view = PreprocessedScan(ScanSource((path,)).read())
        voxels = resample(view.scan.voxels[0], to_voxels(view) @ atlas.affine, brain.shape)
        voxels /= np.median(voxels[brain])
        results.append([])
        for correct in (lambda each, _: np.ones_like(each)), ours, itk_bias:
            gain, seconds = timed(correct, voxels, brain)
            values = voxels[white] / gain[white]
            results[-1].append([seconds, values.std() / values.mean()])
    print("| Bias correction | CPU s | Variation of white matter |\n|---|---|---|")
    for name, row in zip(("None", "braincad", "N4"), np.median(results, axis=0), strict=True):
        print(f"| {name} | {row[0]:.2f} | {row[1]:.1%} |")


def tumours(data: Path) -> None:
    paths, results = sorted(data.glob("lgg/*_flair.nii.gz")), []
    for path in paths:
        scan = ScanSource((path,)).read()
        view, seconds = timed(prepared, scan)
        if view.registration.failed:
            print(f"Flagged: {path.name}")
            continue
        mask = MaskSource((path.with_name(path.name.replace("flair", "mask")),)).read(scan).voxels
        after, before = view.slices(192)[:, 0], view.from_scan_grid(scan.voxels[0], 192)
        lesion, brain = view.from_scan_grid(mask, 192) > 0.5, after > 0
        kept = view.on_scan_grid(brain)[mask].mean()
        rest = ndimage.binary_erosion(brain, np.ones((1, 7, 7))) & ~lesion
        ratios = [np.median(each[lesion]) / np.median(each[rest]) for each in (after, before)]
        results.append([seconds, kept, ratios[0] / ratios[1], ratios[1], ratios[0]])
    print(f"{len(results)} of {len(paths)} volumes aligned\n\n| | Median | Least | Most |")
    print("|---|---|---|---|")
    names = "CPU s", "Share of the tumour in the mask", "Tumour over brain: after / before"
    for name, values in zip((*names, "before", "after"), np.transpose(results), strict=True):
        print(f"| {name} | {np.median(values):.2f} | {values.min():.2f} | {values.max():.2f} |")


def early_exit(data: Path) -> None:
    """The early exit against the search from every start, which the models of 0.2.0 keep."""
    brain = apply_affine(template().affine, np.argwhere(template().outside < 0)[::20])
    searches = [Preprocessor(registration_version=FULL_SEARCH_VERSION + step) for step in (0, 1)]
    print("| Set | Same status | Median CPU s: full, early | Largest mm apart: median, most |")
    print("|---|---|---|---|")
    for pattern in "lgg/*_flair.nii.gz", "formats/ixi-t1/*.nii.gz":
        results = []
        for path in sorted(data.glob(pattern)):
            scan = ScanSource((path,)).read()
            views = [PreprocessedScan(scan, each) for each in searches]
            (full, slow), (early, quick) = (timed(getattr, view, "registration") for view in views)
            shifts = apply_affine(np.linalg.solve(full.affine, early.affine), brain) - brain
            largest = np.linalg.norm(shifts, axis=1).max()
            results.append([full.status is early.status, slow, quick, largest])
        same, slow, quick, largest = np.transpose(results)
        print(
            f"| {pattern} | {same.sum():.0f} of {len(same)} | {np.median(slow):.2f}, "
            f"{np.median(quick):.2f} | {np.median(largest):.3f}, {largest.max():.2f} |"
        )


if __name__ == "__main__":
    for part in heads, peer, thick, bias, tumours, early_exit:
        if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            part(Path(sys.argv[1]))
            print()
