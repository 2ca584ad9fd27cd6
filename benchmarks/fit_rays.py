"""Fit the weights of segmentation/rays.py for mean Dice, on the design lesions alone.

Usage: python benchmarks/fit_rays.py DATA
"""

import sys
from pathlib import Path

import numpy as np
from lesions import figshare, lgg_slices, lgg_volumes
from scipy import optimize

from braincad.segmentation import rays
from braincad.segmentation.rays import ANGLES, RADIAL_STEP, RADII, border_probabilities, cast_rays

SHARES = ((0.36, 0.38), (0.22, 0.04))  # of loose and tight boxes, on figshare and on lgg
START = {
    "falling edge": 1,
    "enclosed falling edge": 1,
    "histogram against outside the box": 1,
    "radius": -1,
}
PENALTY = 0.01


def examples(data):
    """The rays through each image and its truth, and the example's share of the score."""
    for lesions, shares in zip(
        (figshare(data), lgg_slices(lgg_volumes(data))), SHARES, strict=True
    ):
        design = [lesion for lesion in lesions if lesion.design]
        for index, lesion in enumerate(design):
            box = (lesion.loose, lesion.tight)[index % 2]
            share = 2 * shares[index % 2] / len(design)
            yield cast_rays(lesion.image, box), cast_rays(lesion.truth, box), share


def all_features(samples, border):
    levels, texture, edges = rays.edge_features(samples)
    found = edges | rays.region_features(levels, texture, border) | rays.shape_features(border)
    stack = np.array(np.broadcast_arrays(*found.values()), np.float32)
    return list(found), stack - stack.mean(-1, keepdims=True)


def probabilities(scores):
    return np.array([border_probabilities(one) for one in scores])


def dice_and_slope(radii, truths):
    """Dice in polar coordinates, and its derivative by each ray's radius."""
    depth = (radii[..., np.newaxis] - RADII) / RADIAL_STEP
    inside, edge = np.clip(depth + 0.5, 0, 1) * RADII, (np.abs(depth) < 0.5) * RADII / RADIAL_STEP
    total = (inside + truths * RADII).sum((1, 2))
    dice = 2 * (inside * truths).sum((1, 2)) / total
    slope = (edge * (2 * truths - dice[:, np.newaxis, np.newaxis])).sum(2)
    return dice, slope / total[:, np.newaxis]


def fit(stack, truths, shares, start):
    def loss(weights):
        scores = np.tensordot(weights.astype(np.float32), stack, 1)
        before = probabilities(scores)
        radii = before @ RADII
        dice, slope = dice_and_slope(radii, truths)
        # Their Jacobian is symmetric, so one nudge of the scores gives the whole gradient.
        nudge = slope[..., np.newaxis] * (RADII - radii[..., np.newaxis])
        size = 0.004 / np.abs(nudge).mean()
        change = (probabilities(scores + size * nudge) - before) / size
        gradient = np.tensordot(stack, change * shares[:, np.newaxis, np.newaxis], 3)
        return (
            PENALTY * weights @ weights - 100 * dice @ shares,
            2 * PENALTY * weights - 100 * gradient,
        )

    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxfun": 50}).x


def main(data):
    samples, truths, shares = (np.array(a, np.float32) for a in zip(*examples(data), strict=True))
    radii = np.full((len(samples), len(ANGLES)), rays.TYPICAL_RADIUS, np.float32)
    names = all_features(samples[0], radii[0])[0]
    passes = [np.array([START.get(name, 0.0) for name in names])]
    for _ in range(2):
        stack = np.stack([all_features(*pair)[1] for pair in zip(samples, radii, strict=True)], 1)
        passes.append(fit(stack, truths, shares, passes[-1]).round(2) + 0.0)
        radii = probabilities(np.tensordot(passes[-1].astype(np.float32), stack, 1)) @ RADII
    for name, first, second in zip(names, *passes[1:], strict=True):
        print(f'    "{name}": ({first}, {second}),')


if __name__ == "__main__":
    main(Path(sys.argv[1]))
