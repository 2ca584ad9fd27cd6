from dataclasses import replace

import nibabel
import numpy as np
import pytest
from phantoms import FAILED
from simulated_volumes import whole_head, with_shoulders

from braincad.imaging import outline_lesion
from braincad.io.scan import Scan
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.segmentation.brain import locate_brain
from braincad.segmentation.lesions import segment_lesion
from braincad.segmentation.metrics import dice

FLAIR = (0.7, 0.6, 0.1)


def within(scan, centre, radius):
    positions = nibabel.affines.apply_affine(scan.affine, np.indices(scan.shape).T)
    return radius > np.linalg.norm(positions - centre, axis=-1).T


@pytest.mark.parametrize("registered", [True, False])
@pytest.mark.parametrize("radius", [0, 18])
def test_a_bright_neck_and_shoulders_are_not_searched(radius, registered):
    scan = with_shoulders(whole_head(levels=FLAIR, radius=radius)[0])
    scan.voxels[0][within(scan, (15, -25, -170), 22)] = 1500
    truth = within(scan, (28, 15, 20), radius)
    assert (segment_lesion(scan).voxels & ~truth).sum() > truth.sum()  # The whole scan misleads.
    if registered:
        mask = outline_lesion(scan)
    else:
        mask = segment_lesion(
            scan, brain=locate_brain(PreprocessedScan(scan, known_registration=FAILED))
        )
    assert dice(mask.voxels, truth) > 0.85 if radius else mask.count == 0


def test_the_brighter_half_of_a_shaded_head_is_no_lesion():
    scan = whole_head(shading=0.3)[0]
    assert segment_lesion(scan).count
    assert not outline_lesion(scan).count


def test_a_stack_of_unknown_gap_loses_its_lowest_slices_only_if_they_are_shoulders():
    head = whole_head()[0]
    for scan, is_cut in (head, False), (with_shoulders(head), True):
        stack = PreprocessedScan(replace(scan, in_mm=False), known_registration=FAILED)
        assert (locate_brain(stack).head[0].start > 0) == is_cut


def test_a_slice_that_is_mostly_no_brain_is_not_searched():
    x, y = np.indices((100, 100)) - 49.5
    flesh = np.where(np.hypot(x, y) < 45, 100 * (np.sin(x) * np.sin(y) > -0.2), 0)
    flesh = np.where(np.hypot(x, y) < 17, 100, flesh * (np.hypot(x, y) > 21))
    scan = Scan.from_picture(flesh + 100 * (np.hypot(x, y - 8) < 7))
    assert segment_lesion(scan).count
    assert not outline_lesion(scan).count
