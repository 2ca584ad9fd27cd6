"""The support vector machine, solved along a path of C by sequential minimal optimisation.

Pairs are chosen by the second-order rule of Fan, Chen and Lin (JMLR 6, 2005), as in LIBSVM. This
solver is several times faster on a search: it reads one kernel matrix in place for every class
and C, starts each C from the last solution, and has loops that vectorise.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from braincad.estimators.kernel_machine import KernelMachine, Solutions
from braincad.runtime.compiled import kernel

_TOLERANCE = 1e-3  # The largest violation of the optimality conditions that is accepted.
# A large C on overlapping classes converges slowly, down to the noise of a float32 kernel. So the
# tolerance doubles after each such run of steps, up to about a tenth of the margin.
_PATIENCE, _DOUBLINGS = 200_000, 7
_BARRED = np.float32(-1e30)


class SVM(KernelMachine):
    """A support vector machine for each class against the others, in single precision.

    `C` is divided by the mean of the kernel's diagonal. A polynomial kernel's values run into the
    hundreds, which would otherwise make every `C` a hard margin.
    """

    _dtype = np.float32

    def _solve(
        self, gram: np.ndarray, labels: np.ndarray, weights: np.ndarray, costs: Sequence[float]
    ) -> Solutions:
        scale = float(gram.diagonal().mean()) or 1.0
        return _svm_path(gram, labels, weights, [cost / scale for cost in costs])


def _svm_path(
    gram: np.ndarray, labels: np.ndarray, weights: np.ndarray, costs: Sequence[float]
) -> Solutions:
    """Solve for each C in ascending order, starting from the solution before."""
    classes = int(labels.max()) + 1
    # With two classes, one machine is the mirror image of the other.
    signs = np.where(labels == np.arange(int(classes == 2), classes)[:, np.newaxis], 1.0, -1.0)
    coefficients, biases = np.zeros_like(signs), np.zeros(len(signs))
    diagonal = gram.diagonal().copy()
    for cost in costs:
        # Rounding builds up in single precision, so each C starts from fresh residuals.
        residuals = signs.astype(np.float32)
        if coefficients.any():
            residuals -= np.array([gram @ each for each in coefficients.astype(np.float32)])
        for index, bounds in enumerate(signs * weights * cost):
            lower, upper = np.minimum(bounds, 0), np.maximum(bounds, 0)
            scratch = np.empty((3, len(labels)), np.float32)
            biases[index], converged = _smo(
                gram, diagonal, lower, upper, coefficients[index], residuals[index], scratch
            )
            if not converged:
                warnings.warn(f"The SVM stopped before converging, at C={cost:g}.", stacklevel=2)
        if classes == 2:
            yield coefficients.T * [-1, 1], biases * [-1, 1]
        else:
            yield coefficients.T.copy(), biases.copy()


@kernel
def _smo(
    gram: np.ndarray,
    diagonal: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    coefficients: np.ndarray,
    residuals: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, bool]:
    """Optimise the signed coefficients in place. Return the bias, and whether they converged."""
    size = len(residuals)
    # Added to a residual, these bar a coefficient that is at its bound without a branch.
    may_rise, may_fall, values = scratch[0], scratch[1], scratch[2]
    zero, tiny = np.float32(0), np.float32(1e-6)
    for row in range(size):
        may_rise[row] = zero if coefficients[row] < upper[row] else _BARRED
        may_fall[row] = zero if coefficients[row] > lower[row] else _BARRED

    for steps in range(_PATIENCE * (_DOUBLINGS + 1)):
        for row in range(size):
            values[row] = residuals[row] + may_rise[row]
        first = _argmax(values)
        highest, column, own = values[first], gram[first], diagonal[first]
        if steps % 8 == 0:
            for row in range(size):
                values[row] = may_fall[row] - residuals[row]
            lowest = -values[_argmax(values)]
            if highest - lowest < _TOLERANCE * (1 << steps // _PATIENCE):
                return (highest + lowest) / 2, True

        for row in range(size):
            gap = max(highest - residuals[row], zero)
            curvature = max(own + diagonal[row] - column[row] - column[row], tiny)
            values[row] = gap * gap / curvature + may_fall[row]
        second = _argmax(values)
        if values[second] <= 0:
            continue
        curvature = max(own + diagonal[second] - 2 * column[second], tiny)
        rise, fall = upper[first] - coefficients[first], coefficients[second] - lower[second]
        step = min((highest - residuals[second]) / curvature, rise, fall)
        coefficients[first] = upper[first] if step == rise else coefficients[first] + step
        coefficients[second] = lower[second] if step == fall else coefficients[second] - step
        for row in (first, second):
            may_rise[row] = zero if coefficients[row] < upper[row] else _BARRED
            may_fall[row] = zero if coefficients[row] > lower[row] else _BARRED
        other, moved = gram[second], np.float32(step)
        for row in range(size):
            residuals[row] -= moved * (column[row] - other[row])
    return (highest + lowest) / 2, False


@kernel
def _argmax(values: np.ndarray) -> int:
    """Find the maximum in two passes over the floats' bits, which unlike np.argmax vectorise."""
    bits = values.view(np.int32)
    top = np.int32(-(2**31))
    for row in range(len(bits)):
        top = max(top, np.int32(bits[row] ^ ((bits[row] >> 31) & 0x7FFFFFFF)))
    top = np.int32(top ^ ((top >> 31) & 0x7FFFFFFF))
    found = np.int32(0)
    for row in range(len(bits)):
        found = max(found, np.int32(row) if bits[row] == top else np.int32(0))
    return int(found)
