"""Units, qforms and sforms, declared spacing, and what is reported when geometry is missing."""

import gzip
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from dicom_files import dicom_image, save_dicom, write_series
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from pydicom import dcmread
from scan_files import AFFINE, PIXELS, VOXELS, assert_loads_back, picture, read, reported, volume
from scipy.spatial.transform import Rotation

from braincad import load_scans
from braincad.errors import InputError
from braincad.io.scan import Grid, Mask
from braincad.io.source import MaskSource
from braincad.io.writing import encode_mask, encode_values
from braincad.segmentation.metrics import measure_mask

LESION = VOXELS > 500
MM_PER_UNIT = {"mm": 1, "unknown": 1, "meter": 1000, "micron": 0.001}


def triples(low, high):
    return st.tuples(*[st.integers(10 * low, 10 * high).map(lambda tenths: tenths / 10)] * 3)


@st.composite
def rigid_motions(draw):
    rotation = Rotation.from_euler("xyz", draw(triples(-44, 44)), degrees=True).as_matrix()
    return from_matvec(rotation, draw(triples(-99, 99)))


@st.composite
def images(draw):
    """Draw a scan in any axis order, obliquity and unit, with any pair of qform and sform."""
    steps = np.add(draw(triples(0, 5)), 0.4) * draw(st.tuples(*[st.sampled_from([1, -1])] * 3))
    axes = from_matvec(np.diag(steps)[list(draw(st.permutations(range(3))))])
    qform = draw(rigid_motions()) @ axes
    shear = from_matvec(np.array([[1, 0, 0], [0, 1, draw(st.sampled_from([0, 0.3]))], [0, 0, 1]]))
    sform = draw(st.just(np.eye(4)) | rigid_motions()) @ qform
    qform_code, sform_code = draw(st.integers(0, 2)), draw(st.integers(0, 4))
    unit = draw(st.sampled_from(list(MM_PER_UNIT)))
    from_mm = np.diag([*[1 / MM_PER_UNIT[unit]] * 3, 1])
    kind = draw(st.sampled_from([nibabel.Nifti1Image, nibabel.Nifti1Image, nibabel.Nifti1Pair]))
    image = kind(VOXELS[: draw(st.sampled_from([None, 1]))], None)
    image.set_qform(from_mm @ qform, qform_code)
    # ITK cannot open a file whose only form is sheared.
    image.set_sform(from_mm @ (sform @ shear if qform_code else sform), sform_code)
    image.header.set_xyzt_units(unit)
    return image


def written(scan, folder):
    """Write the mask of a scan's bright voxels, and return its file and its size."""
    mask = Mask.of(scan.voxels[0] > 500, scan.grid)
    suffix, content = encode_mask(mask)
    (folder / f"mask{suffix}").write_bytes(content)
    return folder / f"mask{suffix}", measure_mask(mask, scan, None, image="a", stem="a")


def itk_geometry(path):
    image = SimpleITK.ReadImage(path)
    return image.GetOrigin(), image.GetSpacing(), image.GetDirection()


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(images())
def test_a_written_mask_lies_on_its_scan_in_nibabel_and_itk(tmp_path_factory, image):
    folder = tmp_path_factory.mktemp("forms")
    path = folder / ("a.nii" if image.header.is_single else "a.hdr")
    image.to_filename(path)
    image, scan = nibabel.load(path), read(path)
    mask_path, measured = written(scan, folder)
    mask, lesion = nibabel.load(mask_path), image.get_fdata() > 500

    assert np.array_equal(mask.dataobj, lesion)
    assert np.array_equal(mask.affine, image.affine)
    assert mask.header.get_xyzt_units() == image.header.get_xyzt_units()
    for form in ("get_qform", "get_sform"):
        np.testing.assert_equal(getattr(mask, form)(coded=True), getattr(image, form)(coded=True))
    assert itk_geometry(mask_path) == itk_geometry(path)

    steps = image.affine[:3, :3] * MM_PER_UNIT[image.header.get_xyzt_units()[0]]
    sides = steps[:, 1:] if scan.is_picture else steps
    assert measured.size == pytest.approx(lesion.sum() * np.linalg.det(sides.T @ sides) ** 0.5)

    # The same mask, as ITK, a nibabel script and a careless script would save it.
    SimpleITK.WriteImage(SimpleITK.ReadImage(path) > 500, folder / "itk.nii")
    volume(folder / "script.nii", lesion.astype("u1"), image.affine)
    volume(folder / "careless.nii", lesion.astype("u1"), np.eye(4))
    for name in (mask_path.name, "itk.nii", "script.nii", "careless.nii"):
        found = MaskSource((folder / name,)).read(scan)
        assert np.array_equal(found.voxels, measured.mask.voxels), name


def test_a_reoriented_mask_in_the_other_form_is_placed_but_a_moved_one_is_moved(tmp_path):
    image = nibabel.Nifti1Image(VOXELS, AFFINE)
    image.set_qform(qform := from_matvec(np.eye(3), [3, 4, 5]) @ AFFINE, 1)
    image.to_filename(tmp_path / "a.nii")
    scan = read(tmp_path / "a.nii")
    mask = nibabel.Nifti1Image(LESION.astype("u1"), qform)
    mask.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(path := tmp_path / "m.nii")
    assert np.array_equal(MaskSource((path,)).read(scan).voxels, LESION)
    volume(path, LESION.astype("u1"), AFFINE @ from_matvec(np.eye(3), [1, 0, 0]))
    assert np.array_equal(MaskSource((path,)).read(scan).voxels[1:], LESION[:-1])


def test_a_scan_that_the_user_moved_does_not_keep_its_old_forms(tmp_path):
    scan = replace(read(volume(tmp_path / "a.nii")), affine=np.diag([2.0, 3, 4, 1]))
    assert np.array_equal(nibabel.load(written(scan, tmp_path)[0]).affine, scan.affine)


def test_a_tilted_gantry_keeps_its_volume_and_its_plane(tmp_path):
    files = write_series(tmp_path / "s", VOXELS, spacing=(4, 1, 1))
    for index, path in enumerate(files):
        data = dcmread(path)
        data.ImagePositionPatient = [0, 3 * index, 4 * index]
        data.save_as(path)
    path, measured = written(read(*files), tmp_path)
    assert measured.size == pytest.approx(4 * LESION.sum())
    series = SimpleITK.ReadImage(list(map(str, files)))
    assert SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path) == (series > 500)).all()


def test_a_map_in_mni_space_says_so():
    content = encode_values(VOXELS, Grid(VOXELS.shape, AFFINE, in_mm=True, in_mni=True))
    header = nibabel.Nifti1Image.from_bytes(gzip.decompress(content)).header
    assert header["qform_code"] == header["sform_code"] == 4


def without_geometry(folder, name):
    """Write a volume whose header lacks its spacing and its orientation."""
    path, values = folder / name, VOXELS.astype("<i2").tobytes("F")
    if name == "a.nrrd":
        fields = "NRRD0004\ntype: short\ndimension: 3\nsizes: 6 7 5\nendian: little\nencoding: raw"
        path.write_bytes(f"{fields}\n\n".encode() + values)
    elif name == "a.mha":
        fields = "NDims = 3\nDimSize = 6 7 5\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
        path.write_bytes(fields.encode() + values)
    elif name == "a.tif":
        tifffile.imwrite(path, VOXELS.T)
    elif name == "a.dcm":
        save_dicom(dicom_image(VOXELS.T), path)
    else:
        nibabel.save(nibabel.AnalyzeImage(VOXELS, None), path)
        content = bytearray(path.read_bytes())
        zeroed = slice(28, 30) if name == "a.mgh" else slice(80, 92)  # goodRASFlag, or pixdim.
        content[zeroed] = bytes(zeroed.stop - zeroed.start)
        if name == "a.nii":
            content[252:256] = bytes(4)  # The codes of the qform and the sform.
        path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", ["a.nii", "a.hdr", "a.mgh", "a.nrrd", "a.mha", "a.tif", "a.dcm"])
def test_missing_geometry_is_reported_until_it_is_declared(tmp_path, name):
    path = without_geometry(tmp_path, name)
    cohort = load_scans(path)
    assert reported(cohort, "--spacing") == reported(cohort, "--orientation") == (str(path),)
    assert written(cohort.entries[0].source.read(), tmp_path)[1].unit == "voxels"

    cohort = load_scans(path, spacing="0.5,2,3", orientation="ASL")
    scan = cohort.entries[0].source.read()
    assert not cohort.findings and nibabel.aff2axcodes(scan.affine) == tuple("ASL")
    mask_path, measured = written(scan, tmp_path)
    assert (measured.size, measured.unit) == (3 * LESION.sum(), "mm3")
    assert np.array_equal(MaskSource((mask_path,)).read(scan).voxels, LESION)
    assert_loads_back(cohort, tmp_path / "out")


def test_a_spacing_in_the_wrong_unit_and_the_identity_are_reported(tmp_path):
    path = volume(tmp_path / "a.nii", affine=np.diag([0.001, 0.001, 0.005, 1]))
    assert reported(load_scans(path), "unit may be wrong")
    assert load_scans(path, spacing=(1, 1, 5)).entries[0].source.read().grid.voxel_size == 5
    assert reported(load_scans(volume(path, affine=np.eye(4))), "identity")
    assert reported(load_scans(volume(path, affine=None)), "--spacing")


def test_spacing_goes_to_the_scans_that_lack_one(tmp_path):
    scans = [picture(tmp_path / "a.png"), PIXELS, volume(tmp_path / "b.nii")]
    sources = [entry.source for entry in load_scans(scans, spacing=(0.5, 2)).entries]
    assert sorted(source.read().grid.voxel_size for source in sources) == [1, 1, 15]
    assert encode_mask(Mask.of(PIXELS.T[..., None] > 9, sources[0].read().grid))[0] == ".png"
    assert sources[0].digest() != replace(sources[0], spacing=()).digest()


@pytest.mark.parametrize(
    ("scan", "options", "cause"),
    [
        (nibabel.Nifti1Image(VOXELS, AFFINE), {"spacing": "1,1,5"}, "applies to none"),
        (PIXELS, {"orientation": "LAS"}, "applies to none"),
        (VOXELS, {"spacing": "1,1"}, "third number"),
        *((PIXELS, {"spacing": bad}, "not understood") for bad in ("1", 2, "1,0", "1,nan", "a,b")),
    ],
)
def test_an_option_that_does_not_fit_is_refused(scan, options, cause):
    with pytest.raises(InputError, match=cause):
        load_scans([scan], **options)
