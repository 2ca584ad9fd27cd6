import pickle
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from labelled_heads import AFFINE, POINTS, painted_head, true_labels
from PIL import Image
from typer.testing import CliRunner

import braincad
from braincad.api.anatomy import load_heads
from braincad.cli.app import app
from braincad.qc.controls import Controls
from braincad.segmentation.anatomy_structures import STRUCTURES, VOLUME_NAMES

SHIFT = np.array([12.0, -7, 20])  # From MNI space to the file's.
SLICE = "<i>=slice.png"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A shaded head with its axes in another order, and a slice, both measured into `out`."""
    folder = tmp_path_factory.mktemp("measure")
    voxels = painted_head().voxels[0] * np.exp(POINTS[..., 0] / 150)
    image = nibabel.Nifti1Image(voxels, nibabel.affines.from_matvec(np.eye(3), SHIFT) @ AFFINE)
    image.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(folder / "head.nii")
    Image.fromarray((voxels[40] / 4).astype(np.uint8)).save(folder / SLICE)
    command = ["measure", folder / "head.nii", folder / SLICE, "--out", folder / "out"]
    extras = ["--corrected", "--brain-masks", "--transforms", "--jobs", "1"]
    result = CliRunner().invoke(app, [*map(str, command), *extras])
    assert result.exit_code == 0, result.stderr
    assert "Measured 1 of 2 scans" in result.stdout
    return folder


def canonical(path):
    return np.asarray(nibabel.as_closest_canonical(nibabel.load(path)).dataobj)


def test_the_table_has_volumes_or_a_reason(folder):
    table = pd.read_csv(folder / "out/volumes.csv")
    assert list(table.columns) == [
        "image",
        "labels",
        "quality",
        *VOLUME_NAMES,
        "confidence",
        "source",
    ]
    assert table.loc[0, ["labels", "quality"]].tolist() == ["labels/head.nii.gz", "ok"]
    assert 1400 < table["brain"][0] < 2000  # The template is larger than most brains.
    assert table["quality"][1].startswith("a slice")
    assert table.loc[1, ["labels", *VOLUME_NAMES]].isna().all()


def test_the_labels_lie_on_the_files_own_grid_with_the_right_sides(folder):
    head, saved = (nibabel.load(folder / name) for name in ("head.nii", "out/labels/head.nii.gz"))
    assert saved.shape == head.shape
    np.testing.assert_allclose(saved.affine, head.affine)
    labels = canonical(folder / "out/labels/head.nii.gz")
    assert np.mean(labels[true_labels() == 15] == 15) > 0.7  # The left thalamus.
    np.testing.assert_array_equal(canonical(folder / "out/brain_masks/head.nii.gz"), labels > 0)


def test_the_corrected_head_has_no_shading(folder):
    voxels = canonical(folder / "out/corrected/head.nii.gz")
    left, right = (np.median(voxels[true_labels() == value]) for value in (27, 28))
    assert left == pytest.approx(right, rel=0.03)


def test_both_transforms_lead_to_mni_space(folder):
    to_mni = np.loadtxt(folder / "out/transforms/head.txt")
    point = np.array([30.0, -40, 20])
    np.testing.assert_allclose(nibabel.affines.apply_affine(to_mni, point + SHIFT), point, atol=2)
    to_scan, lps = SimpleITK.ReadTransform(folder / "out/transforms/head.tfm"), [-1, -1, 1]
    np.testing.assert_allclose(to_scan.TransformPoint(point * lps), (point + SHIFT) * lps, atol=2)


def test_the_colour_tables_name_every_label(folder):
    snap, slicer = (
        pd.read_csv(folder / "out" / name, sep=" ", comment="#", header=None)
        for name in ("colours_itksnap.txt", "colours_slicer.ctbl")
    )
    assert snap.iloc[11].tolist() == [11, *STRUCTURES[10].colour, 1, 1, 1, "left_hippocampus"]
    assert slicer.iloc[11].tolist() == [11, "left_hippocampus", *STRUCTURES[10].colour, 255]
    assert len(snap) == len(slicer) == 39


def test_the_report_starts_with_what_was_withheld_and_escapes_names(folder):
    gallery = (folder / "out/report.html").read_text("utf-8").partition("Least trustworthy")[2]
    assert gallery.index("&lt;i&gt;=slice.png") < gallery.index("head.nii")
    assert "<i>" not in gallery


def test_python_gives_the_same_and_reports_z_scores(folder):
    (folder / "broken.nii").write_bytes(b"no scan")
    paths = [folder / "head.nii", folder / "broken.nii"]
    with pytest.raises(braincad.InputError, match="--skip-bad"):
        braincad.measure(paths, jobs=1)
    result = pickle.loads(pickle.dumps(braincad.measure(paths, skip_bad=True, jobs=1)))
    saved = pd.read_csv(folder / "out/volumes.csv").iloc[:1]
    pd.testing.assert_frame_equal(result.volumes, saved.drop(columns="source"))
    [head] = result.heads
    stored = nibabel.load(folder / "out/labels/head.nii.gz").dataobj
    np.testing.assert_array_equal(head.grid.to_stored(head.labels.labels), stored)

    factors = [*np.random.default_rng(0).normal(1, 0.02, 12), 0.6]
    heads = [replace(head, volumes={**head.volumes, "left_amygdala": factor}) for factor in factors]
    result = replace(result, heads=heads)
    table = pd.DataFrame({"image": [np.eye(8)] * 13, "group": ["control"] * 12 + ["ill"]})
    controls = Controls.select(braincad.load_scans(table), "group=control", [])
    replace(result, z_scores=controls.compare(result.volumes)[0]).save(folder / "z")
    assert pd.read_csv(folder / "z/z_scores.csv")["left_amygdala"].iloc[-1] < -10
    assert "Z-scores: left amygdala -" in (folder / "z/report.html").read_text("utf-8")


def test_controls_are_checked_before_any_scan_is_read(folder):
    with pytest.raises(braincad.InputError, match="no column 'CDR'"):
        braincad.measure(folder / "head.nii", controls="CDR=0")
    with pytest.raises(braincad.InputError, match="Add --controls"):
        braincad.measure(folder / "head.nii", adjust="age")


def test_t1_is_taken_even_where_flair_is_commoner(tmp_path):
    for name in ("sub-1_T1w", "sub-1_FLAIR", "sub-2_FLAIR", "sub-3_T1w", "sub-3_FLAIR"):
        voxels = np.random.default_rng(0).random((8, 8, 8))
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / f"{name}.nii")
    assert list(load_heads(tmp_path)["image"]) == ["sub-1_T1w.nii", "sub-3_T1w.nii"]


def test_a_second_run_adds_to_the_folder_and_replaces_only_its_own_scans(folder, tmp_path):
    first = braincad.measure(folder / "head.nii", brain_masks=True, jobs=1)
    [head] = first.heads
    other = replace(first, heads=[replace(head, source="another scan of that name")])
    for result in (first, other, replace(first, brain_masks=False)):
        result.save(tmp_path)
    table = pd.read_csv(tmp_path / "volumes.csv")
    assert len(table) == 2 and list(table["brain"]) == [first.volumes["brain"][0]] * 2
    assert {f"labels/{path.name}" for path in tmp_path.glob("labels/*")} == set(table["labels"])
    assert [f"labels/{path.name}" for path in tmp_path.glob("brain_masks/*")] == [
        table["labels"][0]
    ]


def test_a_header_with_a_wrong_voxel_size_gives_no_volumes(folder):
    image = nibabel.load(folder / "head.nii")
    shrunk = nibabel.Nifti1Image(image.get_fdata(), np.diag([0.7, 0.7, 0.7, 1]) @ image.affine)
    assert braincad.measure(shrunk, jobs=1).volumes["quality"][0].startswith("impossible size")
