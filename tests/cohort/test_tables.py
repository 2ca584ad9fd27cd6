import csv
import io
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scan_files import assert_loads_back, column, covariates, reported, table, tree

from braincad.cohort import cells, tables
from braincad.cohort.cohort import Cohort, Entry, Schema
from braincad.cohort.loading import load_cohort, load_scans
from braincad.errors import InputError, ScanError
from braincad.io.scan import Box
from braincad.io.source import ScanSource

ROWS = [
    ["image", "label", "patient", "age", "cdr"],
    ["s/a.png", "glioma", "0506", "61.5", "0.5"],
    ["s/b.png", "None", "NA", "70", "0"],
    ["s/c.png", "glioma", "506", "", "1"],
]
CLEAN = "".join(",".join(row) + "\n" for row in ROWS)
DECIMAL_COMMAS = CLEAN.replace(",", ";").replace(".5", ",5")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tree(tmp_path_factory.mktemp("tables"), "s/a.png", "s/b.png", "s/c.png")


def load(folder, text=CLEAN, **options):
    (folder / "t.csv").write_bytes(text.encode())
    return load_cohort(folder / "t.csv", **options)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def facts(cohort):
    rows = zip(cohort.entries, covariates(cohort), strict=True)
    return [(entry.source, entry.label, entry.patient, values) for entry, values in rows]


def test_ids_and_labels_stay_text(folder):
    cohort = load(folder)
    assert column(cohort, "patient") == ["0506", "NA", "506"]
    assert cohort.classes == ["None", "glioma"]
    assert covariates(cohort)[::2] == [{"age": 61.5, "cdr": 0.5}, {"age": None, "cdr": 1}]


@pytest.mark.parametrize(
    "text",
    [
        DECIMAL_COMMAS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Study 1, final; do not edit\n\n" + CLEAN,
        "sep=;\n" + DECIMAL_COMMAS,
        CLEAN.replace("\n", "\n,,,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("image,label,patient", "IMAGE,Label , Patient ID"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("glioma", "Glioma\N{NO-BREAK SPACE}", 1),
        CLEAN.replace("61.5", '"61,5"').replace("0.5", '"0,5"'),
        CLEAN.replace("506,,", "506,N/A,"),
        CLEAN.replace("506,,", "506,\u200b,"),
        CLEAN.replace("506,,", "506,#DIV/0!,"),
        CLEAN.replace("glioma", "glioma.", 1),
        CLEAN.replace("glioma", "\uff47lioma\u200b", 1).replace("70", "\uff17\uff10"),
        "".join(f"{i - 1 if i else ''},{line}" for i, line in enumerate(CLEAN.splitlines(True))),
    ],
)
@pytest.mark.parametrize("label", [None, "CDR"])
def test_ways_of_saving_give_the_same_cohort(folder, text, label):
    def folded(cohort):
        return [(*rest, list(values.values())) for *rest, values in facts(cohort)]

    assert folded(load(folder, text, label=label)) == folded(load(folder, label=label))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("image,label\n", "no rows"),
        (CLEAN.replace("image", "path"), "no column 'image'. Its columns are path, label"),
        (CLEAN.replace("label", "dx"), "no column 'label'.*--label"),
        (CLEAN.replace("cdr", "Age"), "same name: age, Age"),
        (CLEAN.replace("61.5", "61,5"), "row 2, has 6 cells under 5"),
        (CLEAN.replace("None", '"None'), "row 3.*quotation"),
        (CLEAN.replace("61.5", '"1,234"'), "row 2: age is '1,234'.*thousands"),
        (DECIMAL_COMMAS.replace("61,5", "1.234"), "row 2: age is '1.234'.*thousands"),
        (CLEAN.replace("b.png", "x.png").replace("c.png", "y.png"), r"x.png \(row 3\), s/y.png"),
        (CLEAN.replace("cdr", "covariate:age"), "two covariates called"),
        (CLEAN.replace("None", "x" * 200_000), "row 3.*huge cell"),
        (CLEAN.replace("s/b.png", ""), "row 3: the image is blank"),
        ("image,label\ns/a.png,\n", "blank in every row"),
        ("image,label,mask\ns/a.png,x,m.png\n", r"m.png \(row 2\)"),
        ("image,label,x0,y0\ns/a.png,x,1,1\n", "no column 'x1'"),
        ("image,label,x0,y0,x1,y1\ns/a.png,x,5,1,2,4\n", "row 2: the box is 5, 1, 2, 4"),
        ("image,label,patient_source\ns/a.png,x,maybe\n", "given or estimated"),
    ],
)
def test_unclear_tables_are_refused_with_the_cause(folder, text, cause):
    with pytest.raises(InputError, match=cause):
        load(folder, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["Zürich", "São Paulo", "é", "5 µm \N{EN DASH} €"])
def test_every_encoding_that_excel_saves_is_read(folder, encoding, label):
    text = CLEAN.replace("None", label).replace(",", "\t").replace("\n", "\r\n")
    (folder / "t.txt").write_bytes(text.encode(encoding))
    assert column(load_scans(folder / "t.txt"), "label")[1] == label


def test_an_ascii_locale_is_named_as_the_cause(folder, monkeypatch):
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: "ascii")
    assert load(folder, CLEAN.replace("None", "sain\xe9")).classes == ["glioma", "sain\xe9"]
    with pytest.raises(InputError, match="PYTHONUTF8=1"):
        load(folder, f"{CLEAN}s/\xe9.png,glioma\n{CLEAN}")


def test_accents_are_joined_to_their_letters(folder):
    assert load(folder, CLEAN.replace("None", "saine\u0301")).classes == ["glioma", "sain\xe9"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.braincad", b"PK", "is a model.*braincad predict"),
        ("model", b'12345678{"__metadata__":{"braincad":', "is a model"),
        ("scans.tar.gz", b"\x1f\x8b", "is an archive. Unpack"),
        ("t.sav", b"$FL2\0\0\xff", "not a table of text"),
    ],
)
def test_a_file_that_is_no_table_is_named_for_what_it_is(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_cohort(tmp_path / name)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "Total,,,131.5,1.5\n",
        CLEAN + ',,,"1,131.5",1.5\n,Mean:,,65.75,#DIV/0!\n',
        CLEAN + "* scanned twice\n",
        CLEAN + ",exported by A. N. Other\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("cdr\n", "cdr\n,,,years,-\n"),
        CLEAN.replace("cdr\n", "cdr\nFile name,Diagnosis,Who,Age in years,Rating\n"),
    ],
)
def test_units_totals_and_notes_are_no_scans(folder, text, labelled):
    cohort = load(folder, text, label="cdr", where="cdr<9", labelled=labelled)
    assert facts(cohort) == facts(load(folder, label="cdr"))
    assert reported(cohort, "units, totals or notes")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["95", "-9999", "120"], [95, None, 120]),
        (["1500000", "-9999.0", "1400000"], [1500000, None, 1400000]),
        (["61", "999", "70"], [61, None, 70]),
        (["99", "28", "99"], [None, 28, None]),
        (["-9999", "-9999", "-9999"], [None] * 3),
        (["R", "-9999", "L"], ["R", None, "L"]),
        (["99", "20", "31"], [99, 20, 31]),
        (["999", "1200", "800"], [999, 1200, 800]),
        (["-999", "-1000", "40"], [-999, -1000, 40]),
    ],
)
def test_a_missing_value_code_is_blank_and_reported(folder, cells, expected):
    lines = [f"s/{name}.png,x,{cell}" for name, cell in zip("abc", cells, strict=True)]
    cohort = load(folder, "\n".join(["image,label,iq", *lines]))
    assert [each["iq"] for each in covariates(cohort)] == expected
    assert any("code for a missing" in each.text for each in cohort.findings) == (None in expected)


def test_oddly_named_scans_are_no_remarks(tmp_path):
    names = ["(a).png", "#1.png", "total.png"]
    for count in (1, 2, 3):
        path = table(tree(tmp_path, "a.png", *names) / "t.csv", "image", "a.png", *names[:count])
        assert len(load_scans(path)) == count + 1


def test_a_missing_value_code_is_no_label_and_meets_no_inequality(folder):
    text = CLEAN.replace("70,0", "-9999,-9999")
    assert column(load(folder, text, where="age<65"), "patient") == ["0506"]
    assert column(load(folder, text, where="age!=-9999"), "patient") == ["0506", "506"]
    assert load(folder, text, label="cdr").classes == ["0.5", "1"]


def test_dates_saved_as_day_numbers_are_reported(folder):
    cohort = load(folder, "image,label,scan_date\ns/a.png,x,44259\ns/b.png,y,\n")
    assert reported(cohort, "as spreadsheets count days") == ()


def test_too_many_rows_are_refused(folder, monkeypatch):
    monkeypatch.setattr(tables, "_MAX_ROWS", 10)
    with pytest.raises(InputError, match="the limit is 10"):
        load(folder, CLEAN * 50)


def test_another_label_column_makes_label_a_covariate(folder):
    cohort = load(folder, label="cdr")
    assert cohort.classes == ["0", "0.5", "1"]
    assert covariates(cohort)[0] == {"label": "glioma", "age": 61.5}
    assert_loads_back(cohort, folder / "out")
    assert covariates(load(folder, covariates=["AGE"]))[0] == {"age": 61.5}


def test_the_schema_says_how_the_columns_were_understood(folder):
    cohort = load(folder, CLEAN.replace("patient", "Subject ID"), label="CDR")
    assert cohort.schema.covariates == {"label": "categorical", "age": "continuous"}
    for each, headings in (
        (cohort, ("cdr", "Subject ID")),
        (load(folder, "ID,label\na,x\n", images=folder), ("label", "ID")),
        (load(folder, "file,label\na,x\n", images=folder, id="file"), ("label", None)),
        (load_cohort(folder / "s", labelled=False), (None, None)),
    ):
        assert (each.schema.label, each.schema.patient) == headings


def test_blank_labels_are_listed_or_kept(folder):
    text = CLEAN.replace("None", "")
    assert reported(load(folder, text), "no label") == ("s/b.png",)
    assert column(load(folder, text, labelled=False), "label") == ["glioma", None, "glioma"]
    assert load(folder, "image\ns/a.png\n", labelled=False).classes == []


def test_thousands_set_off_by_spaces_are_numbers(folder):
    cohort = load(folder, DECIMAL_COMMAS.replace("61,5", "1\N{NO-BREAK SPACE}344,5"))
    assert covariates(cohort)[0]["age"] == 1344.5


@pytest.mark.parametrize("ages", [('"1,344.5"', '"1,454"'), ('"1.344,5"', "1.454")])
def test_one_cell_shows_which_mark_sets_off_thousands(folder, ages):
    text = CLEAN.replace("61.5", ages[0]).replace("70", ages[1])
    assert [each["age"] for each in covariates(load(folder, text))] == [
        1344.5,
        1454,
        None,
    ]
    assert covariates(load(folder, text, where=["label=None"]))[0]["age"] == 1454


def test_rows_that_are_left_out_still_show_the_decimal_mark(folder):
    with pytest.raises(InputError, match="thousands"):
        load(folder, DECIMAL_COMMAS.replace("70", "1.234"), where=["label=None"])


def test_a_row_that_holds_a_heading_is_not_the_header(folder):
    cohort = load(folder, ",id,label\n0,a,patient\n1,b,control\n", images=folder)
    assert column(cohort, "label") == ["patient", "control"]


def test_paths_below_images_stay_paths_beside_an_odd_row(folder):
    with pytest.raises(InputError, match="row 5: the image is blank"):
        load(folder, CLEAN + ",glioma,7\n", images=folder)


@pytest.mark.parametrize("name", ["x.mhd", "x" * 300 + ".hdr", "x" * 300 + ".nhdr", "\0.hdr"])
def test_a_missing_header_file_is_listed_when_it_is_read(folder, name):
    cohort = load(folder, f"{CLEAN}{name},glioma\n")
    with pytest.raises(ScanError):
        cohort.entries[-1].source.read()


def test_long_cells_and_many_columns_are_read(folder):
    """Each of these would take minutes if its cost grew with the square of its size."""
    digits = "1" * 130_000 + "x"
    cohort = load(folder, CLEAN.replace("70", digits).replace("None", f"'-{digits}"))
    assert covariates(cohort)[1]["age"] == digits
    values = {f"c{index}": (1000 + index) / 1000 for index in range(8000)}
    row = ",".join(f"{value:.3f}" for value in values.values())
    text = f"image,label,{','.join(values)}\ns/a.png,x,{row}"
    assert covariates(load(folder, text, covariates=list(values)))[0] == values


def test_too_many_cells_or_scans_are_refused(folder, monkeypatch):
    header = "image,label," + ",".join(f"c{index}" for index in range(11_000))
    with pytest.raises(InputError, match="cells, and the limit is 100,000,000"):
        load(folder, header + "\ns/a.png,x" * 10_000)
    monkeypatch.setattr(cells, "MAX_SCANS", 5)
    with pytest.raises(InputError, match="hold 6 scans together"):
        load(folder, "image,label\ns,x\ns,y\n")


def test_na_is_a_class_among_words_and_blank_among_numbers(folder):
    cohort = load(folder, CLEAN.replace("None", "NA"))
    assert cohort.classes == ["NA", "glioma"] and "label NA" in cohort.findings[0].text
    assert load(folder, CLEAN.replace("70,0", "70,NA"), label="cdr").classes == ["0.5", "1"]


@pytest.mark.parametrize(("one", "other"), [("P7", "p7 "), ("12", "12.0")])
def test_one_person_has_one_id(folder, one, other):
    text = f"image,label,patient\ns/a.png,x,{one}\ns/b.png,x,{other}\ns/c.png,y,\n"
    first, second, unknown = column(load(folder, text), "patient")
    assert first == second and unknown is None


@pytest.mark.parametrize("form", ["UCL_MR00{}", "OAS1_0061_MR{}", "p_visit{}", "sub-1_ses-{}"])
def test_a_patient_column_is_never_rewritten(folder, form):
    one, other = form.format(1), form.format(2)
    cohort = load(folder, f"image,label,patient\ns/a.png,x,{one}\ns/b.png,x,{other}\n")
    assert column(cohort, "patient") == [one, other]


def test_declared_kinds_survive_the_round_trip(folder):
    cohort = load(folder, CLEAN.replace("506,,1", "506,,0.50"), categorical="CDR", continuous="age")
    assert cohort.schema.covariates == {"age": "continuous", "cdr": "categorical"}
    assert cohort.covariates["cdr"].tolist() == ["0.5", "0", "0.5"]
    assert_loads_back(cohort, folder / "out")
    saved = folder / "out/scans.csv"
    assert load_cohort(saved).schema.declared == ("age", "cdr")
    assert load_cohort(saved, continuous="cdr").schema.covariates["cdr"] == "continuous"
    assert load_cohort(saved, covariates="age").schema.declared == ("age",)
    assert load(folder).schema.declared == ()


def test_fold_group_is_no_covariate(folder):
    assert list(load(folder, CLEAN.replace("cdr", "fold_group")).covariates) == ["age"]


def test_a_mostly_numeric_covariate_with_words_is_text_and_reported(folder):
    cohort = load(folder, CLEAN.replace("506,,", "506,90+,"))
    assert cohort.covariates["age"].tolist() == ["61.5", "70", "90+"]
    assert reported(cohort, "mostly numbers") == ("90+",)


def test_every_column_of_the_contract(folder):
    cohort = load(
        folder,
        "image,label,patient,patient_source,fold,split,mask,x0,y0,x1,y1,z0,z1\n"
        "s/a.png,x,p,estimated,1.0,Training,s/c.png,1,2,3.2,4,,\n"
        f"{folder}/s/b.png,y,q,given,2,test,,1,2,3,4,0,9\n",
    )
    assert column(cohort, "estimated") == [True, False]
    assert column(cohort, "fold") == ["1", "2"]
    assert column(cohort, "split") == ["train", "test"]
    assert column(cohort, "box") == [Box(1, 2, 4, 4), Box(1, 2, 3, 4, 0, 9)]
    assert [mask and mask.files[0].name for mask in column(cohort, "mask")] == ["c.png", None]
    assert covariates(cohort) == [{}, {}]
    assert_loads_back(cohort, folder / "out")


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        (["Age>=62"], ["NA"]),
        (["age < 62"], ["0506"]),
        (["cdr=0.50,1"], ["0506", "506"]),
        (["label!=GLIOMA"], ["NA"]),
        (["label=glioma", "cdr>0.5"], ["506"]),
        (["age="], ["506"]),
        (["patient=506"], ["506"]),
        (["patient!=0506"], ["NA", "506"]),
    ],
)
def test_where(folder, where, kept):
    assert column(load(folder, where=where), "patient") == kept


def test_where_takes_a_cell_with_a_comma_whole_and_reports_values_that_no_row_has(folder):
    assert column(load(folder, DECIMAL_COMMAS, where=["cdr=0,5"]), "patient") == ["0506"]
    assert reported(load(folder, where=["label!=gloima"]), "No row has the label gloima") == ()


def test_merge_joins_every_spelling_of_a_label(folder):
    text = "image,label\ns/a.png,1\ns/b.png,1.0\ns/c.png,ill\n"
    assert load(folder, text, merge=["Ill=1"]).classes == ["Ill"]


def test_merge(folder):
    cohort = load(folder, label="cdr", merge=["dementia=0.5,1.0,2", "control=0"])
    assert column(cohort, "label") == ["dementia", "control", "dementia"]
    assert any("label 2" in finding.text for finding in cohort.findings)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": ["age"]}, "not understood"),
        ({"where": ["age=>3"]}, "not understood"),
        ({"where": ["weight>3"]}, "no column 'weight'"),
        ({"where": ["age>3 and cdr>1"]}, "no number"),
        ({"where": ["label>3"]}, "row 2: label is 'glioma'"),
        ({"where": ["label=gloima"]}, "No row.*None, glioma"),
        ({"merge": ["tumour=gloima"]}, "joins no labels"),
        ({"merge": ["a=glioma", "b=glioma"]}, "both a and b"),
        ({"images": "x" * 300}, "is no folder"),
        ({"patient": "who"}, "no column 'who'"),
        ({"covariates": ["sex"]}, "no column 'sex'"),
        ({"categorical": "cdr,sex"}, "'sex', which is no covariate.*age, cdr"),
        ({"continuous": "label"}, "'label', which is no covariate"),
        ({"continuous": "label", "label": "cdr"}, "row 2: label is 'glioma', where a number"),
        ({"categorical": "age", "continuous": "Age"}, "both name"),
    ],
)
def test_wrong_options_are_refused(folder, options, cause):
    with pytest.raises(InputError, match=cause):
        load(folder, **options)


def test_workbook_sheets(folder):
    rows = [
        ["A title"],
        [],
        ROWS[0],
        *([*row[:3], float(row[3] or 0) or None, float(row[4])] for row in ROWS[1:]),
    ]
    path = workbook(folder / "t.xlsx", Notes=[["read me"]], Scans=rows)
    assert facts(load_cohort(path, label="cdr")) == facts(load(folder, label="cdr"))
    path = workbook(folder / "t.xlsx", Old=ROWS[:2], New=ROWS)
    with pytest.raises(InputError, match=r"sheets are Old, New.*--sheet"):
        load_cohort(path)
    assert len(load_cohort(path, sheet="new")) == 3
    with pytest.raises(InputError, match="workbook"):
        load_cohort(table(folder / "text.xlsx", CLEAN))


def test_open_document_sheet(folder):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, r))}</table:table-row>" for r in ROWS
    )
    with zipfile.ZipFile(folder / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Scans">{rows}</table:table>')
    assert facts(load_cohort(folder / "t.ods")) == facts(load(folder))


def test_a_far_stray_cell_is_refused_but_a_far_format_is_not(folder):
    book = openpyxl.load_workbook(workbook(folder / "t.xlsx", Scans=ROWS))
    book["Scans"]["AB900000"].number_format = "0.00"
    book.save(folder / "t.xlsx")
    assert len(load_cohort(folder / "t.xlsx")) == 3
    book["Scans"]["AB900000"] = "x"
    book.save(folder / "t.xlsx")
    with pytest.raises(InputError, match="column AB and row 900,000"):
        load_cohort(folder / "t.xlsx")


def test_an_id_merged_down_a_workbook_counts_in_each_row(folder):
    book = openpyxl.load_workbook(workbook(folder / "t.xlsx", Scans=ROWS))
    book["Scans"].merge_cells("C2:C3")
    book.save(folder / "t.xlsx")
    assert column(load_cohort(folder / "t.xlsx"), "patient") == ["0506", "0506", "506"]


def test_text_like_a_formula_survives_the_round_trip(tmp_path):
    texts = ["=1+1", "-x", "@a", "+1x", "-inf", "'-5", "-5", "<script>", 'a,"b"']
    tree(tmp_path, *(f"{text}.png" for text in texts))
    entries = [Entry(text, ScanSource((tmp_path / f"{text}.png",)), text, text) for text in texts]
    schema = Schema(covariates={"=c": "categorical"})
    cohort = Cohort.from_entries("odd", entries, covariates={"=c": texts}, schema=schema)
    assert_loads_back(cohort, tmp_path)


HEADINGS = [
    "label",
    "patient",
    "fold",
    "split",
    "mask",
    "x0",
    "y0",
    "x1",
    "y1",
    "z0",
    "z1",
    "age",
    "patient_source",
    "ID",
    "image",
]
ODD = ["", "s", "s/*.png", "s/a.png|s/b.png", "s?series=1", "s/a.png?orientation=x", "*", "|", "\0"]
ODD += ["s/a.png?labels=", "1", "2,5", "1.234", "1e999", "-1", "NA", "train", "'=", "²", "x" * 300]
ODD += ["1,234.5", "x.mhd", "x" * 300 + ".hdr", "\0.hdr.gz", "s/*", "a\rb", "image"]
CELLS = st.sampled_from(["s/a.png", "s/b.png", "1", "2"] * 4 + ODD) | st.text(
    "ab1 ,;\"'\n?=*", max_size=4
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    headings=st.lists(st.sampled_from(HEADINGS), max_size=4, unique=True),
    rows=st.lists(st.lists(CELLS, min_size=1, max_size=5), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t"),
    options=st.fixed_dictionaries(
        {"labelled": st.booleans()},
        optional={
            "id": st.sampled_from(["image", "ID"]),
            "where": st.lists(
                st.builds("image{}{}".format, st.sampled_from(["!=", ">"]), CELLS), max_size=1
            ),
            "merge": st.lists(CELLS.map("new={}".format), max_size=1),
        },
    ),
)
def test_any_table_gives_a_cohort_or_an_input_error(folder, headings, rows, delimiter, options):
    text = io.StringIO()
    body = [row[: len(headings) + 1] for row in rows]
    csv.writer(text, delimiter=delimiter).writerows([["image", *headings], *body])
    try:
        cohort = load(folder, text.getvalue(), **options)
    except InputError:
        return
    assert cohort.entries
    assert_loads_back(cohort, folder / "out")


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(place=st.integers(0, len(CLEAN)), junk=st.binary(max_size=4), cut=st.integers(0, 9))
def test_a_damaged_table_gives_a_cohort_or_an_input_error(folder, place, junk, cut):
    (folder / "t.csv").write_bytes(CLEAN[:place].encode() + junk + CLEAN[place + cut :].encode())
    try:
        assert load_cohort(folder / "t.csv").classes
    except InputError as error:
        assert "t.csv" in str(error)
