"""Wavelet-packet entropies."""

import numpy as np


def packet_entropies(picture: np.ndarray, *, level: int = 2, q: float = 1.0) -> np.ndarray:
    """The entropy of the spread of energy in each of the 4^level Haar packets, in natural order.

    It is Tsallis's entropy of index `q`, which at 1 is Shannon's, in nats.
    """
    import pywt

    packets = picture[np.newaxis].astype(float)
    for _ in range(level):
        approximation, details = pywt.dwt2(packets, "haar")
        bands = np.stack([approximation, *details], axis=1)
        packets = bands.reshape(-1, *bands.shape[2:])
    energy = packets.reshape(len(packets), -1) ** 2
    shares = energy / np.maximum(energy.sum(axis=1, keepdims=True), 1e-12)
    surprise = -np.log(np.where(shares > 0, shares, 1))
    if q != 1:
        surprise = np.expm1((1 - q) * surprise) / (1 - q)
    return np.sum(shares * surprise, axis=1)
