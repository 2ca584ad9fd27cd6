"""One style for every plot, and plots as SVG."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")

# Okabe and Ito's colours, which colour-blind readers tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933"]
GREY = "#8a929c"

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text: editable, and shown in any script
    "svg.hashsalt": "braincad",  # the same ids in every run
    "text.parse_math": False,  # a label may hold dollar signs
}


def as_svg(
    draw: Callable[Concatenate[Figure, Arguments], None],
) -> Callable[Concatenate[str, Arguments], str]:
    """Make `draw(figure, ...)` a function `(caveat, ...)` that returns SVG.

    The caveat is written on the plot, since a figure travels without its report.
    """

    @wraps(draw)
    def plot(caveat: str, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw them
            figure = Figure((3.6, 3.4), layout="tight")
            draw(figure, *args, **kwargs)
            if caveat:
                figure.suptitle(caveat, fontsize=8, color="#b42318", wrap=True)
            svg = io.StringIO()
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return svg.getvalue()

    return plot


def short(label: str, most: int = 22) -> str:
    """A label that fits a plot, without the control characters that XML forbids."""
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= most else label[: most - 1] + "…"
