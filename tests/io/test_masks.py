import nibabel
import numpy as np
import pytest
import SimpleITK
from dicom_files import SAGITTAL, write_series
from PIL import Image
from scan_files import AFFINE, PIXELS, VOXELS, figshare_mat, picture, read, volume
from scipy.ndimage import gaussian_filter

from braincad.errors import ScanError
from braincad.io.scan import Mask
from braincad.io.source import MaskSource
from braincad.io.writing import encode_mask, file_stems

LESION = np.zeros(PIXELS.shape, bool)
LESION[3:8, 5:11] = True
ONES = LESION.astype(np.uint8)
LABELS = (VOXELS % 5).astype(np.uint8)
TURN = [[2, -1], [0, 1], [1, -1]]


def picture_mask(folder, path, **options):
    return MaskSource((path,), **options).read(read(picture(folder / "scan.png"))).voxels[..., 0].T


def volume_mask(folder, path, **options):
    return MaskSource((path,), **options).read(read(volume(folder / "scan.nii"))).voxels


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("m.png", ONES),
        ("m.tif", ONES * 255),
        ("m.png", LESION),
        ("m.tif", LESION),
        ("m.jpg", ONES * 255),
        ("m.png", np.dstack([0 * ONES, 0 * ONES, ONES])),
        ("m.png", np.dstack([ONES * 255] * 3 + [np.full_like(ONES, 255)])),
        ("m.png", np.dstack([np.full_like(ONES, 255)] * 3 + [ONES * 128])),
        ("m.png", np.dstack([0 * ONES] * 3 + [ONES * 255])),
    ],
)
def test_non_zero_is_lesion(tmp_path, name, pixels):
    assert np.array_equal(picture_mask(tmp_path, picture(tmp_path / name, pixels)), LESION)


def test_palette_mask_by_colour_or_by_index(tmp_path):
    indices = ONES * np.where(np.arange(16) < 8, 1, 2).astype(np.uint8)
    image = Image.fromarray(indices)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(tmp_path / "m.png")
    assert np.array_equal(picture_mask(tmp_path, tmp_path / "m.png"), LESION)
    assert np.array_equal(picture_mask(tmp_path, tmp_path / "m.png", labels=(2,)), indices == 2)


def test_empty_mask_is_no_lesion_but_one_without_background_is_refused(tmp_path):
    assert not picture_mask(tmp_path, picture(tmp_path / "m.png", 0 * ONES)).any()
    with pytest.raises(ScanError, match="no background: its values are 1, 2"):
        picture_mask(tmp_path, picture(tmp_path / "m.png", ONES + 1))


def test_labels_are_chosen(tmp_path):
    path = volume(tmp_path / "m.nii", LABELS)
    assert np.array_equal(volume_mask(tmp_path, path), LABELS > 0)
    assert np.array_equal(volume_mask(tmp_path, path, labels=(1, 4)), np.isin(LABELS, (1, 4)))
    assert MaskSource((path,), labels=(1, 4)).read(read(tmp_path / "scan.nii")).values == [1, 4]
    assert MaskSource((path,), labels=(1, 4)).digest() != MaskSource((path,)).digest()


PARTS = ONES * np.where(np.arange(16) < 8, 1, 2).astype(np.uint8)


def picture_labels(folder, pixels, name="m.png", **options):
    source = MaskSource((picture(folder / name, pixels),), **options)
    return source.read(read(picture(folder / "scan.png"))).labels[..., 0].T


@pytest.mark.parametrize("name", ["m.png", "m.tif"])
@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 1, 4], [0, 1, 4]),
        ([0, 2, 2], [0, 2, 2]),
        ([0, 128, 255], [0, 128, 255]),
        ([0, 255, 255], [0, 1, 1]),
        (np.uint16([0, 1035, 2035]), [0, 1, 2]),
        (np.uint16([0, 65535, 65535]), [0, 1, 1]),
        ([(0, 0, 0), (0, 255, 0), (0, 0, 255)], [0, 2, 4]),
        ([(0, 0, 0), (0, 255, 0), (0, 255, 0)], [0, 1, 1]),
        ([(0, 0, 0), (7, 7, 7), (9, 9, 9)], [0, 7, 9]),
    ],
)
def test_a_pictures_values_or_colours_are_its_labels(tmp_path, name, values, labels):
    pixels = np.asarray(values, getattr(values, "dtype", np.uint8))[PARTS]
    assert np.array_equal(picture_labels(tmp_path, pixels, name), np.array(labels)[PARTS])


def test_a_colour_is_chosen_by_its_label(tmp_path):
    pixels = np.uint8([(0, 0, 0), (255, 0, 0), (0, 255, 0)])[PARTS]
    assert np.array_equal(picture_labels(tmp_path, pixels, labels=(2,)), 2 * (PARTS == 2))


@pytest.mark.parametrize("sigma", [0.4, 1, 2])
def test_a_smoothed_mask_stays_binary(tmp_path, sigma):
    smooth = gaussian_filter(1.0 * LESION, sigma, truncate=2)
    pixels = (255 * smooth).astype(np.uint8)
    assert np.array_equal(picture_labels(tmp_path, pixels), pixels > 0)
    assert np.array_equal(picture_labels(tmp_path, smooth.astype("f4"), "m.tif"), smooth > 0)


@pytest.mark.parametrize("seed", range(8))
def test_any_labels_are_written_and_read_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = np.array([0, *rng.choice(np.arange(1, 255 if seed % 4 > 1 else 9), 2)], np.uint8)
    scan = read(picture(tmp_path / "a.png") if seed % 2 else volume(tmp_path / "a.nii"))
    labels = (
        values[PARTS].T[..., np.newaxis] if seed % 2 else values[np.indices(scan.shape)[0] // 2]
    )
    suffix, content = encode_mask(Mask.of(labels, scan.grid))
    (path := tmp_path / f"m{suffix}").write_bytes(content)
    stored = np.asarray(Image.open(path)).T if seed % 2 else nibabel.load(path).dataobj
    assert np.array_equal(stored, labels.squeeze())
    assert np.array_equal(MaskSource((path,)).read(scan).labels, labels)


def test_figshare_mask(tmp_path):
    path = figshare_mat(tmp_path / "1.mat", 1, "1")
    assert np.array_equal(MaskSource((path,)).read(read(path)).voxels[..., 0].T, PIXELS > 200)


def test_mask_in_another_axis_order_or_resolution_is_resampled(tmp_path):
    nibabel.Nifti1Image(LABELS, AFFINE).as_reoriented(TURN).to_filename(tmp_path / "m.nii")
    assert np.array_equal(volume_mask(tmp_path, tmp_path / "m.nii"), LABELS > 0)
    finer = nibabel.affines.from_matvec(np.eye(3) / 3, np.full(3, -1 / 3))
    path = volume(tmp_path / "m.nii", np.kron(LABELS, np.ones((3, 3, 3), "u1")), AFFINE @ finer)
    assert np.array_equal(volume_mask(tmp_path, path), LABELS > 0)


@pytest.mark.parametrize("affine", [None, np.eye(4)])
def test_mask_saved_without_a_real_affine_goes_by_index(tmp_path, affine):
    path = volume(tmp_path / "m.nii", LABELS, affine)
    assert np.array_equal(volume_mask(tmp_path, path), LABELS > 0)


@pytest.mark.parametrize("affine", [None, np.eye(4)])
def test_thin_mask_without_a_real_affine_turns_with_its_scan(tmp_path, affine):
    image = nibabel.Nifti1Image(VOXELS[:, 2:3], AFFINE).as_reoriented(TURN)
    image.to_filename(tmp_path / "a.nii")
    scan = read(tmp_path / "a.nii")
    path = volume(tmp_path / "m.nii", (image.get_fdata() > 500).astype("u1"), affine)
    assert np.array_equal(MaskSource((path,)).read(scan).voxels, scan.voxels[0] > 500)
    assert np.array_equal(picture_mask(tmp_path, volume(path, ONES.T, affine)), LESION)


def test_mask_that_cannot_be_placed_is_refused(tmp_path):
    with pytest.raises(ScanError, match="shape 16 x 6 x 1 and its scan 16 x 12 x 1"):
        picture_mask(tmp_path, picture(tmp_path / "m.png", ONES[:6]))
    far = AFFINE @ nibabel.affines.from_matvec(np.eye(3), [100, 0, 0])
    with pytest.raises(ScanError, match="wholly outside"):
        volume_mask(tmp_path, volume(tmp_path / "m.nii", LABELS, far))


def write_bright(scan, folder):
    """Write the mask of the scan's bright voxels, and check that it reads back."""
    mask = Mask.of(scan.voxels[0] > 200, scan.grid)
    suffix, content = encode_mask(mask)
    assert encode_mask(mask)[1] == content
    (folder / f"m{suffix}").write_bytes(content)
    return folder / f"m{suffix}", mask


def test_picture_gets_a_png(tmp_path):
    path, _ = write_bright(read(picture(tmp_path / "a.tif")), tmp_path)
    assert path.suffix == ".png"
    assert np.array_equal(Image.open(path), (PIXELS > 200) * 255)


@pytest.mark.parametrize("orientation", [None, "ASL"])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:, 2:3], np.s_[2:3], np.s_[:, :, 2:3]])
def test_volume_gets_a_nifti_that_overlays_its_file(tmp_path, cut, orientation):
    image = nibabel.Nifti1Image(VOXELS[cut], AFFINE).as_reoriented(TURN)
    image.to_filename(tmp_path / "a.nii")
    scan = read(tmp_path / "a.nii", orientation=orientation)
    path, mask = write_bright(scan, tmp_path)
    assert path.read_bytes()[4:8] == bytes(4)  # gzip's time stamp
    assert np.array_equal(nibabel.load(path).dataobj, image.get_fdata() > 200)
    assert np.allclose(nibabel.load(path).affine, image.affine)
    # SimpleITK refuses to compare images that lie in different places.
    same = SimpleITK.ReadImage(path) == (SimpleITK.ReadImage(tmp_path / "a.nii") > 200)
    assert SimpleITK.GetArrayFromImage(same).all()
    again = MaskSource((path,)).read(scan)
    assert np.array_equal(again.voxels, mask.voxels)


def test_dicom_series_gets_a_nifti_that_overlays_it(tmp_path):
    files = write_series(tmp_path / "s", VOXELS, directions=SAGITTAL, spacing=(3, 0.5, 0.8))
    path, _ = write_bright(read(*files), tmp_path)
    same = SimpleITK.ReadImage(path) == (SimpleITK.ReadImage(list(map(str, files))) > 200)
    assert SimpleITK.GetArrayFromImage(same).all()


def test_file_stems_are_distinct_in_any_case():
    images = ["a/t1.png", "b/T1.png", "b/t1.nii", "other.png"]
    assert file_stems(images, ["t1", "T1", "t1", "other"]) == ["a_t1", "b_T1", "b_t1_2", "other"]
