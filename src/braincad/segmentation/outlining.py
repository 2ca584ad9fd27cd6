"""The public way to segment one lesion without training."""

import joblib

from braincad.io.scan import Mask, Scan
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.segmentation.brain import locate_brain
from braincad.segmentation.lesions import segment_lesion
from braincad.segmentation.prompts import Prompt, check_method


def outline_lesion(
    scan: Scan, prompt: Prompt | None = None, method: str = "auto", *, contrast: int | None = None
) -> Mask:
    """Segment one lesion in a 2D image or a volume, with no trained model.

    Parameters
    ----------
    scan
        The scan, as ``load_scans(path).entries[0].source.read()`` gives it.
    prompt
        A box around the lesion, or a point in it. In a volume, a box that is one voxel thick marks
        the lesion in that slice, and the mask grows from there. Without a prompt, the bright region
        that differs most from the other side of the brain is taken. To find the brain, a volume is
        then registered, which takes a second or two and is cached.
    method
        ``"auto"`` follows edges and grey levels. ``"lgdf"`` runs `anisotropic_diffusion` and then
        `lgdf_contour`. ``"otsu"`` and ``"fcm"`` threshold the box, by Otsu's method or by fuzzy
        c-means.
    contrast
        The contrast to segment, counting from 1. By default each is tried, and the mask that stands
        out most is kept.

    Returns
    -------
    Mask
        Its ``voxels`` are Boolean, and indexed (x, y, z) like the scan's. Without a prompt it is
        empty if no lesion was found.

    Raises
    ------
    InputError
        If the method is unknown, the prompt lies outside the scan or lacks z in a volume, or the
        scan has no such contrast.
    """
    check_method(method)
    brain = None
    if prompt is None:
        digest = None if scan.is_picture else joblib.hash(scan, "sha1")
        brain = locate_brain(PreprocessedScan(scan, digest=digest))
    return segment_lesion(scan, prompt, method, contrast=contrast, brain=brain)
