"""Draws the report's charts as PNG."""

import numpy as np

from runtime.events import UNFAMILIAR
from train.benchmark.experiment import Result
from train.benchmark.report.summary import Row
from train.data import Dataset, make_windows
from train.models import card_name
from train.reports.plots import draw_confusion, draw_roc, log_axis, panels, png


def example_traces(data: Dataset, window: int) -> bytes:
    """Plot one window of each class, on one axis, so that their levels can be compared."""
    windows = make_windows(data, data.spans(), window)
    labels = np.unique(windows.labels)
    figure, axes = panels(len(labels), size=(3.0, 2.2))
    for panel, label in zip(axes, labels, strict=True):
        panel.sharey(axes[0])
        of_class = windows[windows.labels == label]
        panel.plot(np.arange(window) / data.rate_hz, of_class[len(of_class) // 2 :][:1].samples()[0], linewidth=0.5)
        panel.set(title=data.classes[label], xlabel="seconds", ylabel=data.unit or "no stated unit")
    return png(figure)


def confusion_matrices(results: list[Result]) -> bytes:
    """Plot each result's confusion matrix, shaded by the share of the true class."""
    figure, axes = panels(len(results), size=(3.0, 3.0))
    for panel, result in zip(axes, results, strict=True):
        names = list(result.classes)
        draw_confusion(panel, np.array(result.confusion), names, [*names, UNFAMILIAR])
        panel.set(title=card_name(result.experiment.model))
    return png(figure)


def roc_curves(results: list[Result]) -> bytes:
    """Plot each result's ROC curves, one per class."""
    figure, axes = panels(len(results))
    for panel, result in zip(axes, results, strict=True):
        draw_roc(panel, result.classes)
        panel.set(title=card_name(result.experiment.model))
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
