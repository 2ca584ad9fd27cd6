"""What a layout or a table declares about a scan or mask, and how a cell spells it."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import braincad
from braincad.cohort.cells import source_cell
from braincad.errors import ScanError
from braincad.io.probing import is_label_map, volume_shape
from braincad.io.source import MaskSource, ScanSource


def save(path, voxels):
    nib.save(nib.Nifti1Image(voxels.astype(np.float32), np.eye(4)), path)
    return path


def noise(*shape):
    return np.random.default_rng(0).integers(1, 200, shape).astype(np.uint8)


def loaded_back(folder, source, mask=None):
    """Write sources as the cells of a table, and load that."""
    cells = {"image": source_cell(source, folder), "mask": mask and source_cell(mask, folder)}
    pd.DataFrame([cells]).to_csv(folder / "scans.csv", index=False)
    return braincad.load_scans([folder / "scans.csv"]).entries[0]


def test_declared_channels_of_a_4d_file_are_its_contrasts(tmp_path):
    voxels = noise(8, 9, 10, 4)
    path = save(tmp_path / "a.nii.gz", voxels)
    assert volume_shape(path) == voxels.shape
    source = ScanSource((path,), channels=(3, 0), contrast_names=("T2|w", "a,b?"))
    scan = loaded_back(tmp_path, source).source.read()
    assert scan.contrasts == ("T2|w", "a,b?")
    assert np.array_equal(scan.voxels, [voxels[..., 3], voxels[..., 0]])
    parts = [ScanSource((path,), channels=(channel,)) for channel in (3, 0)]
    assert ScanSource.of_contrasts(parts) == replace(source, contrast_names=())
    with pytest.raises(ScanError, match="no channel 4"):
        replace(source, channels=(4,)).read()
    with pytest.raises(ScanError, match="one name for each"):
        replace(source, channels=(1,)).read()


def test_names_of_contrasts_in_several_files_load_back(tmp_path):
    parts = [
        ScanSource((save(tmp_path / f"a_{n}.nii", noise(8, 9, 10) + n),), contrast_names=(name,))
        for n, name in enumerate(["flair", "t1"])
    ]
    source = loaded_back(tmp_path, ScanSource.of_contrasts(parts)).source
    assert source.read().contrasts == ("flair", "t1")


@pytest.mark.parametrize("polygons", [[], [[0.1, 0.25, 0.5, 0.25, 0.5, 0.75, 0.1, 0.75]]])
def test_polygons_cover_the_pixels_whose_centres_they_hold(tmp_path, polygons):
    Image.fromarray(noise(20, 30)).save(picture := tmp_path / "a.png")
    entry = loaded_back(tmp_path, ScanSource((picture,)), MaskSource.of_polygons(picture, polygons))
    expected = np.zeros((30, 20, 1), bool)
    expected[3:15, 5:15] = bool(polygons)
    assert np.array_equal(entry.mask.read(entry.source.read()).voxels, expected)


def test_values_tell_a_label_map_from_a_scan(tmp_path):
    parcels = np.kron(noise(5, 5, 5), np.ones((6, 6, 6))) * 10
    assert is_label_map(save(tmp_path / "t1.nii", parcels))
    assert is_label_map(save(tmp_path / "flair.nii", parcels > 1500))
    assert not is_label_map(save(tmp_path / "seg.nii", noise(30, 30, 30)))
    assert not is_label_map(save(tmp_path / "blank.nii", np.zeros((4, 4, 4))))
    assert not is_label_map(tmp_path / "missing.nii")
