"""The manual's Python examples run, and its links lead somewhere."""

import re
from functools import partial
from pathlib import Path
from textwrap import dedent

import pytest
from cohorts import easy_cohort

from braincad.cohort.simulated import simulated_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = ROOT / "docs/examples"  # These bring their own data: see test_worked_examples.py.
OTHER_PAGES = [page for page in PAGES if page.parent != EXAMPLES]


def blocks(page):
    """The language and text of each code block, without its indent and with broken lines joined."""
    found = re.findall(r"^( *)```(.*?)\n(.*?)^\1```", page.read_text("utf-8"), re.M | re.S)
    return [(language, dedent(text).replace("\\\n", "")) for _, language, text in found]


def examples(page):
    return [text for language, text in blocks(page) if language == "python"]


@pytest.mark.parametrize("page", list(filter(examples, OTHER_PAGES)), ids=lambda page: page.name)
def test_examples_run_and_print(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    small = partial(simulated_files, patients=12, slices=2)  # Another test runs the whole demo.
    monkeypatch.setattr("braincad.api.cohorts.simulated_files", small)
    if page.name == "README.md":
        easy_cohort(tmp_path, 6)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
