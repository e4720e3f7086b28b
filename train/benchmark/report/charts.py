"""Draws the report's charts as PNG."""

import numpy as np

from runtime.events import UNFAMILIAR
from train.benchmark.experiment import Result
from train.benchmark.report.summary import Row
from train.data import Dataset, make_windows
from train.evaluation.metrics import ROC_POINTS
from train.plots import log_axis, panels, png


def example_traces(data: Dataset, window: int) -> bytes:
    """Plot one window of each class."""
    windows = make_windows(data, data.spans(), window)
    labels = np.unique(windows.labels)
    figure, axes = panels(len(labels), size=(3.0, 2.2))
    for panel, label in zip(axes, labels, strict=True):
        of_class = windows[windows.labels == label]
        panel.plot(np.arange(window) / data.rate_hz, of_class[len(of_class) // 2 :][:1].samples()[0], linewidth=0.5)
        panel.set(title=data.classes[label], xlabel="seconds", ylabel=data.unit or "no stated unit")
    return png(figure)


def confusion_matrices(results: list[Result]) -> bytes:
    """Plot each result's confusion matrix, shaded by the share of the true class."""
    figure, axes = panels(len(results), size=(3.0, 3.0))
    for panel, result in zip(axes, results, strict=True):
        counts, names = np.array(result.confusion), list(result.classes)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            panel.text(column, row, str(count), ha="center", va="center", color=colour)
        panel.set_xticks(range(counts.shape[1]), [*names, UNFAMILIAR][: counts.shape[1]], rotation=35, ha="right")
        panel.set_yticks(range(len(names)), names)
        panel.set(title=result.experiment.model, xlabel="predicted", ylabel="true")
    return png(figure)


def roc_curves(results: list[Result]) -> bytes:
    """Plot each result's ROC curves, one per class."""
    figure, axes = panels(len(results))
    for panel, result in zip(axes, results, strict=True):
        ranked = {name: scores for name, scores in result.classes.items() if scores.roc}
        lines = [panel.plot(ROC_POINTS, scores.roc, linewidth=1.2)[0] for scores in ranked.values()]
        labels = [f"{name}, AUC {scores.auc:.3f}" for name, scores in ranked.items()]
        panel.legend(lines, labels, fontsize=7, loc="lower right")
        panel.set(title=result.experiment.model, xlabel="false positive rate", ylabel="true positive rate")
    return png(figure)


def training_curves(results: list[Result]) -> bytes:
    """Plot the training loss and the validation accuracy by epoch."""
    figure, axes = panels(2, size=(6.0, 3.0))
    for column, (panel, name) in enumerate(zip(axes, ("training loss", "validation accuracy"), strict=True)):
        for result in results:
            epochs = range(1, len(result.curve) + 1)
            panel.plot(epochs, np.array(result.curve)[:, column], ".-", label=result.experiment.model)
        panel.set(xlabel="epoch", ylabel=name)
        panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes[0].legend()
    return png(figure)


def accuracy_against_latency(rows: list[Row]) -> bytes:
    """Plot each model's test accuracy against its time for one window."""
    figure, (panel,) = panels(1, size=(8.0, 3.6))
    for row in rows:
        point = row.seeds["latency_us"].mean, 100 * row.seeds["accuracy"].mean
        panel.errorbar(*point, 100 * (row.seeds["accuracy"].std or 0), fmt="o", label=row.model)
    log_axis(panel)
    panel.set(xlabel="µs for one window, before export", ylabel="test accuracy, %")
    figure.legend(loc="outside right upper")
    return png(figure)
