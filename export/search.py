"""Tries smaller versions of a model on validation data, and picks the best one within the user's budget."""

from typing import NamedTuple

from export import verify
from export.options import ExportOptions
from export.to_onnx.build import ExportedModel, build
from firmware_bridge import UserError
from runtime.console import print_table
from runtime.profiling.hardware import processor
from runtime.profiling.timing import time_interleaved
from train.compression.candidates import smaller_versions
from train.data import Split
from train.evaluation import Evaluation, evaluate
from train.models.fitted import FittedModel
from train.plots import log_axis, panels, png
from train.progress import track


class Candidate(NamedTuple):
    """One version of the model, with its accuracy and its costs."""

    exported: ExportedModel
    check: verify.Comparison
    kilobytes: float
    latency_us: float


def search(
    fitted: FittedModel, split: Split, options: ExportOptions, before: Evaluation
) -> tuple[ExportedModel, bytes]:
    """Return the winner and a plot. Under a limit on size or latency the most accurate wins, or else the smallest."""
    makers = track([lambda: fitted, *smaller_versions(fitted, split)], "Shrinking")
    files = [build(make(), split, options.target, options.precision, options.false_alarms) for make in makers]
    runners = {number: file.model.predict for number, file in enumerate(files)}
    times = time_interleaved(runners, before.windows.subsample(64).samples(), 1, 0.2)
    candidates = [
        Candidate(
            file, verify.compare(before, evaluate(file.model, before.windows)), len(file.content) / 1e3, time.p50_us
        )
        for file, time in zip(files, times.values(), strict=True)
    ]
    fitting = [each for each in candidates if _fits(each, options)]
    is_limited = options.max_kb is not None or options.max_latency_us is not None
    winner = min(fitting, key=lambda each: (each.check.loss if is_limited else 0, each.kilobytes), default=None)
    rows = []
    for number, each in enumerate(candidates):
        figures = (f"{value:.1f}" for value in (each.check.after, each.check.loss, each.kilobytes, each.latency_us))
        outcome = "chosen" if each is winner else "fits" if _fits(each, options) else ""
        rows.append([str(number), each.exported.model.card.compression or "whole", *figures, outcome])
    title = f"{fitted.card.describe()}: validation accuracy, and latency on one thread of {processor()}"
    print_table(title, ["", "Version", "Accuracy %", "Loss", "kB", "µs", ""], rows)
    if not winner:
        raise UserError("nothing was written: no version fits; raise --max-loss, --max-size or --max-latency")
    return winner.exported, _chart(candidates, winner, options, fitted)


def _fits(candidate: Candidate, options: ExportOptions) -> bool:
    limits = options.max_loss, options.max_kb, options.max_latency_us
    values = candidate.check.loss, candidate.kilobytes, candidate.latency_us
    return all(limit is None or value <= limit for value, limit in zip(values, limits, strict=True))


def _chart(candidates: list[Candidate], winner: Candidate, options: ExportOptions, fitted: FittedModel) -> bytes:
    figure, axes = panels(2, size=(5.0, 3.6))
    for panel, cost, label in zip(axes, ("kilobytes", "latency_us"), ("kB", f"µs on {processor()}"), strict=True):
        for number, each in enumerate(candidates):
            point = getattr(each, cost), each.check.after
            colour = "tab:red" if each is winner else "tab:blue" if _fits(each, options) else "silver"
            panel.plot(*point, "o", color=colour)
            panel.annotate(str(number), point, xytext=(4, 4), textcoords="offset points")
        panel.axhline(winner.check.before - options.max_loss, color="gray", linestyle=":")
        log_axis(panel)
        panel.set(xlabel=label, ylabel="validation accuracy, %")
    figure.suptitle(f"{fitted.card.describe()}\nred is chosen, blue fits, and the dotted line is the budget")
    return png(figure)
