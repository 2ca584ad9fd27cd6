"""`demo`: a simulated cohort, from its files to its report."""

import os
from dataclasses import replace
from pathlib import Path

from braincad.cohort.loading import load_cohort
from braincad.cohort.simulated import simulated_files
from braincad.runtime.output import OutputFolder
from braincad.study.evaluate import evaluate
from braincad.study.evaluation import Evaluation


def demo(folder: str | os.PathLike[str], *, seed: int = 0, jobs: int | None = None) -> Evaluation:
    """Write a simulated cohort into `folder`/cohort, and evaluate the default method on it."""
    scans = Path(folder, "cohort")
    OutputFolder(scans).write("demo", simulated_files(seed=seed))
    cohort = replace(load_cohort(scans / "scans.csv"), name="simulated cohort", simulated=True)
    return evaluate(cohort, seed=seed, jobs=jobs)
