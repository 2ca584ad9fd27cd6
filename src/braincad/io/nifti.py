"""The geometry in a NIfTI header: its units, and its two affines, the qform and the sform.

nibabel prefers the sform and ignores the units. ITK converts the units and often takes the qform.
So only a file with the same fields as its scan is sure to overlay it in both.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from braincad.io.scan import Grid, unit_scaling

_SPATIAL_UNIT_BITS = 0b111  # Of xyzt_units.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # Metres and microns. An unknown unit is taken for mm.
_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)


def to_mm(header: Any) -> np.ndarray:
    """Give the affine that converts a header's coordinates to millimetres."""
    factor = _MM_PER_UNIT.get(int(header["xyzt_units"]) & _SPATIAL_UNIT_BITS, 1.0)
    return unit_scaling(header.get_best_affine(), factor)


def geometry_fields(header: Any) -> np.ndarray:
    """Copy the numbers that hold a header's geometry, and nothing that may identify a patient."""
    return np.hstack([header[name] for name in _FIELDS], dtype=float)


def header_for(grid: Grid) -> Any:
    """Make the header of a file on the stored axes of `grid`: like its scan's, if that is NIfTI."""
    import nibabel

    grid = grid.as_stored()
    header: Any = nibabel.Nifti1Header()
    if grid.nifti_fields is not None:
        numbers = grid.nifti_fields
        for name in _FIELDS:
            field, numbers = np.split(numbers, [header[name].size])
            header[name] = field.reshape(header[name].shape)
        header.set_data_shape(grid.shape)
        affine = to_mm(header) @ header.get_best_affine()
        if np.allclose(affine, grid.affine, atol=1e-3):  # A user may have moved the scan since.
            return header
    code = "mni" if grid.in_mni else "scanner"
    header.set_data_shape(grid.shape)
    header.set_qform(_without_shear(grid.affine), code)
    header.set_sform(grid.affine, code)
    header.set_xyzt_units("mm" if grid.in_mm else "unknown")
    return header


def forms_of(grid: Grid) -> list[np.ndarray]:
    """List the affines that other programs may read from the file of `grid`, its own first."""
    header = header_for(grid)
    forms = [header.get_best_affine()]
    with suppress(ValueError):  # A qform that is not used may hold no valid rotation.
        forms.append(header.get_qform())
    return [to_mm(header) @ form for form in forms] + forms


def _without_shear(affine: np.ndarray) -> np.ndarray:
    """Stand the third axis at right angles to the slices, as ITK reads a tilted DICOM series."""
    rotation, triangle = np.linalg.qr(affine[:3, :3])
    upright = affine.copy()
    upright[:3, :3] = rotation * np.sign(np.diag(triangle)) * np.linalg.norm(triangle, axis=0)
    return upright
