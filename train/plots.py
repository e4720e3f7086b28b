"""Draws Matplotlib figures as PNG bytes."""

import io
import math

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Labels are the user's text, so a dollar sign must not start a formula.
matplotlib.rc("text", parse_math=False)
matplotlib.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})


def panels(count: int, columns: int = 4, size: tuple[float, float] = (3.0, 2.7)) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of `count` axes, each `size` inches large."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def log_axis(axes: Axes) -> None:
    """Make the x axis logarithmic, with plain numbers, since the usual powers of ten are formulas."""
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_formatter("")


def png(figure: Figure) -> bytes:
    """Render `figure` as PNG."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
