import highdicom
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from dicom_files import OBLIQUE, PATIENT_NAME, dicom_image, save_dicom, write_series
from nibabel import orientations
from phantoms import FAILED, box_around, head_with_lesion
from scan_files import picture, table, volume
from scipy import ndimage
from simulated_volumes import pose, whole_head

import braincad
from braincad.cohort.cohort import Cohort, Entry
from braincad.io.scan import Mask, Scan
from braincad.io.source import ScanSource
from braincad.models.predictions import measure_masks
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.preprocessing.registration import Registration, RegistrationStatus
from braincad.qc import mask_pictures
from braincad.segmentation.location import describe_lesion

COLUMNS = ["image", "lesion", "size", "size_unit", "diameter", "side", "region", "x", "y", "z"]


@pytest.fixture(scope="module")
def planted():
    """A turned head with a ball in the left frontal lobe, and an oval in the right cerebellum.

    They are 30 and 36 mm long. The whole head lies to the right of the scanner's centre.
    """
    placed = pose(degrees=(0, 0, 8), shift=(12, 0, 0))
    scan, _ = whole_head(placed)
    mni = nibabel.affines.apply_affine(
        np.linalg.inv(placed) @ scan.affine, np.indices(scan.shape).T
    )
    truth = np.zeros(scan.shape, np.uint8)
    for label, centre, radii in (1, (-28, 35, 20), 15), (2, (30, -62, -38), (10, 10, 18)):
        truth[np.linalg.norm((mni - centre) / radii, axis=-1).T <= 1] = label
    affine = scan.affine + np.outer([200, 0, 0, 0], [0, 0, 0, 1])
    return np.where(truth, np.float32(600), scan.voxels[0]), truth, affine


@pytest.mark.parametrize("codes", ["RAS", "LPS", "SLA", "PIR", "ASL", "IRP", "RSP"])
def test_two_lesions_have_their_sides_and_diameters_in_every_axis_order(planted, tmp_path, codes):
    turn = orientations.ornt_transform(*map(orientations.axcodes2ornt, ("RAS", codes)))
    image, mask = (nibabel.Nifti1Image(v, planted[2]).as_reoriented(turn) for v in planted[:2])
    image.to_filename(tmp_path / "head.nii")
    truth = np.asarray(mask.dataobj)
    result = braincad.segment(
        tmp_path / "head.nii", box=[box_around(truth == n).numbers for n in (1, 2)]
    )
    result.save(tmp_path / "out")

    lesions = pd.read_csv(tmp_path / "out/lesions.csv")
    assert list(lesions)[:10] == COLUMNS
    assert lesions[["lesion", "side", "region"]].to_numpy().tolist() == [
        [1, "left", "frontal lobe"],
        [2, "right", "cerebellum"],
    ]
    assert lesions["diameter"].tolist() == pytest.approx([30, 36], abs=3)
    assert lesions["axial_diameter"].tolist() == pytest.approx([30, 20], abs=3)
    centres = ndimage.center_of_mass(truth, truth, [1, 2])
    np.testing.assert_allclose(lesions[["x", "y", "z"]], centres, atol=0.7)
    shapes = SimpleITK.LabelShapeStatisticsImageFilter()
    shapes.ComputeFeretDiameterOn()
    shapes.Execute(SimpleITK.ReadImage(tmp_path / "out/masks/head.nii.gz"))
    assert lesions["diameter"].tolist() == pytest.approx(
        [shapes.GetFeretDiameter(n) for n in (1, 2)]
    )
    assert lesions["size"].tolist() == pytest.approx([shapes.GetPhysicalSize(n) for n in (1, 2)])

    axis = next(at for at, code in enumerate(codes) if code in "SI")
    [(_, views)] = result.pictures.masks.worst
    for view, centre in zip(views, centres, strict=True):
        name, level = view.level.split(" = ")
        assert (name, int(level)) == ("xyz"[axis], pytest.approx(centre[axis], abs=2))


def two_lesions(slices=1):
    """Voxels (x, y, z) of a head with a lesion on either side, and their labels."""
    scan, truth = head_with_lesion(slices=slices)
    other = np.roll(truth[::-1], 25, axis=1)
    return scan.voxels[0] + 70 * other, truth + 2 * other.astype(np.uint8)


def boxes(truth):
    return [box_around(truth == label).numbers for label in (1, 2)]


def described(scan, voxels, registration=FAILED):
    prepared = PreprocessedScan(scan, known_registration=registration)
    return describe_lesion(1, Mask.of(voxels, scan.grid), prepared)


def test_without_a_registration_the_head_tells_the_side_unless_half_of_it_is_missing():
    voxels, truth = two_lesions(30)
    scan = Scan(
        np.pad(voxels, ((60, 0), (0, 0), (0, 0)))[None], np.diag([-2, -2, 4, 1]), True, True
    )
    truth = np.pad(truth, ((60, 0), (0, 0), (0, 0)))
    found = [described(scan, each) for each in (truth == 1, truth == 2, truth > 0)]
    assert [(each.side, each.region) for each in found] == [
        ("left", None),
        ("right", None),
        ("midline", None),
    ]
    half = Scan(scan.voxels[:, 105:], scan.affine, True, True)
    assert described(half, truth[105:] == 1).side is None
    assert (
        described(scan, truth == 1, Registration(RegistrationStatus.TURNED, np.eye(4))).side is None
    )


def test_sides_are_given_only_where_the_file_or_the_user_tells_them(
    tmp_path, monkeypatch, unregistered
):
    written = []
    monkeypatch.setattr(
        mask_pictures, "lettered", lambda pixels, texts, size: written.append(texts) or pixels
    )

    def sides(scans, truth, **options):
        written.clear()
        found = braincad.segment(braincad.load_scans(scans, **options), box=boxes(truth)).lesions
        letters = "".join(text for text, _ in written[0] if text.isalpha())
        return found["side"].dropna().tolist(), letters

    voxels, truth = two_lesions()
    assert sides(picture(tmp_path / "a.png", voxels[..., 0].T.astype("u1")), truth) == ([], "")
    mirrored = write_series(tmp_path / "a", voxels.T, directions=(-1, 0, 0, 0, 1, 0))
    assert sides(mirrored, truth) == (["right", "left"], "LR")
    sagittal = write_series(tmp_path / "b", voxels.T, directions=(0, 1, 0, 0, 0, -1))
    assert sides(sagittal, truth) == ([], "AP")
    voxels, truth = two_lesions(30)
    for affine in (None, np.eye(4)):
        path = volume(tmp_path / "a.nii", voxels, affine)
        assert sides(path, truth) == ([], "")
        assert sides(path, truth, orientation="LPS") == (["left", "right"], "RL")


@pytest.mark.parametrize("seed", range(6))
def test_diameters_match_a_search_of_all_pairs(seed):
    rng = np.random.default_rng(seed)
    voxels = rng.random((9, 8, 7)) < [0.004, 0.05, 0.6][seed % 3]
    voxels[2:7, 3, 3] = True
    affine = np.diag([*rng.uniform(0.5, 4, 3), 1]) + np.diag([0, 0.3, 0], 1)
    lesion = described(Scan(voxels[None].astype("f4"), affine, in_mm=True), voxels)
    points = np.argwhere(voxels)
    distances = np.linalg.norm((points[:, None] - points) @ affine[:3, :3].T, axis=-1)
    assert lesion.diameter == pytest.approx(distances.max())
    assert lesion.axial_diameter == pytest.approx(distances[points[:, 2:] == points[:, 2]].max())


def save_picture(folder, name="a"):
    voxels, truth = two_lesions()
    picture(folder / f"{name}_truth.png", truth[..., 0].T)
    return picture(folder / f"{name}.png", voxels[..., 0].T.astype("u1")), truth


def test_prompts_in_one_lesion_count_it_once(tmp_path):
    path, _ = save_picture(tmp_path)
    result = braincad.segment(path, point=["58,40", (60, 42), np.array([31, 65])])
    assert result.lesions["lesion"].tolist() == result.masks[0].values == [1, 3]
    assert "counted once" in result.findings[-1].text
    assert result.lesions["z"].isna().all()


def test_rows_of_one_scan_keep_their_masks_and_are_scored_on_their_own_lesions(tmp_path):
    _, truth = save_picture(tmp_path)
    save_picture(tmp_path, "b")
    first, second = (",".join(map(str, box)) for box in boxes(truth))
    rows = [
        f"{n}.png,{n}_truth.png,{box}"
        for n, box in zip("abaa", (first, first, second, first), strict=True)
    ]
    result = braincad.segment(table(tmp_path / "t.csv", "image,mask,x0,y0,x1,y1", *rows))
    assert result.lesions[["image", "lesion"]].to_numpy().tolist() == [
        ["a.png", 1],
        ["b.png", 1],
        ["a.png", 2],
    ]
    assert result.lesions["mask"].tolist() == result.table["mask"][:3].tolist()
    assert result.table["dice"].tolist() == pytest.approx([1, 2 / 3, 1, 1], abs=0.04)


def test_each_label_of_a_reference_is_scored_whatever_the_order_of_the_prompts(tmp_path):
    _, truth = save_picture(tmp_path)
    listed = table(tmp_path / "t.csv", "image,mask", "a.png,a_truth.png")
    both, one = (
        braincad.segment(listed, box=each) for each in (boxes(truth)[::-1], boxes(truth)[1])
    )
    names = ["dice_1", "sensitivity_1", "dice_2", "sensitivity_2"]
    assert both.table.loc[0, names].tolist() == pytest.approx([1, 1, 1, 1], abs=0.05)
    assert one.table.loc[0, names].tolist() == pytest.approx([0, 0, 1, 1], abs=0.05)
    assert "Dice, label 2" in both.report() and "reference label 2" in both.report()
    picture(tmp_path / "a_truth.png", truth[..., 0].T > 0)
    assert "dice_1" not in braincad.segment(listed, box=boxes(truth)).table


def test_a_models_components_are_its_lesions_from_the_largest_down(tmp_path):
    source = ScanSource((save_picture(tmp_path)[0],))
    voxels = np.zeros((90, 100, 1), bool)
    voxels[5, 5] = voxels[6, 6] = voxels[40:45, 50:53] = voxels[80, 90] = True
    cohort = Cohort.from_entries("one", [Entry("a", source)])
    [measured] = measure_masks(cohort, [Mask.of(voxels, source.read().grid)], jobs=1)
    assert [(each.number, each.mask.count, each.centre) for each in measured.lesions] == [
        (1, 15, (42, 51)),
        (2, 2, (6, 6)),
        (3, 1, (80, 90)),
    ]
    assert [each.diameter for each in measured.lesions] == pytest.approx([20**0.5, 2**0.5, 1])


def test_a_second_run_keeps_other_scans_lesions_and_segs(tmp_path, unregistered):
    voxels, truth = two_lesions(30)
    out = tmp_path / "out"

    def run(who, prompts):
        braincad.segment(tmp_path / who, box=prompts).save(out)
        return pd.read_csv(out / "lesions.csv")[["lesion", "mask"]].to_numpy().tolist()

    for who in ("a", "b"):
        write_series(tmp_path / who, voxels.T, patient=who, directions=OBLIQUE, spacing=(4, 2, 2))
    run("a", boxes(truth))
    first = (out / "masks/a_seg.dcm").read_bytes()
    assert len(run("b", boxes(truth))) == 4
    rows = run("b", boxes(truth)[0])
    assert rows == [[1, "masks/a.nii.gz"], [2, "masks/a.nii.gz"], [1, "masks/b.nii.gz"]]
    assert (out / "masks/a_seg.dcm").read_bytes() == first
    segs = [highdicom.seg.segread(out / name) for name in pd.read_csv(out / "outlines.csv")["seg"]]
    assert [(seg.PatientID, seg.number_of_segments) for seg in segs] == [("a", 2), ("b", 1)]
    named = {path.name for path in out.rglob("*.*") if PATIENT_NAME.encode() in path.read_bytes()}
    assert named == {"a_seg.dcm", "b_seg.dcm"}


def test_a_dicom_image_without_uids_gets_its_mask_and_a_reason(tmp_path):
    voxels, truth = two_lesions()
    path = save_dicom(dicom_image(voxels[..., 0].T), tmp_path / "a.dcm")
    report = braincad.segment(path, box=boxes(truth)).save(tmp_path / "out").read_text()
    assert "has no SeriesInstanceUID" in report
    assert [file.name for file in (tmp_path / "out/masks").iterdir()] == ["a.png"]
