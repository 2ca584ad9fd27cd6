"""Regress covariates out of a classifier's scores."""

from collections.abc import Sequence

import numpy as np

_LEVELS = 30


def confound_design(columns: Sequence[np.ndarray], train: np.ndarray) -> np.ndarray:
    """Regressors for every scan, scaled by the scans `train`.

    A column of floats gives a linear and a quadratic term and one for blanks. A column of integer
    categories gives a term for each that occurs in training.
    """
    terms = []
    for column in columns:
        seen = column[train]
        if column.dtype.kind == "i":
            levels, counts = np.unique(seen, return_counts=True)
            terms += [column == level for level in levels[np.argsort(-counts)[:_LEVELS]]]
        elif not np.isnan(seen).all():
            # Clipped, since a parabola fitted in training says nothing of what lies beyond it.
            within = column.clip(np.nanmin(seen), np.nanmax(seen))
            scaled = np.nan_to_num((within - np.nanmean(seen)) / (np.nanstd(seen) or 1))
            terms += [scaled, scaled**2, np.isnan(column)]
    return np.column_stack([np.ones(len(columns[0])), *terms]).astype(float)


def regress_out(
    scores: np.ndarray, design: np.ndarray, fit_on: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`scores` less what `design` predicts of them, as learned on the rows `fit_on`."""
    roots = np.sqrt(weights)[:, np.newaxis]
    slopes = np.linalg.lstsq(design[fit_on] * roots, scores[fit_on] * roots, rcond=1e-8)[0]
    return scores - design @ slopes
