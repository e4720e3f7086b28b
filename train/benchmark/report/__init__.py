"""Reports the benchmark's results in the terminal, and as JSON, CSV and one HTML file."""

import csv
import io
from pathlib import Path

import msgspec

from firmware_bridge import UserError
from firmware_bridge.text import printable
from runtime.console import print_table
from train.benchmark import published
from train.benchmark.experiment import Result
from train.benchmark.protocols import REGIMES
from train.benchmark.report import charts, tables
from train.benchmark.report.summary import Row, best_of, summarise
from train.data import Dataset
from train.data.sources import chase
from train.progress import log
from train.reports import render, write_report

CSV_HEADER = "data regime device model figure mean deviation fold_mean fold_deviation best_seed best"


def publish(data: Dataset, results: list[Result], folder: Path | None = None) -> None:
    """Write the three files into `folder`, by default a new one under reports/, and print the main tables."""
    skipped = list(dict.fromkeys(result.skipped for result in results if result.skipped))
    if not any(result.classes for result in results):
        raise UserError(skipped[0])
    for reason in skipped:
        log(f"Some experiments were skipped: {reason}")
    rows, on_chase, experiment = summarise(results), data.name == chase.NAME, results[0].experiment
    name = f"{data.name} (simulated)" if data.simulated and data.name != "simulated" else data.name
    variants = {"-as-published": experiment.as_published, "-quick": experiment.max_windows}
    document = {"data": name, "digest": data.digest, "simulated": data.simulated, "rows": rows, "cells": results}
    files = {
        "results.json": msgspec.json.encode(document),
        "results.csv": _csv(name, rows).encode("utf-8-sig"),  # The BOM tells Excel the encoding.
        "report.html": _html(data, name, rows, results, skipped),
    }
    folder = write_report("".join([name, *(suffix for suffix in variants if variants[suffix])]), files, folder)
    for table in tables.result_tables(rows, on_chase, brief=True):
        print_table(f"{name}: {table.title}", table.header, table.rows)
    print(printable(f"Wrote report.html, results.json and results.csv in {folder}"))


def _csv(name: str, rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(CSV_HEADER.split())
    for row in rows:
        names = [_inert(each) for each in (name, row.regime, row.device or "", row.model)]
        for metric, value in row.seeds.items():
            folds = msgspec.structs.astuple(row.folds[metric]) if metric in row.folds else (None, None)
            best = row.best_seed, row.best.get(metric)
            writer.writerow([*names, _inert(metric), value.mean, value.std, *folds, *best])
    return text.getvalue()


def _inert(text: str) -> str:
    """Quote text that starts like a formula, which a spreadsheet would run."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _html(data: Dataset, name: str, rows: list[Row], results: list[Result], skipped: list[str]) -> bytes:
    on_chase, experiment = data.name == chase.NAME, results[0].experiment
    settings = list(dict.fromkeys((each.experiment.regime, each.experiment.device) for each in results if each.classes))
    shown = [each for each in settings if each == ("cross", None) or (on_chase and each == ("single", "router"))]
    details = []
    for regime, device in shown or settings[:1]:
        best = _best_seeds(results, regime, device)
        pictures = {"Confusion matrices": charts.confusion_matrices(best), "ROC curves": charts.roc_curves(best)}
        if networks := [each for each in best if each.curve]:
            pictures["Training curves"] = charts.training_curves(networks)
        title = (
            REGIMES[regime] + (f": {device}" if device else "") + ": each model's best seed (the paper's Tables 4 to 6)"
        )
        details.append((title, [tables.class_table(each, on_chase) for each in best], pictures))
    if left_out := _left_out_matrices(results):
        details.append((f"{REGIMES['lodo']}: each model's best seed", [], left_out))
    ranked = [row for row in tables.headline(rows) if "accuracy" in row.seeds]
    own_protocol = () if experiment.as_published else published.OWN_PROTOCOL
    return render(
        "benchmark.html",
        title=f"powerrt benchmark: {name}",
        data=data,
        experiment=experiment,
        seeds=sorted({each.experiment.seed for each in results}),
        folds=max(each.experiment.folds for each in results),
        machines=sorted({each.machine for each in results if each.machine}),
        tables=tables.result_tables(rows, on_chase, brief=False),
        differences=(*own_protocol, *published.EVERY_PROTOCOL) if on_chase else (),
        skipped=skipped,
        traces=charts.example_traces(data, experiment.window or data.default_window),
        trade_off=ranked and charts.accuracy_against_latency(ranked),
        details=details,
    )


def _best_seeds(results: list[Result], regime: str, device: str | None) -> list[Result]:
    here = [each for each in results if (each.experiment.regime, each.experiment.device) == (regime, device)]
    models = dict.fromkeys(each.experiment.model for each in here)
    return list(filter(None, (best_of([each for each in here if each.experiment.model == model]) for model in models)))


def _left_out_matrices(results: list[Result]) -> dict[str, bytes]:
    left_out = [each.experiment.device for each in results if each.experiment.regime == "lodo" and each.classes]
    best = {device: _best_seeds(results, "lodo", device) for device in left_out}
    title = "Confusion matrices on {}, which was left out"
    return {title.format(device): charts.confusion_matrices(seeds) for device, seeds in best.items()}
