"""Normative z-scores: how far each scan lies from what controls with its covariates show."""

import numpy as np

_TOLERANCE = 1e-6  # A scan further than this from the span of the controls' rows cannot be scored.


def z_scores(
    values: np.ndarray, design: np.ndarray, is_control: np.ndarray, patients: np.ndarray
) -> np.ndarray:
    """Score `values`, shaped (scans, measures), against a linear regression among the controls.

    `design` holds each scan's regressors, without an intercept, and `patients` its patient's code.
    No patient is in their own fit. A residual is divided by its standard error of prediction, so
    among controls it follows Student's t, however few they are.

    A scan gets NaN if any of its numbers is NaN, or if the controls cannot tell what to expect of
    it, as when none has its sex.
    """
    known = np.isfinite(values).all(axis=1) & np.isfinite(design).all(axis=1)
    controls = known & is_control
    scores = np.full(values.shape, np.nan)
    if not controls.any():
        return scores
    spreads = design[controls].std(axis=0)
    design = (design - design[controls].mean(axis=0)) / np.where(spreads > _TOLERANCE, spreads, 1)
    design = np.column_stack([np.ones(len(design)), design])
    # All the patients who have no control scan share one fit.
    left_out = np.where(np.isin(patients, patients[controls]), patients, -1)
    for code in np.unique(left_out[known]):
        scored, fitted = known & (left_out == code), controls & (left_out != code)
        rows, inverse = design[scored], np.linalg.pinv(design[fitted], _TOLERANCE)
        coefficients, projection = inverse @ values[fitted], inverse @ design[fitted]
        freedom = fitted.sum() - round(np.trace(projection))
        if freedom < 1:
            continue
        variances = np.sum((values[fitted] - design[fitted] @ coefficients) ** 2, axis=0) / freedom
        leverages = np.sum((rows @ inverse) ** 2, axis=1, keepdims=True)
        errors = np.sqrt(variances * (1 + leverages))
        usable = np.abs(rows - rows @ projection).max(axis=1, keepdims=True) < _TOLERANCE
        residuals = values[scored] - rows @ coefficients
        scores[scored] = residuals / np.where(usable & (errors > _TOLERANCE), errors, np.nan)
    return scores
