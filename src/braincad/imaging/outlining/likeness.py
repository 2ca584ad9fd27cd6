"""How much more a grey level belongs to the lesion than to its surroundings."""

import numpy as np
from scipy import ndimage

_BINS = 32
_BLUR = ndimage.gaussian_filter1d(np.eye(_BINS), 1.0)
_RARE = 0.004  # a level rarer than this on both sides says little


def unit_range(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Scale so that the 2nd and 98th percentiles of `sample` become 0 and 1."""
    ordered = np.sort(sample, axis=None)
    tail = len(ordered) // 50
    low, high = ordered[tail], ordered[-1 - tail]
    return (values - low) / ((high - low) or (ordered[-1] - ordered[0]) or 1)


def likeness(values: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """From -1 to 1 for each of `values`, by its histograms under the two sets of weights.

    The values should lie mostly between 0 and 1.
    """
    bins = np.clip(values * (0.75 * _BINS) + 0.125 * _BINS, 0, _BINS - 1).astype(np.intp)
    counts = np.array([np.bincount(bins.ravel(), w.ravel(), _BINS) for w in (inside, outside)])
    lesion, rest = counts @ _BLUR / (counts.sum(1, keepdims=True) + 1e-9)
    return ((lesion - rest) / (lesion + rest + _RARE)).astype(np.float32)[bins]
