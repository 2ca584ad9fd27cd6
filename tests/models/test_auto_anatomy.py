"""The features `regions` and `vbm`, alone and inside `auto`."""

import re
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from cohorts import easy_cohort
from labelled_heads import in_place, painted_head, with_wider_ventricles
from scipy import ndimage
from simulated_volumes import whole_head

import braincad
from braincad.features import whole_brain
from braincad.features.whole_brain import REGIONS, VBM
from braincad.models.auto import FittedAuto
from braincad.models.auto_anatomy import AutoWithAnatomy
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.segmentation.anatomy import Anatomy, find_anatomy

N_HEADS, UNMEASURABLE = 12, 11
LEFT_HIPPOCAMPUS = 11


@pytest.fixture(scope="module")
def found():
    return find_anatomy(in_place(painted_head()))


@pytest.fixture(scope="module")
def table(found, tmp_path_factory):
    """Heads that differ only by chance, of which every second is given a small left hippocampus.

    The network would take a second for each, so one head's structures are altered in its place.
    """

    def find_by_number(scan):
        number = int(scan.scan.voxels[0, 0, 0, 0])
        if number == UNMEASURABLE:
            return Anatomy("large lesion", scan.scan.grid)
        rng, own = np.random.default_rng(number), found.structures
        volumes = own.volumes * rng.normal(1, 0.01, len(own.volumes))
        grey = own.grey * rng.uniform(0.9, 1, own.grey.shape)
        if number % 2:
            volumes[LEFT_HIPPOCAMPUS - 1] *= 0.7
            grey[own.candidates[..., 0] == LEFT_HIPPOCAMPUS] *= 0.7
        return replace(found, structures=replace(own, volumes=volumes, grey=grey))

    folder, (scan, _) = tmp_path_factory.mktemp("heads"), whole_head(spacing=(4, 4, 4))
    for number in range(N_HEADS):
        noise = np.random.default_rng(number).normal(size=scan.shape)
        voxels = scan.voxels[0] * (1 + 1.2 * ndimage.gaussian_filter(noise, 1))
        voxels[0, 0, 0] = number
        nibabel.Nifti1Image(voxels, scan.affine).to_filename(folder / f"{number}.nii")
    numbers = np.arange(N_HEADS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(whole_brain, "find_anatomy", find_by_number)
        yield pd.DataFrame(
            {
                "image": [folder / f"{number}.nii" for number in numbers],
                "patient": numbers,
                "label": np.where(numbers % 2, "ill", "healthy"),
                "site": np.where(numbers % 4 < 2, "A", "B"),
            }
        )


def test_the_features_follow_the_anatomy(found):
    before = whole_brain._region_row(found.structures), whole_brain._density_row(found.structures)
    wider = find_anatomy(in_place(with_wider_ventricles(painted_head()))).structures
    change = pd.Series(whole_brain._region_row(wider) - before[0], REGIONS.columns)
    assert change["ventricles"] > 0.4
    assert change["left_lateral_ventricle_thickness"] > 0.1
    assert abs(change["intracranial"]) < 0.02
    parts, lost = VBM.parts(), before[1] - whole_brain._density_row(wider)
    assert parts.names[parts.of_column[lost.argmax()]].endswith(("caudate", "thalamus"))


def test_a_scan_without_structures_is_refused_with_the_reason():
    picture = braincad.Scan.from_picture(np.random.default_rng(0).random((32, 32)))
    with pytest.raises(braincad.InputError, match=r"cannot be measured \(a slice"):
        REGIONS(PreprocessedScan(picture))


@pytest.mark.parametrize(
    "method", ["regions+ttest+lssvm:kernel=linear", "vbm+ttest+lssvm:kernel=linear", "auto"]
)
def test_a_model_learns_a_structure_names_it_and_is_saved(method, table, tmp_path):
    braincad.train(table[2:], method, skip_bad=True, jobs=1).save(tmp_path / "model")
    model = braincad.load_model(tmp_path / "model")
    result = model.predict(table[:2], jobs=1)
    assert result.predictions["predicted"].tolist() == ["healthy", "ill"]
    assert len(re.findall("For: [^<]*left hippocampus", result.report())) == 2

    scan = model.preprocessor.read(braincad.load_scans(table[1:2]).entries[0].source)
    maps = model.fitted.explain(scan, 1)
    peak = np.unravel_index(maps.argmax(), maps.shape)[::-1]
    place = nibabel.affines.apply_affine(scan.standard_affine(maps.shape[-1]), peak)
    assert np.linalg.norm(place - [-26, -22, -14]) < 15


def test_auto_judges_a_head_that_cannot_be_measured_by_its_slices(table):
    model = braincad.train(table, jobs=1)
    assert any("slices alone" in finding.text for finding in model.findings)
    plain = replace(model, fitted=model.fitted.slices)
    stacked, alone = (each.predict(table[-2:], pictures=False, jobs=1) for each in (model, plain))
    same = stacked.predictions["p_ill"] == alone.predictions["p_ill"]
    assert same.tolist() == [False, True]
    assert any("slices alone" in finding.text for finding in stacked.findings)


def test_auto_is_evaluated_with_the_structures_and_its_folds_are_cached(table, monkeypatch):
    result = braincad.evaluate(table[:10], folds=2, repeats=1, jobs=1)
    assert result.metrics["methods"][0]["per_scan"]["auc"]["value"] > 0.9
    page = result.report()
    assert "a base learner for vbm" in page
    assert "For: left hippocampus" in page

    monkeypatch.setattr(AutoWithAnatomy, "_fit", lambda *_: pytest.fail("A fold was fitted again."))
    again = braincad.evaluate(table[:10], folds=2, repeats=1, jobs=1)
    assert again.predictions.equals(result.predictions)


def test_auto_describes_all_its_base_learners_before_their_stacking():
    first_words = [phrase.split()[0] for phrase in AutoWithAnatomy().describe()]
    assert first_words == ["maps", *["a"] * 5, "stacking", "probabilities,"]


def test_auto_stays_as_it_was_for_slices_and_under_combat(table, tmp_path):
    assert type(braincad.train(easy_cohort(tmp_path, 6), jobs=1).fitted) is FittedAuto
    assert type(braincad.train(table, harmonise="site", jobs=1).fitted.core) is FittedAuto
