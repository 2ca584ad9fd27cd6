"""Which of a patient's files become scans, by default and with --series."""

import shutil

import numpy as np
import pytest
from dicom_files import write_series
from scan_files import (
    PIXELS,
    VOXELS,
    assert_loads_back,
    column,
    picture,
    reported,
    table,
    tree,
    volume,
)
from typer.testing import CliRunner

from braincad.cli.app import app
from braincad.cohort.inputs import ReadingOptions
from braincad.cohort.layouts.sequences import contrast_in
from braincad.cohort.loading import cohort_rows, load_cohort, load_scans
from braincad.errors import InputError

LESION = (VOXELS > 950).astype(np.uint8)
TISSUES = (VOXELS // 250).astype(np.uint8)


def images(cohort):
    return column(cohort, "image")


def contrasts(cohort):
    return [source.contrast_names for source in column(cohort, "source")]


def mask_names(cohort):
    return [mask and mask.files[0].name for mask in column(cohort, "mask")]


@pytest.mark.parametrize(
    ("contrast", "names"),
    [
        ("t1", ["MP-RAGE", "Sag IR-FSPGR", "Ax T1 FLAIR", "t1_mprage_sag_p2", "T1 pre gad"]),
        ("t1", ["sT1W_3D_TFE", "ASL_001_T1", "C_001_T1", "PD_07_T1w", "T1 post op"]),
        ("t1ce", ["Ax T1 +C", "POST T1 SE", "x_t1gd", "x-t1c", "MPRAGE Gadovist"]),
        ("t2", ["t2_tse_tra", "x-t2w", "T2_to_T1", "PD_07_T2"]),
        ("flair", ["Ax T2 FLAIR", "t2_tirm_dark-fluid", "x-t2f", "FLAIR_reg_T1"]),
        ("pd", ["IXI002-Guys-0828-PD", "pd_tse_tra"]),
        ("swi", ["t2_swi_tra"]),
        ("t2star", ["Ax T2* GRE"]),
        ("map", ["T1 map", "gre_field_mapping"]),
        (None, ["PD/T2", "PD_007", "patient1", "Te-gl_0010", "st10"]),
    ],
)
def test_contrasts_in_names(contrast, names):
    assert [contrast_in(name) for name in names] == [contrast] * len(names)


def test_sources_name_their_contrasts_and_tables_stay_plain(tmp_path):
    tree(tmp_path, "a_FLAIR.nii", "a_T1w.nii", "b.nii", "T2/c.nii", "PD/d.nii", "DSC_1.jpg")
    cells = ["a_FLAIR.nii|a_T1w.nii", "a_T1w.nii", "b.nii|a_T1w.nii", "T2/c.nii", "PD/d.nii"]
    cohort = load_scans(table(tmp_path / "t.csv", "image", *cells, "DSC_1.jpg"))
    assert contrasts(cohort) == [("flair", "t1"), ("t1",), (), ("t2",), (), ()]
    assert [row["image"] for row in cohort_rows(cohort, tmp_path)][:5] == cells
    assert reported(cohort, "different contrasts")
    assert load_scans(tmp_path / "a_FLAIR.nii").schema.contrasts == ("flair",)
    assert_loads_back(cohort, tmp_path / "out")


@pytest.fixture(params=["{0}/{0}_{1}.nii", "{0}_{1}.nii"])
def glioma_cases(request, tmp_path):
    """Contrasts beside corrected twins, diffusion maps and several segmentations."""
    for case in ("X-001", "X-002"):
        for name in ("T1", "FLAIR", "T1_bias", "FLAIR_bias", "ADC", "DTI_eddy_L1"):
            volume(tmp_path / "d" / request.param.format(case, name))
        for name in ("tumor_segmentation", "brain_segmentation", "brain_parenchyma_segmentation"):
            volume(tmp_path / "d" / request.param.format(case, name), LESION)
    return tmp_path / "d"


@pytest.mark.parametrize(
    ("series", "endings"),
    [
        (None, ["T1", "FLAIR"]),
        ("flair|T1w", ["T1", "FLAIR"]),
        ("*_bias", ["T1_bias", "FLAIR_bias"]),
        ("flair_bias", ["FLAIR_bias"]),
        ("adc", ["ADC"]),
        ("t1|adc", ["T1", "ADC"]),
    ],
)
def test_unlike_files_are_never_pooled(glioma_cases, series, endings):
    cohort = load_scans(glioma_cases, series=series)
    assert [[file.stem[6:] for file in each.files] for each in cohort["source"]] == [endings] * 2
    assert mask_names(cohort) == [f"X-00{n}_tumor_segmentation.nii" for n in (1, 2)]
    assert len(reported(cohort, "Other series")) == 2 * (6 - len(endings))
    again = load_scans(glioma_cases, defaults={"series": cohort.schema.series})
    assert images(again) == images(cohort)
    assert_loads_back(cohort, glioma_cases.parent / "out")


def test_an_oasis_disc_gives_one_scan_a_session(tmp_path):
    for who in ("OAS1_0001_MR1", "OAS1_0001_MR2", "OAS1_0002_MR1"):
        atlas = f"{who}_mpr_n4_anon_111_t88"
        stems = [f"RAW/{who}_mpr-1_anon", f"RAW/{who}_mpr-2_anon", f"PROCESSED/{atlas}_gfc"]
        for stem in (*stems, f"PROCESSED/{atlas}_masked_gfc"):
            tree(tmp_path / who, f"{stem}.nii", f"{stem}_tra_90.png")
        volume(tmp_path / who / f"FSL_SEG/{atlas}_masked_gfc_fseg.nii", LESION)
    cohort = load_scans(tmp_path)
    assert [image[-14:] for image in images(cohort)] == ["masked_gfc.nii"] * 3
    assert len(reported(cohort, "Previews")) == 12 and len(reported(cohort, "label map")) == 3
    assert mask_names(cohort) == [None] * 3 and cohort.schema.layout == "OASIS"
    assert len(load_scans(tmp_path, series="raw")) == 6
    assert len(load_scans(tmp_path / "OAS1_0002_MR1")) == 1


def test_files_that_only_recurring_words_tell_apart(tmp_path):
    for patient in ("p1", "p2"):
        volume(tmp_path / patient / "structural.nii", np.tile(VOXELS, (2, 2, 2)))
        volume(tmp_path / patient / "lowres.nii")
    assert images(load_scans(tmp_path)) == ["p1/structural.nii", "p2/structural.nii"]


def test_an_unknown_word_after_a_patients_number_is_another_kind(tmp_path):
    cohort = load_scans(tree(tmp_path, "1_T1.nii", "1_xyz.nii", "2_T1.nii", "3.nii"))
    assert images(cohort) == ["1_T1.nii", "2_T1.nii", "3.nii"]


def test_visits_and_other_people_are_not_alternatives(tmp_path):
    names = ["a/leeds/al.nii", "a/leeds/bo.nii", "b/p1/baseline_T1.nii", "b/p1/followup_mprage.nii"]
    cohort = load_cohort(tree(tmp_path, *names, "b/p1/baseline_dwi.nii"))
    assert images(cohort) == names
    assert reported(cohort, "several volumes") == tuple(names[:2])


def test_contrasts_of_different_visits_are_never_joined(tmp_path):
    names = ["v1/3_t1_mprage.nii", "v1/5_t2_flair.nii", "v2/3_t1_mprage.nii", "v3/4_t2_flair.nii"]
    cohort = load_scans(
        tree(tmp_path, *(f"p1/{name}" for name in names), "p2/x.nii"), series="t1|flair"
    )
    assert images(cohort) == ["p1/v1/3_t1_mprage.nii|p1/v1/5_t2_flair.nii"]
    assert len(reported(cohort, "folder lacks")) == 2


@pytest.fixture
def sites(tmp_path):
    """Each site names its T1 differently, and every patient has more diffusion files than T1."""
    titles = [("a", "MPRAGE"), ("a", "MPRAGE Repeat"), ("b", "Sag IR-FSPGR"), ("c", "MP-RAGE")]
    titles += [(patient, title) for patient in "abc" for title in ("DTI", "Ax T2 FLAIR")]
    for n, (patient, title) in enumerate(titles):
        slices = VOXELS[: 6 if title == "DTI" else 3]
        write_series(tmp_path / f"d/{patient}/I{n}", slices, patient=patient, description=title)
    return tmp_path / "d"


def test_a_contrast_counts_people_whatever_each_site_calls_it(sites):
    for series in (None, "t1"):
        cohort = load_scans(sites, series=series)
        assert images(cohort) == ["a/I0", "b/I2", "c/I3"] and cohort.schema.contrasts == ("t1",)
    assert images(load_scans(sites / "b", defaults={"series": "MPRAGE"})) == ["I2"]
    both = load_scans(sites, series="t1|flair")
    assert contrasts(both) == [("t1", "flair")] * 3
    assert both.entries[0].source.read().voxels.shape[0] == 2
    assert_loads_back(both, sites.parent / "out")


def test_a_row_that_names_its_own_series_keeps_it(sites):
    sheet = table(sites.parent / "s.csv", "Image ID,Subject,label", "I0,a,x", "I1,a,x", "I2,b,y")
    assert len(load_cohort(sheet, images=sites, id="Image ID")) == 3
    volume(sites / "odd.nii")
    cohort = load_scans(table(sites / "t.csv", "image", "a", "odd.nii"), series="flair")
    assert images(cohort) == ["a/I5", "odd.nii"] and reported(cohort, "own series")


def test_series_selects_among_pictures_and_the_rows_of_a_table(tmp_path):
    root = tree(tmp_path / "d", *(f"{c}/p{c}_{s}_1.png" for c in "ab" for s in ("t1", "t2")))
    assert reported(load_cohort(root), "different contrasts")
    assert images(load_cohort(root, series="t2")) == ["a/pa_t2_1.png", "b/pb_t2_1.png"]
    tree(tmp_path, "a_t1.nii", "a_t2.nii", "b_t1ce.nii")
    path = table(tmp_path / "t.csv", "image", "a_t2.nii|a_t1.nii", "b_t1ce.nii")
    assert images(load_scans(path, series="t1")) == ["a_t1.nii"]
    assert images(load_scans(path, series="t1|t2")) == ["a_t2.nii|a_t1.nii"]


def test_a_remembered_series_leaves_alone_files_without_an_alternative(tmp_path):
    tree(tmp_path, "a.nii", "b.png", "c_t1.nii")
    assert len(load_scans(tmp_path, defaults={"series": "t1|flair", "mask_labels": "2"})) == 3


def test_a_label_map_is_never_a_scan_whatever_its_name(tmp_path):
    tree(tmp_path, "c_354/c_354_flair.nii", "c_355/c_355_flair.nii", "c_356/c_356_flair.nii")
    volume(tmp_path / "c_354/c_354_seg.nii", LESION)
    volume(tmp_path / "c_354/c_354_t2.nii", TISSUES)
    volume(tmp_path / "c_355/W39_1998.09.19_Segm.nii", LESION * 2)
    volume(tmp_path / "c_356/output.nii", TISSUES)
    cohort = load_scans(tmp_path)
    assert contrasts(cohort) == [("flair",)] * 3
    assert mask_names(cohort) == ["c_354_seg.nii", "W39_1998.09.19_Segm.nii", None]
    assert reported(cohort, "label map left out") == ("c_354/c_354_t2.nii", "c_356/output.nii")


@pytest.mark.parametrize("pattern", ["outlines/{}.png", "images/{}_tumor.png"])
def test_label_maps_among_pictures(tmp_path, pattern):
    for n in range(3):
        picture(tmp_path / f"images/{n}.png")
        picture(tmp_path / pattern.format(n), (PIXELS > 245) * np.uint8(255 * (n > 0)))
    cohort = load_scans(tmp_path)
    assert images(cohort) == [f"images/{n}.png" for n in range(3)]
    assert [mask.files[0] for mask in cohort["mask"]] == [
        tmp_path / pattern.format(n) for n in range(3)
    ]


def test_time_series_phases_previews_and_matrices_are_listed(tmp_path):
    tree(tmp_path, "a.nii", "a_ph.nii", "a.png", "qc/b.png", "a_to_MNI.mat")
    volume(tmp_path / "b.nii", np.stack([VOXELS] * 3, -1))
    cohort = load_scans(tmp_path)
    assert images(cohort) == ["a.nii"] and not cohort.classes
    assert reported(cohort, "time series") == ("b.nii",)
    assert reported(cohort, "Phase") == ("a_ph.nii",)
    assert reported(cohort, "Previews") == ("a.png", "qc/b.png")
    assert reported(cohort, "matrices") == ("a_to_MNI.mat",)


@pytest.mark.parametrize("folder", ["pred", "Unlabeled", "seg_pred", "to_predict/a"])
def test_a_folder_that_looks_unlabelled_is_no_class(tmp_path, folder):
    cohort = load_cohort(tree(tmp_path, "no/1.png", "yes/1.png", f"{folder}/1.png"))
    assert cohort.classes == ["no", "yes"] and cohort.schema.layout == "class folders"
    assert reported(cohort, "not taken for a class") == (folder.partition("/")[0],)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_to_be_unpacked(tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "a", kind, tree(tmp_path / "d", "no/1.png"))
    sheet = table(tmp_path / "s.csv", "id,label", "1,x")
    for load in (load_cohort, load_scans, lambda path: load_cohort(sheet, images=path)):
        with pytest.raises(InputError, match="Unpack"):
            load(archive)


NOTHING = {"orientation": "XYZ", "mask_labels": "77", "where": "label=zzz", "merge": "new=zzz"}
NOTHING |= {"spacing": "0,0", "images": "empty"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The arguments that give each kind of input."""
    root = tmp_path_factory.mktemp("inputs")
    tree(root, "png/a/1.png", "png/b/2.png", "nii/p1_t1.nii", "nii/p2_t1.nii")
    volume(root / "nii/p1_seg.nii", LESION)
    write_series(root / "dicom", VOXELS)
    (root / "empty").mkdir()
    table(root / "t.csv", "image,label", "png/a/1.png,a", "nii/p1_t1.nii,b")
    table(root / "s.csv", "id,label", "p1,a", "p2,b")
    return root, {
        "class folders": ["png"],
        "volumes": ["nii"],
        "DICOM": ["dicom"],
        "table": ["t.csv"],
        "sheet": ["s.csv", "--images", "nii"],
        "file": ["nii/p1_t1.nii"],
        "several": ["png", "t.csv"],
    }


@pytest.mark.parametrize("option", ReadingOptions.__annotations__)
@pytest.mark.parametrize("command", ["check", "segment"])
def test_no_option_is_ever_ignored(inputs, command, option, monkeypatch):
    root, kinds = inputs
    monkeypatch.chdir(root)
    flag, value = f"--{option.replace('_', '-')}", NOTHING.get(option, "zzz")
    for kind, arguments in kinds.items():
        result = CliRunner().invoke(app, [command, *arguments, flag, value, "--out", "out"])
        assert result.exit_code == 2 and "No such option" not in result.output, kind


def test_geometry_options_that_fit_no_scan(inputs):
    root, _ = inputs
    for folder, options in (("png", {"orientation": "ASL"}), ("nii", {"spacing": "1,1,5"})):
        with pytest.raises(InputError, match="applies to none"):
            load_scans(root / folder, **options)
        assert len(load_scans(root / folder, defaults=options)) == 2
