import hashlib
import re
from dataclasses import replace

import numpy as np
import pytest
from labelled_heads import FLAIR, POINTS, in_place, painted_head, true_labels, with_voxels
from simulated_volumes import ball

from braincad.io.scan import Scan
from braincad.preprocessing.standard_head import StandardHead
from braincad.segmentation import anatomy_quality
from braincad.segmentation.anatomy import ANATOMY_VERSION, find_anatomy
from braincad.segmentation.anatomy_atlas import WEIGHTS_FOLDER, atlas
from braincad.segmentation.anatomy_structures import STRUCTURES, VOLUME_NAMES

VALUES = {each.name: each.value for each in STRUCTURES}


@pytest.fixture(scope="module")
def scan():
    return painted_head()


@pytest.fixture(scope="module")
def found(scan):
    flair_first = with_voxels(scan, [painted_head(FLAIR).voxels[0], scan.voxels[0]])
    return find_anatomy(in_place(flair_first))


def test_label_values_are_fixed():
    known = {"csf": 1, "left_lateral_ventricle": 7, "right_hippocampus": 12}
    assert VALUES.items() >= (known | {"right_limbic_cortex": 38}).items()
    assert len({each.colour for each in STRUCTURES}) == 38


def test_the_weights_are_small_and_new_ones_need_a_new_version():
    content = b"".join(
        (WEIGHTS_FOLDER / name).read_bytes() for name in ("atlas.npz", "network.onnx")
    )
    assert len(content) < 5e6
    assert (ANATOMY_VERSION, hashlib.sha256(content).hexdigest()[:12]) == (1, "eb43029fbbb7")


def test_the_t1_contrast_is_the_one_measured(found):
    assert (found.quality, found.contrast, found.stripped) == ("ok", 1, False)


@pytest.mark.parametrize(
    "name", ["brainstem", "left_thalamus", "right_hippocampus", "left_cerebellum"]
)
def test_structures_lie_where_the_atlas_has_them(found, name):
    ours, true = found.labels.labels == VALUES[name], true_labels() == VALUES[name]
    assert 2 * (ours & true).sum() / (ours.sum() + true.sum()) > 0.7
    assert found.volumes[name] == pytest.approx(0.008 * ours.sum(), rel=0.1)


def test_the_totals_add_up(found):
    volumes = found.volumes
    assert tuple(volumes) == VOLUME_NAMES
    assert volumes["intracranial"] == pytest.approx(0.008 * found.labels.count, rel=0.02)
    parts = volumes["brain"] + volumes["ventricles"] + volumes["csf"]
    assert volumes["intracranial"] == pytest.approx(parts)


def ball_at(centre, radius):
    return np.linalg.norm(POINTS - centre, axis=-1) < radius


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda voxels: painted_head(FLAIR).voxels, "another contrast"),
        (lambda voxels: painted_head((0.7, 0.45, 1.3)).voxels, "another contrast"),  # T2
        (lambda voxels: voxels * (POINTS[..., 2] < 60), "partial brain"),
        (lambda voxels: voxels * (POINTS[..., 2] > -45), "partial brain"),
        (lambda voxels: np.where(ball_at([30, 25, 22], 22), 150, voxels), "large lesion.*frontal"),
        (lambda voxels: np.where(ball_at([-32, -52, 36], 22), 700, voxels), "large.*parietal"),
    ],
)
def test_a_head_that_would_give_wrong_numbers_gets_the_reason(scan, change, reason):
    found = find_anatomy(in_place(with_voxels(scan, change(scan.voxels[0]))))
    assert re.match(reason, found.quality)
    assert (found.volumes, found.labels) == ({}, None)


def test_what_is_no_measurable_volume_gets_the_reason(scan):
    assert find_anatomy(Scan.from_picture(scan.voxels[0, 40])).quality.startswith("a slice")
    assert "--spacing" in find_anatomy(replace(scan, in_mm=False)).quality
    assert find_anatomy(ball(24, 2)).quality.startswith("failed registration")


def test_a_stripped_head_with_a_low_gamma_passes():
    scan = painted_head(scalp=False)
    head = StandardHead.of(in_place(with_voxels(scan, scan.voxels**0.4)))
    assert anatomy_quality.unusable_head(head) is None
    assert anatomy_quality.is_stripped(head)


@pytest.mark.parametrize(
    ("point", "region"),
    [
        ([-27, -20, -16], "temporal lobe"),
        ([12, -18, 8], "thalamus"),
        ([-25, 30, 12], "frontal lobe"),
        ([30, -70, -200], "cerebellum"),
    ],
)
def test_the_atlas_names_places(point, region):
    assert atlas().regions_of(np.array(point)) == {region: 1}
