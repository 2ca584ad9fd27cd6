from itertools import permutations, product

import nibabel
import numpy as np
import pytest
from viewer_scans import lesion_picture, oblique_volume

from braincad import segment
from braincad.errors import InputError, ScanError
from braincad.io.scan import Mask, Scan
from braincad.io.source import ScanSource
from braincad.web import display
from braincad.web.display import Display

ORIENTATIONS = list(product(permutations(range(3)), product([1, -1], repeat=3)))


def test_every_order_of_axes_is_shown_as_nibabel_turns_it_and_masks_come_back():
    rng = np.random.default_rng(0)
    for order, signs in ORIENTATIONS:
        affine = np.eye(4)
        affine[:3, :3] = np.eye(3)[:, order] * signs * [1, 2, 3]
        voxels = rng.random((4, 5, 6), np.float32)
        shown = Display.of(Scan(voxels[np.newaxis], affine, in_mm=True))
        ras = nibabel.as_closest_canonical(nibabel.Nifti1Image(voxels, affine))
        expected = ras.get_fdata()[::-1, ::-1].T

        np.testing.assert_array_equal(shown.stacks[0], expected)
        assert shown.describe()["towards"] == ["S", "P", "L"]
        assert shown.describe()["spacing"] == list(ras.header.get_zooms()[::-1])
        labels = (voxels * 4).astype(np.uint8)
        outline = shown.to_runs(Mask.of(labels, shown.scan.grid))
        decoded = np.zeros(voxels.size)
        for (start, length), label in zip(
            np.reshape(outline["runs"], (-1, 2)), outline["labels"], strict=True
        ):
            decoded[start : start + length] = label
        np.testing.assert_array_equal(decoded, (expected * 4).astype(int).ravel())
        np.testing.assert_array_equal(shown.from_runs(**outline).labels, labels)
        strongest = np.frombuffer(shown.encode_map(-voxels), np.int8)
        assert strongest[expected.argmax()] == -127


@pytest.mark.parametrize("method", ["auto", "otsu"])
def test_a_box_in_a_volume_gives_the_mask_of_segment(tmp_path, method):
    lesion = oblique_volume(path := tmp_path / "head.nii")
    x, y, z = np.argwhere(lesion).mean(axis=0).round().astype(int).tolist()
    shown = Display.read(ScanSource((path,)))
    # The file's axes point S, P and R, so only its last is reversed on the screen.
    runs = shown.segment((x, y - 11, 70 - z - 9), (x + 1, y + 11, 70 - z + 8), method)
    expected = segment(path, box=[x, y - 11, x + 1, y + 11, z - 8, z + 9], method=method).masks[0]
    assert expected.voxels.any()
    np.testing.assert_array_equal(shown.from_runs(runs).voxels, expected.voxels)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_slice_shown_first_is_a_slice_of_the_whole_outline(tmp_path, axis):
    lesion = oblique_volume(path := tmp_path / "head.nii")[:, :, ::-1]
    shown = Display.read(ScanSource((path,)))
    middle = np.argwhere(lesion).mean(axis=0).round().astype(int)
    reach = np.array([4, 11, 8]) * (np.arange(3) != axis)
    start, stop = middle - reach, middle + reach + 1
    whole = shown.from_runs(shown.segment(start, stop)).voxels[:, :, ::-1]
    picture = shown.slice(axis, middle[axis])
    runs = picture.segment([0, *np.delete(start, axis)], [1, *np.delete(stop, axis)])
    first = picture.from_runs(runs).voxels[:, :, 0].T
    assert first.any()
    np.testing.assert_array_equal(first, whole.take(middle[axis], axis))


def test_prompts_in_a_picture_give_the_masks_of_segment(tmp_path):
    lesion_picture(path := tmp_path / "head.png")
    shown = Display.read(ScanSource((path,)))
    for runs, prompt in [
        (shown.segment((0, 24, 46), (1, 55, 71)), {"box": [46, 24, 71, 55]}),
        (shown.segment((0, 40, 58), None), {"point": [58, 40]}),
    ]:
        assert runs
        assert runs == shown.to_runs(segment(path, **prompt).masks[0])["runs"]
    assert not shown.describe()["oriented"]


@pytest.mark.parametrize("runs", [[0], [-1, 2], [5, -1], [11, 2], [10**30, 1]])
def test_runs_outside_the_scan_are_refused(runs):
    with pytest.raises(InputError, match="does not fit"):
        Display.of(Scan.from_picture(np.eye(3, 4))).from_runs(runs)


def test_a_scan_too_large_for_a_browser_is_refused(tmp_path, monkeypatch):
    lesion_picture(path := tmp_path / "head.png")
    monkeypatch.setattr(display, "_MAX_VOXELS", 8999)
    with pytest.raises(ScanError, match=r"head\.png has 90 x 100 x 1 voxels.*8,999"):
        Display.read(ScanSource((path,)))
