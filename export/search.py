"""Tries smaller versions of a model on validation data, and picks the best one within the user's budget."""

import math
from typing import NamedTuple

from export import verify
from export.options import ExportOptions
from export.to_onnx.build import ExportedModel, build
from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats
from runtime.console import print_table
from runtime.profiling.hardware import processor
from runtime.profiling.timing import time_interleaved
from train.compression.candidates import smaller_versions
from train.data.dataset import Windows
from train.data.splits import Split
from train.models.fitted import FittedModel
from train.plots import log_axis, panels, png
from train.progress import track


class Candidate(NamedTuple):
    exported: ExportedModel
    check: verify.Comparison
    kilobytes: float
    latency_us: float


def search(
    fitted: FittedModel, split: Split, options: ExportOptions, validation: Windows, before: Floats
) -> tuple[ExportedModel, bytes]:
    """The winner and a plot. Under a limit on size or latency the most accurate wins, and otherwise the smallest."""
    makers = [lambda: fitted, *smaller_versions(fitted, split)]
    files = [
        build(make(), split, options.target, options.precision, options.false_alarms)
        for make in track(makers, "Shrinking")
    ]
    times = time_interleaved(
        dict(enumerate(exported.model.predict for exported in files)), validation.subsample(64).samples(), 1, 0.2
    )
    candidates = [
        Candidate(
            exported,
            verify.compare(validation, before, exported.predict(validation)),
            len(exported.content) / 1e3,
            time.p50_us,
        )
        for exported, time in zip(files, times.values(), strict=True)
    ]
    fitting = [each for each in candidates if _fits(each, options)]
    limited = options.max_kb is not None or options.max_latency_us is not None
    winner = min(fitting, key=lambda each: (each.check.loss * limited, each.kilobytes), default=None)
    rows = [
        [
            str(number),
            each.exported.model.card.compression or "whole",
            *(f"{value:.1f}" for value in (each.check.after, each.check.loss, each.kilobytes, each.latency_us)),
            "chosen" if each is winner else "fits" * _fits(each, options),
        ]
        for number, each in enumerate(candidates)
    ]
    title = f"{fitted.card.describe()}: validation accuracy, and latency on one thread of {processor()}"
    print_table(title, ["", "Version", "Accuracy %", "Loss", "kB", "µs", ""], rows)
    if not winner:
        raise UserError(
            "nothing was written: no version fits the budget; raise --max-loss, --max-size or --max-latency"
        )
    return winner.exported, _chart(candidates, winner, options, fitted)


def _fits(candidate: Candidate, options: ExportOptions) -> bool:
    limits = (
        math.inf if limit is None else limit for limit in (options.max_loss, options.max_kb, options.max_latency_us)
    )
    values = candidate.check.loss, candidate.kilobytes, candidate.latency_us
    return all(value <= limit for value, limit in zip(values, limits, strict=True))


def _chart(candidates: list[Candidate], winner: Candidate, options: ExportOptions, fitted: FittedModel) -> bytes:
    figure, axes = panels(2, size=(5.0, 3.6))
    for panel, cost, label in zip(axes, ("kilobytes", "latency_us"), ("kB", f"µs on {processor()}"), strict=True):
        for number, each in enumerate(candidates):
            point = getattr(each, cost), each.check.after
            panel.plot(
                *point, "o", color="tab:red" if each is winner else "tab:blue" if _fits(each, options) else "silver"
            )
            panel.annotate(str(number), point, xytext=(4, 4), textcoords="offset points")
        panel.axhline(winner.check.before - options.max_loss, color="gray", linestyle=":")
        log_axis(panel)
        panel.set(xlabel=label, ylabel="validation accuracy, %")
    figure.suptitle(f"{fitted.card.describe()}\nred is chosen, blue fits, and the dotted line is the budget")
    return png(figure)
