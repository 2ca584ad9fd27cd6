"""The methods paragraph of an evaluation, to paste into a paper."""

from collections.abc import Iterator

from braincad.features.table import POOLED_SLICES
from braincad.preprocessing.registration import SLAB_MM
from braincad.report.records import CohortSummary, Design, EvaluationRecord
from braincad.report.wording import and_list


def methods_paragraph(record: EvaluationRecord) -> str:
    """Describe the data, the methods and the validation, in the past tense."""
    return " ".join([*_data(record), *_methods(record), *_validation(record)])


def _cohort(cohort: CohortSummary) -> str:
    classes = "; ".join(f"{name}: {each.patients}" for name, each in cohort.classes.items())
    scans = f"simulated {cohort.unit}s" if cohort.simulated else f"{cohort.unit}s"
    by_class = f" ({classes})" if len(cohort.classes) > 1 else ""
    return f"{cohort.scans:,} {scans} of {cohort.patients:,} {cohort.people}{by_class}"


def _outcome(design: Design) -> Iterator[str]:
    """State who was included, and how the outcome was defined."""
    if design.where:
        yield f"We included the rows that met {and_list(design.where)} and had a known outcome."
    else:
        yield "We included all who had a usable scan and a known outcome."
    kind = "a number" if design.task == "regression" else "a class"
    merged = [
        f"{name.strip()} meant {and_list(values.split(',')).replace(' and ', ' or ')}"
        for name, _, values in (rule.partition("=") for rule in design.merge)
    ]
    definition = f", in which {and_list(merged)}" if merged else ""
    yield f"The outcome was {kind}, taken from {design.label_origin or 'the labels'}{definition}."


def _data(record: EvaluationRecord) -> Iterator[str]:
    yield from _outcome(record.design)
    yield f"We analysed {_cohort(record.cohort)} with braincad {record.versions['braincad']}."
    if record.cohort.unreliable_ids:
        yield (
            f"As many ids showed the same head, {record.cohort.fold_groups:,} patients were "
            "estimated from image similarity, without labels."
        )
    elif record.patients_estimated:
        yield "Missing patient identities were estimated from image similarity, without labels."
    native = record.preprocessing == "native"
    framing = "kept in their common frame" if native else "cropped to the head"
    scans = f"{record.cohort.unit.capitalize()}s"
    yield f"{scans} were {framing} and scaled by their median tissue intensity."
    if record.cohort.volumes:
        pooling = f"score for each class was the mean of its {POOLED_SLICES} highest slice scores"
        if record.design.task == "regression":
            pooling = "score was the mean of its slices' scores"
        yield (
            "Volumes whose affine alignment to the MNI152 2009a template succeeded were instead "
            f"corrected for bias, masked to the brain and cut into {SLAB_MM} mm axial slices. A "
            f"volume's {pooling}."
        )


def _methods(record: EvaluationRecord) -> Iterator[str]:
    if len(record.methods) > 1:
        yield f"We compared {len(record.methods)} methods on the same folds."
    clinical = [result for result in record.methods if result.inputs == "clinical"]
    for result in (*record.detailed, *clinical):
        if record.saved_model:
            yield from result.stages  # They hold its description of itself.
        elif result.inputs == "scans and clinical":
            yield f"The method {result.method} added {result.stages[-1]}."
        else:
            yield f"The method {result.method} had these steps: {'; '.join(result.stages)}."
        if result.given_location:
            yield "It was given a box around each lesion."


def _validation(record: EvaluationRecord) -> Iterator[str]:
    design = record.design
    if design.positive:
        yield f"The positive class was {design.positive}."
    if record.saved_model:
        yield "The model was applied as it was saved, with no refit."
        yield from _statistics(record)
        return
    unit = "image" if design.split_by == "image" else record.people[:-1]
    scheme = {
        "cross-validation": f"stratified {design.folds}-fold cross-validation",
        "given folds": f"cross-validation on {design.folds} predefined folds",
        "leave-one-out": f"leave-one-{unit}-out cross-validation",
        "hold-out": f"a stratified hold-out of {design.holdout or 0:.0%}",
        "held-out sites": f"holding out each {design.held_out_by} in turn ({design.folds} folds)",
        "external test": "an external test set",
    }[design.scheme]
    repeated = f", repeated {design.repeats} times" if design.repeats > 1 else ""
    yield f"Performance was measured by {scheme}, split by {unit}{repeated} (seed {design.seed})."
    if record.test_cohort:
        yield (
            f"The test set held {_cohort(record.test_cohort)}, after the exclusion of "
            f"{sum(record.excluded_from_test.values())} scans that overlapped the training set."
        )
    elif {"merged", "estimated"} & {other.split_by for other in record.best.other_splits}:
        yield "Estimated patients were also merged into coarser groups; the lower score is given."
    if design.split_by == "image":
        yield "Patients thus lay on both sides, and the figures do not hold for new patients."
    weighed = ", with classes weighed equally" if design.task == "classification" else ""
    shifted = (
        " and probabilities then adjusted to the given prevalence" if design.prevalence else ""
    )
    yield (
        "All that was learned, tuning and calibration included, was fitted within each training "
        f"set{weighed}{shifted}."
    )
    if design.operating_point:
        yield (
            f"In each, the threshold was chosen to give {design.operating_point} in held-out "
            "training patients."
        )
    yield from _statistics(record)
    if design.regressed_out:
        yield (
            f"We regressed {and_list(design.regressed_out)} out of the class scores, with "
            "coefficients fitted on held-out training patients."
        )
    if design.permutations:
        yield f"P-values come from {design.permutations} permutations of labels between patients."


def _statistics(record: EvaluationRecord) -> Iterator[str]:
    design = record.design
    is_number = design.task == "regression"
    outputs = "predictions" if is_number else "probabilities"
    yield f"A patient's prediction was the mean of their {record.tested.unit}s' {outputs}."
    if record.best.detection:
        yield (
            "Those in which no lesion was found were left out of that mean, unless the patient had "
            "no other. The shares of scans in which a lesion was or was not found were scored "
            "apart from the class, which was that of the probabilities."
        )
    if is_number:
        yield "The 90% prediction intervals are conformal, from held-out training patients."
    retrained = design.folds * design.repeats > 1
    enlarged = ", enlarged to allow for the variation of training" if retrained else ""
    yield (
        "The 95% confidence intervals are Wilson's for shares and AUCs, and otherwise Student's, "
        f"on the variance between patients{enlarged}."
    )
