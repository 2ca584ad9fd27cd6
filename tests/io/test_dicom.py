import numpy as np
import pydicom
import pytest
import SimpleITK
from dicom_files import AXIAL, CORONAL, SAGITTAL, dicom_image, save_dicom, write_series
from pydicom import Dataset
from pydicom.uid import JPEG2000Lossless, RLELossless
from scan_files import PIXELS, picture, read
from scipy.spatial.transform import Rotation

from braincad.errors import ScanError

SLICES = np.random.default_rng(2).integers(0, 999, (5, 32, 36))
OBLIQUE = Rotation.from_euler("xz", (15, 10), degrees=True).as_matrix().T[:2].ravel()


def edit(path, change):
    data = pydicom.dcmread(path)
    change(data)
    data.save_as(path)


@pytest.mark.parametrize("directions", [AXIAL, CORONAL, SAGITTAL, OBLIQUE])
def test_series_agrees_with_simpleitk(tmp_path, directions):
    files = write_series(tmp_path / "s", SLICES, directions=directions, spacing=(3, 0.5, 0.8))
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "s"))
    SimpleITK.WriteImage(SimpleITK.ReadImage(names), tmp_path / "a.nii")
    ours, theirs = read(*sorted(files)), read(tmp_path / "a.nii")
    assert np.array_equal(ours.slices()[0], theirs.slices()[0])
    assert np.allclose(ours.affine, theirs.affine, atol=1e-3)


def test_png_tiff_and_dicom_give_the_same_picture(tmp_path):
    deep = PIXELS.astype(np.uint16) * 16
    (file,) = write_series(tmp_path, deep[None], directions=CORONAL)
    bare = save_dicom(dicom_image(deep), tmp_path / "bare.dcm")
    expected = read(picture(tmp_path / "a.png")).slices()[0] * 16
    for path in (picture(tmp_path / "a.tif", deep), file, bare):
        assert np.array_equal(read(path).slices()[0], expected)


def test_each_slice_has_its_own_slope(tmp_path):
    files = write_series(tmp_path, SLICES)
    for slope, path in enumerate(files, 1):
        edit(path, lambda d, s=slope: d.update({"RescaleSlope": s, "RescaleIntercept": -10}))
    expected = SLICES * np.arange(1, 6)[:, None, None] - 10
    assert np.array_equal(read(*files).slices()[0][:, 0], expected)


def test_monochrome1_is_inverted(tmp_path):
    files = write_series(tmp_path, 1000 - SLICES, photometric="MONOCHROME1")
    assert np.ptp(read(*files).slices()[0][:, 0] - SLICES) == 0


@pytest.mark.parametrize("syntax", [RLELossless, JPEG2000Lossless])
def test_compressed(tmp_path, syntax):
    files = write_series(tmp_path, SLICES)
    for path in files:
        edit(path, lambda data: data.compress(syntax))
    assert np.array_equal(read(*files).slices()[0][:, 0], SLICES)


def test_lossless_jpeg(tmp_path):
    writer = SimpleITK.ImageFileWriter()
    writer.SetFileName(str(tmp_path / "a.dcm"))
    writer.UseCompressionOn()
    writer.SetImageIO("GDCMImageIO")
    writer.SetCompressor("JPEG")
    writer.Execute(SimpleITK.GetImageFromArray(SLICES[0].astype(np.uint16)))
    assert "JPEG Lossless" in pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.name
    assert np.array_equal(read(tmp_path / "a.dcm").slices()[0][0, 0], SLICES[0])


def groups(**sequences):
    outer = Dataset()
    for name, tags in sequences.items():
        inner = Dataset()
        inner.update(tags)
        outer.update({name: [inner]})
    return outer


def test_enhanced_multi_frame_is_sorted_and_scaled_by_frame(tmp_path):
    order = [3, 0, 4, 1, 2]
    shared = groups(
        PlaneOrientationSequence={"ImageOrientationPatient": list(AXIAL)},
        PixelMeasuresSequence={"PixelSpacing": [0.5, 0.8]},
    )
    frames = [
        groups(
            PlanePositionSequence={"ImagePositionPatient": [0, 0, 3 * z]},
            PixelValueTransformationSequence={"RescaleSlope": z + 1, "RescaleIntercept": 0},
        )
        for z in order
    ]
    data = dicom_image(
        SLICES[order],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )
    scan = read(save_dicom(data, tmp_path / "a"))
    assert np.array_equal(scan.slices()[0][:, 0], SLICES * np.arange(1, 6)[:, None, None])
    assert scan.spacing == pytest.approx([0.8, 0.5, 3])


def test_plain_multi_frame_keeps_its_order_and_plane(tmp_path):
    tags = {"ImagePositionPatient": [-10, -10, -10], "ImageOrientationPatient": list(SAGITTAL)}
    data = dicom_image(SLICES, PixelSpacing=[1, 1], SpacingBetweenSlices=2, **tags)
    scan = read(save_dicom(data, tmp_path / "a"))
    series = read(*write_series(tmp_path / "s", SLICES, directions=SAGITTAL))
    assert np.array_equal(scan.slices()[0], series.slices()[0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": [0, 1, 2, 0, 1]}, "repeated positions: 5 slices at 3"),
        ({"steps": [0, 1, 2, 4, 5]}, "gap: its slices lie 2 to 4 mm"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic"),
    ],
)
def test_what_is_no_volume_is_refused_with_the_cause(tmp_path, options, cause):
    with pytest.raises(ScanError, match=cause):
        read(*write_series(tmp_path, SLICES, **options))


def test_mixed_planes_and_cut_files_are_refused(tmp_path):
    files = write_series(tmp_path, SLICES)
    for path in files[:2]:
        edit(path, lambda data: data.update({"ImageOrientationPatient": list(CORONAL)}))
    with pytest.raises(ScanError, match="several planes"):
        read(*files)
    files[2].write_bytes(files[2].read_bytes()[:-100])
    with pytest.raises(ScanError, match=f"{files[2].name} cannot be read"):
        read(*files)
