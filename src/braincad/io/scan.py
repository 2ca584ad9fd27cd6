"""The types for images in memory: `Scan`, `Mask`, the `Grid` that they lie on, and `Box`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from braincad.errors import InputError

# Columns run to the patient's left and rows to the back, as a radiologist views an axial slice.
PICTURE_AFFINE = np.diag([-1.0, -1.0, 1.0, 1.0])
# The nibabel orientation that leaves every axis as it is.
SAME_AXES = np.array([[0, 1], [1, 1], [2, 1]])

_PLAUSIBLE_MM = (0.01, 50)  # The finest side of a voxel, from a mouse's brain to a coarse map.

BOX_FORMS = ("x0,y0,x1,y1", "x0,y0,x1,y1,z0,z1")  # How users write a box, in 2D and in 3D.


@dataclass(frozen=True, eq=False)
class StoredAxes:
    """How a volume's file stores its voxels, where reading has reoriented them."""

    affine: np.ndarray  # As in the file's header.
    orientation: np.ndarray  # The nibabel orientation that takes the scan's axes to the file's.


@dataclass(frozen=True, eq=False)
class Grid:
    """The geometry of a scan, without its voxels. `Scan` describes the fields."""

    shape: tuple[int, ...]
    affine: np.ndarray
    in_mm: bool
    stored_axes: StoredAxes | None = None
    nifti_fields: np.ndarray | None = None
    in_mni: bool = False  # Whether the affine leads to MNI152 space, which a file then says.

    @property
    def is_picture(self) -> bool:
        """Whether it is the grid of a 2D image."""
        return self.shape[2] == 1

    @property
    def spacing(self) -> np.ndarray:
        """The size of a voxel along x, y and z."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def has_scale(self) -> bool:
        """Whether sizes can be given in millimetres: the spacing is known, and could be true."""
        return self.in_mm and is_plausible(self.affine)

    @property
    def voxel_size(self) -> float:
        """The area of a 2D image's pixel, or the volume of a voxel, even if it is sheared."""
        steps = self.affine[:3, :3]
        if self.is_picture:
            return float(np.linalg.norm(np.cross(steps[:, 0], steps[:, 1])))
        return abs(float(steps[:, 2] @ np.cross(steps[:, 0], steps[:, 1])))  # The determinant.

    def as_stored(self) -> "Grid":
        """Return the grid with the axes and affine of the scan's file."""
        if self.stored_axes is None:
            return self
        axes = np.argsort(self.stored_axes.orientation[:, 0])
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, affine=self.stored_axes.affine, stored_axes=None)

    def to_stored(self, values: np.ndarray) -> np.ndarray:
        """Reorient an (x, y, z) array on this grid to the axes of the scan's file."""
        if self.stored_axes is None:
            return values
        from nibabel import orientations

        return orientations.apply_orientation(values, self.stored_axes.orientation)

    def from_stored(self, values: np.ndarray) -> np.ndarray:
        """Reorient a 3D array on the axes of the scan's file to this grid."""
        if self.stored_axes is None:
            return values
        from nibabel import orientations

        inverse = orientations.ornt_transform(SAME_AXES, self.stored_axes.orientation)
        return orientations.apply_orientation(values, inverse)


@dataclass(frozen=True, eq=False)
class Scan:
    """One 2D image or volume, with one or more contrasts, at its original resolution.

    Attributes
    ----------
    voxels
        Finite float32 values, shaped (contrasts, x, y, z). In a 2D image x is the column, y is
        the row, and z has length 1.
    affine
        The 4 x 4 matrix from voxel indices to RAS coordinates.
    in_mm
        Whether those coordinates are millimetres. If not, the spacing is unknown.
    placed
        Whether the file itself says where the voxels lie, so that `affine` can be trusted to
        align the scan with another.
    stored_axes
        The axes of the scan's file, or None if they are those of `voxels`.
    contrast_names
        The name of each contrast, if they have names. See `contrasts`.
    nifti_fields
        The qform, sform and units of the scan's file, if it is NIfTI. Its masks are given them.
    oriented
        Whether the directions of `affine` can be trusted though the scan is not `placed`, as when
        the user declared them.
    """

    voxels: np.ndarray
    affine: np.ndarray
    in_mm: bool
    placed: bool = False
    stored_axes: StoredAxes | None = None
    contrast_names: tuple[str, ...] = ()
    nifti_fields: np.ndarray | None = None
    oriented: bool = False

    @classmethod
    def from_picture(cls, pixels: np.ndarray) -> Self:
        """Make a 2D scan from an array shaped (rows, columns) or (rows, columns, contrasts)."""
        voxels = np.atleast_3d(np.asarray(pixels, dtype=np.float32)).T
        return cls(voxels[..., np.newaxis], PICTURE_AFFINE, in_mm=False)

    @property
    def grid(self) -> Grid:
        """The scan's geometry."""
        return Grid(self.shape, self.affine, self.in_mm, self.stored_axes, self.nifti_fields)

    @property
    def contrasts(self) -> tuple[str, ...]:
        """A name for each contrast: that of its own file, or else its number from 1."""
        if len(self.contrast_names) == len(self.voxels):
            return self.contrast_names
        return tuple(str(index + 1) for index in range(len(self.voxels)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of voxels along x, y and z."""
        return self.voxels.shape[1:]

    @property
    def is_picture(self) -> bool:
        """Whether it is a 2D image."""
        return self.grid.is_picture

    @property
    def spacing(self) -> np.ndarray:
        """The size of a voxel along x, y and z."""
        return self.grid.spacing

    @property
    def tells_sides(self) -> bool:
        """Whether the patient's left and right are known, and not merely assumed."""
        return self.oriented or (self.placed and not is_placeholder(self.grid.as_stored().affine))

    def as_stored(self) -> Self:
        """Return the scan with the axes and affine of its file."""
        if self.stored_axes is None:
            return self
        voxels = np.stack([self.grid.to_stored(contrast) for contrast in self.voxels])
        return replace(self, voxels=voxels, affine=self.stored_axes.affine, stored_axes=None)

    def slices(self) -> tuple[np.ndarray, tuple[float, float]]:
        """Arrange the scan as a viewer shows it.

        Returns
        -------
        slices : ndarray of shape (slices, contrasts, rows, columns)
            A 2D image as it is, or a volume's axial slices from the bottom up, whatever the order
            of its file's axes.
        pixel_size : tuple of float
            The height and width of a pixel.
        """
        voxels, spacing = self.voxels.transpose(1, 2, 3, 0), self.spacing
        if not self.is_picture:
            from nibabel import orientations

            to_axial = orientations.ornt_transform(
                orientations.io_orientation(self.affine), orientations.axcodes2ornt("LPS")
            )
            voxels = orientations.apply_orientation(voxels, to_axial)
            spacing = spacing[np.argsort(to_axial[:, 0])]
        return voxels.transpose(2, 3, 1, 0), (float(spacing[1]), float(spacing[0]))


@dataclass(frozen=True, eq=False)
class Mask:
    """Integer labels on a scan's grid, with 0 for background. `Mask.of` makes one.

    Only the bounding box of the labels is stored, so thousands of masks fit in memory.

    Attributes
    ----------
    crop
        The labels inside the bounding box, as uint8. It has no elements if the mask is empty.
    offset
        The (x, y, z) index on the grid at which `crop` starts.
    grid
        The geometry of the scan.
    """

    crop: np.ndarray
    offset: tuple[int, ...]
    grid: Grid

    @classmethod
    def of(cls, array: np.ndarray, grid: Grid) -> Self:
        """Make a mask from an array that covers the whole grid.

        Parameters
        ----------
        array
            Booleans, or integer labels from 0 to 255, shaped (x, y, z). It is copied.
        grid
            The geometry of the scan, such as ``scan.grid``.

        Raises
        ------
        InputError
            If the array has other values, or another shape than the grid.
        """
        if array.shape != tuple(grid.shape) or array.dtype.kind not in "biu":
            raise InputError(
                f"The mask holds {array.dtype} values shaped {array.shape}. Give Booleans or "
                f"integers shaped {grid.shape}."
            )
        footprint = np.asarray(array.any(axis=2))
        xs, ys = np.flatnonzero(footprint.any(axis=1)), np.flatnonzero(footprint.any(axis=0))
        if not len(xs):
            return cls(np.zeros((0, 0, 0), np.uint8), (0, 0, 0), grid)
        crop = array[xs[0] : xs[-1] + 1, ys[0] : ys[-1] + 1]
        zs = np.flatnonzero(crop.any(axis=(0, 1)))
        crop = crop[:, :, zs[0] : zs[-1] + 1]
        if crop.min() < 0 or crop.max() > 255:
            raise InputError(
                f"The mask has labels from {array.min()} to {array.max()}. Keep them from 0 to 255."
            )
        return cls(crop.astype(np.uint8, order="C"), (int(xs[0]), int(ys[0]), int(zs[0])), grid)

    @property
    def labels(self) -> np.ndarray:
        """The label of every voxel, as a new uint8 array shaped (x, y, z)."""
        return self._on_grid(self.crop)

    @property
    def voxels(self) -> np.ndarray:
        """Whether each voxel has a label, as a new Boolean array shaped (x, y, z)."""
        return self._on_grid(self.crop != 0)

    @property
    def affine(self) -> np.ndarray:
        """The 4 x 4 matrix from voxel indices to RAS coordinates."""
        return self.grid.affine

    @property
    def count(self) -> int:
        """The number of voxels that have a label."""
        return int(np.count_nonzero(self.crop))

    @property
    def values(self) -> list[int]:
        """The labels that it holds, in order and without 0."""
        return (np.flatnonzero(np.bincount(self.crop.ravel())[1:]) + 1).tolist()

    @property
    def box(self) -> tuple[slice, ...]:
        """The part of the grid that `crop` covers."""
        sides = zip(self.offset, self.crop.shape, strict=True)
        return tuple(slice(start, start + length) for start, length in sides)

    @property
    def size(self) -> float:
        """The labels' area or volume, in millimetres if the spacing is known and else in voxels."""
        return self.count * (self.grid.voxel_size if self.grid.has_scale else 1.0)

    def only(self, label: int) -> Self:
        """Make a mask of one label."""
        return self.of(self._on_grid(self.crop * (self.crop == label)), self.grid)

    def _on_grid(self, crop: np.ndarray) -> np.ndarray:
        whole = np.zeros(self.grid.shape, crop.dtype)
        whole[self.box] = crop
        return whole


@dataclass(frozen=True)
class Box:
    """A box of whole pixels or voxels, which excludes its upper ends. `Box.of` checks one.

    In a 2D image x is the column and y is the row, from 0. In a volume x, y and z count voxels
    along the file's own axes. The box runs from `x0` to `x1` and from `y0` to `y1`. `z0` and `z1`
    are None if it has no depth. A box that was put around several objects has theirs as `parts`.
    """

    x0: int
    y0: int
    x1: int
    y1: int
    z0: int | None = None
    z1: int | None = None
    parts: tuple["Box", ...] = field(default=(), compare=False, repr=False, kw_only=True)

    @classmethod
    def of(cls, given: "Box | Sequence[float] | str") -> "Box":
        """Make a box from x0, y0, x1, y1 and optionally z0, z1, as numbers or text with commas.

        Raises
        ------
        InputError
            If there are not four or six whole numbers, or if the box is empty.
        """
        box = given if isinstance(given, Box) else cls(*whole_numbers(given, "box", BOX_FORMS))
        if any(side.start >= side.stop for side in box.slices):
            raise InputError(
                f"The box {box} is empty. Each upper end must exceed its lower end, in the order "
                f"{BOX_FORMS[len(box.slices) - 2]}."
            )
        return box

    def __str__(self) -> str:
        return ",".join(map(str, self.numbers))

    def __iter__(self) -> Iterator[int]:
        return iter(self.numbers)

    @property
    def numbers(self) -> tuple[int, ...]:
        """The four or six numbers, in the order in which users give them."""
        depth = () if self.z0 is None or self.z1 is None else (self.z0, self.z1)
        return (self.x0, self.y0, self.x1, self.y1, *depth)

    @property
    def slices(self) -> tuple[slice, ...]:
        """The box's extent along x, y and, if it has depth, z."""
        depth = () if self.z0 is None else (slice(self.z0, self.z1),)
        return (slice(self.x0, self.x1), slice(self.y0, self.y1), *depth)


def is_placeholder(affine: np.ndarray) -> bool:
    """Detect the identity, in RAS or LPS, which scripts write for an array without geometry."""
    return np.array_equal(np.abs(affine), np.eye(4))


def is_plausible(affine: np.ndarray) -> bool:
    """Tell whether an affine in millimetres gives voxels of a size that a brain scan may have."""
    least, most = _PLAUSIBLE_MM
    return bool(least <= np.linalg.norm(affine[:3, :3], axis=0).min() <= most)


def unit_scaling(affine: np.ndarray, mm_per_unit: float) -> np.ndarray:
    """Give the matrix that takes an affine to millimetres, from the unit that its header names.

    Some programs name another unit by mistake, so it is ignored if only millimetres make sense.
    """
    scaling = np.diag([mm_per_unit] * 3 + [1.0])
    return np.eye(4) if is_plausible(affine) and not is_plausible(scaling @ affine) else scaling


def whole_numbers(
    given: Sequence[float] | str, what: str, forms: tuple[str, str]
) -> tuple[int, ...]:
    """Parse the pixel coordinates of a box or point, which must match its 2D or its 3D form."""
    try:
        numbers = [float(item) for item in (given.split(",") if isinstance(given, str) else given)]
    except (TypeError, ValueError):
        numbers = []
    counts = [len(form.split(",")) for form in forms]
    if len(numbers) not in counts or not all(number.is_integer() for number in numbers):
        raise InputError(
            f"The {what} {given!r} is not understood. Give whole numbers of pixels: {forms[0]}, or "
            f"in a volume {forms[1]}."
        )
    return tuple(map(int, numbers))
