import pickle
import shutil

import nibabel
import numpy as np
import pytest
from PIL import Image
from scan_files import AFFINE, PIXELS, VOXELS, picture, read, volume

from braincad.errors import InputError, ScanError
from braincad.io.scan import Mask
from braincad.io.source import MaskSource, ScanSource, is_image

COLOURS = np.dstack([PIXELS, PIXELS[::-1], PIXELS[:, ::-1]])
PICTURES = [PIXELS, np.dstack([PIXELS] * 3), COLOURS, np.dstack([COLOURS, PIXELS])]
OBLIQUE = AFFINE @ nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1, 0.2))


def from_memory(image, **options):
    return ScanSource.from_memory(image, **options).read()


def assert_same(scan, expected):
    assert scan.voxels.dtype == np.float32
    assert np.array_equal(scan.voxels, expected.voxels)
    assert scan.voxels.mean() == expected.voxels.mean()  # sums depend on the order in memory
    assert np.array_equal(scan.affine, expected.affine)
    assert (scan.in_mm, scan.placed) == (expected.in_mm, expected.placed)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i8", "f4", "f8"])
@pytest.mark.parametrize("pixels", PICTURES)
def test_an_array_gives_the_scan_of_its_png(tmp_path, pixels, dtype):
    expected = read(picture(tmp_path / "a.png", pixels))
    assert_same(from_memory(pixels.astype(dtype, order="F")), expected)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.gif"])
def test_a_pillow_image_gives_the_scan_of_its_file(tmp_path, name):
    with Image.open(picture(tmp_path / name, COLOURS)) as image:
        assert_same(from_memory(image), read(tmp_path / name))


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:, 2:3]])
@pytest.mark.parametrize("affine", [OBLIQUE, None])
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.Nifti1Image, "a.nii"),
        (nibabel.Nifti1Pair, "a.img"),
        (nibabel.MGHImage, "a.mgz"),
        (nibabel.AnalyzeImage, "a.img"),
    ],
)
def test_a_nibabel_image_gives_the_scan_of_its_file(tmp_path, kind, name, affine, cut):
    image = kind(VOXELS[cut].astype(np.float32), affine)
    source = ScanSource.from_memory(image)
    assert image.get_filename() is None
    image.to_filename(tmp_path / name)
    assert_same(source.read(), read(tmp_path / name))
    assert_same(from_memory(nibabel.load(tmp_path / name)), read(tmp_path / name))


def test_a_3d_array_is_a_volume_whose_axes_are_ras_unless_told(tmp_path):
    path = volume(tmp_path / "a.nii")
    for orientation in (None, "ASL"):
        scan = from_memory(VOXELS, orientation=orientation)
        assert not scan.in_mm
        assert np.array_equal(scan.slices()[0], read(path, orientation=orientation).slices()[0])
    assert ScanSource.from_memory(VOXELS).takes_orientation
    assert not ScanSource.from_memory(COLOURS).takes_orientation


def test_non_finite_values_become_background(tmp_path):
    pixels = np.where(PIXELS > 200, np.nan, PIXELS).astype(np.float32)
    assert_same(from_memory(pixels), read(picture(tmp_path / "a.tif", pixels)))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.ones((8, 8)), "constant"),
        (np.broadcast_to(1.0, (60_000, 60_000)), "the limits are"),
        (nibabel.Nifti1Image(np.stack([VOXELS] * 2, axis=-1), AFFINE), "4D"),
    ],
)
def test_an_unusable_scan_is_refused_by_name_when_it_is_read(image, cause):
    source = pickle.loads(pickle.dumps(ScanSource.from_memory(image, name="scan 3")))
    with pytest.raises(ScanError, match=f"scan 3 .*{cause}"):
        source.read()


@pytest.mark.parametrize("source", [ScanSource, MaskSource])
@pytest.mark.parametrize(
    "value",
    [
        np.arange(5),
        np.zeros((0, 4)),
        np.zeros((2, 2, 2, 2)),
        PIXELS.astype(object),
        PIXELS.astype(complex),
        PIXELS.astype(str),
        [[1, 2], [3, 4]],
        None,
    ],
)
def test_anything_else_is_refused_with_what_is_accepted(source, value):
    assert is_image(value) == isinstance(value, np.ndarray)
    with pytest.raises(InputError, match="Give a path, a nibabel"):
        source.from_memory(value)


def test_a_source_is_a_copy_that_is_known_by_its_content():
    voxels = VOXELS.astype(np.float32)
    images = [voxels, nibabel.Nifti1Image(voxels, AFFINE), from_memory(voxels)]
    sources = [ScanSource.from_memory(image) for image in images]
    assert set(pickle.loads(pickle.dumps(sources))) == set(map(ScanSource.from_memory, images))
    voxels[0] = images[2].voxels[0, 0] = -1
    for source, image in zip(sources, images, strict=True):
        source.read().voxels[:] = 0
        assert np.array_equal(source.read().voxels[0], VOXELS)
        assert source.digest() != ScanSource.from_memory(image).digest()
        assert source.in_memory and source.n_bytes >= voxels.nbytes


@pytest.mark.parametrize(
    ("name", "stem"),
    [("t1.nii.gz", "t1"), ("t1.nii.gz (2)", "t1"), ("array-1", "array-1"), ("../a b", "a_b")],
)
def test_the_stem_of_an_image_in_memory_is_a_safe_name_without_a_suffix(name, stem):
    assert ScanSource.from_memory(PIXELS, name=name).stem == stem


def test_the_digest_of_a_file_follows_its_content_and_not_its_name(tmp_path):
    first = ScanSource((picture(tmp_path / "a.png"),))
    copy = ScanSource((shutil.copy(first.files[0], tmp_path / "TCGA_b.png"),))
    assert first.digest() == copy.digest()
    picture(first.files[0], PIXELS[::-1])
    assert first.digest() != copy.digest()
    absent = ScanSource((tmp_path / "absent.png",))
    assert absent.n_bytes == 0
    with pytest.raises(ScanError, match="does not exist"):
        absent.digest()


def test_a_mask_array_has_the_axes_of_its_2d_image():
    scan, lesion = from_memory(PIXELS), PIXELS > 200
    given = Mask.of(lesion.T[..., np.newaxis], scan.grid)
    for image in (lesion, lesion * 255.0, np.dstack([lesion] * 3), Image.fromarray(lesion), given):
        assert np.array_equal(MaskSource.from_memory(image).read(scan).labels, given.labels)
    with pytest.raises(ScanError, match="mask has shape 12 x 16 x 1"):
        MaskSource.from_memory(lesion.T).read(scan)


@pytest.mark.parametrize("orientation", [None, "ASL"])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[:, :, :3], np.s_[:, 2:3, :4]])
def test_a_mask_has_the_axes_of_its_volumes_file(tmp_path, cut, orientation):
    scan = read(volume(tmp_path / "a.nii", VOXELS[cut]), orientation=orientation)
    lesion, expected = (VOXELS[cut] > 500).astype(np.uint8), scan.voxels[0] > 500
    for image in (lesion, nibabel.Nifti1Image(lesion, AFFINE), Mask.of(expected, scan.grid)):
        assert np.array_equal(MaskSource.from_memory(image).read(scan).voxels, expected)
