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
from braincad.models import description
from braincad.models.auto_anatomy import unmeasured_scans
from braincad.models.covariates import match_covariates
from braincad.models.evidence import COSTLY_MAPS, MapRequest, evidence_maps
from braincad.models.external_score import (
    can_score,
    no_score_remedy,
    select_scorable,
    with_folder_label,
    with_model_target,
)
from braincad.models.method import Output
from braincad.models.model_file import read_model, write_model
from braincad.models.parts import ModelParts
from braincad.models.predictions import measure_masks, prediction_tables
from braincad.models.ready import READY, ReadyModel, find_model, ready_file
from braincad.models.recording import record_run
from braincad.models.tasks import ClassificationTask, LabelTask, RegressionTask
from braincad.qc.contrasts import ScanKind, match_contrasts
from braincad.qc.fingerprints import VIEWS, find_copies
from braincad.qc.measurements import SCREENING, appearance
from braincad.qc.pictures import mask_gallery, registration_gallery, thumbnail
from braincad.qc.reading import read_cohort, without_unusable_masks
from braincad.report.answers import NO_LESION, unfamiliar_warning
from braincad.report.records import Card, Pictures
from braincad.report.verdicts import Verdict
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
    predicted: str  # A class, or "no lesion found": the map and the mask are then empty.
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
    ready : ReadyModel or None
        Its entry in `ready_models`, if it was opened by name.
    """

    findings: tuple[Finding, ...] = ()
    evaluation: Evaluation | None = None
    run: RunRecord | None = None
    file: Path | None = None
    ready: ReadyModel | None = None

    def __repr__(self) -> str:
        return description.describe(self)

    @property
    def doubts(self) -> list[str]:
        """Every doubt from training, each in a sentence that says what to do about it."""
        return list(description.doubts(self))

    @property
    def can_find_none(self) -> bool:
        """Whether it can answer "no lesion found", which does not rule out disease."""
        return self.fitted.can_find_none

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
            load = partial(loader, given, **options)
            scans = load(defaults={"series": self.series} | defaults)
            is_asked = self.series or defaults.get("series") or options.get("series")
            wanted = ["|".join(self.contrasts)] if self.contrasts else self.fitted.prefers
            for own in wanted:
                if is_asked or scans.schema.series in (None, own):
                    break
                # The scans offer a choice. If it lacks the model's contrasts, `apply` says so.
                with suppress(InputError):
                    scans = load(defaults=defaults | {"series": own})
                    break
        # Those that cannot be matched are refused later, together with any that cannot be read.
        return match_contrasts(scans, self.contrasts, "the model takes")[0]

    def load_cohort(self, data: CohortLike, **options: Any) -> Cohort:
        """Load a cohort with the model's series and contrasts. It must have labels."""
        cohort = self._load(load_any, data, options)
        if not with_folder_label(self, self._with_target(cohort)).labelled:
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
            Whether to draw evidence maps and the report's pictures. Without them it is quicker,
            and maps are drawn only if `maps` asks for them.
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
            cohort,
            self.task,
            output.values,
            output.found_none,
            method=self.method,
            unfamiliar=cohort["unfamiliar"],
        )
        verdict, cohort = self._verdict(cohort, output, jobs)
        masks = measure_masks(cohort, output.masks, jobs=jobs)
        drawn = Pictures()
        map_files: dict[str, VolumeMap | bytes] = {}
        if pictures or maps:
            cards, map_files = self._draw_maps(cohort, output, by_scan, maps, jobs)
        if pictures:
            aligned = registration_gallery(cohort, jobs=jobs) if self.fitted.extractor else None
            drawn = Pictures(
                cards, registrations=aligned, masks=mask_gallery(cohort.entries, masks)
            )
        return Prediction(
            run=run,
            findings=cohort.findings,
            pictures=drawn,
            measured_masks=masks,
            maps=map_files,
            method=self.method,
            about_model="\n".join([*description.sections(self).values(), *self.task.assumptions()]),
            classes=self.classes,
            can_find_none=self.can_find_none,
            target=self.target,
            verdict=verdict,
            public_names=cohort.public_names,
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
            text = unfamiliar_warning(cohort["unfamiliar"])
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
        if output.found_none[0]:
            predicted, evidence = NO_LESION, np.zeros(preprocessed.scan.grid.shape, np.float32)
        else:
            predicted = self.classes[best] if self.classes else ""
            evidence = preprocessed.on_scan_grid(self.fitted.explain(preprocessed, best))
        return Examination(
            dict(zip(self.classes, values, strict=False)),
            predicted,
            bool(cohort["unfamiliar"][0]),
            evidence,
            output.masks[0] if output.masks else None,
            Estimate(*values) if self.target else None,
            tuple(each for each in cohort.findings if each not in one.findings),
        )

    def apply(
        self, scans: ScansLike, skip_bad: bool, jobs: int | None, *, masks_only: bool = False
    ) -> tuple[Cohort, Output]:
        """Give the usable scans, with a column ``unfamiliar``, and the bare outputs for them.

        If any has a label that can score the model, they are also measured for grouping.
        """
        cohort = self._with_target(self._with_boxes_as_trained(self.load_scans(scans)))
        fitted = self.fitted.core if masks_only else self.fitted  # Masks need no covariates.
        match_covariates(cohort, fitted.covariates)  # This refuses before any scan is read.
        extractor = self.fitted.extractor
        scored = not masks_only and can_score(self, cohort)
        # Users cannot know what a ready-trained model has seen, so it always tells them.
        tells_copies = self.ready is not None and not scored
        measurements = [appearance(self.detector.descriptor_version)]
        if scored:
            measurements.append(SCREENING)
        if scored or tells_copies:
            measurements.append(VIEWS)
        # Masks are drawn slice by slice, so a scan of the other kind is only flagged as unfamiliar.
        kind = replace(self._kind, pictures=True, volumes=True) if masks_only else self._kind
        cohort, store = read_cohort(
            cohort,
            measurements,
            [extractor] if extractor else [],
            preprocessor=self.preprocessor,
            kind=kind,
            skip_bad=skip_bad,
            jobs=jobs,
        )
        if skip_bad and self.provenance.segments:
            cohort = without_unusable_masks(cohort, jobs=jobs)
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
        # Features are scored by matrix products, and threads need no copy of them or the model.
        outputs = map_tasks(
            fitted.predict, batches, jobs=jobs, title="Scoring", frees_gil=bool(extractor)
        )
        output = Output.join(list(outputs))
        if (unscored := np.isnan(output.values).any(axis=1)).any():
            raise InputError(
                f"The model gives no number for {cohort['image'][unscored][0]}, so it "
                "is damaged. Copy it again from its source, or train it anew."
            )
        if tells_copies:
            cohort = cohort.with_findings(*self._copies(cohort))
        cohort = cohort.with_columns(unfamiliar=self._unfamiliar(cohort)).with_findings(*findings)
        return cohort, output

    def _with_target(self, cohort: Cohort) -> Cohort:
        if isinstance(self.task, RegressionTask):
            return with_model_target(cohort, self.task)
        return cohort

    def _copies(self, cohort: Cohort) -> Iterator[Finding]:
        """Report the scans that it was trained on, where they have no score to be left out of."""
        known = self.provenance.fingerprints
        if known is not None and (copies := find_copies(cohort, known)).any():
            if len(cohort) == 1:
                which = "this scan or a copy of it, so its answer is"
            else:
                which = f"{copies.sum():,} of these scans or on copies, so its answers there are"
            text = f"The model was trained on {which} no test of it."
            yield Finding("warning", text, cohort.names(copies))

    def _verdict(
        self, cohort: Cohort, output: Output, jobs: int | None
    ) -> tuple[Verdict | None, Cohort]:
        """Score the outputs if the scans have labels, and add to the cohort what was left out."""
        if not cohort.labelled:
            return None, cohort
        if not can_score(self, cohort):
            text = (
                f"No label of these scans ({listing(cohort.classes)}) is a class of the model, so "
                f"they give no score. To get one, match them with {no_score_remedy(self)}."
            )
            return None, cohort.with_findings(Finding("note", text))
        scorable = select_scorable(self, cohort, output, jobs=jobs)
        cohort = replace(cohort, findings=scorable.cohort.findings)
        verdict = scorable.verdict() if len(scorable.cohort) else None
        return verdict, cohort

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
        output: Output,
        table: pd.DataFrame,
        save_all: bool,
        jobs: int | None,
    ) -> tuple[list[Card], dict[str, VolumeMap | bytes]]:
        """Draw the report's cards, for the most doubtful scans, and the maps that are saved.

        A scan in which no lesion was found has no class to give evidence for, and so no map.
        """
        assert isinstance(self.task, LabelTask)
        outputs, found_none, scans = output.values, output.found_none, cohort.boxed_sources
        order = np.lexsort((self.task.certainty(outputs), found_none, ~cohort["unfamiliar"]))
        decided = self.task.decide(outputs).tolist()
        shown = order[: COSTLY_MAPS if self.fitted.costly else _PICTURED_SCANS].tolist()
        saved = np.flatnonzero(((cohort["n_slices"] > 1) | save_all) & ~found_none).tolist()
        mapped = sorted(at for at in {*shown, *saved} if not found_none[at])
        requests = [
            MapRequest(self.preprocessor, self.fitted, *scans[at], decided[at]) for at in mapped
        ]
        heatmaps = {
            at: thumbnail(self.preprocessor, scans[at][0]) for at in shown if found_none[at]
        }
        volumes, named = {}, {}
        for at, evidence in zip(mapped, evidence_maps(requests, jobs=jobs), strict=True):
            heatmaps[at], volumes[at] = evidence.heatmap(), evidence.on_scan
            named[at] = {"structures": evidence.named_structures()}

        stems = file_stems(list(cohort["image"][saved]), [scans[at][0].stem for at in saved])
        files = {stem: volumes[at] or heatmaps[at] for stem, at in zip(stems, saved, strict=True)}
        rows = table.iloc[shown].to_dict("records")
        cards = [
            Card(row | named.get(at, {}), heatmaps[at]) for row, at in zip(rows, shown, strict=True)
        ]
        return cards, files


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a model, and check that it still gives the results that it was saved with.

    Parameters
    ----------
    path : path or str
        A file that `Model.save` or ``braincad train`` wrote, with this or an earlier release. Or as
        text, the name of one of the `ready_models`, such as ``"tumours"``.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is missing, damaged or from a later release, or if it needs an extra that is
        not installed. Also if a name is that of a file in the working directory too.
    """
    file, ready = find_model(path)
    return Model(**vars(read_model(file)), file=file.resolve(), ready=ready)


def load_ready_model(name: str) -> Model:
    """Open a ready-trained model by its exact name, whatever files the working directory has."""
    return replace(load_model(ready_file(name)), ready=READY[name])
