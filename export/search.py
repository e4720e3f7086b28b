"""Tries smaller versions of a model on validation data, and picks the best one within the user's budget."""

import math
from pathlib import Path
from typing import NamedTuple

from export.c.library import Footprint
from export.c.samples import as_stored
from export.options import ExportOptions
from export.targets import TARGETS
from export.to_onnx.build import ExportedModel, build, with_settings
from export.verify import Comparison, Performance, compare, measure_performance, overrun
from firmware_bridge import UserError
from runtime import Model
from runtime.console import print_table
from runtime.engines import start_default_engine
from runtime.model_file import ModelFile
from runtime.profiling.hardware import processor
from runtime.profiling.timing import time_interleaved
from train.compression.candidates import smaller_versions
from train.data import Split
from train.models.fitted import FittedModel
from train.progress import track
from train.reports.plots import log_axis, panels, png


class Candidate(NamedTuple):
    """One version of the model, with its accuracy and its costs."""

    exported: ExportedModel
    performance: Performance
    comparison: Comparison
    kilobytes: float
    latency_us: float
    footprint: Footprint | None
    fault: str | None  # Why it does not fit the budget.


def search(
    fitted: FittedModel, split: Split, options: ExportOptions, before: Performance
) -> tuple[ExportedModel, Performance, bytes]:
    """Return the winner, its performance and a plot.

    Under a limit on size, latency or RAM the most accurate version that fits wins, and otherwise the smallest.
    """
    makers = [lambda: fitted, *smaller_versions(fitted, split)]
    if missing := [name for name in fitted.card.classes if name not in before.answers.recall]:
        raise UserError(f"no {missing[0]!r} window is held out to check smaller versions on; record more of it")
    settings = options.target, options.precision, options.false_alarms
    files = [build(make(), split, *settings) for make in track(makers, "Shrinking")]
    runners = {number: _on_default_engine(file).predict for number, file in enumerate(files)}
    times = time_interleaved(runners, before.answers.windows.subsample(64).samples(), 1, 0.2)
    candidates = [_judge(file, times[number].p50_us, split, options, before) for number, file in enumerate(files)]
    fitting = [each for each in candidates if not each.fault]
    winner = min(
        fitting,
        key=lambda each: (each.comparison.accuracy.loss if options.is_limited else 0, each.kilobytes),
        default=None,
    )
    rows = [[str(number), *_row(each, each is winner)] for number, each in enumerate(candidates)]
    title = f"{fitted.card.describe()}: validation results, and latency on one thread of {processor()}"
    costs = ["kB", "µs", *(["RAM kB", "Flash kB"] if candidates[0].footprint else [])]
    print_table(title, ["", "Version", "Alarms", "Worst class's loss", "Accuracy %", "Loss", *costs, ""], rows)
    if not winner:
        raise UserError(
            "nothing was written: no version fits; raise --max-loss, --max-size, --max-latency or --max-ram"
        )
    return winner.exported, winner.performance, _chart(candidates, winner, options, fitted)


def _on_default_engine(exported: ExportedModel) -> Model:
    """Open a version as the user will, so that its latency is the one that they get."""
    card = exported.model.card
    return Model(card, start_default_engine("cpu", ModelFile(Path(card.model), exported.content, card), 1), card.model)


def _judge(
    file: ExportedModel, latency_us: float, split: Split, options: ExportOptions, before: Performance
) -> Candidate:
    measure = TARGETS[options.target].footprint
    max_ram = math.inf if options.max_ram_kb is None else 1e3 * options.max_ram_kb
    footprint = measure(file.content, file.model.card) if measure else None
    if measure and footprint and footprint.ram > max_ram:
        file = with_settings(file, window_bits=16)
        footprint = measure(file.content, file.model.card)
    card, kilobytes = file.model.card, len(file.content) / 1e3
    after = measure_performance(card, lambda windows: file.model.predict(as_stored(windows, card)), split)
    # The whole model is held to the same rule as in an export without a search.
    fault = overrun(before, after, options.max_loss, allow_chance=not card.compression) and "loses too much"
    if options.max_kb is not None and kilobytes > options.max_kb:
        fault = fault or "too large"
    if options.max_latency_us is not None and latency_us > options.max_latency_us:
        fault = fault or "too slow"
    if footprint and footprint.ram > max_ram:
        fault = "too much RAM"
    return Candidate(file, after, compare(before.answers, after.answers), kilobytes, latency_us, footprint, fault)


def _row(candidate: Candidate, is_winner: bool) -> list[str]:
    accuracy, after, card = candidate.comparison.accuracy, candidate.performance, candidate.exported.model.card
    worst, change = max(candidate.comparison.recall.items(), key=lambda item: item[1].loss)
    return [
        (card.compression or "whole") + (", with a 16-bit window" if card.window_bits == 16 else ""),
        f"{after.caught} of {after.incidents}",
        f"{change.loss:.1f} ({worst})",
        *(f"{value:.1f}" for value in (accuracy.after, accuracy.loss, candidate.kilobytes, candidate.latency_us)),
        *(f"{size / 1e3:.1f}" for size in candidate.footprint or ()),
        "chosen" if is_winner else candidate.fault or "fits",
    ]


def _chart(candidates: list[Candidate], winner: Candidate, options: ExportOptions, fitted: FittedModel) -> bytes:
    figure, axes = panels(2, size=(5.0, 3.6))
    for panel, cost, label in zip(axes, ("kilobytes", "latency_us"), ("kB", f"µs on {processor()}"), strict=True):
        for number, each in enumerate(candidates):
            point = getattr(each, cost), each.comparison.accuracy.after
            colour = "tab:red" if each is winner else "silver" if each.fault else "tab:blue"
            panel.plot(*point, "o", color=colour)
            panel.annotate(str(number), point, xytext=(4, 4), textcoords="offset points")
        panel.axhline(winner.comparison.accuracy.before - options.max_loss, color="gray", linestyle=":")
        log_axis(panel)
        panel.set(xlabel=label, ylabel="validation accuracy, %")
    figure.suptitle(
        f"{fitted.card.describe()}\nred is chosen, blue fits, and the dotted line is the budget for accuracy"
    )
    return png(figure)
