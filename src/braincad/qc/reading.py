"""Read a cohort's scans: refuse those that cannot be used, and keep what the others give."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from braincad.cohort.cohort import Cohort
from braincad.cohort.label_meanings import says_no_lesion
from braincad.errors import Finding, InputError, ScanError, listing
from braincad.features.extraction import Measurement, ScanOutputs, extract_table, process_scans
from braincad.features.extractor import Extractor
from braincad.features.table import FeatureTable, TableBuilder
from braincad.io.source import MaskSource, ScanSource
from braincad.preprocessing.preprocessor import Preprocessor
from braincad.preprocessing.registration import RegistrationStatus
from braincad.qc.contrasts import ScanKind, match_contrasts, settle_contrasts, with_contrast_column
from braincad.qc.geometry import Geometry, geometry_findings
from braincad.qc.measurements import (
    COLUMNS_OF_ARRAYS,
    MARGIN_COLUMNS,
    REGISTRATION_COLUMNS,
    SHAPE_COLUMNS,
)
from braincad.report.records import RegistrationSummary
from braincad.runtime.cache import Cache
from braincad.runtime.workers import map_batches, map_if_slow

_PILOT_SCANS = 16  # This many are enough to guess whether a cohort lies in a common frame.


class FeatureStore:
    """The feature tables of one cohort, from which its subsets and its folds take their rows."""

    def __init__(
        self,
        cohort: Cohort,
        preprocessor: Preprocessor,
        tables: dict[Extractor, FeatureTable],
        jobs: int | None,
    ) -> None:
        self._cohort = cohort
        self._jobs = jobs
        self._tables = {extractor: {preprocessor: table} for extractor, table in tables.items()}

    def table(
        self, cohort: Cohort, extractor: Extractor | None, preprocessor: Preprocessor
    ) -> FeatureTable:
        """Return the features of `cohort`, which holds any of the scans in any order.

        They are extracted again only if `preprocessor` would give other slices than those so far.
        """
        if extractor is None:
            return FeatureTable.of_sources(tuple(cohort["source"]))
        tables = self._tables[extractor]
        if preprocessor not in tables:
            tables[preprocessor] = self._reuse_or_extract(extractor, preprocessor)
        return tables[preprocessor].take(self._cohort.table.index.get_indexer(cohort.table.index))

    def _reuse_or_extract(self, extractor: Extractor, preprocessor: Preprocessor) -> FeatureTable:
        shapes, margins = self._cohort[SHAPE_COLUMNS], self._cohort[MARGIN_COLUMNS]
        for other, table in self._tables[extractor].items():
            if extractor.uses_boxes or other.agrees_with(preprocessor, shapes, margins):
                return table
        return extract_table(self._cohort.boxed_sources, preprocessor, extractor, jobs=self._jobs)


def read_cohort(
    cohort: Cohort,
    measurements: Sequence[Measurement],
    extractors: Sequence[Extractor] = (),
    *,
    preprocessor: Preprocessor | None = None,
    kind: ScanKind | None = None,
    external_test: bool = False,
    skip_bad: bool,
    jobs: int | None,
) -> tuple[Cohort, FeatureStore]:
    """Measure every scan and extract its features, in one pass.

    Named contrasts are put in one order. A scan is bad if it cannot be read, or is not of the
    `kind` that a model takes. By default the cohort decides that, or with an `external_test` its
    training side. The cohort that is returned has the columns of the `measurements`, which must
    include the geometry, and the columns ``digest`` and ``contrast``.
    """
    Cache().bound()
    training = cohort["split"] == "train" if external_test else np.ones(len(cohort), bool)
    if kind:
        whose, names = "the model takes", kind.contrasts
        cohort, problems = match_contrasts(cohort, names, whose)
    else:
        whose = "the training scans have" if external_test else "most scans have"
        cohort, names, problems = settle_contrasts(cohort, training, whose)
    total = len(cohort)
    positions = np.setdiff1d(np.arange(total), list(problems))
    cohort = replace(cohort.take(positions), schema=replace(cohort.schema, contrasts=names))

    if preprocessor is None:
        preprocessor = _guess_preprocessor(cohort) if extractors else Preprocessor()
    results = process_scans(
        cohort.boxed_sources,
        preprocessor,
        measurements=measurements,
        extractors=extractors,
        jobs=jobs,
        title="Reading scans",
    )
    # Rows differ in length with the number of contrasts, so each number is gathered apart.
    outputs: dict[int, ScanOutputs] = {}
    shapes: dict[int, tuple[int, int]] = {}  # The numbers of slices and of contrasts.
    builders: dict[int, list[TableBuilder]] = defaultdict(
        lambda: [TableBuilder() for _ in extractors]
    )
    for index, result in enumerate(results):
        if isinstance(result, ScanError):
            problems[positions[index]] = str(result)
            continue
        n_slices, count = result.measured["shape"][:2].tolist()
        outputs[index] = result._replace(rows=[])
        shapes[index] = n_slices, count
        for builder, rows in zip(builders[count], result.rows, strict=True):
            builder.add(rows)

    on_own_grid = kind is not None and not extractors  # A model that reads the scans by itself.
    kind = kind or _usual_kind([shapes[at] for at in shapes if training[positions[at]]], names)
    for index, shape in shapes.items():
        if cause := kind.mismatch(*shape, whose):
            problems[int(positions[index])] = f"{cohort.entries[index].image} {cause}"
    for side in np.flatnonzero(training), np.flatnonzero(~training):
        if problems.keys() >= set(side):  # Skipping these would leave nothing to learn or to test.
            report_bad_scans([problems[at] for at in side.tolist()], len(side), skip_bad=False)
    left_out = report_bad_scans([problems[at] for at in sorted(problems)], total, skip_bad)

    built = np.array([index for index, (_, count) in shapes.items() if count == kind.n_contrasts])
    suits = np.array([positions[index] not in problems for index in built])
    tables = [builder.finish() for builder in builders[kind.n_contrasts]]
    tables = [table.take(np.flatnonzero(suits)) for table in tables]
    usable = built[suits]
    cohort = cohort.take(usable).with_columns(**_columns([outputs[index] for index in usable]))
    cohort = cohort.with_findings(*left_out, *_registration_findings(cohort, on_own_grid))
    cohort = with_contrast_column(cohort)
    return cohort, FeatureStore(
        cohort, preprocessor, dict(zip(extractors, tables, strict=True)), jobs
    )


def report_bad_scans(causes: Sequence[str], total: int, skip_bad: bool) -> tuple[Finding, ...]:
    """Refuse all the bad scans at once or, if they may be skipped and others remain, note them."""
    if not causes:
        return ()
    others_remain = len(causes) < total
    if skip_bad and others_remain:
        text = f"Left out {len(causes)} scan(s) that cannot be used."
        return (Finding("warning", text, tuple(causes)),)
    lines = listing(causes, limit=200, separator="\n  ")
    advice = "\nMend or remove them, or pass --skip-bad." if others_remain else ""
    raise InputError(f"{len(causes)} of {total} scans cannot be used:\n  {lines}{advice}")


def unusable_masks(cohort: Cohort, *, jobs: int | None) -> list[Finding]:
    """Read every reference mask, and report those that cannot be put on their scans."""
    if problems := tuple(sorted(_mask_problems(cohort, jobs).values())):
        return [Finding("warning", f"{len(problems)} mask(s) cannot be used.", problems)]
    return []


def without_unusable_masks(cohort: Cohort, *, jobs: int | None) -> Cohort:
    """Leave out the scans whose reference masks cannot be put on them, as --skip-bad asks."""
    problems = _mask_problems(cohort, jobs)
    findings = report_bad_scans(list(problems.values()), len(cohort), skip_bad=True)
    return cohort.take(~np.isin(np.arange(len(cohort)), list(problems))).with_findings(*findings)


def holds_lesion(cohort: Cohort, *, jobs: int | None) -> np.ndarray:
    """Tell for each scan whether it has a lesion: by its reference mask, or else by its label."""
    holds = np.array([not (label and says_no_lesion(label)) for label in cohort["label"]], bool)
    masked = cohort.take(cohort.has("mask"))[["source", "mask"]].tolist()
    holds[cohort.has("mask")] = list(
        map_if_slow(_is_filled, masked, jobs=jobs, title="Reading masks")
    )
    return holds


def unlabelled_scans(cohort: Cohort) -> list[Finding]:
    """Report the scans without a label, which can be checked but not learned from."""
    blank = cohort.names(~cohort.has("label"))
    if not cohort.labelled:
        text = "No scan has a label, so shortcuts were not looked for. "
        if columns := listing(cohort.schema.covariates):  # One of them may well be the label.
            return [Finding("warning", f"{text}Pick the labels with --label, from: {columns}.")]
        remedy = "To add labels, fill in scans.csv, or give SHEET --images FOLDER --label COLUMN."
        return [Finding("note", text + remedy)]
    text = (
        f"{len(blank):,} of {len(cohort):,} scans have no {cohort.schema.label or 'label'}. They "
        "are checked here, but are neither learned from nor scored."
    )
    return [Finding("warning", text, blank)] if blank else []


def fit_preprocessor(cohort: Cohort, scans: np.ndarray | slice = slice(None)) -> Preprocessor:
    """Fit the preprocessing to the measured geometry of some `scans`, or of them all."""
    return Preprocessor.fit(cohort[SHAPE_COLUMNS][scans], cohort[MARGIN_COLUMNS][scans])


def summarise_registrations(cohort: Cohort) -> dict[int, RegistrationSummary]:
    """Tell how the registration of each volume went, by its position in the cohort."""
    return {
        index: RegistrationSummary(image, RegistrationStatus(status), match, coverage)
        for index, (image, status, match, coverage) in enumerate(
            cohort[["image", *REGISTRATION_COLUMNS]]
        )
        if status
    }


def _usual_kind(shapes: Sequence[tuple[int, int]], names: tuple[str, ...]) -> ScanKind:
    """Describe the scans that have the commonest number of contrasts."""
    counts = Counter(count for _, count in shapes)
    usual = len(names) or max(sorted(counts), key=counts.__getitem__, default=1)
    is_volume = {n_slices > 1 for n_slices, count in shapes if count == usual} or {False, True}
    return ScanKind(usual, names, pictures=False in is_volume, volumes=True in is_volume)


def _mask_problems(cohort: Cohort, jobs: int | None) -> dict[int, str]:
    """Read every reference mask, and give the cause of each failure by the scan's position."""
    positions = np.flatnonzero(cohort.has("mask"))
    masked = cohort.take(positions)[["source", "mask"]].tolist()
    size = len(masked) // 30 + 1
    causes = map_batches(_mask_problem, masked, size=size, jobs=jobs, title="Reading masks")
    return {at: cause for at, cause in zip(positions.tolist(), causes, strict=True) if cause}


def _mask_problem(sources: tuple[ScanSource, MaskSource]) -> str | None:
    source, mask = sources
    try:
        mask.read(source.read())
    except ScanError as error:
        return str(error)
    return None


def _is_filled(sources: tuple[ScanSource, MaskSource]) -> bool:
    source, mask = sources
    return mask.read(source.read()).count > 0


def _guess_preprocessor(cohort: Cohort) -> Preprocessor:
    """Guess from a few scans what the folds will fit. A wrong guess only costs a second pass."""
    shapes, margins = [], []
    for source in cohort["source"][:: max(1, len(cohort) // _PILOT_SCANS)]:
        if source.takes_orientation:
            return Preprocessor()
        try:
            scan = Preprocessor().read(source)
        except ScanError:
            continue  # The pass itself reports it.
        if not scan.scan.is_picture:
            return Preprocessor()
        shapes.append(scan.scan.slices()[0].shape)
        margins.append(scan.margins)
    return Preprocessor.fit(np.array(shapes), np.array(margins)) if shapes else Preprocessor()


def _columns(outputs: Sequence[ScanOutputs]) -> dict[str, list | np.ndarray]:
    """Turn measurements into columns: of numbers where a scan has one, and else of arrays."""
    columns: dict[str, list | np.ndarray] = {"digest": [each.digest for each in outputs]}
    for name, first in outputs[0].measured.items():
        cells = [each.measured[name] for each in outputs]
        if name in COLUMNS_OF_ARRAYS:
            columns.update(zip(COLUMNS_OF_ARRAYS[name], np.array(cells).T, strict=True))
        else:
            columns[name] = np.concatenate(cells) if first.size == 1 else cells
    return columns


def _registration_findings(cohort: Cohort, on_own_grid: bool) -> Iterator[Finding]:
    volumes = summarise_registrations(cohort).values()
    failed = [f"{each.image}: {each.status.problem}" for each in volumes if each.status.problem]
    turned = tuple(each.image for each in volumes if each.status is RegistrationStatus.TURNED)
    if on_own_grid and turned:  # No other failure bears on such a model's answer.
        text = "volume(s) do not lie the way that their headers say. Pass --orientation."
        yield Finding("warning", f"{len(turned)} {text}", turned)
    elif failed and not on_own_grid:
        yield Finding(
            "warning",
            f"{len(failed)} of {len(volumes)} volume(s) could not be aligned "
            "to the MNI template. They are only cropped to the head, so they do not compare with "
            "aligned volumes. See their pictures in the report: if a head lies the wrong way, "
            "pass --orientation.",
            tuple(failed),
            doubt=f"{len(failed)} of its {len(volumes)} training volumes could not be aligned to "
            "the template. Check the alignment of your own in the report.",
        )
    geometries = [Geometry(each.coverage, bool(each.status.problem)) for each in volumes]
    yield from geometry_findings([each.image for each in volumes], geometries)
