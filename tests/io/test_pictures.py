import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import SimpleITK
import tifffile
from PIL import Image
from scan_files import PIXELS, figshare_mat, picture, read

from braincad.errors import ScanError
from braincad.io.source import ScanSource

DEEP = PIXELS.astype(np.uint16) * 200 + 7
CONTRASTS = np.stack([PIXELS, PIXELS[::-1], PIXELS[:, ::-1]], axis=-1)


def shown(path):
    """The picture's contrasts, shaped (rows, columns, contrasts)."""
    slices, _ = read(path).slices()
    assert len(slices) == 1
    return np.moveaxis(slices[0], 0, -1)


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.Tif", "a.tiff", "a.gif", "a.bmp"])
def test_lossless_formats_give_the_pixels(tmp_path, name):
    assert np.array_equal(shown(picture(tmp_path / name))[..., 0], PIXELS)


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "PNG"), ("a.png", "TIFF"), ("a.tif", "PNG")])
def test_content_decides_over_the_suffix(tmp_path, name, kind):
    assert np.array_equal(shown(picture(tmp_path / name, format=kind))[..., 0], PIXELS)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", DEEP),
        ("a.tif", DEEP),
        ("a.tif", DEEP.astype(np.float32) / 1024 - 3),
        ("a.tif", DEEP.astype(np.int32) * 100),
    ],
)
def test_depth_is_kept(tmp_path, name, pixels):
    assert np.array_equal(shown(picture(tmp_path / name, pixels))[..., 0], pixels)


@pytest.mark.parametrize("dtype", ["i1", "<i2", ">i2", ">u2", "u4", "f2", ">f4", "f8"])
def test_every_tiff_sample_type(tmp_path, dtype):
    pixels = (PIXELS // 2 - np.int16(0 if "u" in dtype else 50)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels, byteorder=">" if ">" in dtype else "<")
    assert np.array_equal(shown(tmp_path / "a.tif")[..., 0], pixels)


@pytest.mark.parametrize("pixels", [PIXELS, DEEP])
def test_tiff_with_white_at_zero_is_inverted(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="miniswhite")
    assert np.corrcoef(shown(tmp_path / "a.tif").ravel(), pixels.ravel())[0, 1] < -0.9999


def test_16_bit_colour_png_keeps_its_depth(tmp_path):
    image = SimpleITK.GetImageFromArray(np.dstack([DEEP] * 3), isVector=True)
    SimpleITK.WriteImage(image, tmp_path / "a.png")
    assert np.array_equal(shown(tmp_path / "a.png"), DEEP[..., None])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_grey_stored_as_colour_is_one_contrast(tmp_path, mode, name):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name)
    assert np.array_equal(shown(tmp_path / name), PIXELS[..., None])


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.gif"])
def test_palette_gives_its_greys_not_its_indices(tmp_path, name):
    image = Image.fromarray(255 - PIXELS)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(tmp_path / name)
    assert np.array_equal(shown(tmp_path / name), PIXELS[..., None])


def test_colour_becomes_luminance_and_transparency_black(tmp_path):
    alpha = np.where(PIXELS > 100, 255, 0).astype(np.uint8)
    expected = np.asarray(Image.fromarray(CONTRASTS).convert("L")) * (alpha > 0)
    path = picture(tmp_path / "a.png", np.dstack([CONTRASTS, alpha]))
    assert np.allclose(shown(path), expected[..., None], atol=0.51)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    path = picture(tmp_path / name, exif=exif, **{"quality": 100} if "jpg" in name else {})
    assert np.allclose(shown(path)[..., 0], np.rot90(PIXELS, -1), atol=2)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"photometric": "rgb"}),
        ("u2", {"photometric": "rgb", "compression": "zlib"}),
        ("f4", {"photometric": "rgb"}),
        ("u1", {"photometric": "minisblack", "planarconfig": "contig"}),
    ],
)
def test_tiff_channels_are_contrasts(tmp_path, dtype, options):
    pixels = CONTRASTS.astype(dtype) * (1 if dtype == "u1" else 3)
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    assert np.array_equal(shown(tmp_path / "a.tif"), pixels)


def test_deep_lzw_tiff_channels(tmp_path):
    pixels = CONTRASTS.astype(np.uint16) * 100
    image = SimpleITK.GetImageFromArray(pixels, isVector=True)
    SimpleITK.WriteImage(image, tmp_path / "a.tif", useCompression=True, compressor="LZW")
    assert np.array_equal(shown(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("stem", ["TCGA_CS_1", "other"])
def test_equal_tiff_channels_are_one_contrast_unless_declared_whatever_the_name(tmp_path, stem):
    files = [picture(tmp_path / f"{stem}_{n}.tif", np.dstack([PIXELS] * 3)) for n in (1, 2)]
    for slices in (files, files[:1]):
        grey, declared = (ScanSource(tuple(slices), keep_equal_channels=k) for k in (False, True))
        assert (len(grey.read().voxels), len(declared.read().voxels)) == (1, 3)
        assert grey.digest() != declared.digest()


def test_one_slice_whose_channels_differ_gives_a_stack_its_contrasts(tmp_path):
    slices = [np.dstack([PIXELS] * 3), CONTRASTS.astype(np.uint8)]
    files = [picture(tmp_path / f"{n}.tif", pixels) for n, pixels in enumerate(slices)]
    assert np.array_equal(read(*files).voxels.T, slices)


@pytest.mark.parametrize("dtype", [">u2", ">i2", ">i4", ">f4"])
def test_compressed_big_endian_tiff(tmp_path, dtype):
    pixels = (DEEP // 2).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels, byteorder=">", compression="zlib")
    assert np.array_equal(shown(tmp_path / "a.tif")[..., 0], pixels)


def test_tiff_pages_are_slices_and_imagej_channels_contrasts(tmp_path):
    stack = np.stack([PIXELS + page for page in range(5)])
    tifffile.imwrite(tmp_path / "a.tif", stack)
    assert np.array_equal(read(tmp_path / "a.tif").slices()[0][:, 0], stack)
    both = np.stack([stack, stack[::-1]], axis=1)
    tifffile.imwrite(tmp_path / "b.tif", both, imagej=True, metadata={"axes": "ZCYX"})
    assert np.array_equal(read(tmp_path / "b.tif").slices()[0], both)


def test_figshare_mat_is_not_transposed(tmp_path):
    assert np.array_equal(shown(figshare_mat(tmp_path / "1.mat", 2, "100360"))[..., 0], PIXELS)


def test_bad_files_are_refused_with_name_and_cause(tmp_path):
    whole = picture(tmp_path / "whole.png").read_bytes()
    (tmp_path / "cut.png").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.png").touch()
    for name in ("text.png", "text.mat", "text.pdf", "text.nii", "text.mha", "text.dcm"):
        (tmp_path / name).write_text("not a scan")
    picture(tmp_path / "flat.png", np.full((8, 8), 7, np.uint8))
    frames = [Image.fromarray(PIXELS), Image.fromarray(255 - PIXELS)]
    frames[0].save(tmp_path / "film.gif", save_all=True, append_images=frames[1:])
    causes = {
        "cut.png": "truncated",
        "empty.png": "is empty",
        "text.png": "none of PNG",
        "text.mat": "7.3",
        "text.pdf": "no format",
        "text.nii": "cannot be read",
        "text.mha": "cannot be read",
        "text.dcm": "cannot be read",
        "flat.png": "constant",
        "film.gif": "2 frames",
        "absent.png": "does not exist",
        "absent.nii": "does not exist",
    }
    for name, cause in causes.items():
        with pytest.raises(ScanError, match=f"{name}.*{cause}"):
            read(tmp_path / name)


@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_huge_picture_is_refused_from_its_header(tmp_path, side):
    content = bytearray(picture(tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ScanError, match="the limits are"):
        read(tmp_path / "a.png")


def test_reading_a_png_imports_no_heavy_library(tmp_path):
    script = (
        "import sys; from pathlib import Path; from braincad.io.source import ScanSource;"
        "ScanSource((Path(sys.argv[1]),)).read().slices();"
        "print({'nibabel', 'pydicom', 'SimpleITK', 'h5py', 'pandas', 'scipy'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, picture(tmp_path / "a.png")]
    assert subprocess.check_output(command, text=True).strip() == "set()"


STACK = np.stack([DEEP // 2 + page for page in range(9)])


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"byteorder": ">"}, {"bigtiff": True}])
def test_appended_tiff_pages_keep_their_order_whatever_their_compression(tmp_path, options):
    for index, page in enumerate(STACK.astype(float)):
        compression = ["lzw", None, "zstd"][index % 3]
        tifffile.imwrite(tmp_path / "a.tif", page, append=True, compression=compression, **options)
    assert np.array_equal(read(tmp_path / "a.tif").slices()[0][:, 0], STACK)


@pytest.mark.parametrize("metadata", [{"axes": "ZYX"}, {}])
def test_imagej_stack_with_one_directory_and_a_calibration(tmp_path, metadata):
    metadata = metadata | {"unit": "mm", "spacing": 5}
    options = {"imagej": True, "truncate": True, "resolution": (2, 4), "metadata": metadata}
    tifffile.imwrite(tmp_path / "a.tif", STACK, **options)
    scan = read(tmp_path / "a.tif")
    assert np.array_equal(scan.slices()[0][:, 0], STACK)
    assert scan.in_mm and scan.spacing.tolist() == [0.5, 0.25, 5]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("marked", [0, 1])
def test_tiff_thumbnails_are_left_out(tmp_path, order, marked):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for pixels, reduced in [(STACK, 0), (PIXELS[::4, ::4], marked)][::order]:
            writer.write(pixels, subfiletype=reduced)
    assert np.array_equal(read(tmp_path / "a.tif").slices()[0][:, 0], STACK)


def test_tiff_pages_of_several_sizes_are_refused(tmp_path):
    for pixels in (DEEP, DEEP[1:]):
        tifffile.imwrite(tmp_path / "a.tif", pixels, append=True)
    with pytest.raises(ScanError, match="several sizes"):
        read(tmp_path / "a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_is_that_of_exif(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    tifffile.imwrite(tmp_path / "a.tif", PIXELS * 1.0, extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(shown(tmp_path / "a.tif"), shown(picture(tmp_path / "a.png", exif=exif)))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("L", "jpeg"), ("RGB", "jpeg"), ("CMYK", "tiff_lzw"), ("P", "packbits")],
)
def test_tiff_agrees_with_pillow(tmp_path, mode, compression):
    Image.fromarray(CONTRASTS).convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as image:
        expected = ScanSource.from_memory(image).read().voxels
    assert np.array_equal(read(tmp_path / "a.tif").voxels, expected)
