"""A Mask becomes a file."""

import gzip
import io

import numpy as np
from PIL import Image

from braincad.scans.scan import Mask, Scan


def encode_mask(mask: Mask, scan: Scan) -> tuple[str, bytes]:
    """The suffix and content of a file that overlays the file of `scan`."""
    voxels = mask.voxels.astype(np.uint8)
    if scan.is_picture:
        content = io.BytesIO()
        Image.fromarray(voxels[:, :, 0].T * 255).save(content, "PNG")
        return ".png", content.getvalue()
    import nibabel

    return ".nii.gz", gzip.compress(nibabel.Nifti1Image(voxels, scan.affine).to_bytes(), mtime=0)
