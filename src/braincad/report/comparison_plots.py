"""The plots that set methods side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from braincad.methods.suites import Suite
from braincad.report.plotting import COLOURS, GREY, as_svg, short
from braincad.report.tables import MEASURES
from braincad.results.evaluation import MethodResult


@as_svg
def comparison_plot(figure: Figure, results: Sequence[MethodResult]) -> None:
    """Each method's scores with their intervals, and its times."""
    figure.set_size_inches(11, 1 + 0.26 * len(results))
    *scores, training, testing = figure.subplots(1, 6, sharey=True)
    rows = np.arange(len(results))
    names = ("balanced_accuracy", "accuracy", "sensitivity", "specificity")
    for axes, name in zip(scores, names, strict=True):
        estimates = [getattr(result.per_scan, name) for result in results]
        value, low, high = 100 * np.array([(e.value, e.low, e.high) for e in estimates]).T
        axes.hlines(rows, low, high, color=COLOURS[0], linewidth=1)
        axes.plot(value, rows, "o", markersize=4)
        axes.set_xlabel(f"{MEASURES[name]} (%)")
    scores[0].axvline(100 * results[0].per_scan.chance, color=GREY, linestyle=":")
    training.barh(rows, [result.training_seconds for result in results], 0.6, color=GREY)
    testing.barh(rows, [1000 * result.prediction_seconds for result in results], 0.6, color=GREY)
    training.set_xlabel("Training (s a fold)")
    testing.set_xlabel("Test (ms a scan)")
    scores[0].set_yticks(rows, [short(result.method, 60) for result in results])
    scores[0].set_ylim(len(results) - 0.5, -0.5)


@as_svg
def grid_plot(figure: Figure, suite: Suite, results: Mapping[str, MethodResult]) -> None:
    """A line for each row of a suite, across its columns."""
    figure.set_size_inches(11, 3.2)
    panels = figure.subplots(1, 4)
    for axes, name in zip(panels, ("recall", "precision", "f", "accuracy"), strict=True):
        for row in suite.rows:
            cells = {column: method for (own, column), method in suite.cells.items() if own == row}
            values = [100 * getattr(results[m].per_scan, name).value for m in cells.values()]
            axes.plot(list(cells), values, marker="o", markersize=4, label=row)
        axes.set(xlabel=suite.varies, ylabel=f"{MEASURES[name]} (%)")
        axes.tick_params("x", labelsize=8)
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
