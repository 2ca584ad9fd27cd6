from dataclasses import replace

import nibabel
import numpy as np
import pytest
from simulated_volumes import ball, pose, whole_head

from braincad.cohort.cohort import Cohort, Entry
from braincad.features.extraction import Case, Step, run_strictly, view_of
from braincad.features.frame import Frame
from braincad.features.pixels import pixel_features
from braincad.features.survey import Survey
from braincad.features.view import View
from braincad.imaging.alignment import search
from braincad.report.alignments import alignment_section
from braincad.io.source import ScanSource
from braincad.study.reading import read_scans

PIXELS = Step("pixels", 1, pixel_features, (("size", 24),))


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    head = whole_head(pose((10, 0, 5), (0, 9, 0)), spacing=(2, 2, 2))[0]
    scans = {
        "head": head,
        "slab": replace(head, voxels=head.voxels[..., 45:70]),
        "<ball>": ball(16, 1),
    }
    entries = []
    for number, (name, scan) in enumerate(scans.items()):
        path = folder / f"{number}.nii"
        nibabel.save(nibabel.Nifti1Image(scan.voxels[0], scan.affine), path)
        entries.append(Entry(name, ScanSource((path,))))
    return read_scans(Cohort("volumes", tuple(entries)), Survey, skip_bad=False, jobs=2)


def test_failed_and_partial_volumes_are_named(surveyed):
    failed, partial = surveyed.cohort.findings
    assert failed.text.startswith("1 of 3 volume(s) could not be aligned")
    assert failed.items == ("<ball>: too small or too thin to be a head",)
    assert [item.split(":")[0] for item in partial.items] == ["slab"]


def test_a_workers_alignment_serves_every_step_and_equals_a_fresh_one(surveyed, monkeypatch):
    case = surveyed.cases[0]
    fresh = pixel_features(View(case.source.read()), size=24)
    monkeypatch.delattr(search, "align")
    assert np.array_equal(next(run_strictly(PIXELS, [case], jobs=1, title=None)), fresh)
    boxed = view_of(Case(case.source, (0, 0, 5, 5, 0, 5)), Frame(1, 0.1, 0.1, 0.1))
    assert np.array_equal(pixel_features(boxed, size=24), fresh)


def test_the_report_shows_each_volume_with_failures_first(surveyed):
    section = alignment_section(surveyed.volumes, jobs=1)
    assert section.count("data:image/jpeg") == 3
    assert "2 of 3 volumes" in section
    assert section.index("&lt;ball&gt;") < section.index("not aligned") < section.index("<b>head")


def test_pictures_have_no_alignment_section(simulated):
    volumes = read_scans(simulated, Survey, skip_bad=False, jobs=1).volumes
    assert alignment_section(volumes, jobs=1) == ""
