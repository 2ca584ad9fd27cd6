"""A mask or a map becomes a file."""

import gzip
import io
from dataclasses import replace

import numpy as np
from PIL import Image

from braincad.io.grids import as_stored
from braincad.io.scan import Mask, Scan


def encode_mask(mask: Mask, scan: Scan) -> tuple[str, bytes]:
    """The suffix and content of a file that overlays the file of `scan`.

    A picture gets a PNG of 0 and 255. A volume, even one a single voxel thick, gets a NIfTI of
    0 and 1 with its own file's axes and affine. The same mask always gives the same bytes.
    """
    voxels = mask.voxels.astype(np.uint8)
    if scan.is_picture and not scan.file_grid:
        content = io.BytesIO()
        Image.fromarray(voxels[:, :, 0].T * 255).save(content, "PNG")
        return ".png", content.getvalue()
    return ".nii.gz", encode_values(voxels, scan)


def encode_values(voxels: np.ndarray, scan: Scan) -> bytes:
    """A .nii.gz of values on the grid of `scan`, with its own file's axes and affine."""
    stored = as_stored(replace(scan, voxels=voxels[np.newaxis]))
    return encode_volume(stored.voxels[0], stored.affine, in_mm=scan.in_mm)


def encode_volume(voxels: np.ndarray, affine: np.ndarray, *, in_mm: bool = True) -> bytes:
    import nibabel

    image = nibabel.Nifti1Image(voxels, affine)
    # Some programs read only the qform, and others only the sform.
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm" if in_mm else "unknown")
    return gzip.compress(image.to_bytes(), compresslevel=6, mtime=0)
