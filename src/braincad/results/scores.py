"""The results of `check`, `evaluate` and `predict`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from braincad.cohort.cohort import Cohort
from braincad.cohort.loading import cohort_rows
from braincad.report import answers, verdicts
from braincad.report.inferences import Inference, inferences
from braincad.report.records import CheckRecord, EvaluationRecord, MethodResult, Suite
from braincad.report.wording import METRIC_TITLES, REGRESSION_TITLES, count_scans
from braincad.results.base import Results
from braincad.runtime.output import Content, OutputFolder, csv_text
from braincad.stats.classification import Scores
from braincad.stats.intervals import Estimate

_MAX_LISTED = 20  # More scans than this are only summed up.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(Results):
    """What `check` returns. Printing it gives the headline and every finding.

    Attributes
    ----------
    record : CheckRecord
        The cohort in numbers, and the score of each possible shortcut.
    cohort : Cohort
        The cohort as braincad understood it, with a patient for every scan. It is scans.csv.
    preprocessing : {"crop", "native"}
        Whether 2D images will be cropped to the head or keep their common frame.
    positive : str or None
        Of two classes, the one that `evaluate` would count as disease, if their names tell.
    """

    command = "check"
    main_files = ("scans.csv",)

    record: CheckRecord
    cohort: Cohort
    preprocessing: str
    positive: str | None = None

    def __repr__(self) -> str:
        return "\n".join([self.headline, *(finding.text for finding in self.findings)])

    @property
    def headline(self) -> str:
        """One sentence on whether anything would spoil a score."""
        verdict = verdicts.check_verdict(self.findings)
        if verdict.tone == "good" and not self.cohort.labelled:
            return "Nothing wrong was found with the scans. They have no labels."
        return verdict.headline

    @property
    def inferred(self) -> list[Inference]:
        """How the data was understood: each ``subject``, its ``value`` and its ``override``."""
        return list(inferences(self.cohort, self.findings, self.preprocessing, self.positive))

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        yield "scans.csv", csv_text(cohort_rows(self.cohort, folder))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Results):
    """What `evaluate` returns. Printing it gives the verdict.

    Attributes
    ----------
    predictions : pandas.DataFrame
        The out-of-fold predictions, with a row for each method, repeat and scan.
    patients : pandas.DataFrame
        The same with a row for each patient, from the mean of their scans' probabilities.
    cohort : Cohort
        The scans as understood, each with its patient and ``fold_group``. It is scans.csv.
    record : EvaluationRecord
        Every figure of the report. `metrics` has the same as a dictionary.
    suite : Suite or None
        The paper's table that the methods fill, if one was asked for.
    """

    command = "evaluate"
    main_files = ("predictions.csv", "patients.csv", "metrics.json", "comparison.csv")

    predictions: pd.DataFrame
    patients: pd.DataFrame
    cohort: Cohort
    record: EvaluationRecord
    suite: Suite | None

    def __repr__(self) -> str:
        return str(verdicts.evaluation_verdict(self.record))

    @property
    def verdict_level(self) -> str:
        """The verdict in a word: "supported", "doubtful", "no evidence" or "invalid"."""
        return str(verdicts.evaluation_verdict(self.record).level)

    @property
    def metrics(self) -> dict[str, Any]:
        """Every figure of the report, as in metrics.json."""
        return json.loads(self._json())

    @property
    def comparison(self) -> pd.DataFrame:
        """The main figures, with a row for each method."""
        return pd.DataFrame([self._comparison_row(result) for result in self.record.methods])

    @cached_property
    def figures(self) -> dict[str, str]:
        """The report's plots as SVG, by the stems of their files."""
        from braincad.report.plots import evaluation_figures  # Matplotlib is slow to import.

        return dict(evaluation_figures(self.record, self.suite, self.pictures.mean_image))

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        yield "predictions.csv", csv_text(self.predictions)
        yield "patients.csv", csv_text(self.patients)
        yield "comparison.csv", csv_text(self.comparison)
        yield "metrics.json", self._json()
        yield self.scans_file(folder, self.command)
        for name, svg in self.figures.items():
            yield f"figures/{name}.svg", svg

    def scans_file(self, folder: Path, command: str) -> tuple[str, str]:
        """Give the name and text of scans.csv. It gets another name if the user has such a file."""
        taken = not OutputFolder(folder).may_replace("scans.csv", command)
        name = f"scans-{command}.csv" if taken else "scans.csv"
        return name, csv_text(cohort_rows(self.cohort, folder))

    def _json(self) -> str:
        everything = {
            "verdict": repr(self),
            "verdict_level": self.verdict_level,
            **asdict(self.record),
        }
        return json.dumps(everything, indent=1, allow_nan=False, default=lambda n: n.item())

    def _comparison_row(self, result: MethodResult) -> dict[str, Any]:
        row: dict[str, Any] = {"method": result.method, "split_by": result.split_by}
        for prefix, scores in (("", result.per_scan), ("patient_", result.per_patient)):
            for name in METRIC_TITLES if self.record.classes else REGRESSION_TITLES:
                if estimate := getattr(scores, name):
                    row |= _with_ends(f"{prefix}{name}", estimate)
        for name in ("found", "right_overall", "cleared"):
            if estimate := getattr(result.detection, name, None):
                row |= _with_ends(name, estimate)
        if positive := self.record.design.positive:
            row["positive"] = positive
        if isinstance(result.per_scan, Scores):
            for name, own in result.per_scan.classes.items():
                row[f"recall_of_{name}"] = own.recall.value
        groupings = {other.split_by: other for other in result.other_splits}
        if groupings.keys() & {"estimated", "merged"} and result.valid_for_new_patients:
            groupings = {"estimated": result, "merged": result} | groupings  # One is the headline.
        for grouping, other in groupings.items():
            for name in ("balanced_accuracy", "accuracy") if self.record.classes else ("mae",):
                row[f"{name}_by_{grouping}"] = getattr(other.per_scan, name).value
        if result.permutation_p is not None:
            row["permutation_p"] = result.permutation_p
        estimated = ["patients estimated"] if self.record.patients_estimated else []
        return row | {
            "training_seconds": result.training_seconds,
            "prediction_seconds": result.prediction_seconds,
            "note": "; ".join(result.caveats + estimated),
        }


def _with_ends(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction(Results):
    """What `Model.predict` returns. Printing it gives the results, with what they cannot tell.

    Attributes
    ----------
    predictions : pandas.DataFrame
        A row for each scan: the ``predicted`` class, a column ``p_<class>`` for each probability,
        and whether the scan is ``unfamiliar``, which means unlike those of training. In regression,
        ``predicted`` is a number, with a 90% prediction interval from ``lower`` to ``upper``.
        Where it is ``no lesion found``, which does not rule out disease, the probabilities say only
        what a lesion would be if there were one.
    patients : pandas.DataFrame
        The same with a row for each patient, from the mean of their scans' probabilities.
    about_model : str
        The model's description of itself, and of what its probabilities assume, in several lines.
    classes : tuple of str
        The classes among which it chose.
    can_find_none : bool
        Whether it could also answer ``no lesion found``.
    target : str or None
        The name of the number that it predicted, in regression.
    verdict : Verdict or None
        The model's score on these scans, if they have labels. ``evaluate(model=...)`` gives more.
    public_names : mapping
        What the report calls each patient, since it shows no id that may be a hospital's.
    """

    command = "predict"
    main_files = ("predictions.csv", "patients.csv")

    predictions: pd.DataFrame
    patients: pd.DataFrame
    about_model: str
    classes: tuple[str, ...]
    can_find_none: bool = False
    target: str | None = None
    verdict: verdicts.Verdict | None
    public_names: Mapping[str, str]

    def __repr__(self) -> str:
        header, lines = self.listing()
        table = pd.DataFrame(lines, columns=header).to_string(index=False)
        forced = answers.choice("The model", self.classes, self.can_find_none)
        warnings = [f"Warning: {each.text}" for each in self.findings if each.severity != "note"]
        parts = [self.warning, self.verdict, table, *warnings, self.classes and forced]
        return "\n".join(str(part) for part in parts if part)

    @property
    def warning(self) -> str:
        """A warning of unfamiliar scans, which covers the whole batch if they are many, or ""."""
        return answers.unfamiliar_warning(self.predictions["unfamiliar"].to_numpy())

    @property
    def batch_in_doubt(self) -> bool:
        """Whether so many scans are unfamiliar that the others cannot be trusted either."""
        return answers.is_unfamiliar_batch(self.predictions["unfamiliar"].to_numpy())

    @property
    def caveat(self) -> str:
        """What must be said if no lesion was found in some scans, or else ""."""
        table = self.predictions
        flags = table["unfamiliar"][table["predicted"].isin([answers.NO_LESION])]
        where = f" in {count_scans(len(flags))}" if len(table) > 1 else ""
        if where and flags.any():
            where += f", {flags.sum():,} of them unfamiliar"
        return f"No lesion was found{where}. That does not rule out disease." if len(flags) else ""

    @property
    def headline(self) -> str:
        """What the report says after any `warning`: of one familiar scan, its answer."""
        if self.caveat or self.warning:
            return self.caveat or "About the model"
        if len(self.predictions) > 1:
            return "No scan stands out as unlike the training scans."
        return f"The model's answer is {answers.answer(self.predictions.iloc[0].to_dict())}."

    @property
    def counts(self) -> dict[str, int]:
        """The number of scans with each answer. The unfamiliar ones are counted apart."""
        rows = self.predictions.to_dict("records")
        return answers.answer_counts(rows, self.classes, self.can_find_none)

    def listing(self) -> tuple[list[str], list[tuple[str, ...]]]:
        """Give the headings and the lines of a short table of the results, for the screen."""
        if self.classes and len(self.predictions) > _MAX_LISTED:
            return ["Predicted", "Scans"], [(name, f"{n:,}") for name, n in self.counts.items()]
        lines = answers.answer_lines(self.predictions.to_dict("records"))
        if len(lines) > _MAX_LISTED:
            lines[_MAX_LISTED:] = [(f"and {len(lines) - _MAX_LISTED:,} more", "", "")]
        detail = f"{self.target} (90% interval)" if self.target else "(probability)"
        return ["Scan", f"Predicted {detail}", ""], list(lines)

    def _own_files(self, folder: Path) -> Iterator[tuple[str, Content]]:
        yield "predictions.csv", csv_text(self.predictions)
        yield "patients.csv", csv_text(self.patients)
