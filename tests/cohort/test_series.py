import pytest
from dicom_files import CORONAL, PATIENT_NAME, write_series
from scan_files import VOXELS, assert_loads_back, column, reported, table

from braincad.cohort.loading import cohort_rows, load_cohort, load_scans
from braincad.errors import InputError, ScanError

SERIES = {"0506": ["T1", "T1 post", "FLAIR"], "0507": ["T1", "FLAIR"], "0508": ["T1 post", "FLAIR"]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Three patients. The first has a folder for each series, the others all in one."""
    root = tmp_path_factory.mktemp("dicom") / "scans"
    for folder, (patient, names) in zip("abc", SERIES.items(), strict=True):
        write_series(root / folder, VOXELS[:2], patient=patient, description="3-plane Loc")
        for number, name in enumerate(names, 2):
            place = root / folder / (name if folder == "a" else "")
            write_series(place, VOXELS[:number], patient=patient, description=name, number=number)
    table(root.parent / "s.csv", "ID,Folder,label", "0506,a,x", "0507,b,y", "0508,c,y")
    return root


def load(root, **options):
    return load_cohort(root.parent / "s.csv", images=root, **{"id": "ID"} | options)


def depths(cohort):
    return [source.read().shape[2] for source in column(cohort, "source")]


def test_without_a_pattern_the_commonest_series_is_used_and_reported(root):
    cohort = load(root)
    assert depths(cohort) == [4, 3, 3] and cohort.schema.series == "FLAIR"
    flair, t1, *_ = reported(cohort, "--series picks another")
    assert flair == "FLAIR: 3 of 3 patients" and t1.startswith("T1: 2 of 3 patients (a/T1, b?")
    assert len(reported(cohort, "Localisers")) == 3
    assert_loads_back(cohort, root.parent / "out")
    assert PATIENT_NAME.split("^")[0] not in repr([cohort, cohort_rows(cohort, root)])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("t1", [2, 2]), ("post", [3, 2]), ("T1*", [2, 3, 2, 2]), ("4", [4]), ("dwi|fla", [4, 3, 3])],
)
def test_pattern_picks_series(root, pattern, expected):
    assert depths(load(root, series=pattern)) == expected


def test_a_patient_lacking_the_series_never_gets_a_similar_one(root):
    cohort = load(root, series="T1")
    [lacking] = reported(cohort, "lack of the series")
    assert lacking.startswith("c?series=")  # The header's id, 0508, stays out of reports.
    assert depths(load_scans([root / "b"], series=cohort.schema.series)) == [2]
    with pytest.raises(InputError, match=r"No DICOM series matches.*T1 post"):
        load_scans([root / "c"], series=cohort.schema.series)


def test_a_sheet_joins_on_patient_id_or_folder(root):
    assert column(load(root, id="Folder"), "source") == column(load(root), "source")
    assert column(load(root), "patient") == list(SERIES)


def test_headers_and_folders_that_name_different_rows(tmp_path):
    for folder, patient in ("12", "21"):
        write_series(tmp_path / "d" / folder, VOXELS[:2], patient=patient)
    sheet = table(tmp_path / "s.csv", "ID,PatientID,label", "1,1,x", "2,2,y")
    with pytest.raises(InputError, match="its path names another"):
        load_cohort(sheet, images=tmp_path / "d", id="ID")
    assert column(load_cohort(sheet, images=tmp_path / "d", id="PatientID"), "image") == ["2", "1"]


def test_a_table_may_name_patients_folders_or_series(root):
    folders = load_cohort(table(root / "t.csv", "image,label", "a,x", "b,y"), series="FLAIR")
    assert column(folders, "patient") == ["0506", "0507"] and depths(folders) == [4, 3]
    series = load_cohort(table(root / "t.csv", "image,label", "a/T1,x", "a/FLAIR,x"))
    assert column(series, "image") == ["a/T1", "a/FLAIR"]
    both = load_cohort(table(root / "t.csv", "image,label", "a/T1|a/FLAIR,x"))
    assert both.entries[0].source.read().voxels.shape == (2, 5, 7, 2)
    assert_loads_back(both, root.parent / "out")


def test_files_named_one_by_one(root):
    files = sorted((root / "a/FLAIR").iterdir())
    assert depths(load_scans(files)) == [4]
    assert depths(load_scans(files[:1], defaults={"series": "T1"})) == [1]


def test_each_folder_of_one_series_that_is_named_is_kept(root):
    folders = [root / "a/T1", root / "a/FLAIR"]
    assert depths(load_scans(folders)) == [2, 4]
    assert depths(load_scans([file for folder in folders for file in folder.iterdir()])) == [2, 4]
    assert depths(load_scans([root / "a/T1 post", root / "b", root / "c"])) == [3, 3, 3]
    picked = load_scans(folders, series="T1")
    assert depths(picked) == [2]
    assert reported(picked, "row or folder lacks") == (folders[1].as_posix(),)


def test_an_embedded_localiser_is_dropped_and_a_damaged_file_kept_for_listing(tmp_path):
    write_series(tmp_path / "x", VOXELS[:1], directions=CORONAL, ImageType=["DERIVED", "LOCALIZER"])
    next((tmp_path / "x").iterdir()).rename(tmp_path / "x/overview")
    write_series(tmp_path / "x", VOXELS)
    (tmp_path / "x/z.dcm").write_bytes(b"")
    cohort = load_scans([tmp_path])
    damaged, whole = column(cohort, "source")
    assert whole.read().shape[2] == len(VOXELS)
    with pytest.raises(ScanError, match=r"z\.dcm"):
        damaged.read()
    assert_loads_back(cohort, tmp_path / "out")


def test_one_anonymised_id_for_everyone_is_ignored(tmp_path):
    for folder in ("x/al", "x/bo", "y/cy"):
        write_series(tmp_path / folder, VOXELS[:2], patient="0")
    assert column(load_cohort(tmp_path), "patient") == ["al", "bo", "cy"]


def test_ids_of_headers_and_folders_are_joined(tmp_path):
    for folder, patient in [("x/p1/one", "A"), ("x/p1/two", "B"), ("y/p2", "B"), ("y/p3", "C")]:
        write_series(tmp_path / folder, VOXELS[:2], patient=patient)
    assert column(load_cohort(tmp_path), "patient") == ["A", "A", "A", "C"]


def test_rows_that_name_one_folder_keep_their_own_labels(root):
    cohort = load_cohort(table(root / "t.csv", "image,label", "b,x", "b,y"), series="FLAIR")
    assert column(cohort, "label") == ["x", "y"]
