"""`braincad check`."""

from dataclasses import asdict
from pathlib import Path

import braincad
from braincad.cli.options import Data, Out, Reading, Running, Test
from braincad.cli.printing import print_table
from braincad.cli.session import finding_lines, session


def check(
    data: Data,
    *,
    out: Out = Path("braincad-check"),
    test: Test = None,
    reading: Reading,
    running: Running,
) -> None:
    """See what is in the data, and what would spoil a score."""
    with session(running):
        from braincad.study.check import Check

        Check.check_folder(out)
        result = braincad.check(
            braincad.load_cohort(data, **asdict(reading)),
            test=braincad.load_cohort(test, **asdict(reading)) if test else None,
            seed=running.seed,
            jobs=running.jobs,
        )
        report = result.save(out)
        cohort = result.record.cohort
        print_table(
            ["Class", "Scans", cohort.people.capitalize()],
            [(name, each.scans, each.patients) for name, each in cohort.classes.items()],
        )
        print(result.record.headline, *finding_lines(result.findings), sep="\n")
        print(f"Table: {out / 'scans.csv'}\nReport: {report}")
