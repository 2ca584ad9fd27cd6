"""The trained model, as users hold it: applying it to new scans, saving it and opening it."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.loading import CohortLike, ScansLike, load_any, load_scans
from braincad.errors import Finding, InputError, listing
from braincad.features.whole_brain import anatomy_rows
from braincad.io.scan import Box, Mask
from braincad.io.source import ScanSource
from braincad.io.writing import file_stems
from braincad.models.auto_anatomy import unmeasured_scans
from braincad.models.covariates import match_covariates
from braincad.models.evidence import COSTLY_MAPS, MapRequest, evidence_maps
from braincad.models.external_score import match_labels, select_scorable, with_model_target
from braincad.models.method import Output
from braincad.models.model_file import read_model, write_model
from braincad.models.parts import ModelParts
from braincad.models.predictions import measure_masks, prediction_tables
from braincad.models.recording import record_run
from braincad.models.tasks import ClassificationTask, LabelTask, RegressionTask
from braincad.qc.contrasts import ScanKind, match_contrasts
from braincad.qc.measurements import SCREENING, appearance
from braincad.qc.pictures import mask_gallery, registration_gallery
from braincad.qc.reading import read_cohort
from braincad.report.records import GIVEN_LOCATION, Card, Pictures
from braincad.report.verdicts import Verdict, saved_model_verdict
from braincad.report.wording import amount_with_interval, and_list, percent, with_interval
from braincad.results.base import VolumeMap
from braincad.results.scores import Evaluation, Prediction
from braincad.runtime.run_record import RunRecord
from braincad.runtime.workers import map_tasks
from braincad.segmentation.metrics import MeasuredMask
from braincad.stats.intervals import Estimate

# One task scores this many rows of features, or fewer slices if the method has to read them.
_BATCH_ROWS, _BATCH_SLICES = 256, 64
_PICTURED_SCANS = 48


class Examination(NamedTuple):
    """All that a model says about one scan. One that was trained on masks alone gives no class."""

    probabilities: dict[str, float]
    predicted: str
    unfamiliar: bool
    map: np.ndarray  # The evidence for the predicted class, on the scan's own grid.
    mask: Mask | None
    estimate: Estimate | None = None  # In regression, the number with its 90% prediction interval.
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Model(ModelParts):
    """A trained model. `train` and `load_model` make one, and printing it describes it.

    Attributes
    ----------
    method : str
        The name of the method that was fitted.
    task : Task
        What it gives for a scan.
    n_contrasts : int
        The number of contrasts that a scan must have.
    preprocessor : Preprocessor
        How scans are turned into the standard slices that it was trained on.
    fitted : FittedMethod
        What was learned.
    detector : OutOfDistributionDetector
        It flags scans that are unlike the training scans.
    series : str or None
        The pattern that selected DICOM series in training. It selects them in new scans too.
    provenance : Provenance
        What it was trained on, the settings that tuning chose, and any score.
    contrasts : tuple of str
        The name of each contrast, in order. It is empty unless the training scans told them.
    findings : tuple of Finding
        What the checks before training found. They are not saved with the model.
    evaluation : Evaluation or None
        The cross-validation of ``train(score=True)``. Only its score and verdict are saved.
    run : RunRecord or None
        The options, versions and input files of `train`. They are not saved with the model.
    file : Path or None
        The file that it was opened from.
    """

    findings: tuple[Finding, ...] = ()
    evaluation: Evaluation | None = None
    run: RunRecord | None = None
    file: Path | None = None

    def __repr__(self) -> str:
        return " ".join([*self._purpose(), *self._record(), *self.doubts])

    @property
    def doubts(self) -> list[str]:
        """Every doubt from training, each in a sentence that says what to do about it."""
        origin, doubts = self.provenance, []
        if origin.verdict_level == "no evidence":
            doubts.append("That is no evidence that it does better than guessing: do not use it.")
        if origin.shortcuts:
            did = "told the classes apart" if self.classes else "predicted the label"
            doubts.append(
                f"In training, {and_list(origin.shortcuts)} alone {did}, so it "
                "may have learned that and not the disease. Before you rely on it, score it on "
                "your own labelled scans with `braincad evaluate --model`."
            )
        if origin.patients_estimated and origin.per_scan:
            doubts.append("As its patients were estimated, its score may be too high.")
        if origin.simulated:
            doubts.append("It has seen no real scan, so do not use it on patients.")
        return [*doubts, *origin.doubts]

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes among which it chooses. It has none if it gives a number, or only masks."""
        return self.task.classes if isinstance(self.task, ClassificationTask) else ()

    @property
    def target(self) -> str | None:
        """The name of the number that it predicts, if it is a regression."""
        return self.task.target if isinstance(self.task, RegressionTask) else None

    @property
    def columns(self) -> tuple[str, ...]:
        """The clinical columns, and any column of sites, that it needs beside each scan."""
        return tuple(dict.fromkeys(each.name for each in self.fitted.covariates))

    @property
    def score(self) -> Estimate | None:
        """The cross-validated balanced accuracy or mean error per scan, if `train` measured it."""
        return self.provenance.per_scan

    @property
    def takes(self) -> str:
        """The scans that it is for, such as "volumes with the contrasts flair and t1"."""
        return str(self._kind)

    @property
    def _kind(self) -> ScanKind:
        seen = self.provenance
        return ScanKind(self.n_contrasts, self.contrasts, seen.pictures, seen.volumes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which holds no pickle.

        Parameters
        ----------
        path : path
            The file to write. An earlier model there is replaced.

        Raises
        ------
        InputError
            If `path` holds anything but a model or cannot be written, or if the model runs your
            own estimator or function.
        """
        write_model(self, Path(path))

    def load_scans(self, scans: ScansLike, **options: Any) -> Cohort:
        """Load scans as `braincad.load_scans` does, with the model's series and contrasts."""
        return self._load(load_scans, scans, options)

    def _load(
        self, loader: Callable[..., Cohort], scans: ScansLike, options: dict[str, Any]
    ) -> Cohort:
        if not isinstance(scans, Cohort):
            defaults = {k: v for k, v in options.pop("defaults", {}).items() if v is not None}
            given = list(scans) if isinstance(scans, Iterator) else scans
            load, own = partial(loader, given, **options), "|".join(self.contrasts)
            scans = load(defaults={"series": self.series} | defaults)
            is_asked = self.series or defaults.get("series") or options.get("series")
            if own and not is_asked and scans.schema.series not in (None, own):
                # The scans offer a choice. If it lacks the model's contrasts, `apply` says so.
                with suppress(InputError):
                    scans = load(defaults=defaults | {"series": own})
        # Those that cannot be matched are refused later, together with any that cannot be read.
        return match_contrasts(scans, self.contrasts, "the model takes")[0]

    def load_cohort(self, data: CohortLike, **options: Any) -> Cohort:
        """Load a cohort with the model's series and contrasts. It must have labels."""
        cohort = self._load(load_any, data, options)
        if not self._with_target(cohort).labelled:
            raise InputError(
                f"The scans of {cohort.name} have no labels to score against. Give a table with a "
                f"column `{self.target or 'label'}`, name one with --label, or use `predict`."
            )
        return cohort

    def predict(
        self,
        scans: ScansLike,
        *,
        maps: bool = False,
        pictures: bool = True,
        skip_bad: bool = False,
        jobs: int | None = None,
    ) -> Prediction:
        """Give the probability of each class for new scans, or a number with its interval.

        Parameters
        ----------
        scans : path, array, nibabel image, list of these, DataFrame or Cohort
            Anything that `load_scans` takes.
        maps : bool
            Whether each 2D image gets an evidence map among the saved files, as each volume does.
        pictures : bool
            Whether to draw evidence maps and the report's pictures. Without them it is quicker.
        skip_bad : bool
            Whether to go on without the scans that cannot be used.
        jobs : int, optional
            The number of processes. By default there is one for each core.

        Returns
        -------
        Prediction
            The tables ``predictions`` and ``patients``, which ``save`` writes beside a report.
            If the scans have labels, its ``verdict`` gives the model's score on them.

        Raises
        ------
        InputError
            If a scan cannot be read or does not suit the model, or if the model was trained on
            masks alone.
        """
        if not isinstance(self.task, LabelTask):
            raise InputError(
                "This model was trained on masks alone. Use it with `segment --model`."
            )
        scans = self.load_scans(scans)
        run = record_run(Model.predict, locals())
        cohort, output = self.apply(scans, skip_bad, jobs)
        by_scan, by_patient = prediction_tables(
            cohort, self.task, output.values, method=self.method, unfamiliar=cohort["unfamiliar"]
        )
        verdict, cohort = self._verdict(cohort, output.values)
        masks = measure_masks(cohort, output.masks, jobs=jobs)
        drawn = Pictures()
        map_files: dict[str, VolumeMap | bytes] = {}
        if pictures:
            cards, map_files = self._draw_maps(cohort, output.values, by_scan, maps, jobs)
            drawn = Pictures(
                cards,
                registrations=registration_gallery(cohort, jobs=jobs),
                masks=mask_gallery(cohort.entries, masks),
            )
        return Prediction(
            run=run,
            findings=cohort.findings,
            pictures=drawn,
            measured_masks=masks,
            maps=map_files,
            method=self.method,
            about_model=" ".join([repr(self), *self.task.assumptions()]),
            classes=self.classes,
            target=self.target,
            verdict=verdict,
            predictions=by_scan,
            patients=by_patient,
        )

    def segment(
        self, scans: ScansLike, *, skip_bad: bool = False, jobs: int | None = None
    ) -> tuple[Cohort, list[MeasuredMask]]:
        """Give the usable scans and their masks. `braincad.segment` makes a report of them."""
        if not self.provenance.segments:
            raise InputError(
                f"A {self.method} model draws no outlines. Train one with --method "
                "lesion-guided, or leave out --model."
            )
        cohort, output = self.apply(scans, skip_bad, jobs, masks_only=True)
        if unfamiliar := tuple(cohort["image"][cohort["unfamiliar"]]):
            text = f"{len(unfamiliar)} scan(s) are unlike the training scans: do not trust these."
            cohort = cohort.with_findings(Finding("warning", text, unfamiliar))
        return cohort, measure_masks(cohort, output.masks, jobs=jobs)

    def examine(self, scan: ScanSource | Cohort, box: Box | None = None) -> Examination:
        """Give one scan's result with its evidence map and mask, for the viewer.

        A model that needs `columns` must be given a cohort of that one scan.
        """
        if isinstance(scan, ScanSource):
            scan = Cohort.from_entries("scan", [Entry(Path(scan.name).name, scan)])
        one = scan.with_columns(label=None, box=[box])
        has_label = isinstance(self.task, LabelTask)
        cohort, output = self.apply(one, skip_bad=False, jobs=1, masks_only=not has_label)
        [values] = output.values.tolist()
        best = int(self.task.decide(output.values)[0]) if isinstance(self.task, LabelTask) else 0
        preprocessed = self.preprocessor.read(*cohort.boxed_sources[0])
        return Examination(
            dict(zip(self.classes, values, strict=False)),
            self.classes[best] if self.classes else "",
            bool(cohort["unfamiliar"][0]),
            preprocessed.on_scan_grid(self.fitted.explain(preprocessed, best)),
            output.masks[0] if output.masks else None,
            Estimate(*values) if self.target else None,
            tuple(each for each in cohort.findings if each not in one.findings),
        )

    def apply(
        self, scans: ScansLike, skip_bad: bool, jobs: int | None, *, masks_only: bool = False
    ) -> tuple[Cohort, Output]:
        """Give the usable scans, with a column ``unfamiliar``, and the bare outputs for them.

        If any has one of the model's classes as its label, they are also measured for grouping.
        """
        cohort = self._with_target(self._with_boxes_as_trained(self.load_scans(scans)))
        fitted = self.fitted.core if masks_only else self.fitted  # Masks need no covariates.
        match_covariates(cohort, fitted.covariates)  # This refuses before any scan is read.
        extractor = self.fitted.extractor
        scored = not masks_only and self._can_score(cohort)
        # Masks are drawn slice by slice, so a scan of the other kind is only flagged as unfamiliar.
        kind = replace(self._kind, pictures=True, volumes=True) if masks_only else self._kind
        cohort, store = read_cohort(
            cohort,
            [appearance(self.detector.descriptor_version), *([SCREENING] if scored else [])],
            [extractor] if extractor else [],
            preprocessor=self.preprocessor,
            kind=kind,
            skip_bad=skip_bad,
            jobs=jobs,
        )
        covariates, findings = match_covariates(cohort, fitted.covariates)
        features = replace(store.table(cohort, extractor, self.preprocessor), covariates=covariates)
        if fitted.core.uses_anatomy:
            anatomy = anatomy_rows(list(cohort["source"]), jobs=jobs)
            features = replace(features, anatomy=anatomy)
            cohort = cohort.with_findings(*unmeasured_scans(cohort["image"], anatomy))
        if extractor:
            batch = _BATCH_ROWS * len(features) // features.shape[0]
        else:
            batch = _BATCH_SLICES // int(cohort["n_slices"].max())
        batches = features.batches(max(1, batch))
        parts = list(map_tasks(fitted.predict, batches, jobs=jobs, title="Scoring"))
        values = np.concatenate([part.values for part in parts])
        if (unscored := np.isnan(values).any(axis=1)).any():
            raise InputError(
                f"The model gives no number for {cohort['image'][unscored][0]}, so it "
                "is damaged. Copy it again from its source, or train it anew."
            )
        masks = tuple(mask for part in parts for mask in part.masks)
        cohort = cohort.with_columns(unfamiliar=self._unfamiliar(cohort)).with_findings(*findings)
        return cohort, Output(values, masks)

    def _with_target(self, cohort: Cohort) -> Cohort:
        if isinstance(self.task, RegressionTask):
            return with_model_target(cohort, self.task)
        return cohort

    def _can_score(self, cohort: Cohort) -> bool:
        return cohort.labelled if self.target else any(match_labels(cohort.classes, self.classes))

    def _verdict(self, cohort: Cohort, outputs: np.ndarray) -> tuple[Verdict | None, Cohort]:
        """Score the outputs if the scans have labels, and add to the cohort what was left out."""
        if not isinstance(self.task, LabelTask) or not cohort.labelled:
            return None, cohort
        if not self._can_score(cohort):
            text = (
                f"No label of these scans ({listing(cohort.classes)}) is a class of the model, so "
                "they give no score. To get one, match them with --merge."
            )
            return None, cohort.with_findings(Finding("note", text))
        scorable = select_scorable(self, cohort)
        cohort = replace(cohort, findings=scorable.cohort.findings)
        if not len(scorable.cohort):
            return None, cohort
        estimated = scorable.cohort.patients_estimated
        scores = scorable.scores(self.task, outputs)
        positive = self.task.positive if isinstance(self.task, ClassificationTask) else None
        return saved_model_verdict(*scores, scorable.account, positive, estimated), cohort

    def _purpose(self) -> Iterator[str]:
        """Say what it gives, and for what input."""
        location = f", {GIVEN_LOCATION}" if self.provenance.given_location else ""
        if isinstance(task := self.task, ClassificationTask):
            yield f"This {self.method} model chooses among {and_list(self.classes)}{location}."
            if task.positive:
                yield f"The positive class is '{task.positive}'."
            if task.operating_point:
                yield (
                    f"It is called from a probability of {self.provenance.threshold:.3f}, which "
                    f"gave {task.operating_point} in held-out training patients."
                )
        elif self.target:
            yield f"This {self.method} model predicts {self.target}{location}."
        else:
            yield f"{self.method} outlines lesions."
        beside = f", in a table with the column(s) {and_list(self.columns)}" if self.columns else ""
        yield f"It takes {self.takes}{beside}."
        for each in self.fitted.covariates:
            if each.harmonises:
                yield f"Scans of a {each.name} that it has not seen are not harmonised."

    def _record(self) -> Iterator[str]:
        """Say what it was trained on, and how it scored there."""
        origin = self.provenance
        scans = "simulated scans" if origin.simulated else "scans"
        people = "estimated patients" if origin.patients_estimated else "patients"
        yield f"It was trained on {origin.scans:,} {scans} of {origin.patients:,} {people}."
        if origin.per_scan and origin.per_patient:
            metric = "mean absolute error" if self.target else "balanced accuracy"
            spell = amount_with_interval if self.target else with_interval
            guess = (
                f", where guessing gives {percent(1 / len(self.classes))}" if self.classes else ""
            )
            yield (
                f"Its cross-validated {metric} was {spell(origin.per_patient)} per patient and "
                f"{spell(origin.per_scan)} per scan{guess}. That was at one source, and at other "
                "hospitals it may be far worse."
            )
        elif isinstance(self.task, LabelTask):
            yield "It holds no score: train with --score to measure one."

    def _with_boxes_as_trained(self, cohort: Cohort) -> Cohort:
        """Require boxes if training had them, and ignore them if training did."""
        if self.provenance.given_location and not cohort.has("box").all():
            raise InputError(
                "This model was trained with boxes around the lesions, and "
                f"{listing(cohort['image'][~cohort.has('box')])} have none. Give a table with the "
                "columns x0, y0, x1 and y1."
            )
        return cohort.with_columns(box=None) if self.provenance.ignores_boxes else cohort

    def _unfamiliar(self, cohort: Cohort) -> np.ndarray:
        """Flag the scans that look unlike the training scans, or are of a kind that none was."""
        seen = self.provenance
        of_a_seen_kind = np.where(cohort["n_slices"] > 1, seen.volumes, seen.pictures)
        distances = self.detector.distances(np.stack(list(cohort["appearance"])))
        return (distances > 1) | ~of_a_seen_kind

    def _draw_maps(
        self,
        cohort: Cohort,
        outputs: np.ndarray,
        table: pd.DataFrame,
        save_all: bool,
        jobs: int | None,
    ) -> tuple[list[Card], dict[str, VolumeMap | bytes]]:
        """Draw the report's cards, for the most doubtful scans, and the maps that are saved."""
        assert isinstance(self.task, LabelTask)
        most_doubtful = np.lexsort((self.task.certainty(outputs), ~cohort["unfamiliar"]))
        decided = self.task.decide(outputs).tolist()
        shown = most_doubtful[: COSTLY_MAPS if self.fitted.costly else _PICTURED_SCANS].tolist()
        saved = np.flatnonzero((cohort["n_slices"] > 1) | save_all).tolist()
        mapped, scans = sorted({*shown, *saved}), cohort.boxed_sources
        requests = [
            MapRequest(self.preprocessor, self.fitted, *scans[at], decided[at]) for at in mapped
        ]
        heatmaps, volumes, named = {}, {}, {}
        for at, evidence in zip(mapped, evidence_maps(requests, jobs=jobs), strict=True):
            heatmaps[at], volumes[at] = evidence.heatmap(), evidence.on_scan
            named[at] = {"structures": evidence.named_structures()}

        stems = file_stems(list(cohort["image"][saved]), [scans[at][0].stem for at in saved])
        files = {stem: volumes[at] or heatmaps[at] for stem, at in zip(stems, saved, strict=True)}
        rows = table.iloc[shown].to_dict("records")
        cards = [Card(row | named[at], heatmaps[at]) for row, at in zip(rows, shown, strict=True)]
        return cards, files


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model file, and check that it still gives the results that it was saved with.

    Parameters
    ----------
    path : path
        A file that `Model.save` or ``braincad train`` wrote, with this or an earlier release.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is missing, damaged or from a later release, or if it needs an extra that is
        not installed.
    """
    return Model(**vars(read_model(Path(path))), file=Path(path).resolve())
