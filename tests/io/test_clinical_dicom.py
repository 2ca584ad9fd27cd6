"""Series as scanners and archives export them."""

import numpy as np
import pydicom
import pytest
from dicom_files import AXIAL, CORONAL, SAGITTAL, dicom_image, save_dicom, write_series
from pydicom import Dataset
from scan_files import assert_loads_back, read

from braincad import load_scans
from braincad.errors import ScanError
from braincad.io.dicom import find_series

SLICES = np.random.default_rng(2).integers(0, 999, (12, 8, 10))


def only_scan(folder):
    """Load the one scan in a folder, as (contrasts, slices, rows, columns)."""
    cohort = load_scans(folder)
    assert_loads_back(cohort, folder.parent / "out")
    (entry,) = cohort.entries
    return entry.source.read().slices()[0].swapaxes(0, 1)


def enhanced(path, frames):
    """Write an enhanced file from each frame's pixels, slice index, echo time and component."""
    data = dicom_image(np.stack([each[0] for each in frames]), SeriesInstanceUID="1.2.3")
    data.PerFrameFunctionalGroupsSequence = []
    for _, index, echo_time, component in frames:
        groups = Dataset()
        for name, tags in {
            "PlanePositionSequence": {"ImagePositionPatient": [0, 0, 3 * index]},
            "PlaneOrientationSequence": {"ImageOrientationPatient": list(AXIAL)},
            "PixelMeasuresSequence": {"PixelSpacing": [1, 1]},
            "MREchoSequence": {"EffectiveEchoTime": echo_time},
            "MRImageFrameTypeSequence": {"ComplexImageComponent": component},
        }.items():
            groups.update({name: [Dataset()]})
            groups[name][0].update(tags)
        data.PerFrameFunctionalGroupsSequence.append(groups)
    return save_dicom(data, path)


@pytest.mark.parametrize("tag", ["EchoTime", "EchoNumbers"])
def test_echoes_are_contrasts_in_order(tmp_path, tag):
    write_series(tmp_path / "s", SLICES // 2, suffix="a", **{tag: 96})
    write_series(tmp_path / "s", SLICES, suffix="b", **{tag: 12})
    assert np.array_equal(only_scan(tmp_path / "s"), [SLICES, SLICES // 2])


def test_enhanced_echoes_are_contrasts_without_their_phase(tmp_path):
    frames = [
        (pixels // echo if part == "MAGNITUDE" else pixels[::-1], index, 10.0 * echo, part)
        for index, pixels in enumerate(SLICES)
        for echo in (2, 1)
        for part in ("PHASE", "MAGNITUDE")
    ]
    enhanced(tmp_path / "s/a", frames)
    assert np.array_equal(only_scan(tmp_path / "s"), [SLICES, SLICES // 2])


@pytest.mark.parametrize("per_file", [1, 4])
def test_enhanced_files_of_one_series_form_a_volume(tmp_path, per_file):
    frames = [(pixels, index, 5.0, "MAGNITUDE") for index, pixels in enumerate(SLICES)]
    for start in range(0, len(frames), per_file):
        enhanced(tmp_path / f"s/{99 - start}", frames[start : start + per_file])
    assert np.array_equal(only_scan(tmp_path / "s"), [SLICES])


def test_an_enhanced_file_for_each_time_point_is_a_time_series(tmp_path):
    frames = [(pixels, index, 5.0, "MAGNITUDE") for index, pixels in enumerate(SLICES)]
    (series,) = find_series([enhanced(tmp_path / name, frames) for name in "abc"])
    assert series.repeats
    with pytest.raises(ScanError, match="time series"):
        read(*series.files)


@pytest.mark.parametrize("number", [1, 2])  # In the magnitude's series, or in one of its own.
@pytest.mark.parametrize("kind", [["P", "ND"], ["PHASE MAP", "P", "FFE"], ["IMAGINARY"], "GE"])
def test_phase_images_are_left_out(tmp_path, number, kind):
    write_series(tmp_path / "s", SLICES)
    image_type = ["ORIGINAL", "PRIMARY", *(["OTHER"] if kind == "GE" else kind)]
    files = write_series(
        tmp_path / "s", SLICES[::-1], number=number, suffix="p", ImageType=image_type
    )
    for path in files if kind == "GE" else ():
        data = pydicom.dcmread(path)
        data.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 1)
        data.save_as(path)
    assert np.array_equal(only_scan(tmp_path / "s"), [SLICES])
    with pytest.raises(ScanError, match="phase"):
        read(*files)


def test_a_real_image_alone_is_a_scan(tmp_path):
    write_series(tmp_path / "s", SLICES - 500, ImageType=["ORIGINAL", "PRIMARY", "R"])
    assert np.array_equal(only_scan(tmp_path / "s"), [SLICES - 500])


@pytest.mark.parametrize("kind", ["plane", "size", "no position"])
def test_a_reference_picture_is_left_out(tmp_path, kind):
    write_series(tmp_path / "s", SLICES)
    pixels, plane = (SLICES[:1, :4], AXIAL) if kind == "size" else (SLICES[:1], SAGITTAL)
    (path,) = write_series(tmp_path / "s", pixels, directions=plane, suffix="ref")
    if kind == "no position":
        data = pydicom.dcmread(path)
        data.ImagePositionPatient = None
        data.save_as(path)
    assert np.array_equal(only_scan(tmp_path / "s"), [SLICES])


@pytest.mark.parametrize(
    "tag",
    [
        *("RescaleSlope", "RescaleIntercept", "NumberOfFrames", "SpacingBetweenSlices"),
        *("ImageType", "EchoTime", "PlanarConfiguration", "SharedFunctionalGroupsSequence"),
        *("ModalityLUTSequence", "Modality"),
    ],
)
def test_an_empty_element_is_absent(tmp_path, tag):
    write_series(tmp_path / "s", SLICES, **{"RescaleSlope": 1, "RescaleIntercept": 0, tag: None})
    assert np.array_equal(only_scan(tmp_path / "s"), [SLICES])


@pytest.mark.parametrize("keeps_size", [False, True])
@pytest.mark.parametrize("sop_class", ["1.3.46.670589.11.0.0.12.2", "1.2.840.10008.5.1.4.1.1.4.2"])
def test_an_object_without_pixels_is_no_scan(tmp_path, sop_class, keeps_size):
    data = pydicom.dcmread(write_series(tmp_path / "s", SLICES)[0])
    for name in ["PixelData"] if keeps_size else ["PixelData", "Rows", "Columns"]:
        delattr(data, name)
    data.SOPClassUID = sop_class
    save_dicom(data, tmp_path / "s/XX_0009")
    assert np.array_equal(only_scan(tmp_path / "s"), [SLICES])


def test_geometry_and_image_type_tell_a_localiser(tmp_path):
    for number, plane in enumerate([AXIAL, CORONAL, SAGITTAL]):
        write_series(tmp_path / "a", SLICES[:3], directions=plane, suffix=f"_{number}")
    write_series(tmp_path / "b", SLICES, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(tmp_path / "c", SLICES[:3], description="sag scout")
    write_series(tmp_path / "d", SLICES, description="T1 after survey")
    write_series(tmp_path / "e", SLICES[:3], description="T1 triple dose")
    found = find_series(sorted(tmp_path.glob("*/*")))
    assert [series.localiser for series in found] == [True, True, True, False, False]
