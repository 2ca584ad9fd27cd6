from dataclasses import replace

import nibabel
import numpy as np
import pytest
from simulated_volumes import ball, pose, whole_head
from threadpoolctl import threadpool_limits

from braincad import Box
from braincad.cohort.cohort import Cohort, Entry
from braincad.features.catalogue import parse_extractor
from braincad.features.extraction import extract_table
from braincad.io.source import ScanSource
from braincad.preprocessing.preprocessor import PreprocessedScan, Preprocessor
from braincad.preprocessing.views import Frame
from braincad.qc.measurements import SCREENING
from braincad.qc.pictures import registration_gallery
from braincad.qc.reading import read_cohort
from braincad.report import pages
from braincad.report.records import Pictures

PIXELS = parse_extractor("pixels:size=24")


def registration_section(cohort):
    pictures = Pictures(registrations=registration_gallery(cohort, jobs=1))
    return pages.render("registrations.html", results={"pictures": pictures})


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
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
    return read_cohort(
        Cohort.from_entries("volumes", entries), [SCREENING], skip_bad=False, jobs=2
    )[0]


def test_failed_and_partial_volumes_are_named(volumes):
    failed, partial = volumes.findings
    assert failed.text.startswith("1 of 3 volume(s) could not be aligned")
    assert failed.items == ("<ball>: too small or too thin to be a head",)
    assert [item.split(":")[0] for item in partial.items] == ["slab"]


def test_a_workers_registration_serves_every_step_and_equals_a_fresh_one(volumes, monkeypatch):
    source = volumes.entries[0].source
    with threadpool_limits(2):  # The worker had one BLAS thread.
        fresh = PIXELS(PreprocessedScan(source.read()))
    monkeypatch.delattr("braincad.preprocessing.template_search.find_template")
    table = extract_table([(source, None)], Preprocessor(), PIXELS, jobs=1)
    assert np.array_equal(table.values(), fresh)
    boxed = Preprocessor(Frame(1, 0.1, 0.1, 0.1)).read(source, Box.of((0, 0, 5, 5, 0, 5)))
    assert np.array_equal(PIXELS(boxed), fresh)


def test_the_report_shows_each_volume_with_failures_first(volumes):
    section = registration_section(volumes)
    assert section.count("data:image/jpeg") == 3
    assert "2 of 3 volumes" in section
    assert section.index("&lt;ball&gt;") < section.index("not aligned") < section.index("<b>head")


def test_2d_images_have_no_registration_section(simulated):
    cohort, _ = read_cohort(simulated, [SCREENING], skip_bad=False, jobs=1)
    assert registration_section(cohort) == ""
