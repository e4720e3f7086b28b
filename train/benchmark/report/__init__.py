"""The benchmark's results in the terminal, and as JSON, CSV and one HTML file."""

import base64
import csv
import io
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec

from firmware_bridge.errors import UserError
from firmware_bridge.files import safe_name
from runtime.atomic import write_atomic
from runtime.console import print_table
from train.benchmark import published
from train.benchmark.experiment import Result
from train.benchmark.protocols import REGIMES
from train.benchmark.report import charts, tables
from train.benchmark.report.summary import Row, best_of, summarise
from train.data.dataset import Dataset
from train.data.sources import chase
from train.progress import log

REPORTS = Path("reports")


def publish(data: Dataset, results: list[Result], folder: Path | None = None) -> None:
    skipped = list(dict.fromkeys(result.skipped for result in results if result.skipped))
    if not any(result.classes for result in results):
        raise UserError(skipped[0])
    for reason in skipped:
        log(f"Some cells were skipped: {reason}")
    rows, on_chase, experiment = summarise(results), data.name == chase.NAME, results[0].experiment
    name = data.name + " (simulated)" * (data.simulated and data.name != "simulated")
    folder = folder or REPORTS / (
        safe_name(name) + "-as-published" * experiment.as_published + "-quick" * bool(experiment.max_windows)
    )
    document = {"data": name, "digest": data.digest, "simulated": data.simulated, "rows": rows, "cells": results}
    write_atomic(folder / "results.json", msgspec.json.encode(document))
    write_atomic(folder / "results.csv", _csv(name, rows).encode("utf-8-sig"))  # the mark tells Excel the encoding
    write_atomic(folder / "report.html", _html(data, name, rows, results, skipped).encode())
    for table in (
        *tables.accuracy_tables(rows, on_chase, True),
        tables.cost_table(rows, on_chase),
        tables.alarm_table(rows),
    ):
        print_table(f"{name}: {table.title}", table.header, table.rows)
    print(f"Wrote report.html, results.json and results.csv in {folder}")


def _csv(name: str, rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        [
            "data",
            "regime",
            "device",
            "model",
            "figure",
            "mean",
            "deviation",
            "fold_mean",
            "fold_deviation",
            "best_seed",
            "best",
        ]
    )
    for row in rows:
        names = [_inert(each) for each in (name, row.regime, row.device or "", row.model)]
        for figure, spread in row.seeds.items():
            folds = msgspec.structs.astuple(row.folds[figure]) if figure in row.folds else (None, None)
            writer.writerow(
                [*names, _inert(figure), spread.mean, spread.deviation, *folds, row.best_seed, row.best.get(figure)]
            )
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _html(data: Dataset, name: str, rows: list[Row], results: list[Result], skipped: list[str]) -> str:
    on_chase, experiment = data.name == chase.NAME, results[0].experiment
    turns = list(dict.fromkeys((each.experiment.regime, each.experiment.device) for each in results if each.classes))
    shown = [turn for turn in turns if turn[0] == "cross" or (on_chase and turn == ("single", "router"))] or turns[:1]
    details = []
    for regime, device in shown:
        here = [each for each in results if (each.experiment.regime, each.experiment.device) == (regime, device)]
        models = dict.fromkeys(each.experiment.model for each in here)
        best = [
            found for model in models if (found := best_of([each for each in here if each.experiment.model == model]))
        ]
        pictures = {
            "Confusion matrices": charts.confusion_matrices(best),
            "ROC curves, with AUC": charts.roc_curves(best),
        }
        if networks := [each for each in best if each.curve]:
            pictures["Training curves"] = charts.training_curves(networks)
        title = REGIMES[regime] + (f": {device}" if device else "")
        details.append((title, [tables.class_table(each, on_chase) for each in best], pictures))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.from_string(files("train.benchmark.report").joinpath("report.html").read_text("utf-8")).render(
        name=name,
        data=data,
        experiment=experiment,
        seeds=sorted({each.experiment.seed for each in results}),
        folds=max(each.experiment.folds for each in results),
        machines=sorted({each.machine for each in results if each.machine}),
        tables=[
            *tables.accuracy_tables(rows, on_chase, False),
            tables.cost_table(rows, on_chase),
            tables.alarm_table(rows),
        ],
        differences=(published.OWN_PROTOCOL * (not experiment.as_published) + published.EVERY_PROTOCOL) * on_chase,
        skipped=skipped,
        traces=charts.example_traces(data, experiment.window),
        trade_off=charts.accuracy_against_latency([row for row in tables.headline(rows) if row.seeds]),
        details=details,
    )
