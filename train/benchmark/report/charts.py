"""The report's pictures."""

import numpy as np

from train.benchmark.experiment import Result
from train.benchmark.report.summary import Row
from train.data.dataset import Dataset, make_windows
from train.evaluation.metrics import ROC_POINTS
from train.plots import log_axis, panels, png


def example_traces(data: Dataset, window: int) -> bytes:
    windows = make_windows(data, data.spans(), window)
    labels = np.unique(windows.labels)
    figure, axes = panels(len(labels), size=(3.0, 2.2))
    for panel, label in zip(axes, labels, strict=True):
        of_class = windows[windows.labels == label]
        panel.plot(np.arange(window) / data.rate_hz, of_class[len(of_class) // 2 :][:1].samples()[0], linewidth=0.5)
        panel.set(title=data.classes[label], xlabel="seconds", ylabel=data.unit or "no stated unit")
    return png(figure)


def confusion_matrices(results: list[Result]) -> bytes:
    figure, axes = panels(len(results), size=(3.0, 3.0))
    for panel, result in zip(axes, results, strict=True):
        counts, names = np.array(result.confusion), list(result.classes)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            panel.text(
                column, row, str(count), ha="center", va="center", color="w" if shares[row, column] > 0.5 else "k"
            )
        panel.set_xticks(range(len(names)), names, rotation=35, ha="right")
        panel.set_yticks(range(len(names)), names)
        panel.set(title=result.experiment.model, xlabel="predicted", ylabel="true")
    return png(figure)


def roc_curves(results: list[Result]) -> bytes:
    figure, axes = panels(len(results))
    for panel, result in zip(axes, results, strict=True):
        ranked = {name: scores for name, scores in result.classes.items() if scores.roc}
        lines = [panel.plot(ROC_POINTS, scores.roc, linewidth=1.2)[0] for scores in ranked.values()]
        panel.legend(
            lines, [f"{name} {scores.auc:.3f}" for name, scores in ranked.items()], fontsize=7, loc="lower right"
        )
        panel.set(
            title=result.experiment.model, xlabel="false positive rate", ylabel="true positive rate", ylim=(0, 1.02)
        )
    return png(figure)


def training_curves(results: list[Result]) -> bytes:
    figure, axes = panels(2, size=(6.0, 3.0))
    for column, (panel, name) in enumerate(zip(axes, ("training loss", "validation accuracy"), strict=True)):
        for result in results:
            panel.plot(
                range(1, len(result.curve) + 1), np.array(result.curve)[:, column], ".-", label=result.experiment.model
            )
        panel.set(xlabel="epoch", ylabel=name)
        panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes[0].legend()
    return png(figure)


def accuracy_against_latency(rows: list[Row]) -> bytes:
    figure, (panel,) = panels(1, size=(8.0, 3.6))
    for row in rows:
        point = row.seeds["latency_us"].mean, 100 * row.seeds["accuracy"].mean
        panel.errorbar(*point, 100 * (row.seeds["accuracy"].deviation or 0), fmt="o", label=row.model)
    log_axis(panel)
    panel.set(xlabel="µs for one window, before export", ylabel="test accuracy, %")
    figure.legend(loc="outside right upper")
    return png(figure)
