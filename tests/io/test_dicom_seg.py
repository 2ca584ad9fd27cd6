import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from dicom_files import (
    AXIAL,
    OBLIQUE,
    PATIENT_NAME,
    dicom_image,
    save_dicom,
    write_enhanced,
    write_series,
)
from pydicom.sr.coding import Code
from scan_files import read, reported, table

from braincad import load_scans
from braincad.errors import ScanError
from braincad.io.scan import Mask
from braincad.io.source import MaskSource, ScanSource
from braincad.io.writing import encode_mask, seg_of

SLICES = np.random.default_rng(0).integers(1, 900, (7, 11, 9))
LABELS = np.select([SLICES > 800, SLICES > 700, SLICES > 600], [4, 2, 1]).astype(np.uint8)
LABELS[[0, 3, 4]] = 0  # A SEG leaves out its empty frames.
GEOMETRY = {"directions": OBLIQUE, "spacing": (3, 0.5, 0.8)}


def write_seg(files, path, labels=LABELS):
    source = ScanSource(tuple(files))
    mask = Mask.of(labels.T, source.read().grid)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(seg_of(mask, source, method="auto"))
    return mask


def as_read(path, files, **options):
    return MaskSource((path,), **options).read(read(*files)).labels.T


@pytest.mark.parametrize("write", [write_series, write_enhanced])
def test_highdicom_reads_back_the_nifti_of_an_oblique_series(tmp_path, write):
    files = write(tmp_path / "s", SLICES, **GEOMETRY)
    mask = write_seg(sorted(files), tmp_path / "seg.dcm")
    (tmp_path / "m.nii.gz").write_bytes(encode_mask(mask)[1])
    nifti, seg = nibabel.load(tmp_path / "m.nii.gz"), highdicom.seg.segread(tmp_path / "seg.dcm")

    volume = seg.get_volume(combine_segments=True)
    inside = np.argwhere(volume.array)
    to_nifti = np.linalg.solve(nifti.affine, volume.get_affine("RAS"))
    indices = nibabel.affines.apply_affine(to_nifti, inside)
    assert np.abs(indices - indices.round()).max() < 0.01
    found = np.zeros(nifti.shape)
    found[*indices.round().astype(int).T] = volume.array[*inside.T]
    assert np.array_equal(found, nifti.dataobj)

    images = [pydicom.dcmread(file) for file in files]
    uids, options = [image.SOPInstanceUID for image in images], {"combine_segments": True}
    if write is write_series:
        by_reference = seg.get_pixels_by_source_instance(uids, **options)
    else:  # Its frames are stored from the last to the first.
        options["assert_missing_frames_are_empty"] = True
        by_reference = seg.get_pixels_by_source_frame(*uids, range(7, 0, -1), **options)
    assert np.array_equal(by_reference, LABELS)
    assert {uid[2] for uid in seg.get_source_image_uids()} == set(uids)
    assert (seg.PatientName, seg.StudyInstanceUID) == (PATIENT_NAME, images[0].StudyInstanceUID)
    assert np.array_equal(as_read(tmp_path / "seg.dcm", files), LABELS)


def test_anonymised_headers_jitter_and_echoes_are_no_obstacle(tmp_path):
    files = write_series(tmp_path / "a", SLICES, EchoTime=10, PatientSex="U", **GEOMETRY)
    files += write_series(tmp_path / "b", SLICES // 2, EchoTime=80, **GEOMETRY)
    first = pydicom.dcmread(files[0])
    first.ImageOrientationPatient[0] += 1e-6
    with pytest.warns(UserWarning):
        first.PatientBirthDate = "ANONYMISED"
    first.save_as(files[0])
    write_seg(files, tmp_path / "seg.dcm")
    assert np.array_equal(as_read(tmp_path / "seg.dcm", files), LABELS)


@pytest.mark.parametrize("labels", [0 * LABELS, LABELS * (np.arange(7) == 2)[:, None, None]])
def test_a_mask_in_no_slice_or_in_one(tmp_path, labels):
    files = write_series(tmp_path / "s", SLICES, **GEOMETRY)
    write_seg(files, tmp_path / "seg.dcm", labels)
    assert np.array_equal(as_read(tmp_path / "seg.dcm", files), labels)


def test_single_images_with_and_without_a_position(tmp_path):
    files = write_series(tmp_path / "s", SLICES, **GEOMETRY)
    bare = dicom_image(SLICES[1], StudyInstanceUID="1.2", SeriesInstanceUID="1.3")
    for file in (files[1], save_dicom(bare, tmp_path / "bare.dcm")):
        write_seg([file], tmp_path / "seg.dcm", LABELS[1:2])
        assert np.array_equal(as_read(tmp_path / "seg.dcm", [file]), LABELS[1:2])
    write_seg(files, tmp_path / "seg.dcm")
    for file, expected in zip(files, LABELS, strict=True):
        assert np.array_equal(as_read(tmp_path / "seg.dcm", [file])[0], expected)


def test_a_seg_fits_its_series_as_a_nifti_in_another_axis_order(tmp_path):
    files = write_series(tmp_path / "s", SLICES, **GEOMETRY)
    write_seg(files, tmp_path / "seg.dcm")
    image = nibabel.Nifti1Image(SLICES.T.astype("i2"), read(*files).affine)
    image.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(tmp_path / "a.nii")
    expected = nibabel.orientations.apply_orientation(LABELS.T, [[2, -1], [0, 1], [1, -1]])
    assert np.array_equal(as_read(tmp_path / "seg.dcm", [tmp_path / "a.nii"]).T, expected)


def foreign_seg(files, pixels, kind, path, category="49755003"):
    """A SEG as another program would write it."""
    images = [pydicom.dcmread(file) for file in files]
    for image in images:
        blank = ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate")
        image.update(dict.fromkeys((*blank, "StudyTime"), "") | {"FrameOfReferenceUID": "1.2"})
    code = Code(category, "SCT", "any")
    segments = [highdicom.seg.SegmentDescription(n, "a", code, code, "MANUAL") for n in (1, 2)]
    names = ("maker", "model", "1", "1")
    uids = (highdicom.UID(), 5, highdicom.UID(), 1)
    highdicom.seg.Segmentation(images, pixels, kind, segments, *uids, *names).save_as(path)
    return path


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_other_programs_segments_are_read_with_the_smaller_on_top(tmp_path, kind):
    files = write_series(tmp_path / "s", SLICES, directions=AXIAL)
    core, whole = LABELS == 4, LABELS > 0
    expected, nested = 2 * whole.astype("u1") - core, np.stack([core, whole], axis=-1)
    pixels = {"BINARY": nested, "FRACTIONAL": 0.1 + 0.8 * nested, "LABELMAP": expected}[kind]
    path = foreign_seg(files, pixels, kind, tmp_path / "seg.dcm")
    assert np.array_equal(as_read(path, files), expected)
    chosen = expected == 2 if kind == "LABELMAP" else whole
    assert np.array_equal(as_read(path, files, labels=(2,)), 2 * chosen)


def test_a_seg_is_paired_with_the_series_that_it_refers_to(tmp_path):
    series = {who: write_series(tmp_path / who, SLICES, patient=who) for who in "abc"}
    write_seg(series["a"], tmp_path / "b/misplaced.dcm")
    write_seg(series["c"], tmp_path / "c/reader1.dcm")
    write_seg(series["c"], tmp_path / "c/reader2.dcm", LABELS // 2)
    foreign_seg(series["b"], LABELS // 2, "BINARY", tmp_path / "organs.dcm", "91723000")
    cohort = load_scans(tmp_path)
    masks = [entry.mask and entry.mask.files[0].name for entry in cohort.entries]
    assert masks == ["misplaced.dcm", None, None]
    assert reported(cohort, "has several") == ("c/reader1.dcm", "c/reader2.dcm")
    assert reported(cohort, "normal anatomy") == ("organs.dcm",)
    [entry] = load_scans(table(tmp_path / "t.csv", "image,mask", "c,c/reader2.dcm")).entries
    assert entry.mask.read(entry.source.read()).values == [1, 2]


def test_a_file_named_as_a_mask_comes_before_a_seg(tmp_path):
    mask = write_seg(write_series(tmp_path / "p1", SLICES), tmp_path / "seg.dcm")
    (tmp_path / "p1_mask.nii.gz").write_bytes(encode_mask(mask)[1])
    assert load_scans(tmp_path).entries[0].mask.files[0].name == "p1_mask.nii.gz"


@pytest.mark.parametrize(
    ("name", "characters"), [("Müller^Zoë", "ISO_IR 100"), ("山田^太郎", ["", "ISO 2022 IR 87"])]
)
def test_a_tilted_series_with_rounded_positions_and_a_name_beyond_ascii(tmp_path, name, characters):
    files = write_series(
        tmp_path, SLICES, SpecificCharacterSet=characters, PatientName=name, **GEOMETRY
    )
    for index, file in enumerate(files):
        image = pydicom.dcmread(file)
        moved = np.add(image.ImagePositionPatient, 0.7 * index * np.array(OBLIQUE[3:]))
        image.ImagePositionPatient = moved.round(1).tolist()
        image.save_as(file)
    write_seg(files, tmp_path / "seg.dcm")
    assert pydicom.dcmread(tmp_path / "seg.dcm").PatientName == name
    assert np.array_equal(as_read(tmp_path / "seg.dcm", files), LABELS)


def test_a_seg_is_no_scan_and_fits_no_other_place(tmp_path):
    write_seg(write_series(tmp_path / "s", SLICES), tmp_path / "seg.dcm")
    with pytest.raises(ScanError, match="a mask, and no scan"):
        read(tmp_path / "seg.dcm")
    with pytest.raises(ScanError, match="wholly outside"):
        as_read(tmp_path / "seg.dcm", write_series(tmp_path / "far", SLICES, steps=range(50, 57)))
