"""The folder of masks and its table, as people edit, move and share them."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image
from scan_files import table
from viewer_scans import lesion_picture

from braincad import load_cohort


@pytest.fixture
def scans(tmp_path):
    """Three scans of one name, of which the last has a mask."""
    for number in (1, 2, 3):
        truth = lesion_picture(tmp_path / f"data/p{number}/t1.png", number)
    Image.fromarray(truth).save(tmp_path / "data/truth.png")
    rows = ["p1/t1.png,a,007,1.5,", "p2/t1.png,b,007,2.5,", "p3/t1.png,a,008,3.5,truth.png"]
    return table(tmp_path / "data/scans.csv", "image,label,patient,score,mask", *rows)


@pytest.fixture
def outlined(tmp_path):
    return tmp_path / "out/outlined.csv"


def save(viewer, place, length=1):
    id = list(viewer.scans)[place]
    return viewer.save_mask(id, viewer.display(id).from_runs([0, length] if length else []))


def masks(viewer):
    return [scan.saved and scan.saved.mask.removeprefix("masks/") for scan in viewer.scans.values()]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("encoding", "separator"), [("utf-8-sig", ","), ("utf-16", "\t"), ("cp1252", ";")]
)
def test_a_spreadsheets_changes_hold_but_it_splits_no_patient(
    workspace, scans, outlined, encoding, separator
):
    save(viewer := workspace(scans), 0)
    header, first, third = outlined.read_text().replace("007", "7").splitlines()
    lines = [
        "Übersicht",
        "",
        f"{header.upper()},",
        f"{third},ask Zoë",
        first.replace("/", "\\"),
        ",,",
    ]
    outlined.write_bytes("\r\n".join(lines).replace(",", separator).encode(encoding))
    assert not save(viewer, 1)
    assert all(words in outlined.read_text() for words in ("Übersicht", "ask Zoë", "LABEL"))
    cohort = load_cohort(outlined)
    assert cohort["patient"].tolist() == ["008", "007", "007"]
    assert cohort.covariates["SCORE"].tolist() == [3.5, 1.5, 2.5]


def test_deleted_rows_and_columns_stay_away_until_the_table_is_deleted(workspace, scans, outlined):
    save(workspace(scans), 0)
    outlined.write_text("image,label,mask\n")
    save(workspace(scans), 1)
    assert outlined.read_text() == "image,label,mask\n../data/p2/t1.png,b,masks/p2_t1_mask.png\n"
    outlined.unlink()
    workspace(scans)
    assert [row["score"] for row in rows(outlined)] == ["1.5", "2.5", "3.5"]


def test_a_renamed_column_is_still_filled(workspace, scans, outlined):
    save(workspace(scans), 0)
    edit(outlined, "label", "diagnosis")
    save(workspace(scans), 1)
    assert [row["diagnosis"] for row in rows(outlined)] == ["a", "a", "b"]
    assert "label" not in rows(outlined)[0]


def test_a_cell_changed_in_both_tables_is_named(workspace, scans, outlined):
    save(workspace(scans), 0)
    edit(outlined, "p1/t1.png,a", "p1/t1.png,mine")
    edit(scans, "p1/t1.png,a", "p1/t1.png,theirs")
    assert workspace(scans).findings[0].items == (
        "../data/p1/t1.png: label was mine, and is theirs",
    )
    assert rows(outlined)[0]["label"] == "theirs"


def test_opening_fewer_scans_without_their_table_erases_nothing(workspace, scans, outlined):
    save(workspace(scans), 0)
    before = outlined.read_text()
    assert masks(workspace(scans.parent / "p1/t1.png")) == ["p1_t1_mask.png"]
    assert outlined.read_text() == before


def test_masks_follow_their_scans_when_folders_swap_names(workspace, scans, outlined):
    save(viewer := workspace(scans), 0)
    save(viewer, 1)
    for old, new in [("p1", "x"), ("p2", "p1"), ("x", "p2")]:
        (scans.parent / old).rename(scans.parent / new)
    assert masks(workspace(scans)) == ["p2_t1_mask.png", "p1_t1_mask.png", None]
    assert (rows(outlined)[0]["image"], rows(outlined)[0]["mask"]) == (
        "../data/p2/t1.png",
        "masks/p1_t1_mask.png",
    )


def test_a_copied_cohort_gives_no_second_rows(workspace, scans, tmp_path):
    save(workspace(scans), 0)
    copy = shutil.copytree(scans.parent, tmp_path / "deep/copy")
    assert masks(workspace(copy / "scans.csv")) == ["p1_t1_mask.png", None, None]
    first, third = load_cohort(tmp_path / "out/outlined.csv").entries
    assert (first.source.files, third.mask.files) == ((copy / "p1/t1.png",), (copy / "truth.png",))


def test_a_scan_that_was_replaced_is_named(workspace, scans):
    save(workspace(scans), 0)
    lesion_picture(scans.parent / "p1/t1.png", seed=9)
    (finding,) = workspace(scans).findings
    assert ("have changed" in finding.text, finding.items) == (True, ("../data/p1/t1.png",))


def test_a_folder_from_release_0_2_is_taken_up(workspace, scans, outlined):
    save(viewer := workspace(scans), 0, length=0)
    save(viewer, 1)
    (outlined.parent / ".braincad-viewer.json").unlink()
    edit(outlined, "p1/t1.png,a", "p1/t1.png,mine")
    edit(outlined, "p2/t1.png,b", "p2/t1.png,")
    viewer = workspace(scans)
    assert [scan.saved.empty for scan in viewer.scans.values() if scan.saved] == [True, False]
    assert viewer.findings[0].items == ("../data/p1/t1.png: label is mine, not a",)
    save(viewer, 0)
    assert masks(viewer)[0] == "p1_t1_mask_2.png"
    assert [row["label"] for row in rows(outlined)] == ["mine", "a", "b"]


def test_the_table_can_point_back_to_an_older_mask(workspace, scans, outlined):
    save(viewer := workspace(scans), 0)
    save(viewer, 0, length=2)
    edit(outlined, "mask_2", "mask")
    viewer = workspace(scans)
    assert masks(viewer)[0] == "p1_t1_mask.png"
    save(viewer, 0, length=3)
    assert np.count_nonzero(Image.open(outlined.parent / rows(outlined)[0]["mask"])) == 3


def test_an_unreadable_table_is_left_alone_and_caught_up_later(workspace, scans, outlined):
    save(workspace(scans), 0)
    edit(outlined, "image", "picture")
    broken, viewer = outlined.read_text(), workspace(scans)
    assert "has no column 'image'" in viewer.findings[0].text
    assert "masks are safe" in save(viewer, 1)[0].text
    assert outlined.read_text() == broken
    edit(outlined, "picture", "image")
    workspace(scans)
    assert len(rows(outlined)) == 3


def test_two_viewers_share_a_folder(workspace, scans, outlined):
    one, other = workspace(scans), workspace(scans)
    save(one, 0)
    save(other, 1)
    save(one, 0)
    assert masks(workspace(scans)) == ["p1_t1_mask_2.png", "p2_t1_mask.png", None]
    assert len(rows(outlined)) == 3
