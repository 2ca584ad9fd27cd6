"""Explanations as pictures."""

import numpy as np

from braincad.report.pictures import jpeg
from braincad.results.explanations import Explanation

_FOR, _AGAINST = np.array([255, 140, 0]), np.array([40, 140, 255])
_FAINT = 0.3  # evidence below this share of the strongest is not drawn


def heatmap(explanation: Explanation) -> bytes:
    """A JPEG of the peak slice: orange for the class, and blue against it."""
    peak = explanation.peak_slice()
    pixels, evidence = peak.pixels[0, ..., np.newaxis], peak.evidence[0, ..., np.newaxis]
    grey = (255 * pixels / (np.percentile(pixels, 99.5) or 1)).clip(0, 255)
    strength = np.abs(evidence) / (np.abs(evidence).max() or 1)
    opacity = 0.65 * ((strength - _FAINT) / (1 - _FAINT)).clip(0, 1)
    return jpeg(grey + opacity * (np.where(evidence > 0, _FOR, _AGAINST) - grey))
