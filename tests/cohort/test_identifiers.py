import pytest
from scan_files import assert_loads_back, column, covariates, reported, table, tree

from braincad.cohort.loading import load_cohort
from braincad.errors import InputError


def join(folder, files, *rows, header="ID,label", **options):
    sheet = table(tree(folder / "scans", *files).parent / "sheet.csv", header, *rows)
    return load_cohort(sheet, images=folder / "scans", id=header.split(",")[0], **options)


def labels(cohort):
    return {entry.image: entry.label for entry in cohort.entries}


@pytest.mark.parametrize("form", ["{}.png", "{}/1.png", "{}_slice_2.png", "x/scan-{}.nii.gz"])
def test_ids_match_whole_names(tmp_path, form):
    one, ten, stray = (form.format(name) for name in ("p1", "P10", "p100"))
    cohort = join(tmp_path, [one, ten, stray], "p1,a", "p10,b", "p2,a")
    assert labels(cohort) == {one: "a", ten: "b"}
    assert reported(cohort, "no ID in the sheet") == (stray,)
    assert reported(cohort, "no scan has their ID") == ("p2",)


def test_a_slice_number_is_never_taken_for_an_id(tmp_path):
    files = [f"{patient}/{slice_}.png" for patient in (1, 2, 9) for slice_ in (1, 2, 3)]
    cohort = join(tmp_path, files, "1,a", "2,b", "3,c")
    assert labels(cohort) == {name: "ab"[int(name[0]) - 1] for name in files[:6]}


def test_numbered_class_folders_are_not_taken_for_ids(tmp_path):
    cohort = join(tmp_path, ["0/1.png", "0/2.png", "1/0.png"], "0,a", "1,b", "2,c")
    assert labels(cohort) == {"0/1.png": "b", "0/2.png": "c", "1/0.png": "a"}


def test_oasis_table_as_downloaded(tmp_path):
    sessions = ["OAS1_0001_MR1", "OAS1_0004_MR1", "OAS1_0061_MR1", "OAS1_0061_MR2"]
    files = [f"{name}/{name}.{number}.png" for name in sessions for number in (90, 91)]
    rows = [
        f"{name},{rest}"
        for name, rest in zip(sessions, ["74,0.5", "28,", "20,0", "20,0"], strict=True)
    ]
    cohort = join(tmp_path, files, *rows, header="ID,Age,CDR", label="CDR")
    assert column(cohort, "patient") == ["OAS1_0001"] * 2 + ["OAS1_0061"] * 4
    assert cohort.classes == ["0", "0.5"] and covariates(cohort)[0] == {"Age": 74}
    assert reported(cohort, "no CDR") == ("OAS1_0004_MR1",)
    assert_loads_back(cohort, tmp_path / "out")
    old = join(tmp_path, [], *rows, header="ID,Age,CDR", label="CDR", where=["Age>=60"])
    assert len(old) == 2 and [finding.severity for finding in old.findings] == ["note"]


@pytest.mark.parametrize(
    "form",
    [
        "{:04}/a.png",
        "{:04}/2.png",
        "IXI{:03}-HH-1211-T1.png",
        "IXI{:03}/2.png",
        "1/sub-{:07}.png",
        "T1_ABC{:03}-0012.png",
        "disc1/UM_1_{:07}_anat.png",
        "OAS1_{:04}_MR1.png",
    ],
)
def test_a_number_joins_the_only_name_that_holds_it(tmp_path, form):
    two, twelve, many, stray = (form.format(number) for number in (2, 12, 120, 121))
    cohort = join(tmp_path, [two, twelve, many, stray], "2,a", "12,b", "120,c", "1,d")
    assert labels(cohort) == {two: "a", twelve: "b", many: "c"}
    assert len(reported(cohort, "only names that hold them")) == 3


@pytest.mark.parametrize(
    "files",
    [
        ["P012.png", "C012.png", "P013.png", "C013.png"],
        ["al/slice_12.png", "bo/slice_12.png", "al/slice_13.png", "bo/slice_13.png"],
        ["study12_al.png", "study12_bo.png"],
    ],
)
def test_a_number_that_fits_several_people_joins_none(tmp_path, files):
    with pytest.raises(InputError, match="names a scan"):
        join(tmp_path, files, "12,a", "13,b")


def test_slices_with_leading_zeros_are_not_taken_for_ids(tmp_path):
    cohort = join(tmp_path, ["1/001.png", "1/002.png", "2/003.png"], "1,a", "2,b", "3,c")
    assert column(cohort, "label") == ["a", "a", "b"]


def test_zeros_that_differ_where_none_were_dropped_are_shown_in_both_spellings(tmp_path):
    with pytest.raises(InputError, match="row 2: the ID is 506, but the scans have 0506"):
        join(tmp_path, ["0506/a.png", "0123/a.png"], "506,a", "0123,b")


@pytest.mark.parametrize(
    ("form", "patient", "visit", "key"),
    [
        ("sub-0{0}/ses-M0{1}/sub-0{0}_ses-M0{1}.png", "sub-0{}", "ses-M0{}", "ID,visit"),
        ("sub-0{0}/ses-M0{1}/sub-0{0}_ses-M0{1}.png", "sub-0{}", "ses-M0{}", "ID"),
        ("sub-0{0}/sub-0{0}_ses-0{1}_T1w.png", "sub-0{}", "{}", "id, Visit"),
        ("{0}/{1}/1.png", "{}", "{}", "ID,visit"),
        ("p{0}/v{1}/1.png", "p{}", "{}", "ID"),
        ("{0}/visit{1}/2.png", "{}", "{}.0", "ID,visit"),
        ("year{1}/p{0}.png", "p{}", "year {}", "ID"),
        ("p{0}/2020-0{1}-01/1.png", "p{}", "2020-0{}-01", "ID,visit"),
    ],
)
def test_a_sheet_keyed_by_id_and_visit(tmp_path, form, patient, visit, key):
    pairs = [(1, 1), (1, 2), (2, 1), (2, 2)]
    scans = tree(tmp_path / "scans", *(form.format(*pair) for pair in [*pairs, (2, 3)]))
    rows = [f"{patient.format(p)},{visit.format(v)},{'abcd'[n]}" for n, (p, v) in enumerate(pairs)]
    sheet = table(tmp_path / "t.csv", "ID,visit,label", *rows)
    cohort = load_cohort(sheet, images=scans, id=key)
    assert labels(cohort) == {form.format(*pair): "abcd"[n] for n, pair in enumerate(pairs)}
    assert len(set(column(cohort, "patient"))) == 2
    assert reported(cohort, "no ID and visit in the sheet") == (form.format(2, 3),)
    assert list(labels(load_cohort(sheet, images=scans, id=key, where="label=b"))) == [
        form.format(1, 2)
    ]


def test_slices_are_not_taken_for_visits(tmp_path):
    files, rows = ["p1/1.png", "p1/2.png"], ["p1,1,a", "p1,2,b"]
    cohort = join(tmp_path, files, *rows, header="ID,visit,label", where="visit=2")
    assert column(cohort, "label") == ["b", "b"]


def test_scans_of_several_visits_under_one_kept_row_are_reported(tmp_path):
    files, rows = ["p1/may/1.png", "p1/june/1.png"], ["p1,60,a", "p1,61,b"]
    cohort = join(tmp_path, files, *rows, header="ID,age,label", where="age=60")
    assert reported(cohort, "several rows and several scans") == ("p1",)


def test_where_applies_before_ids_are_checked(tmp_path):
    rows, header = ["p1,a,170", "p1,a,0", "p9,a,1", "p9,b,1"], "ID,label,height"
    with pytest.raises(InputError, match=r"with another height.*--where.*--id 'ID,COLUMN'"):
        join(tmp_path, ["p1.png"], *rows, header=header)
    assert covariates(join(tmp_path, [], *rows, header=header, where="height>0")) == [
        {"height": 170}
    ]


def test_an_id_twice_is_refused_only_if_its_rows_differ(tmp_path):
    assert len(join(tmp_path, ["p1.png"], "p1,a", "p1,a")) == 1
    with pytest.raises(InputError, match="row 3: the ID p1 is also in row 2"):
        join(tmp_path, ["p1.png"], "p1,a", "p1,b")


def test_no_match_shows_both_sides(tmp_path):
    with pytest.raises(InputError, match=r"ids are like p1, and the scans like q1\.png"):
        join(tmp_path, ["q1.png"], "p1,a")


def test_ids_of_images_are_no_patients(tmp_path):
    cohort = join(
        tmp_path, ["Image1.jpg", "Image2.jpg"], "Image1,0", "Image2,1", header="Image,label"
    )
    assert column(cohort, "patient") == [None, None]


def test_a_patient_column_beside_the_ids(tmp_path):
    cohort = join(tmp_path, ["a.png", "b.png"], "a,x,7", "b,x,7", header="ID,label,patient")
    assert column(cohort, "patient") == ["7", "7"]


@pytest.mark.parametrize(
    ("form", "options", "people"),
    [
        ("UCL_MR00{}", {}, 2),
        ("OAS2_0001_MR{}", {}, 1),
        ("OAS30001_MR_d012{}", {}, 1),
        ("OAS2_0001_MR{}", {"patient": "ID"}, 2),
    ],
)
def test_only_published_ids_lose_their_visit(tmp_path, form, options, people):
    ids = [form.format(number) for number in (1, 2)]
    cohort = join(tmp_path, [f"{each}.png" for each in ids], *(f"{i},a" for i in ids), **options)
    assert len(set(column(cohort, "patient"))) == people


def test_folders_numbered_like_scans_are_different_people(tmp_path):
    names = ["a/UCL_MR001/1.png", "a/UCL_MR002/1.png", "b/al_visit1/1.png", "b/al_visit2/1.png"]
    patients = column(load_cohort(tree(tmp_path, *names)), "patient")
    assert patients == ["UCL_MR001", "UCL_MR002", "al", "al"]
