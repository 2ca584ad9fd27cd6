"""Align a volume: try many starts coarsely, refine the best few, and judge the result."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from nibabel.affines import apply_affine

from braincad.imaging.alignment.bias import bias_field, corrected
from braincad.imaging.alignment.record import Alignment, Outcome
from braincad.imaging.alignment.registration import Fit, Level, Registration
from braincad.imaging.alignment.starts import starts, turns
from braincad.imaging.alignment.template import CENTRE
from braincad.imaging.head import Head
from braincad.imaging.resampling import finer

_COARSE, _MIDDLE, _FINE = Level(4, 5), Level(2.5, 3), Level(2, 2)
_BRAIN = Level(2, 2, reach=4)  # without the scalp
_FINALISTS = 8
_ACROSS = 70  # voxels across the head are enough
# Times the tissue level. Fat and bright tumours would steer the fit; if they still do, the second
# gives up some of the brain's contrast to be rid of them.
_CEILINGS = (1.4, 1.1)
_LEAST_VOXELS, _LEAST_MM = (20, 20, 8), 70  # of a head along each axis, and across
# Phantoms match by up to 0.05, and heads with huge tumours by 0.09 or more.
_LEAST_MATCH, _LEAST_OUTLINE, _LEAST_COVERAGE = 0.08, 0.25, 0.1
_DOUBTFUL = 0.2  # below this match, the template is also tried turned
_FAR_MM = 40  # a turned fit that ends nearer has only turned back
_SAME_MM = 4.0  # fits closer than this are one; so are the usual versions of MNI space
_LANDMARKS = CENTRE + 60 * np.vstack([np.eye(3), -np.eye(3)])


def align(
    contrasts: Sequence[tuple[np.ndarray, Head]], affine: np.ndarray, *, in_mm: bool
) -> Alignment:
    """Align the contrasts of one volume by the first of them that matches the template.

    Each is a stack as `Scan.slices` gives, and `affine` is from its (column, row, slice) to RAS.
    """
    extent = np.array([span.stop - span.start for span in contrasts[0][1].box[::-1]])
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if (extent < _LEAST_VOXELS).any() or (in_mm and (extent * spacing)[:2].max() < _LEAST_MM):
        return Alignment(Outcome.TOO_SMALL, np.eye(4))
    factors = np.maximum(1, extent // _ACROSS)
    volumes = [_shrunk(stack, head, factors) for stack, head in contrasts]
    header = finer(1 / factors)  # from the shrunk voxels to the stack's
    for ceiling, voxels in product(_CEILINGS, volumes):
        outcome, fit = _attempt(voxels.clip(0, ceiling), affine @ header)
        if outcome is Outcome.ALIGNED:
            fit = _polished(voxels, fit, aspect=spacing[0] * factors[0] / spacing[1] / factors[1])
        if not outcome.problem:
            bias = np.array([bias_field(each, fit.affine) for each in volumes])
            return Alignment(outcome, header @ fit.affine, fit.match, fit.coverage, bias)
        if outcome is Outcome.TURNED:
            break
    return Alignment(outcome, header @ fit.affine, fit.match, fit.coverage)


def separation(first: np.ndarray, second: np.ndarray) -> float:
    """The mean distance in mm, at the brain's surface, between two affines from MNI space."""
    moved = apply_affine(np.linalg.solve(first, second), _LANDMARKS)
    return float(np.linalg.norm(moved - _LANDMARKS, axis=1).mean())


def _shrunk(stack: np.ndarray, head: Head, factors: np.ndarray) -> np.ndarray:
    """Means of blocks, shaped (columns, rows, slices), with air at 0 and tissue near 1."""
    counts = np.array(stack.shape[::-1]) // factors
    total = np.zeros(counts, np.float32)
    for corner in np.ndindex(*factors):
        total += stack.T[tuple(map(slice, corner, counts * factors, factors))]
    return (total / int(factors.prod()) - head.background) / (head.median - head.background or 1)


def _attempt(voxels: np.ndarray, affine: np.ndarray) -> tuple[Outcome, Fit]:
    spacing = np.linalg.norm(affine[:3, :3], axis=0)

    def prepared(level: Level, near: np.ndarray) -> Registration:
        return Registration(voxels, near, level, aspect=spacing[0] / spacing[1])

    stated = np.linalg.inv(affine)
    probe = prepared(_MIDDLE, stated).refine(stated, 8)
    if separation(stated, probe.affine) < _SAME_MM:
        fit = prepared(_FINE, stated).refine(stated, 0)
        if _credible(fit):
            return Outcome.IN_PLACE, fit

    fits = [probe]
    for affines in starts(voxels, spacing):
        registration = prepared(_COARSE, affines[-1])
        fits += [registration.refine(start, 14) for start in affines]
    finalists = [prepared(_MIDDLE, fit.affine).refine(fit.affine, 15) for fit in _distinct(fits)]
    best = max(finalists, key=_merit).affine
    fit = prepared(_FINE, best).refine(best, 25)
    if fit.match < _DOUBTFUL:
        # A head on its back or face can match as well as an upright one with a large tumour.
        coarse = prepared(_COARSE, best)
        turned = max((coarse.refine(start, 20) for start in turns(best)), key=_merit).affine
        rival = prepared(_FINE, turned).refine(turned, 8)
        if rival.match > max(_DOUBTFUL, 2 * fit.match) and separation(best, rival.affine) > _FAR_MM:
            return Outcome.TURNED, fit
    return Outcome.ALIGNED if _credible(fit) else Outcome.NO_MATCH, fit


def _polished(voxels: np.ndarray, fit: Fit, *, aspect: float) -> Fit:
    """Refined without the bias field or the scalp, which guide the search but pull by some mm."""
    flat = corrected(voxels, fit.affine).clip(0, _CEILINGS[0])
    polished = Registration(flat, fit.affine, _BRAIN, aspect=aspect).refine(fit.affine, 30)
    return polished if polished.match > fit.match else fit  # beside a huge tumour it may drift


def _distinct(fits: list[Fit]) -> list[Fit]:
    kept: list[Fit] = []
    for fit in sorted(fits, key=_merit, reverse=True):
        if all(separation(fit.affine, other.affine) > _SAME_MM for other in kept):
            kept.append(fit)
    return kept[:_FINALISTS]


def _merit(fit: Fit) -> float:
    # The scalp can pass for the brain's outline, and a small part of the brain for any other.
    return (2 * fit.match + fit.outline) * fit.coverage**0.5


def _credible(fit: Fit) -> bool:
    return (
        fit.match >= _LEAST_MATCH
        and fit.outline >= _LEAST_OUTLINE
        and fit.coverage >= _LEAST_COVERAGE
    )
