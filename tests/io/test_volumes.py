from itertools import permutations, product

import nibabel
import numpy as np
import pytest
import SimpleITK
from dicom_files import write_series
from nibabel import orientations
from scan_files import AFFINE, PIXELS, VOXELS, figshare_mat, picture, read, volume

from braincad.errors import InputError, ScanError
from braincad.io.formats import with_companions
from braincad.io.source import ScanSource
from braincad.io.volumes import check_orientation

# VOXELS runs right, anterior and up. A radiologist sees the nose on top and right on the left.
AXIAL_SLICES = VOXELS[::-1, ::-1].T[:, np.newaxis]
TURNS = [
    np.column_stack([axes, signs])
    for axes, signs in product(permutations(range(3)), product((1, -1), repeat=3))
]


def assert_canonical(scan):
    slices, pixel = scan.slices()
    assert np.array_equal(slices, AXIAL_SLICES)
    assert pixel == pytest.approx((2, 1.5))


def test_all_48_axis_orders_give_the_same_slices(tmp_path):
    for turn in TURNS:
        nibabel.Nifti1Image(VOXELS, AFFINE).as_reoriented(turn).to_filename(tmp_path / "a.nii")
        assert_canonical(read(tmp_path / "a.nii"))


@pytest.mark.parametrize("suffix", [".nii.gz", ".mgz", ".hdr", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_every_format_gives_the_same_slices_and_place(tmp_path, suffix):
    image = nibabel.Nifti1Image(VOXELS, AFFINE).as_reoriented(TURNS[29])
    image.to_filename(tmp_path / "first.nii")
    path = tmp_path / f"a{suffix}"
    if suffix in (".nii.gz", ".mgz", ".hdr"):
        nibabel.save(image, path)
    else:
        SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "first.nii"), path)
    files = with_companions(path)
    assert len(files) == (2 if suffix in (".hdr", ".nhdr", ".mhd") else 1)
    scan = read(*files)
    assert_canonical(scan)
    assert scan.in_mm and np.allclose(scan.affine, image.affine, atol=1e-4)


@pytest.mark.parametrize("name", ["A.NII", "A.NII.GZ", "A.MHA", "A.NRRD"])
def test_suffix_in_any_case(tmp_path, name):
    lower = tmp_path / f"lower{name[1:].lower()}"
    SimpleITK.WriteImage(SimpleITK.ReadImage(volume(tmp_path / "first.nii")), lower)
    assert_canonical(read(lower.rename(tmp_path / name)))


def test_trailing_axis_of_one_is_dropped(tmp_path):
    assert_canonical(read(volume(tmp_path / "a.nii", VOXELS[..., np.newaxis])))


def test_4d_is_refused_with_its_shape(tmp_path):
    path = volume(tmp_path / "a.nii", np.stack([VOXELS] * 3, axis=-1))
    SimpleITK.WriteImage(SimpleITK.ReadImage(path), tmp_path / "a.nrrd")
    for name in ("a.nii", "a.nrrd"):
        with pytest.raises(ScanError, match="4D, with shape 6 x 7 x 5 x 3"):
            read(tmp_path / name)


@pytest.mark.parametrize("offset", [5, -500])
def test_nan_is_the_darkest_background(tmp_path, offset):
    voxels = VOXELS.astype(np.float32) + offset
    voxels[0], voxels[1, 0, 0] = np.nan, np.inf
    found = read(volume(tmp_path / "a.nii", voxels)).voxels[0]
    assert np.array_equal(found[2:], voxels[2:])
    assert (found[0] == found.min()).all() and np.isfinite(found).all()
    with pytest.raises(ScanError, match="constant"):
        read(volume(tmp_path / "b.nii", voxels * np.nan))


@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        (np.s_[:, :, 2:3], VOXELS[::-1, ::-1, 2].T),  # nose up, the patient's right on the left
        (np.s_[:, 2:3], VOXELS[::-1, 2, ::-1].T),  # crown up
        (np.s_[2:3], VOXELS[2, ::-1, ::-1].T),  # crown up, nose to the left
    ],
)
def test_one_voxel_thick_is_the_picture_a_viewer_shows(tmp_path, cut, expected):
    for turn in TURNS[::5]:
        nibabel.Nifti1Image(VOXELS[cut], AFFINE).as_reoriented(turn).to_filename(tmp_path / "a.nii")
        scan = read(tmp_path / "a.nii")
        assert scan.is_picture
        assert np.array_equal(scan.slices()[0][0, 0], expected)


def test_analyze_takes_the_orientation_given(tmp_path):
    turn = orientations.ornt_transform(*map(orientations.axcodes2ornt, ("RAS", "ASL")))
    image = nibabel.AnalyzeImage(orientations.apply_orientation(VOXELS, turn), None)
    image.header.set_zooms((2, 5, 1.5))
    image.to_filename(tmp_path / "a.img")
    files = with_companions(tmp_path / "a.img")
    assert_canonical(read(*files, orientation="ASL"))
    assert ScanSource(files, orientation="ASL").digest() != ScanSource(files).digest()


@pytest.mark.parametrize("code", ["LRS", "RA", "XYZ", "RASL"])
def test_impossible_orientation_is_refused(code):
    with pytest.raises(InputError, match="three letters"):
        check_orientation(code)


def test_contrasts_on_other_grids_are_brought_to_the_first(tmp_path):
    nibabel.Nifti1Image(VOXELS * 2, AFFINE).as_reoriented(TURNS[29]).to_filename(tmp_path / "b.nii")
    files = (volume(tmp_path / "a.nii"), tmp_path / "b.nii")
    scan = ScanSource.of_contrasts([ScanSource((file,)) for file in files]).read()
    assert np.allclose(scan.voxels, [VOXELS, VOXELS * 2], atol=0.01)
    assert (scan.contrasts, read(files[0]).contrasts) == (("a", "b"), ("1",))


def test_huge_volume_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(ScanError, match="2000 x 2000 x 2000 voxels"):
        read(tmp_path / "a.nii")


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_a_finite_scan_or_a_scan_error(tmp_path):
    files = [picture(tmp_path / f"a.{suffix}") for suffix in ("png", "jpg", "tif", "gif")]
    files += [volume(tmp_path / "a.nii"), volume(tmp_path / "a.nii.gz")]
    files += [figshare_mat(tmp_path / "a.mat", 1, "1"), *write_series(tmp_path, PIXELS[None])]
    random, refused = np.random.default_rng(0), 0
    for path in files:
        whole = np.fromfile(path, np.uint8)
        for trial in range(20):
            damaged = whole[: random.integers(len(whole))] if trial % 2 else whole.copy()
            if not trial % 2:
                damaged[random.integers(len(damaged), size=3)] = random.integers(256, size=3)
            damaged.tofile(path)
            try:
                scan = read(path)
            except ScanError:
                refused += 1
            else:
                assert np.isfinite(scan.slices()[0]).all()
    assert refused > 60
