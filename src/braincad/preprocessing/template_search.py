"""Find the template in a volume of any contrast: try several starts, refine the best, and judge it.

`template_fit` takes each start to the nearest optimum. Nothing is sampled at random.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from braincad.preprocessing.field_of_view import (
    cut_faces,
    depth_below_cut,
    guess_spacing,
    max_coverage,
    neck_slices,
)
from braincad.preprocessing.head import Contrast, Head, find_head
from braincad.preprocessing.registration import (
    CENTRE,
    Registration,
    RegistrationStatus,
    bias_field,
    correct_bias,
)
from braincad.preprocessing.resampling import finer, grid
from braincad.preprocessing.template_fit import AffineFit, AffineFitter, Resolution, sample_template

_COARSE, _MEDIUM, _FINE = Resolution(4, 5), Resolution(2.5, 3), Resolution(2, 2)
_FINE_WITHOUT_SCALP = Resolution(2, 2, margin=4)
_MAX_CANDIDATES = 8  # Coarse fits that are refined further.
_VOXELS_ACROSS = 70  # A head with at least twice as many along an axis is downsampled.
# Times typical tissue. Fat and bright tumours would steer the fit. If they still do, the second
# limit gives up some of the brain's contrast to be rid of them.
_INTENSITY_LIMITS = (1.4, 1.1)

# What is accepted as a head, and as a fit. Phantoms match by up to 0.05, and heads with huge
# tumours by 0.09 or more.
_MIN_HEAD_VOXELS, _MIN_HEAD_MM = (20, 20, 8), 70
_MIN_MATCH, _MIN_SURFACE_MATCH, _MIN_COVERAGE = 0.08, 0.25, 0.1
_DOUBTFUL_MATCH = 0.2  # Below it, the template is also tried in other orientations.
_CLEAR_MATCH, _CLEAR_COVERAGE = 0.25, 0.7  # Further starts do not better such a coarse fit.
_MIN_RETRY_MATCH = 0.15  # Each further search is another chance of a false match.
_AGREEMENT_MM = 10  # Two searches that end this near each other have both found the brain.
_MAX_HEAD_HEIGHT_MM, _MAX_HEAD_ASPECT = 260, 1.1  # More height, or width over length, is a body.
_MIN_ROTATED_MM = 40  # A rotated fit that ends nearer than this has only rotated back.
_SAME_FIT_MM = 4.0  # Closer fits count as one, as do the usual versions of MNI space.
_LANDMARKS = CENTRE + 60 * np.vstack([np.eye(3), -np.eye(3)])

# The anatomy and the guesses from which the starting affines are made.
_TISSUE_THRESHOLD = 0.4  # Times typical tissue.
_BRAIN_WIDTH_MM = 140
_BRAIN_SPAN_MM = 160  # The geometric mean of its width and length.
_BRAIN_TOP_MM = 70  # Above its centre.
_VAULT_MM = 90  # So much of the top of the head lies above the face, neck and shoulders.
_HEAD_HEIGHTS_MM = (150, 185, 220)  # What a file may hold, if its slice gap is wrong or unknown.
_SCALP_MM = (0, 14, 24)  # With the skull: stripped, thin or thick.
_PITCHES = np.radians([-12, 4, 20])
_USUAL_SCALE = 0.92  # Of a brain, relative to the template.
_BEYOND_CUT_MM = (-40, -15, 10, 35)  # Where the brain's centre may lie.


def find_template(
    contrasts: Sequence[Contrast], affine: np.ndarray, *, in_mm: bool, early_exit: bool = False
) -> Registration:
    """Register a volume as a whole or, failing that, without its neck or as a part of a head.

    `affine` takes the (column, row, slice) of the `contrasts` to RAS coordinates, which are
    millimetres if `in_mm`. With `early_exit`, the first search ends as soon as a few starts agree
    on a good fit. That is the fit that all starts would lead to, to within a millimetre.
    """
    extent, spacing = _extent(contrasts[0]), np.linalg.norm(affine[:3, :3], axis=0)
    size_mm = extent * (spacing if in_mm else guess_spacing(extent))
    if size_mm[:2].max() < _MIN_HEAD_MM:
        return Registration(RegistrationStatus.TOO_SMALL, np.eye(4), coverage=1.0)
    found = _register(contrasts, affine, (), early_exit)
    is_weak = not found.failed and found.match < _DOUBTFUL_MATCH
    if found.status is RegistrationStatus.NO_MATCH or (is_weak and _shows_body(found, extent)):
        found = _retry(found, contrasts, affine, in_mm=in_mm)
    if not found.failed:
        return found
    cut = depth_below_cut(contrasts[0], spacing[::-1]) if in_mm else None
    return replace(found, coverage=max_coverage(size_mm[::-1], cut))


def separation(first: np.ndarray, second: np.ndarray) -> float:
    """Measure the mean distance in mm, at the brain's surface, between two affines from MNI."""
    moved = apply_affine(np.linalg.solve(first, second), _LANDMARKS)
    return float(np.linalg.norm(moved - _LANDMARKS, axis=1).mean())


def _extent(contrast: Contrast) -> np.ndarray:
    """Count the columns, rows and slices that hold tissue."""
    return np.array([span.stop - span.start for span in contrast[1].box[::-1]])


def _shows_body(found: Registration, extent: np.ndarray) -> bool:
    """Tell whether the tissue is taller or wider than a head, on the scale that a fit gives it."""
    width, length, height = extent / np.linalg.norm(found.affine[:3, :3], axis=1)
    is_whole = found.coverage > 0.9  # A coronal slab is wider than it is long, too.
    return bool(height > _MAX_HEAD_HEIGHT_MM or (is_whole and width > _MAX_HEAD_ASPECT * length))


def _retry(
    first: Registration, contrasts: Sequence[Contrast], affine: np.ndarray, *, in_mm: bool
) -> Registration:
    """Search again where the `first` search may have been misled by a body or by a cut."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    neck = neck_slices(contrasts[0][0], spacing[2] if in_mm else None)
    heads = [(stack[neck:], find_head(stack[neck:])) for stack, _ in contrasts]
    to_whole = grid([1, 1, 1], [0, 0, neck])
    attempts: list[Sequence[np.ndarray]] = []
    if neck > contrasts[0][1].box[0].start:
        attempts += [(), _starts_without_noise(heads[0], spacing)]
    if in_mm and (starts := _starts_at_cuts(heads[0], spacing)):
        attempts.append(starts)
    if not attempts:
        return first
    for given in attempts:
        found = _register(heads, affine @ to_whole, given)
        found = replace(found, affine=to_whole @ found.affine)
        agrees = separation(first.affine, found.affine) < _AGREEMENT_MM
        if agrees and not first.failed and found.match < 2 * first.match:
            return first
        if found.status is RegistrationStatus.TURNED:
            return found
        if not found.failed and found.match >= _MIN_RETRY_MATCH:
            return _with_neck(found, neck)
    return Registration(RegistrationStatus.NO_MATCH, first.affine, first.match)


def _with_neck(found: Registration, ignored: int) -> Registration:
    """Add the part of the brain in the `ignored` lowest slices, and note where the neck ends."""
    samples = sample_template(_MEDIUM)
    levels = found.affine[2] @ samples.positions[:, samples.outside < 0] + 0.5
    coverage = found.coverage + float(np.mean((levels >= 0) & (levels < ignored)))
    return replace(found, coverage=min(1, coverage), neck_slices=max(0, int(levels.min())))


def _register(
    contrasts: Sequence[Contrast],
    affine: np.ndarray,
    starts: Sequence[np.ndarray],
    early_exit: bool = False,
) -> Registration:
    """Register by the first contrast that matches, from `starts` or else from the head's top."""
    extent, spacing = _extent(contrasts[0]), np.linalg.norm(affine[:3, :3], axis=0)
    if (extent < _MIN_HEAD_VOXELS).any():
        return Registration(RegistrationStatus.TOO_SMALL, np.eye(4))
    factors = np.maximum(1, extent // _VOXELS_ACROSS)
    volumes = [_downsample(stack, head, factors) for stack, head in contrasts]
    to_full_size = finer(1 / factors)
    starts = [np.linalg.solve(to_full_size, start) for start in starts]
    for limit, voxels in product(_INTENSITY_LIMITS, volumes):
        status, fit = _search(voxels.clip(0, limit), affine @ to_full_size, starts, early_exit)
        if status is RegistrationStatus.ALIGNED:
            aspect = spacing[0] * factors[0] / spacing[1] / factors[1]
            fit = _refine_on_brain(voxels, fit, aspect=aspect)
        if not status.problem:
            bias = np.array([bias_field(volume, fit.affine) for volume in volumes])
            return Registration(status, to_full_size @ fit.affine, fit.match, fit.coverage, bias)
        if status is RegistrationStatus.TURNED:
            break
    return Registration(status, to_full_size @ fit.affine, fit.match, fit.coverage)


def _downsample(stack: np.ndarray, head: Head, factors: np.ndarray) -> np.ndarray:
    """Average blocks into an array (columns, rows, slices) with air at 0 and tissue near 1."""
    counts = np.array(stack.shape[::-1]) // factors
    total = np.zeros(counts, np.float32)
    for corner in np.ndindex(*factors):
        total += stack.T[tuple(map(slice, corner, counts * factors, factors))]
    return (total / int(factors.prod()) - head.background) / (head.median - head.background or 1)


def _search(
    voxels: np.ndarray, affine: np.ndarray, given_starts: Sequence[np.ndarray], early_exit: bool
) -> tuple[RegistrationStatus, AffineFit]:
    """Fit the template to one contrast, whose header gives `affine`, from coarse to fine."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)

    def fitter(resolution: Resolution, rough_affine: np.ndarray) -> AffineFitter:
        return AffineFitter(voxels, rough_affine, resolution, aspect=spacing[0] / spacing[1])

    stated = np.linalg.inv(affine)
    from_header = fitter(_MEDIUM, stated).refine(stated, 8)
    if separation(stated, from_header.affine) < _SAME_FIT_MM:
        fit = fitter(_FINE, stated).refine(stated, 0)
        if _is_credible(fit):
            return RegistrationStatus.IN_PLACE, fit

    groups = [given_starts] if given_starts else _starting_affines(voxels, spacing)
    coarse_starts = [(fitter(_COARSE, starts[-1]), starts) for starts in groups]
    for shortlist in _shortlists(from_header, coarse_starts, early_exit):
        candidates = [fitter(_MEDIUM, fit.affine).refine(fit.affine, 15) for fit in shortlist]
        best = max(candidates, key=_score).affine
        fit = fitter(_FINE, best).refine(best, 25)
        if _is_credible(fit):
            break
    if fit.match < _DOUBTFUL_MATCH:
        # A head on its back or face can match as well as an upright one with a large tumour.
        coarse = fitter(_COARSE, best)
        rotated = max((coarse.refine(start, 20) for start in _rotations(best)), key=_score).affine
        rival = fitter(_FINE, rotated).refine(rotated, 8)
        is_better = rival.match > max(_DOUBTFUL_MATCH, 2 * fit.match)
        if is_better and separation(best, rival.affine) > _MIN_ROTATED_MM:
            return RegistrationStatus.TURNED, fit
    return RegistrationStatus.ALIGNED if _is_credible(fit) else RegistrationStatus.NO_MATCH, fit


def _refine_on_brain(voxels: np.ndarray, fit: AffineFit, *, aspect: float) -> AffineFit:
    """Refine a fit without the bias field or the scalp, which pull it by some millimetres."""
    corrected = correct_bias(voxels, fit.affine).clip(0, _INTENSITY_LIMITS[0])
    fitter = AffineFitter(corrected, fit.affine, _FINE_WITHOUT_SCALP, aspect=aspect)
    refined = fitter.refine(fit.affine, 30)
    return refined if refined.match > fit.match else fit  # Beside a huge tumour it may drift.


def _shortlists(
    from_header: AffineFit,
    groups: Sequence[tuple[AffineFitter, Sequence[np.ndarray]]],
    early_exit: bool,
) -> Iterator[list[AffineFit]]:
    """Yield the coarse fits that are worth refining: a clear leader, and then the best of all.

    The middle start of each group goes first. The best of those fits is a clear leader if it
    matches well, holds most of the brain and was reached twice.
    """
    fits = [
        from_header,
        *(coarse.refine(starts[len(starts) // 2], 14) for coarse, starts in groups),
    ]
    leader = max(fits, key=_score)
    n_same = sum(separation(leader.affine, fit.affine) < _SAME_FIT_MM for fit in fits)
    is_good = leader.match >= _CLEAR_MATCH and leader.coverage >= _CLEAR_COVERAGE
    if early_exit and is_good and n_same > 1:
        yield [leader]
    for coarse, starts in groups:
        middle = len(starts) // 2
        fits += [coarse.refine(start, 14) for start in (*starts[:middle], *starts[middle + 1 :])]
    yield _best_fits(fits)


def _best_fits(fits: list[AffineFit]) -> list[AffineFit]:
    """Keep the few best fits that differ from one another."""
    kept: list[AffineFit] = []
    for fit in sorted(fits, key=_score, reverse=True):
        if all(separation(fit.affine, other.affine) > _SAME_FIT_MM for other in kept):
            kept.append(fit)
    return kept[:_MAX_CANDIDATES]


def _score(fit: AffineFit) -> float:
    # The scalp can pass for the brain's surface, and a small part of the brain for any other.
    return (2 * fit.match + fit.surface_match) * fit.coverage**0.5


def _is_credible(fit: AffineFit) -> bool:
    return (
        fit.match >= _MIN_MATCH
        and fit.surface_match >= _MIN_SURFACE_MATCH
        and fit.coverage >= _MIN_COVERAGE
    )


def _starting_affines(voxels: np.ndarray, spacing: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Guess affines from MNI millimetres to voxels, from the head's size and the place of its top.

    There is one list for each guess at the gap between slices. The axes of `voxels` point left,
    back and up, and its tissue is near 1.
    """
    tissue = (voxels > _TISSUE_THRESHOLD).astype(np.float32)
    columns, _, levels = find_head(tissue).box
    width = (columns.stop - columns.start) * spacing[0]
    stated_gap = spacing[2] * (_BRAIN_WIDTH_MM + _SCALP_MM[1]) / width
    for gap in stated_gap, *(height / (levels.stop - levels.start) for height in _HEAD_HEIGHTS_MM):
        vault_start = max(0, int(levels.stop - _VAULT_MM / gap - 1))
        vault = tissue[:, :, vault_start : levels.stop].max(axis=2)
        sides = [side.stop - side.start for side in find_head(vault).box] * spacing[:2]
        span = np.sqrt(np.prod(sides))
        middle = np.argwhere(vault).mean(axis=0)
        yield [
            _compose_affine(
                scales=[*(-span / (_BRAIN_SPAN_MM + 1.5 * scalp) / spacing[:2]), 1 / gap],
                pitch=pitch,
                centre=[*middle, levels.stop - (_BRAIN_TOP_MM + 0.7 * scalp) / gap],
            )
            for scalp, pitch in product(_SCALP_MM, _PITCHES)
        ]


def _starts_without_noise(contrast: Contrast, spacing: np.ndarray) -> list[np.ndarray]:
    """Guess affines from larger voxels, since specks in a wide field of air can pass for head."""
    factors = np.maximum(1, 2 * _extent(contrast) // _VOXELS_ACROSS)
    guesses = _starting_affines(_downsample(*contrast, factors), spacing * factors)
    return [finer(1 / factors) @ start for starts in guesses for start in starts]


def _starts_at_cuts(contrast: Contrast, spacing: np.ndarray) -> list[np.ndarray]:
    """Guess affines for a part of a head, which put the brain's centre near where it was cut."""
    scales = list(_USUAL_SCALE / spacing * [-1, -1, 1])
    return [
        _compose_affine(scales, pitch, list(centre[::-1] + beyond * outwards[::-1] / spacing))
        for centre, outwards in cut_faces(contrast, spacing[::-1])
        for beyond, pitch in product(_BEYOND_CUT_MM, _PITCHES)
    ]


def _compose_affine(scales: list[float], pitch: float, centre: list[float]) -> np.ndarray:
    """Make the affine that pitches and scales the template, and puts its centre at `centre`."""
    cos, sin = np.cos(pitch), np.sin(pitch)
    linear = np.diag(scales) @ [[1, 0, 0], [0, cos, -sin], [0, sin, cos]]
    return from_matvec(linear, centre - linear @ CENTRE)


def _rotations(affine: np.ndarray) -> list[np.ndarray]:
    """Rotate the template by right angles about its centre, in all 23 ways."""
    rotations = [each for each in Rotation.create_group("O").as_matrix() if each.trace() < 2]
    return [affine @ from_matvec(each, CENTRE - each @ CENTRE) for each in rotations]
