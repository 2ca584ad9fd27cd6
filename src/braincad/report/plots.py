"""The plots of an evaluation, as SVG in one style."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from braincad.report.records import GIVEN_LOCATION, NOT_VALID, EvaluationRecord, MethodResult, Suite
from braincad.report.wording import METRIC_TITLES, capitalised
from braincad.stats.classification import FALSE_POSITIVE_RATES, Scores
from braincad.stats.diagnostics import Trial
from braincad.stats.risk import RISK_THRESHOLDS, RiskScores

Plot = Callable[[Figure], None]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933"]
_GREY = "#8a929c"
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",  # Text stays text, so it can be edited and shown in any script.
    "svg.hashsalt": "braincad",  # Ids are the same in every run.
    "text.parse_math": False,  # A label may hold dollar signs.
}


def evaluation_figures(
    record: EvaluationRecord, suite: Suite | None, mean_image: np.ndarray | None
) -> Iterator[tuple[str, str]]:
    """Yield the stem of each plot's file, and its SVG."""
    if len(record.methods) > 1:
        caveat = _caveat(record, record.best)
        yield "comparison", _svg(partial(_comparison, record.methods), caveat)
        if suite and suite.varies and record.classes:
            yield "suite", _svg(partial(_suite_grid, suite, record.methods), caveat)
    for result in record.methods:
        for name, plot in _method_plots(record, result, mean_image):
            yield record.figure_name(result, name), _svg(plot, _caveat(record, result))


def _method_plots(
    record: EvaluationRecord, result: MethodResult, mean_image: np.ndarray | None
) -> Iterator[tuple[str, Plot]]:
    if record.detection_only:
        return  # Bare decisions have no curves.
    if result in record.detailed and isinstance(result.per_patient, Scores):
        yield "confusion", partial(_confusion, result.per_patient, record.classes)
        yield "roc", partial(_roc, result, result.per_patient, record.design.positive)
        if result.risks:
            yield "calibration", partial(_calibration, result.risks)
        if record.design.positive in result.risks:
            rivals = [each for each in record.methods if each.inputs == "clinical"]
            curves = {r.method: r.risks[record.design.positive] for r in (result, *rivals)}
            yield "decision-curve", partial(_decision_curves, curves)
    elif result in record.detailed:
        yield "scatter", partial(_scatter, np.array(result.scatter), record.design.target)
        yield "errors", partial(_errors, np.array(result.scatter), record.design.target)
    first = result.folds[0]
    if "kept" in first.details and len(first.trials) > 1:
        yield "search", partial(_search_path, first.trials)
    if "selected" in first.details and mean_image is not None:
        yield "selection", partial(_selected_features, result, mean_image)


def _caveat(record: EvaluationRecord, result: MethodResult) -> str:
    """Write what must stand on a plot itself, since a figure travels without its report."""
    parts = [caveat for caveat in result.caveats if caveat in (NOT_VALID, GIVEN_LOCATION)]
    if record.patients_estimated:
        parts.append("patients estimated")
    if record.cohort.simulated:
        parts.append("simulated scans")
    return capitalised("; ".join(parts))


def _svg(plot: Plot, caveat: str) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The reader's own fonts will draw them.
        figure = Figure((3.6, 3.4), layout="tight")
        plot(figure)
        if caveat:
            figure.suptitle(caveat, fontsize=8, color="#b42318", wrap=True)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _confusion(scores: Scores, classes: Sequence[str], figure: Figure) -> None:
    counts = np.array(scores.confusion)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    figure.set_size_inches(np.array([3.6, 3.4]) * max(1, len(classes) / 7))
    axes = figure.subplots()
    places = np.arange(len(classes))
    axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        share = shares[row, column]
        text = f"{count:.0f}\n{share:.0%}" if len(classes) < 6 else f"{count:.0f}"
        colour = "white" if share > 0.55 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
    names = [_shorten(name, 16) for name in classes]
    slant = 40 if sum(map(len, names)) > 28 else 0
    axes.set_xticks(places, names, rotation=slant, ha="right" if slant else "center")
    axes.set_yticks(places, names, rotation=0 if slant else 90, va="center")
    axes.set(xlabel="Predicted", ylabel="True", ylim=(len(classes) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _roc(result: MethodResult, scores: Scores, positive: str | None, figure: Figure) -> None:
    axes = _unit_square(figure, "1 − specificity", "Sensitivity")
    lines, names = [], []
    for name, rates in result.patient_roc.items():
        if positive in (None, name) and (auc := scores.classes[name].auc):
            [line] = axes.plot([0, *FALSE_POSITIVE_RATES], [0, *rates])
            by_scan = [0, *FALSE_POSITIVE_RATES], [0, *result.roc[name]]
            axes.plot(*by_scan, color=line.get_color(), linewidth=0.6, linestyle="--")
            lines.append(line)
            names.append(f"{_shorten(name, 22)} (AUC {auc.value:.2f})")
    if 0 < len(lines) <= len(_COLOURS):
        axes.legend(lines, names, loc="lower right")


def _calibration(risks: Mapping[str, RiskScores], figure: Figure) -> None:
    axes = _unit_square(figure, "Predicted risk", "Observed share")
    lines = [
        axes.plot(*np.transpose(each.observed), marker="o", markersize=4, clip_on=False)[0]
        for each in risks.values()
    ]
    if len(lines) <= len(_COLOURS):
        axes.legend(lines, [_shorten(name, 22) for name in risks], loc="upper left")


def _decision_curves(risks: Mapping[str, RiskScores], figure: Figure) -> None:
    """Plot each method's net benefit, beside those of acting for everyone and for no one."""
    axes, prevalence = figure.subplots(), next(iter(risks.values())).prevalence
    for name, each in risks.items():
        axes.plot(RISK_THRESHOLDS, each.net_benefit, label=_shorten(name, 26))
    everyone = prevalence - (1 - prevalence) * RISK_THRESHOLDS / (1 - RISK_THRESHOLDS)
    axes.plot(RISK_THRESHOLDS, everyone, color=_GREY, linewidth=1, label="Act for everyone")
    axes.axhline(0, color=_GREY, linestyle=":", linewidth=1, label="Act for no one")
    axes.set(xlabel="Risk threshold", ylabel="Net benefit", xlim=(0, 1))
    axes.set_ylim(-0.15 * prevalence, 1.4 * prevalence)
    axes.legend(loc="upper right")


def _scatter(pairs: np.ndarray, target: str, figure: Figure) -> None:
    axes, ends = figure.subplots(), [pairs.min(), pairs.max()]
    axes.plot(ends, ends, color=_GREY, linestyle=":", linewidth=1)
    axes.plot(*pairs.T, "o", markersize=3, alpha=0.6, markeredgewidth=0)
    axes.set(xlabel=f"True {_shorten(target, 30)}", ylabel=f"Predicted {_shorten(target, 30)}")


def _errors(pairs: np.ndarray, target: str, figure: Figure) -> None:
    """Plot each patient's error against their target, with the line that fits best."""
    axes, true, errors = figure.subplots(), pairs[:, 0], pairs[:, 1] - pairs[:, 0]
    axes.axhline(0, color=_GREY, linestyle=":", linewidth=1)
    axes.plot(true, errors, "o", markersize=3, alpha=0.6, markeredgewidth=0)
    if np.ptp(true):
        axes.plot(*np.polynomial.Polynomial.fit(true, errors, 1).linspace(2), linewidth=1)
    axes.set(xlabel=f"True {_shorten(target, 30)}", ylabel="Predicted less true")


def _search_path(trials: Sequence[Trial], figure: Figure) -> None:
    """Plot the error of each setting that a tabu search tried, by its turn and by its size."""
    figure.set_size_inches(7.2, 3)
    by_step, by_size = figure.subplots(1, 2, sharey=True)
    errors = 100 * np.array([trial.error for trial in trials])
    sizes = 100 * np.array([trial.size for trial in trials])
    chosen = np.lexsort((sizes, errors))[0]
    steps = np.arange(1, len(errors) + 1)
    by_step.step(steps, np.minimum.accumulate(errors), where="post", label="Best so far")
    for axes, x in ((by_step, steps), (by_size, sizes)):
        axes.scatter(x, errors, s=10, color=_GREY, label="Tried")
        axes.scatter(x[chosen], errors[chosen], s=40, color=_COLOURS[1], label="Chosen", zorder=3)
    by_step.set(xlabel="Settings tried", ylabel="Ranking error on the inner folds (%)")
    by_size.set(xlabel="Scans kept (%)")
    by_step.legend()


def _selected_features(result: MethodResult, mean_image: np.ndarray, figure: Figure) -> None:
    """Colour each pixel of the mean image by the share of the folds that selected it."""
    layout = result.folds[0].details["layout"]
    selected = np.concatenate([fold.details["selected"] for fold in result.folds]).astype(int)
    counts = np.bincount(selected, minlength=np.prod(layout)).reshape(layout)
    percentages = np.ma.masked_equal(100 * counts.max(axis=0) / len(result.folds), 0)
    figure.set_size_inches(4.2, 3.4)
    axes = figure.subplots()
    axes.imshow(mean_image, cmap="gray", extent=(0, 1, 1, 0))
    image = axes.imshow(
        percentages, cmap="autumn", vmin=0, vmax=100, extent=(0, 1, 1, 0), interpolation="nearest"
    )
    figure.colorbar(image, label="Folds that chose the feature (%)")
    axes.set_axis_off()


def _comparison(results: Sequence[MethodResult], figure: Figure) -> None:
    """Plot each method's scores per patient with their intervals, and its times."""
    figure.set_size_inches(11, 1 + 0.26 * len(results))
    rows, first = np.arange(len(results)), results[0].per_patient
    if isinstance(first, Scores):
        names = ("balanced_accuracy", "accuracy", "sensitivity", "specificity")
        titles, scale = {name: f"{METRIC_TITLES[name]} (%)" for name in names}, 100
        guess = 100 * first.chance
    else:
        titles, scale = {"mae": "Mean error", "rmse": "RMSE", "r2": "R²"}, 1
        guess = first.constant_mae
    *panels, training, testing = figure.subplots(1, len(titles) + 2, sharey=True)
    for axes, name in zip(panels, titles, strict=True):
        estimates = [getattr(result.per_patient, name) for result in results]
        value, low, high = scale * np.array([(e.value, e.low, e.high) for e in estimates]).T
        axes.hlines(rows, low, high, color=_COLOURS[0], linewidth=1)
        axes.plot(value, rows, "o", markersize=4)
        axes.set_xlabel(titles[name])
    panels[0].axvline(guess, color=_GREY, linestyle=":")
    training.barh(rows, [result.training_seconds for result in results], 0.6, color=_GREY)
    testing.barh(rows, [1000 * result.prediction_seconds for result in results], 0.6, color=_GREY)
    training.set_xlabel("Training (s a fold)")
    testing.set_xlabel("Test (ms a scan)")
    panels[0].set_yticks(rows, [_shorten(result.method, 60) for result in results])
    panels[0].set_ylim(len(results) - 0.5, -0.5)


def _suite_grid(suite: Suite, results: Sequence[MethodResult], figure: Figure) -> None:
    """Plot a line for each row of a suite, across its columns."""
    scores = {result.method: result.per_scan for result in results}
    figure.set_size_inches(11, 3.2)
    panels = figure.subplots(1, 4)
    for axes, name in zip(panels, ("recall", "precision", "f", "accuracy"), strict=True):
        for row in suite.rows:
            cells = {column: method for (own, column), method in suite.cells.items() if own == row}
            values = [100 * getattr(scores[method], name).value for method in cells.values()]
            axes.plot(list(cells), values, marker="o", markersize=4, label=row)
        axes.set(xlabel=suite.varies, ylabel=f"{METRIC_TITLES[name]} (%)")
        axes.tick_params("x", labelsize=8)
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _unit_square(figure: Figure, x_title: str, y_title: str) -> Axes:
    """Add axes that run from 0 to 1, with a dotted diagonal."""
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":", linewidth=1)
    ticks = [0, 0.25, 0.5, 0.75, 1]
    axes.set(xlabel=x_title, ylabel=y_title, xticks=ticks, yticks=ticks)
    axes.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    return axes


def _shorten(label: str, limit: int) -> str:
    """Cut a label to fit a plot, and replace the control characters that XML forbids."""
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= limit else label[: limit - 1] + "…"
