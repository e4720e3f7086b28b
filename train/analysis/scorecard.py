"""Reports a `Scorecard` as tables, as JSON and as one HTML file."""

from pathlib import Path

import msgspec
import numpy as np

from firmware_bridge.text import printable
from runtime.console import print_table
from train.analysis.scoring import Scorecard
from train.progress import log
from train.reports import RESULTS, Table, render, write_report
from train.reports.plots import draw_confusion, draw_roc, panels, png

FIGURES = {
    "Accuracy": ("accuracy", ".1%"),
    "Hostile or not": ("hostile_accuracy", ".1%"),
    "Macro-F1": ("macro_f1", ".3f"),
    "Hostile AUC": ("hostile_auc", ".3f"),
}
ALARM_FIGURES = {
    "Incidents": ("incidents", ".0f"),
    "Caught": ("incidents_caught", ".0f"),
    "Median seconds to detect": ("seconds_to_detect", ".1f"),
    "False alarms": ("false_alarms", ".0f"),
    "Normal hours": ("normal_hours", ".2f"),
    "False alarms per hour": ("false_alarms_an_hour", ".2f"),
    "95% upper bound": ("false_alarms_an_hour_bound", ".1f"),
}


def publish(scores: Scorecard, as_json: bool, folder: Path | None) -> None:
    """Write the report into `folder`, by default a new one under reports/, and print the results."""
    title, tables, document = f"{Path(scores.file).name} on {scores.data}", _tables(scores), msgspec.json.encode(scores)
    pictures = {"Confusion matrix and ROC curves": _chart(scores)}
    values = {"model": scores.model, "notes": scores.notes, "tables": tables, "pictures": pictures}
    files = {RESULTS: document, "report.html": render("evaluation.html", title=title, **values)}
    folder = write_report(f"{Path(scores.file).stem}-on-{scores.data}", files, folder)
    if as_json:
        print(document.decode())
    else:
        print(printable(f"{title}: {scores.model}"), end="\n\n")
        for table in tables:
            print_table(*table)
    for note in scores.notes:
        (log if as_json else print)(printable(f"note: {note}"))
    log(f"Wrote report.html and {RESULTS} in {folder}")


def _tables(scores: Scorecard) -> list[Table]:
    confusion = scores.confusion
    counts = [[name, *map(str, row)] for name, row in zip(confusion.true, confusion.counts, strict=True)]
    classes = [
        [name, *(_shown(value, ".3f") for value in (each.precision, each.recall, each.f1, each.auc)), str(each.support)]
        for name, each in scores.classes.items()
        if each.support
    ]
    points = [
        [
            *(_shown(x, ".1%") for x in (each.false_alarm_rate, each.recall, each.precision)),
            str(each.false_windows),
            _shown(each.threshold, ".4f"),
        ]
        for each in scores.operating_points
    ]
    return [
        _one_row(f"{scores.windows:,} windows", FIGURES, scores.metrics),
        Table("Windows by their label and their verdict", ["Label", *confusion.predicted], counts),
        Table("Each class", ["Class", "Precision", "Recall", "F1", "ROC-AUC", "Windows"], classes),
        Table(
            "Hostile windows at fixed false-alarm rates",
            ["Normal windows flagged, at most", "Recall", "Precision", "False windows", "Least hostile probability"],
            points,
        ),
        _one_row("Alarms, by the file's own threshold", ALARM_FIGURES, scores.alarms),
    ]


def _one_row(title: str, columns: dict[str, tuple[str, str]], values: dict[str, float]) -> Table:
    cells = {name: format(values[key], style) for name, (key, style) in columns.items() if key in values}
    return Table(title, list(cells), [list(cells.values())])


def _shown(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _chart(scores: Scorecard) -> bytes:
    figure, (left, right) = panels(2, size=(4.5, 4.0))
    draw_confusion(left, np.array(scores.confusion.counts), scores.confusion.true, scores.confusion.predicted)
    draw_roc(right, scores.classes)
    return png(figure)
