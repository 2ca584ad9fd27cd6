"""Labelled heads, the atlas that is made from them, and randomly altered patches to train on.

The heads are healthy and come from one scanner, so the patches imitate what they lack: atrophy,
large ventricles, and other positions, contrasts, shading, resolutions, noise and stripping.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from braincad.io.source import ScanSource
from braincad.preprocessing.interpolation import grid_points, interpolate
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.preprocessing.resampling import grid, resize
from braincad.preprocessing.standard_head import StandardHead
from braincad.runtime.compiled import kernel
from braincad.segmentation.anatomy_atlas import ATLAS_AFFINE, ATLAS_SHAPE, Atlas
from braincad.segmentation.anatomy_structures import (
    KIND_OF_LABEL,
    KINDS,
    STRUCTURES,
    VENTRICLES,
    kind_indices,
)

SIDE = 32  # Of a patch, in voxels.
SHAPE = (SIDE,) * 3
IS_RIGHT = np.array([0, *(each.side == "right" for each in STRUCTURES)], np.float32)
IS_LEFT = np.array([0, *(each.side == "left" for each in STRUCTURES)], np.float32)
FLUID = kind_indices(("csf", *VENTRICLES))

# What disease changes: the kinds, how far their outline is smoothed in voxels, the chance that a
# warped patch has the change, and the range of the rate at which they grow.
CHANGES = [
    (("lateral_ventricle", "third_ventricle"), 1.5, 0.6, (-0.8, 3.6)),
    (("hippocampus",), 1.2, 0.7, (-1.3, 0.4)),
    (("amygdala",), 1.2, 0.3, (-1.3, 0.5)),
    (("temporal_horn",), 0.8, 0.4, (0.0, 7.0)),
    (("csf",), 0.7, 0.3, (0.0, 1.5)),
]
FLOW_STEPS = 4
# Blur makes `StandardHead` find darker white matter and choose a higher gamma, by these shares for
# each square voxel of the blur's variance.
WHITE_PER_BLUR, GAMMA_PER_BLUR = 0.16, 0.53


@dataclass(frozen=True, eq=False)
class LabelledHead:
    """A standard head with its labels, and what is needed to alter it quickly."""

    voxels: np.ndarray
    gamma: float  # The power to which the scanner's intensities were raised.
    labels: np.ndarray
    to_mni: np.ndarray
    potentials: np.ndarray  # For each of `CHANGES`, the potential of a flow that makes it.

    @classmethod
    def read(cls, image: Path, labels: Path) -> "LabelledHead":
        """Read a head with voxels of 2 mm, and its label map."""
        scan = Preprocessor().read(ScanSource((image,)))
        head = StandardHead.of(scan)
        values = ScanSource((labels,)).read().voxels[0].astype(np.uint8)
        values = ndimage.affine_transform(values, head.to_scan, 0, head.voxels.shape, order=0)
        kinds = KIND_OF_LABEL[values]
        potentials = [_potential(np.isin(kinds, kind_indices(k)), blur) for k, blur, *_ in CHANGES]
        return cls(head.voxels, head.gamma, values, head.to_mni, np.array(potentials))


def _potential(region: np.ndarray, blur: float) -> np.ndarray:
    """Solve Poisson's equation for the flow that swells `region` and keeps all other volumes.

    The flow is screened, so that it dies away before it moves the whole head.
    """
    x, y, z = (2 * np.pi * fft.fftfreq(n).astype("f4") for n in region.shape)
    squares = x[:, None, None] ** 2 + y[:, None] ** 2 + z[: len(z) // 2 + 1] ** 2
    screening = (0.1 if region.mean() < 0.02 else 0.5) ** 2
    spectrum = fft.rfftn(region.astype("f4")) * np.exp(-0.5 * blur**2 * squares)
    return fft.irfftn(-spectrum / (squares + screening), region.shape)


def make_atlas(heads: list[LabelledHead]) -> Atlas:
    """Average the heads' label maps and their mirror images in MNI space."""
    total = np.zeros((*ATLAS_SHAPE, len(KINDS)), np.float32)
    for head in heads:
        points = grid_points(np.linalg.solve(head.to_mni, ATLAS_AFFINE), ATLAS_SHAPE)
        total += _label_shares(head.labels, points.reshape(-1, 3), IS_RIGHT)[0].reshape(total.shape)
    return Atlas(np.round(255 * (total + total[::-1]) / (2 * len(heads))).astype(np.uint8))


@kernel
def _label_shares(labels, points, is_right):
    """Interpolate a label map: each kind's share of each point, and that of the right side."""
    shares = np.zeros((len(points), KIND_OF_LABEL[-1] + 1), np.float32)
    right = np.zeros(len(points), np.float32)
    for index in range(len(points)):
        x = min(max(points[index, 0], 0), labels.shape[0] - 1)
        y = min(max(points[index, 1], 0), labels.shape[1] - 1)
        z = min(max(points[index, 2], 0), labels.shape[2] - 1)
        for corner in range(8):
            i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
            weight = (1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k))
            if weight > 1e-6:
                shares[index, KIND_OF_LABEL[labels[i, j, k]]] += weight
                right[index] += weight * is_right[labels[i, j, k]]
    return shares, right


def random_patch(
    head: LabelledHead, atlas: Atlas, rng: np.random.Generator, *, deep: bool, fine_tuning: bool
) -> tuple[np.ndarray, ...]:
    """Cut and alter a patch, around the deep structures if `deep` and otherwise anywhere.

    It gives the network's three inputs, and then the two targets of its loss. For `fine_tuning`,
    no patch is mirrored, since the two sides of a brain differ. Voxels are also mixed on the
    scanner's scale of intensity and then standardised again, as those of a blurred scan are.
    """
    mirrored, warped = rng.random() < 0.5 and not fine_tuning, rng.random() < 0.4
    linear = np.diag([-1.0 if mirrored else 1.0, 1, 1])
    if warped:
        turn = Rotation.from_rotvec(rng.normal(0, [13, 8, 8]), degrees=True).as_matrix()
        linear = turn @ linear * np.exp(rng.normal(0, 0.05) + rng.normal(0, 0.03, 3))
    to_head = np.eye(4)
    to_head[:3, :3] = linear
    to_head[:3, 3] = np.round(_centre(head, rng, deep) - linear @ np.full(3, SIDE / 2))
    points = grid_points(to_head, SHAPE)
    if warped:
        points = _with_disease(head, points, rng)
        points += np.stack([_smooth_noise(rng, 4, 0.7) for _ in range(3)], axis=-1)

    gamma = np.float32(head.gamma if fine_tuning else 1)
    power = gamma if warped else np.float32(1)  # Only a warp mixes voxels.
    image = interpolate(head.voxels[..., None] ** (1 / power), points)[..., 0] ** power
    shares, right = _label_shares(
        head.labels, points.reshape(-1, 3), IS_LEFT if mirrored else IS_RIGHT
    )
    shares = shares.reshape(*SHAPE, -1)
    image, blur = _from_another_scanner(image, shares, rng, warped, gamma)
    if fine_tuning:
        blur = float(np.clip(blur + warped / 6, 0, 0.4))  # Linear interpolation adds a sixth.
        image = (image / (1 - WHITE_PER_BLUR * blur) ** gamma) ** (1 + GAMMA_PER_BLUR * blur)
        image = image.clip(0, 2)
    if rng.random() < 0.25:
        image = _strip(image, shares, rng)

    # The registration is a little off, and does not follow the warps.
    to_mni = grid([-1 if mirrored else 1, 1, 1], rng.normal(0, 0.7, 3)) @ head.to_mni @ to_head
    mni = grid_points(to_mni, SHAPE)
    return image[..., None], atlas.probabilities(mni), mni, shares, right


def _centre(head: LabelledHead, rng: np.random.Generator, deep: bool) -> np.ndarray:
    """Choose the indices of a patch's centre."""
    if deep:
        mni = rng.normal([rng.choice([-18, 18]), -16, -5], [7, 11, 11])
        return apply_affine(np.linalg.inv(head.to_mni), mni)
    while True:
        centre = rng.integers(head.labels.shape)
        if head.labels[*centre] or rng.random() < 0.1:
            return centre.clip(SIDE // 2, np.subtract(head.labels.shape, SIDE // 2))


def _with_disease(head: LabelledHead, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Trace `points` back through a random mixture of the flows of `CHANGES`."""
    rates = [rng.uniform(*span) * (rng.random() < chance) for *_, chance, span in CHANGES]
    corners = points[:: SIDE - 1, :: SIDE - 1, :: SIDE - 1].reshape(-1, 3)
    low = (corners.min(axis=0) - 4).clip(0, np.subtract(head.labels.shape, 2)).astype(int)
    high = np.maximum(corners.max(axis=0) + 5, low + 2).astype(int)
    potential = np.tensordot(np.float32(rates), head.potentials[:, *map(slice, low, high)], 1)
    velocity = np.stack(np.gradient(potential), axis=-1) / FLOW_STEPS
    for _ in range(FLOW_STEPS):
        points = points - interpolate(velocity, points - low.astype("f4"))
    return points


def _smooth_noise(rng: np.random.Generator, knots: int, size: float) -> np.ndarray:
    return resize(rng.normal(0, size, (knots,) * 3), SHAPE)


def _from_another_scanner(
    image: np.ndarray, shares: np.ndarray, rng: np.random.Generator, warped: bool, gamma: float
) -> tuple[np.ndarray, float]:
    """Change the contrast, shading, resolution and noise, within what standardising leaves.

    The rough variance of the blur, in square voxels, is returned too.
    """
    strength = rng.choice([0.3, 1.0])
    if rng.random() < 0.5:  # Sequences differ in how bright the nuclei, fluid and scalp are.
        gains = rng.normal(0, 0.04, len(KINDS))
        gains[kind_indices(tuple(k for k in KINDS if k.endswith("_cortex")))] = gains[-1]
        gains[FLUID], gains[0] = rng.normal(0, 0.15), rng.normal(0.1, 0.35)
        # The gains are blurred, so that they do not draw the labels' outlines into the image.
        image = image * np.exp(ndimage.gaussian_filter(shares @ gains.astype("f4"), 1.5))
    knots = np.array([0, 0.15, 0.4, 0.68, 1, 1.3, 2])
    levels = knots + strength * rng.normal(0, [0.03, 0.05, 0.04, 0.025, 0.02, 0.08, 0.2])
    image = np.interp(image, knots, np.maximum.accumulate(levels.clip(0))).astype("f4")
    image *= np.exp(_smooth_noise(rng, rng.integers(2, 6), 0.07 * strength))

    image, choice, blur = image ** (1 / gamma), rng.random(), 0.0
    if choice < 0.1:  # Thick slices.
        axis = rng.integers(3)
        thin = np.where(np.arange(3) == axis, round(SIDE / rng.uniform(1.2, 2.5)), SIDE)
        image, blur = resize(resize(image, thin), SHAPE), 0.2
    elif choice < (0.2 if warped else 0.45):  # Earlier resampling, or a softer reconstruction.
        sigmas = rng.uniform(0.35, 0.75) * rng.uniform(0.85, 1.15, 3)
        image = ndimage.gaussian_filter(image, sigmas)
        blur = float(np.mean(2 / (2 + np.exp(0.5 / sigmas**2))))  # Of the sampled kernel.
    elif choice > (0.6 if warped else 0.92):  # A sharper one, which also undoes a warp's blur.
        image = image + rng.uniform(0.3, 1.2) * (image - ndimage.gaussian_filter(image, 0.7))
        blur = -0.2
    image = np.copysign(np.abs(image) ** gamma, image)
    if rng.random() < 0.4:
        image = np.abs(image + rng.uniform(0, 0.07) * rng.standard_normal(SHAPE, np.float32))
    return image.clip(0, 2), blur


def _strip(image: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blank all that is outside a tight or a loose brain mask. Blanked fluid becomes background."""
    brain = 1 - shares[..., 0] - shares[..., 1]
    mask = (brain if rng.random() < 0.4 else 1 - shares[..., 0]) > 0.5
    if rng.random() < 0.65:
        near = ndimage.gaussian_filter(mask.astype("f4"), rng.uniform(0.7, 2))
        mask |= near > rng.uniform(0.05, 0.5) * np.exp(_smooth_noise(rng, 5, 0.4))
    shares[..., 0] += shares[..., 1] * ~mask
    shares[..., 1] *= mask
    if rng.random() < 0.3:  # It was stripped at a finer resolution.
        return image * ndimage.gaussian_filter(mask.astype("f4"), 0.45)
    return image * mask
