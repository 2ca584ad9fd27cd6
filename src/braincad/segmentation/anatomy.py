"""Label the structures of a T1 head, and measure their volumes.

The head is registered and standardised, and a small 3D U-Net turns it and the atlas into the
probability of each structure at each voxel. A volume is the sum of those probabilities, so it is
not rounded to whole voxels. `training/anatomy.py` makes the network. See docs/anatomy.md.
"""

from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any

import numpy as np

from braincad.io.scan import Grid, Mask, Scan
from braincad.preprocessing.preprocessor import VERSION, PreprocessedScan
from braincad.preprocessing.standard_head import StandardHead
from braincad.runtime.cache import Arrays, Cache
from braincad.runtime.threads import one_thread
from braincad.segmentation import anatomy_quality as checks
from braincad.segmentation.anatomy_atlas import WEIGHTS_FOLDER, atlas
from braincad.segmentation.anatomy_structures import (
    KINDS,
    N_UNPAIRED,
    TOTALS,
    kind_indices,
    label_of,
    with_totals,
)

# Raise it whenever the weights, the standard head or the checks change. It keys the cache, and is
# the version of the features that are made from the structures.
ANATOMY_VERSION = 1
OK = "ok"
UNKNOWN_SIDES = "unknown sides: the file does not tell left from right; pass --orientation"
# Smaller probabilities are dropped. Over a whole head they would add up to a small structure.
_MIN_PROBABILITY = 0.02


@dataclass(frozen=True, eq=False)
class Structures:
    """What the network found, on the grid of the `StandardHead`."""

    volumes: np.ndarray  # Of each of the `STRUCTURES`, in millilitres.
    candidates: np.ndarray  # (x, y, z, 2): the likeliest label and the next.
    certainty: np.ndarray  # (x, y, z): the first one's share of their probability, out of 255.
    grey: np.ndarray  # (x, y, z): the probability of grey matter, out of 255.
    voxel_mm: np.ndarray  # (1,): the side of a cube as large as one of these voxels.
    to_scan: np.ndarray  # From the indices of these to the scan's voxels.
    to_mni: np.ndarray  # From the indices of these to MNI millimetres.


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The structures of one scan, or the reason why it was not measured.

    Attributes
    ----------
    quality
        "ok", or the reason as a phrase for users, such as "partial brain: about 12% is missing".
    grid
        The geometry of the scan.
    contrast
        Which of the scan's contrasts was taken for T1, from 0.
    confidence
        The network's own estimate of its mean Dice, or 0 if the scan was not measured.
    stripped
        Whether the skull and scalp had been removed, and with them perhaps some fluid.
    structures
        The network's output, or None if the scan was not measured.
    """

    quality: str
    grid: Grid = field(repr=False)
    contrast: int = 0
    confidence: float = 0.0
    stripped: bool = False
    structures: Structures | None = field(default=None, repr=False)

    @property
    def volumes(self) -> dict[str, float]:
        """The totals and then each structure, in millilitres. It is empty unless measured."""
        return with_totals(self.structures.volumes) if self.structures else {}

    @cached_property
    def labels(self) -> Mask | None:
        """The likeliest structure at each voxel of the scan, or None unless it was measured."""
        from braincad.preprocessing.interpolation import resample_labels

        if (found := self.structures) is None:
            return None
        from_scan = np.linalg.inv(found.to_scan)
        labels = resample_labels(found.candidates, found.certainty, from_scan, self.grid.shape)
        return Mask.of(labels, self.grid)


def find_anatomy(scan: Scan | PreprocessedScan) -> Anatomy:
    """Label and measure the structures of a T1 head.

    Parameters
    ----------
    scan
        Any scan. One that cannot be measured gives a result that says why. The work is cached if
        the scan comes from `Preprocessor.read`.

    Returns
    -------
    Anatomy
        Its ``quality``, its ``volumes`` by name, and its ``labels`` on the scan's grid.
    """
    volume = scan if isinstance(scan, PreprocessedScan) else PreprocessedScan(scan)
    grid = volume.scan.grid
    if reason := checks.unusable_scan(volume):
        return Anatomy(reason, grid)
    if volume.digest is None:
        arrays = _analyse(volume)
    else:
        versions = VERSION, volume.preprocessor.registration_version, ANATOMY_VERSION
        key = ("structures", volume.digest, *versions)
        arrays = Cache().get(key, lambda: _analyse(volume))
    if "reason" in arrays:
        return Anatomy(arrays["reason"].tobytes().decode(), grid, arrays["contrast"].item())
    numbers = {name: arrays[name].item() for name in ("contrast", "confidence", "stripped")}
    structures = Structures(**{part.name: arrays[part.name] for part in fields(Structures)})
    return Anatomy(OK, grid, structures=structures, **numbers)


def _analyse(scan: PreprocessedScan) -> Arrays:
    """Run the checks and the network on a registered volume, and give the fields as arrays."""
    with one_thread():  # Otherwise the sums, and so the result, depend on the cores.
        heads = [StandardHead.of(scan, index) for index in range(len(scan.contrasts))]
        head = min(heads, key=lambda each: each.grey_ratio)  # T1 has the darkest grey matter.
        arrays = {"contrast": np.array([heads.index(head)])}
        if reason := checks.unusable_head(head):
            return arrays | {"reason": np.frombuffer(reason.encode(), np.uint8)}
        kinds, right = _predict(head)
        millilitres = scan.scan.grid.voxel_size * abs(np.linalg.det(head.to_scan)) / 1000
        return arrays | {
            "confidence": np.array([_expected_dice(kinds)]),
            "stripped": np.array([checks.is_stripped(head)]),
            "volumes": millilitres * _sum_structures(kinds, right),
            "grey": _bytes(kinds[..., kind_indices(TOTALS["grey_matter"])].sum(axis=-1)),
            "voxel_mm": np.cbrt([1000 * millilitres]),
            "to_scan": head.to_scan,
            "to_mni": head.to_mni,
            **_likeliest_two(kinds, right),
        }


def _predict(head: StandardHead) -> tuple[np.ndarray, np.ndarray]:
    """Give each voxel's probability of each kind, and of lying on the patient's right."""
    from braincad.preprocessing.interpolation import grid_points

    points = grid_points(head.to_mni, head.voxels.shape)
    prior = atlas().probabilities(points)
    inputs = {"image": head.voxels[..., np.newaxis], "prior": prior, "mni": points}
    kinds, right = _network().run(None, inputs)
    kinds *= kinds > _MIN_PROBABILITY
    kinds /= np.einsum("xyzk->xyz", kinds)[..., np.newaxis]
    return kinds, right


@cache
def _network() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Worker processes already fill the cores.
    # These would hold on to half a gigabyte between heads.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    path = WEIGHTS_FOLDER / "network.onnx"
    return onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])


def _bytes(shares: np.ndarray) -> np.ndarray:
    return np.round(255 * shares).astype(np.uint8)


def _sum_structures(kinds: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Sum each structure's probability over the voxels."""
    planes = kinds.reshape(len(kinds), -1, len(KINDS))  # Plane by plane, float32 loses nothing.
    sides = np.stack([1 - right, right], axis=1).reshape(len(kinds), 2, -1)
    sums = (sides @ planes).sum(axis=0, dtype=float)
    return np.concatenate([sums[:, 1:N_UNPAIRED].sum(axis=0), sums[:, N_UNPAIRED:].T.ravel()])


def _expected_dice(kinds: np.ndarray) -> float:
    """Average over the kinds the Dice that two label maps drawn from the probabilities expect."""
    squares = np.einsum("xyzk,xyzk->xk", kinds, kinds).sum(axis=0)
    return float(np.mean((squares / np.einsum("xyzk->xk", kinds).sum(axis=0))[1:]))


def _likeliest_two(kinds: np.ndarray, right: np.ndarray) -> Arrays:
    """Keep each voxel's two likeliest labels, between which a finer grid can draw the border."""
    first = kinds.argmax(axis=-1, keepdims=True)
    highest = np.take_along_axis(kinds, first, axis=-1)
    np.put_along_axis(kinds, first, -1, axis=-1)  # For a moment, which spares a large copy.
    both = np.concatenate([first, kinds.argmax(axis=-1, keepdims=True)], axis=-1).astype(np.uint8)
    np.put_along_axis(kinds, first, highest, axis=-1)
    shares = np.take_along_axis(kinds, both, axis=-1)
    return {
        "candidates": label_of(both, right[..., np.newaxis] > 0.5),
        "certainty": _bytes(shares[..., 0] / shares.sum(axis=-1)),
    }
