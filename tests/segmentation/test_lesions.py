from dataclasses import replace

import numpy as np
import pytest
from nibabel import orientations
from phantoms import biased, box_around, flower, head_with_lesion, noisier
from scipy import ndimage

from braincad.errors import InputError, ScanError
from braincad.imaging import Prompt, outline_lesion
from braincad.io.scan import Box, Scan
from braincad.segmentation.metrics import dice
from braincad.segmentation.prompts import METHODS

pytestmark = pytest.mark.usefixtures("unregistered")


def prompts_for(truth):
    """A box, a box on one slice, a point and no prompt."""
    middle = np.argwhere(truth).mean(0).astype(int).tolist()
    box = box_around(truth)
    flat = Prompt.box([*box.numbers[:4], middle[2], middle[2] + 1])
    return [box, flat, Prompt.point(middle), None]


@pytest.mark.parametrize("slices", [1, 30])
@pytest.mark.parametrize("method", METHODS)
def test_every_prompt_and_method_finds_a_plain_lesion(method, slices):
    scan, truth = head_with_lesion(slices=slices)
    for prompt in prompts_for(truth):
        assert dice(outline_lesion(scan, prompt, method).voxels, truth) > 0.93, prompt


@pytest.mark.parametrize("slices", [1, 30])
@pytest.mark.parametrize("slack", [0, 0.15, 0.4])
def test_dark_faint_and_ring_lesions_from_tight_and_loose_boxes(slack, slices):
    dark, truth = head_with_lesion(gain=-0.5, slices=slices)
    faint, ring = (head_with_lesion(gain=gain, slices=slices)[0] for gain in (0.15, 0.7))
    ring.voxels[0][ndimage.distance_transform_edt(truth, (2, 2, 4)) > 6] -= 120
    for scan in (dark, faint, ring):
        assert dice(outline_lesion(scan, box_around(truth, slack)).voxels, truth) > 0.9


@pytest.mark.parametrize("gain", [0.15, -0.3])
def test_a_point_picks_a_faint_lesion_and_not_the_whole_head(gain):
    scan, truth = head_with_lesion(gain=gain, slices=1)
    assert dice(outline_lesion(scan, Prompt.point((55, 43))).voxels, truth) > 0.9


@pytest.mark.parametrize("phantom", [biased, noisier])
def test_lgdf_from_a_box_beats_thresholds_on_hard_phantoms(phantom):
    scan, truth = Scan.from_picture(phantom(flower())), flower().T[..., np.newaxis]
    lgdf, otsu = (outline_lesion(scan, box_around(truth), m).voxels for m in ("lgdf", "otsu"))
    assert dice(lgdf, truth) > 0.88 > 0.6 > dice(otsu, truth)


@pytest.mark.parametrize("slices", [1, 30])
def test_a_healthy_head_has_no_lesion(slices):
    assert not outline_lesion(head_with_lesion(gain=0, slices=slices)[0]).voxels.any()


@pytest.mark.parametrize("codes", ["RAS", "SLA", "PIR"])
def test_the_order_of_a_volumes_axes_changes_nothing(codes):
    scan, truth = head_with_lesion(gain=0.3)
    turn = orientations.ornt_transform(*map(orientations.axcodes2ornt, ("LPS", codes)))

    def turned(voxels):
        return orientations.apply_orientation(voxels, turn)

    affine = scan.affine @ orientations.inv_ornt_aff(turn, scan.shape)
    other = Scan(turned(scan.voxels[0]).copy()[np.newaxis], affine, in_mm=True)
    for prompt in prompts_for(truth):
        moved = prompt and box_around(turned(prompt.paint(scan)), slack=0)
        if prompt and prompt.kind == "point":
            moved = Prompt.point([side.start for side in moved.sides])
        for method in ("auto", "lgdf"):
            expected = turned(outline_lesion(scan, prompt, method).voxels)
            assert (outline_lesion(other, moved, method).voxels == expected).all()


@pytest.mark.parametrize("slices", [1, 30])
@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (250, -9000)])
def test_the_grey_scale_changes_nothing(gain, offset, slices):
    scan, truth = head_with_lesion(slices=slices)
    scaled = replace(scan, voxels=scan.voxels * gain + offset)
    for prompt in prompts_for(truth):
        assert dice(*(outline_lesion(each, prompt).voxels for each in (scan, scaled))) > 0.99


def test_the_clearest_contrast_is_used_unless_one_is_picked():
    (healthy, _), (ill, truth) = head_with_lesion(gain=0), head_with_lesion()
    scan = replace(ill, voxels=np.concatenate([healthy.voxels, ill.voxels]))
    for prompt in (box_around(truth), None):
        assert dice(outline_lesion(scan, prompt).voxels, truth) > 0.95
    assert not outline_lesion(scan, contrast=1).voxels.any()
    with pytest.raises(ScanError, match="from 1 to 2"):
        outline_lesion(scan, contrast=3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_any_prompt_on_any_scan_gives_a_mask_on_its_grid(seed):
    random = np.random.default_rng(seed)
    shape = (*random.integers(2, 30, 2), random.choice([1, 2, 9]))
    voxels = random.random(shape) if seed % 3 else random.random(shape) < 0.01
    affine = np.diag([*random.uniform(0.5, 5, 3), 1])
    scan = Scan(voxels[np.newaxis].astype("f4"), affine, in_mm=True)
    (x0, x1), (y0, y1), (z0, z1) = (np.sort(random.choice(n + 1, 2, replace=False)) for n in shape)
    box, point = Prompt.box([x0, y0, x1, y1, z0, z1]), Prompt.point([x0, y0, z0])
    for method in METHODS:
        for prompt in (box, point, None):
            mask = outline_lesion(scan, prompt, method).voxels
            assert (mask.shape, mask.dtype) == (shape, bool)
    assert outline_lesion(scan, point).voxels[x0, y0, z0]
    assert outline_lesion(scan, box).voxels[box.sides].any()


@pytest.mark.parametrize(
    ("make", "numbers", "slices", "message"),
    [
        (Prompt.box, "10,10,91,20", 1, "outside the scan of 90 x 100. Keep x from 0 to 90"),
        (Prompt.box, "10,-1,20,20", 1, "Keep y from 0 to 100"),
        (Prompt.point, "10,10,30", 30, "Keep z from 0 to 29"),
        (Prompt.box, "10,10,20,20", 30, "has no z.*x0,y0,x1,y1,z0,z1"),
        (Prompt.box, "20,10,20,30", 1, "is empty"),
        (Prompt.box, "1,2,3", 1, "not understood"),
        (Prompt.point, "1.5,2", 1, "whole numbers"),
        (Prompt.point, "nan,left", 1, "not understood"),
    ],
)
def test_bad_prompts_are_refused(make, numbers, slices, message):
    with pytest.raises(InputError, match=message):
        outline_lesion(head_with_lesion(slices=slices)[0], make(numbers))


def test_a_box_prompt_takes_a_box():
    assert Prompt.box(Box.of("1,2,3,4,5,6")) == Prompt.box([1, 2, 3, 4, 5, 6])
