"""Tries smaller versions of a model on validation data, and picks the best one within the user's budget."""

import math
from typing import NamedTuple

from export import verify
from export.options import Order
from export.to_onnx.build import Built, build
from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats
from runtime.console import print_table
from runtime.profiling.hardware import processor
from runtime.profiling.timing import race
from train.compression.candidates import smaller_versions
from train.data.dataset import Windows
from train.data.splits import Split
from train.models.fitted import Fitted
from train.plots import log_axis, panels, png
from train.progress import track


class Candidate(NamedTuple):
    built: Built
    check: verify.Comparison
    kilobytes: float
    latency_us: float


def search(fitted: Fitted, split: Split, order: Order, validation: Windows, before: Floats) -> tuple[Built, bytes]:
    """The winner and a plot. Under a limit on size or latency the most accurate wins, and otherwise the smallest."""
    makers = [lambda: fitted, *smaller_versions(fitted, split)]
    files = [
        build(make(), split, order.target, order.precision, order.false_alarms) for make in track(makers, "Shrinking")
    ]
    times = race(dict(enumerate(built.model.predict for built in files)), validation.at_most(64).samples(), 1, 0.2)
    candidates = [
        Candidate(
            built, verify.compare(validation, before, built.predict(validation)), len(built.content) / 1e3, time.p50_us
        )
        for built, time in zip(files, times.values(), strict=True)
    ]
    fitting = [each for each in candidates if _fits(each, order)]
    limited = order.max_kb is not None or order.max_latency_us is not None
    winner = min(fitting, key=lambda each: (each.check.loss * limited, each.kilobytes), default=None)
    rows = [
        [
            str(number),
            each.built.model.card.compression or "whole",
            *(f"{value:.1f}" for value in (each.check.after, each.check.loss, each.kilobytes, each.latency_us)),
            "chosen" if each is winner else "fits" * _fits(each, order),
        ]
        for number, each in enumerate(candidates)
    ]
    title = f"{fitted.card.describe()}: validation accuracy, and latency on one thread of {processor()}"
    print_table(title, ["", "Version", "Accuracy %", "Loss", "kB", "µs", ""], rows)
    if not winner:
        raise UserError(
            "nothing was written: no version fits the budget; raise --max-loss, --max-size or --max-latency"
        )
    return winner.built, _chart(candidates, winner, order, fitted)


def _fits(candidate: Candidate, order: Order) -> bool:
    limits = (math.inf if limit is None else limit for limit in (order.max_loss, order.max_kb, order.max_latency_us))
    values = candidate.check.loss, candidate.kilobytes, candidate.latency_us
    return all(value <= limit for value, limit in zip(values, limits, strict=True))


def _chart(candidates: list[Candidate], winner: Candidate, order: Order, fitted: Fitted) -> bytes:
    figure, axes = panels(2, size=(5.0, 3.6))
    for panel, cost, label in zip(axes, ("kilobytes", "latency_us"), ("kB", f"µs on {processor()}"), strict=True):
        for number, each in enumerate(candidates):
            point = getattr(each, cost), each.check.after
            panel.plot(
                *point, "o", color="tab:red" if each is winner else "tab:blue" if _fits(each, order) else "silver"
            )
            panel.annotate(str(number), point, xytext=(4, 4), textcoords="offset points")
        panel.axhline(winner.check.before - order.max_loss, color="gray", linestyle=":")
        log_axis(panel)
        panel.set(xlabel=label, ylabel="validation accuracy, %")
    figure.suptitle(f"{fitted.card.describe()}\nred is chosen, blue fits, and the dotted line is the budget")
    return png(figure)
