"""The plots of one method."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from braincad.methods.method import Account
from braincad.report.plotting import COLOURS, GREY, as_svg, short
from braincad.results.evaluation import MethodResult
from braincad.validation.curves import FALSE_POSITIVE_RATES


@as_svg
def confusion_plot(figure: Figure, result: MethodResult, classes: Sequence[str]) -> None:
    counts = np.array(result.per_scan.confusion)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    figure.set_size_inches(np.array([3.6, 3.4]) * max(1, len(classes) / 7))
    axes = figure.subplots()
    places = np.arange(len(classes))
    axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        text = f"{count:.0f}" + f"\n{shares[row, column]:.0%}" * (len(classes) < 6)
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
    names = [short(name, 16) for name in classes]
    slant = 40 if sum(map(len, names)) > 28 else 0
    axes.set_xticks(places, names, rotation=slant, ha="right" if slant else "center")
    axes.set_yticks(places, names, rotation=0 if slant else 90, va="center")
    axes.set(xlabel="Predicted", ylabel="True", ylim=(len(classes) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


@as_svg
def roc_plot(figure: Figure, result: MethodResult, positive: str | None) -> None:
    axes = _unit_square(figure, "1 − specificity", "Sensitivity")
    lines, names = [], []
    for name, rates in result.roc.items():
        if positive in (None, name) and (auc := result.per_scan.classes[name].auc):
            lines += axes.plot([0, *FALSE_POSITIVE_RATES], [0, *rates])
            names.append(f"{short(name)} (AUC {auc.value:.2f})")
    if 0 < len(lines) <= len(COLOURS):
        axes.legend(lines, names, loc="lower right")


@as_svg
def calibration_plot(figure: Figure, result: MethodResult) -> None:
    axes = _unit_square(figure, "Probability of the predicted class", "Share that were right")
    axes.plot(*np.transpose(result.calibration), marker="o", markersize=4, clip_on=False)


@as_svg
def search_plot(figure: Figure, account: Account) -> None:
    figure.set_size_inches(7.2, 3)
    by_step, by_size = figure.subplots(1, 2, sharey=True)
    errors = 100 * np.array([trial.error for trial in account.trials])
    sizes = 100 * np.array([trial.size for trial in account.trials])
    chosen = np.lexsort((sizes, errors))[0]
    steps = np.arange(1, len(errors) + 1)
    by_step.step(steps, np.minimum.accumulate(errors), where="post", label="Best so far")
    for axes, places in ((by_step, steps), (by_size, sizes)):
        axes.scatter(places, errors, s=10, color=GREY, label="Tried")
        axes.scatter(
            places[chosen], errors[chosen], s=40, color=COLOURS[1], label="Chosen", zorder=3
        )
    by_step.set(xlabel="Settings tried", ylabel="Ranking error on the inner folds (%)")
    by_size.set(xlabel="Scans kept (%)")
    by_step.legend()


@as_svg
def selection_plot(figure: Figure, mean: np.ndarray, shares: np.ndarray) -> None:
    """`shares` is, for each pixel, the share of folds that chose it."""
    figure.set_size_inches(4.2, 3.4)
    axes = figure.subplots()
    axes.imshow(mean, cmap="gray", extent=(0, 1, 1, 0))
    chosen = np.ma.masked_equal(100 * shares, 0)
    image = axes.imshow(
        chosen, cmap="autumn", vmin=0, vmax=100, extent=(0, 1, 1, 0), interpolation="nearest"
    )
    figure.colorbar(image, label="Folds that chose the feature (%)")
    axes.set_axis_off()


def _unit_square(figure: Figure, x: str, y: str) -> Axes:
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    ticks = [0, 0.25, 0.5, 0.75, 1]
    axes.set(xlabel=x, ylabel=y, xlim=(-0.01, 1), ylim=(0, 1.01), xticks=ticks, yticks=ticks)
    return axes
