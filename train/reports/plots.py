"""Draws Matplotlib figures as PNG bytes."""

import io
import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from train.evaluation.metrics import ROC_POINTS, ClassScores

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
    low, high = axes.get_xlim()
    axes.set_xlim(low / 2, high * 2)  # Even a narrow range then has two numbers.
    axes.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.xaxis.set_minor_formatter("")


def draw_confusion(panel: Axes, counts: NDArray, true: list[str], predicted: list[str]) -> None:
    """Draw `counts` [true, predicted], shaded by their share of the true class."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        panel.text(column, row, str(count), ha="center", va="center", color=colour)
    panel.set_xticks(range(counts.shape[1]), predicted[: counts.shape[1]], rotation=35, ha="right")
    panel.set_yticks(range(len(true)), true)
    panel.set(xlabel="predicted", ylabel="true")


def draw_roc(panel: Axes, classes: dict[str, ClassScores]) -> None:
    """Draw each class's ROC curve against the rest."""
    ranked = {name: scores for name, scores in classes.items() if scores.roc}
    lines = [panel.plot([0, *ROC_POINTS], [0, *scores.roc], linewidth=1.2)[0] for scores in ranked.values()]
    labels = [f"{name}, AUC {scores.auc:.3f}" for name, scores in ranked.items()]
    panel.legend(lines, labels, fontsize=7, loc="lower right")
    panel.set(xlabel="false positive rate", ylabel="true positive rate")


def png(figure: Figure) -> bytes:
    """Render `figure` as PNG."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
