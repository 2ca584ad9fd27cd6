import csv

import nibabel
import numpy as np
import pytest
import SimpleITK
from heads import head
from phantoms import box_around, head_with_lesion
from PIL import Image
from scan_files import picture, volume

from braincad import InputError, segment
from braincad.runtime.output import OutputFolder
from braincad.segmentation.metrics import dice

pytestmark = pytest.mark.usefixtures("unregistered")
BOX = box_around(head_with_lesion(slices=1)[1]).numbers


def save_picture(path, gain=0.7):
    scan, truth = head_with_lesion(slices=1, gain=gain)
    picture(path, scan.voxels[0, ..., 0].T.astype(np.uint8))
    return truth[..., 0].T


def save_table(folder, rows):
    path = folder / "scans.csv"
    path.write_text("\n".join(["image,mask,x0,y0,x1,y1", *(",".join(map(str, r)) for r in rows)]))
    return path


def saved_rows(folder):
    return list(csv.DictReader((folder / "outlines.csv").read_text().splitlines()))


def test_a_picture_gets_a_png_on_its_own_grid(tmp_path):
    truth = save_picture(tmp_path / "a.png")
    result = segment(tmp_path / "a.png", box=BOX)
    result.save(tmp_path / "out")
    (row,) = saved_rows(tmp_path / "out")
    mask = np.asarray(Image.open(tmp_path / "out" / row["mask"])) > 0
    assert dice(mask, truth) > 0.95
    assert (row["mask"], row["size"], row["size_unit"]) == (
        "masks/a.png",
        str(mask.sum()),
        "pixels",
    )
    assert (mask == result.masks[0].voxels[..., 0].T).all()
    assert "dice" not in result.table
    assert "Outlined 1 of 1 scan" in result._repr_html_()


def test_a_volumes_mask_overlays_in_nibabel_and_simpleitk(tmp_path):
    scan, truth = head_with_lesion()
    affine = scan.affine[:, [2, 0, 1, 3]] + np.outer([30, -20, 7, 0], [0, 0, 0, 1])
    path = volume(tmp_path / "head.nii.gz", scan.voxels[0].transpose(2, 0, 1), affine)
    result = segment(path, point=(15, 58, 40))
    result.save(tmp_path / "out")
    mask = nibabel.load(tmp_path / "out/masks/head.nii.gz")
    assert dice(mask.get_fdata() > 0, truth.transpose(2, 0, 1)) > 0.95
    np.testing.assert_allclose(mask.affine, affine)
    measure = SimpleITK.LabelIntensityStatisticsImageFilter()  # it refuses grids that differ
    measure.Execute(SimpleITK.ReadImage(mask.get_filename()), SimpleITK.ReadImage(path))
    assert measure.GetMean(1) == pytest.approx(170, abs=3)
    assert result.table.loc[0, "size"] == pytest.approx(measure.GetPhysicalSize(1))
    assert result.table.loc[0, "size_unit"] == "mm3"


def test_a_volume_file_of_one_slice_has_an_area_and_takes_either_kind_of_box(tmp_path):
    scan, truth = head_with_lesion(slices=1)
    path = volume(tmp_path / "slice.nii", scan.voxels[0, ::-1], np.diag([0.5, -0.5, 3, 1]))
    x0, y0, x1, y1 = BOX
    shown, stored = segment(path, box=BOX), segment(path, box=(90 - x1, y0, 90 - x0, y1, 0, 1))
    assert (shown.masks[0].voxels == stored.masks[0].voxels).all()
    assert shown.table.loc[0, "size"] == pytest.approx(truth.sum() / 4, rel=0.05)
    assert shown.table.loc[0, "size_unit"] == "mm2"


def test_references_only_score_and_the_worst_come_first(tmp_path):
    truth = save_picture(tmp_path / "a.png")
    references = {"right": truth, "wrong": truth[:, ::-1], "empty": truth & False}
    for name, reference in references.items():
        save_picture(tmp_path / f"{name}.png")
        picture(tmp_path / f"{name}_truth.png", reference)
    result = segment(
        save_table(tmp_path, [(f"{n}.png", f"{n}_truth.png", *BOX) for n in references])
    )
    assert len({mask.voxels.tobytes() for mask in result.masks}) == 1
    assert result.table["dice"].tolist() == pytest.approx([1, 0, np.nan], abs=0.03, nan_ok=True)
    report = result.report()
    assert report.index("wrong.png") < report.index("right.png")
    assert "over 2 scans, given the lesion" in report
    assert "False outlines: 1 of 1 scan" in report


def test_no_lesion_found_is_an_answer_with_an_empty_mask(tmp_path):
    save_picture(tmp_path / "<i>.png", gain=0)
    result = segment(tmp_path / "<i>.png")
    report = result.save(tmp_path / "out").read_text()
    (row,) = saved_rows(tmp_path / "out")
    assert repr(result) == "No lesion found. That does not rule out disease."
    assert (row["found"], row["size"]) == ("false", "0")
    assert not np.asarray(Image.open(tmp_path / "out" / row["mask"])).any()
    assert "<i>" not in report


def test_scans_that_share_a_name_get_their_own_masks_and_a_bounded_report(tmp_path):
    for name in ("p1/t1.png", "p2/t1.png"):
        save_picture(tmp_path / name)
    rows = [("p1/t1.png", "", *BOX)] + [("p2/t1.png", "", n, 10, 80, 80) for n in range(45)]
    result = segment(save_table(tmp_path, rows))
    report = result.save(tmp_path / "out").read_text()
    assert result.table["mask"][:3].tolist() == [
        f"masks/p{n}.png" for n in ("1_t1", "2_t1", "2_t1_2")
    ]
    assert len(list((tmp_path / "out/masks").iterdir())) == len(result.masks) == 46
    assert report.count("<img") == 40


def test_bad_scans_are_listed_at_once_or_skipped(tmp_path):
    for name in ("good.png", "far.png"):
        save_picture(tmp_path / name)
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:200])
    rows = [("good.png", "", *BOX), ("far.png", "", 5, 5, 500, 20), ("cut.png", "", *BOX)]
    with pytest.raises(InputError, match=r"(?s)2 of 3.*far.png: The box 5,5,500,20 lies.*cut.png"):
        segment(save_table(tmp_path, rows))
    result = segment(tmp_path / "scans.csv", skip_bad=True)
    assert result.table["image"].tolist() == ["good.png"]
    assert len(result.findings[-1].items) == 2


def test_bad_options_are_refused_before_any_reading():
    with pytest.raises(InputError, match="Give one of them"):
        segment("missing.png", box=BOX, point=(1, 1))
    with pytest.raises(InputError, match="Choose from auto, lgdf, otsu, fcm"):
        segment("missing.png", method="snake")


def test_a_second_run_adds_its_masks_and_replaces_only_those_of_the_same_scan(
    tmp_path, monkeypatch
):
    out = tmp_path / "out"

    def run(who, box):
        monkeypatch.chdir(tmp_path / who)  # So both scans are called flair.png.
        segment("flair.png", box=box, method="otsu", pictures=False).save(out)
        return {row["source"]: (row["mask"], row["prompt"]) for row in saved_rows(out)}

    for who in "ab":
        save_picture(tmp_path / who / "flair.png")
    first = run("a", BOX)["../a/flair.png"]
    mask = (out / first[0]).read_bytes()
    second = run("b", (5, 5, 40, 40))["../b/flair.png"]
    again = run("b", (5, 5, 30, 30))
    assert again == {"../a/flair.png": first, "../b/flair.png": (second[0], "box 5,5,30,30")}
    assert len(list((out / "masks").iterdir())) == 2 and (out / first[0]).read_bytes() == mask


def test_arrays_saved_one_after_another_keep_their_masks(tmp_path):
    pixels = head_with_lesion(slices=1)[0].voxels[0, ..., 0].T
    for array in (pixels, pixels[::-1], pixels):
        segment(array, box=BOX, method="otsu", pictures=False).save(tmp_path)
    assert len(saved_rows(tmp_path)) == len(list((tmp_path / "masks").iterdir())) == 2


def test_rows_without_a_source_are_known_by_their_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_picture(tmp_path / "a.png")
    rows = "image,mask,dice\na.png,masks/a.png,0.5\nb.png,masks/b.png,0.25\n"
    old = {"outlines.csv": rows, "masks/a.png": "", "masks/b.png": "", "report.html": ""}
    OutputFolder("out").write("segment", old)
    segment("a.png", box=BOX, method="otsu", pictures=False).save("out")
    assert [(row["mask"], row["dice"]) for row in saved_rows(tmp_path / "out")] == [
        ("masks/b.png", "0.25"),
        ("masks/a.png", ""),
    ]


def test_a_second_run_leaves_no_mask_that_its_table_does_not_list(tmp_path):
    Image.fromarray(head(0, slices=8, side=64)[3]).save(tmp_path / "a.png")
    rows = "image,x0,y0,x1,y1\na.png,10,20,25,35\na.png,35,20,50,35\n"
    (tmp_path / "rows.csv").write_text(rows)
    for scans, box in ((tmp_path / "rows.csv", None), (tmp_path / "a.png", (10, 20, 25, 35))):
        segment(scans, box=box, method="otsu", pictures=False, jobs=1).save(tmp_path / "out")
    assert [path.name for path in tmp_path.glob("out/masks/*")] == ["a.png"]
