"""Times our files beside the peers, interleaved, with each one's accuracy beside its times."""

import math
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bench.limit import limit_us
from bench.peers import cpu_peers, gpu_peers
from export.to_onnx.build import build
from firmware_bridge import Floats
from firmware_bridge.text import printable
from runtime import Model, Predict, load
from runtime.atomic import numbered, write_atomic
from runtime.console import print_table
from runtime.engines import ENGINES, default_engine
from runtime.profiling.energy import Energy, find_sensor, measure_energy
from runtime.profiling.hardware import describe_machine
from runtime.profiling.timing import time_interleaved
from train.data import Split, Windows
from train.evaluation import Scorer, evaluate
from train.models import PAPER_MODELS
from train.models.fitted import FittedModel
from train.models.own.graph import ForeignGraph
from train.progress import log
from train.reports.plots import panels, png
from train.runs import locked

OURS = "powerrt"
ACCURACY_WINDOWS, SCORED_BATCH = 1000, 64
CROSSOVER_BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)


class Plan(NamedTuple):
    """How a target is compared. The file in the `headline` precision is the one set against the best peer."""

    peers: Callable[[FittedModel, Windows], dict[str, Predict]]
    batches: tuple[int, ...]
    precisions: tuple[str, ...]
    headline: str
    peer_chunk: int | None = None  # Peers also try a batch in pieces of this size, which stay in the cache.


PLANS = {
    "cpu": Plan(cpu_peers, (1, 64), ("float32", "int8"), "int8", peer_chunk=16),
    "cuda": Plan(gpu_peers, (1, 64, 1024), ("float32", "float16"), "float32"),
    "tensorrt": Plan(gpu_peers, (1, 64, 1024), ("float32", "float16", "int8"), "float32"),
}


class Entry(msgspec.Struct):
    """The accuracy and the median time per window, by batch size, of one way of running one model."""

    model: str
    runner: str
    accuracy: float
    us_per_window: dict[int, float] = msgspec.field(name="us_a_window")
    engine: str | None = None
    energy: Energy | None = None
    limit_us: float | None = None  # The time of its arithmetic alone, at the processor's highest rate.
    overtakes_cpu_at: int | None = None  # From this batch size on, it beats our INT8 file on one core.


def compare_speed(
    fitted: FittedModel, split: Split, target: str, seconds: float, engine: str | None = None
) -> list[Entry]:
    """Time our files and the peers in turns, each for `seconds` per batch size, and score their answers."""
    name, plan, on_gpu = fitted.card.model, PLANS[target], ENGINES[default_engine(target)].on_gpu
    log(f"Timing {name} on {target}")
    with TemporaryDirectory() as scratch, threadpool_limits(1):
        torch.set_num_threads(1)

        def exported(target: str, precision: str, engine: str | None = None) -> Model:
            path = Path(scratch, f"{target}.{precision}.onnx")
            path.write_bytes(build(fitted, split, target, precision).content)
            return load(path, target, engine=engine)

        ours = {f"{OURS} {precision}": exported(target, precision, engine) for precision in plan.precisions}
        runners: dict[str, Predict] = {runner: model.predict for runner, model in ours.items()}
        if name in PAPER_MODELS or (isinstance(fitted.encoder, ForeignGraph) and not on_gpu):
            runners |= plan.peers(fitted, split.train)
        test = (split.test or split.validation).overlapping(ACCURACY_WINDOWS)
        windows, entries = test.subsample(256).samples(), {}
        times = {batch: _median_times(runners, windows, batch, seconds, plan.peer_chunk) for batch in plan.batches}
        for runner, predict in runners.items():
            medians = {batch: by_runner[runner] for batch, by_runner in times.items()}
            ran_on = ours[runner].engine.description if runner in ours else None
            accuracy = evaluate(Scorer(_at_timed_size(predict), fitted.card), test).accuracy
            entries[runner] = Entry(name, runner, accuracy, medians, ran_on)
        headline = f"{OURS} {plan.headline}"
        if not on_gpu and ours[headline].engine.description.startswith("native"):
            entries[headline].limit_us = limit_us(Path(ours[headline].name).read_bytes(), windows[:1])
        if sensor := find_sensor(on_gpu):
            entries[headline].energy = measure_energy(sensor, runners[headline], windows[:64], 1.0)
        if on_gpu:
            pair = {"gpu": runners[headline], "cpu": exported("cpu", "int8").predict}
            timings = ((batch, time_interleaved(pair, windows, batch, seconds / 5)) for batch in CROSSOVER_BATCHES)
            wins = (batch for batch, timing in timings if timing["gpu"].p50_us < timing["cpu"].p50_us)
            entries[headline].overtakes_cpu_at = next(wins, None)
    return list(entries.values())


def _at_timed_size(predict: Predict) -> Predict:
    """Fill batches up to a size that was timed, since a peer compiles again for every other."""

    def run(rows: Floats) -> Floats:
        batches = np.resize(rows, (math.ceil(len(rows) / SCORED_BATCH), SCORED_BATCH, rows.shape[1]))
        return np.concatenate([predict(batch).copy() for batch in batches])[: len(rows)]

    return run


def _median_times(
    runners: dict[str, Predict], windows: Floats, batch: int, seconds: float, chunk: int | None
) -> dict[str, float]:
    """Return the median µs per window. A peer is given the better of its times for a whole batch and in chunks."""

    def in_chunks(predict: Predict) -> Predict:
        return lambda rows: np.concatenate([predict(rows[start:][:chunk]) for start in range(0, batch, chunk or batch)])

    ways = {(name, "whole"): predict for name, predict in runners.items()}
    if chunk and batch > chunk:
        ways |= {(name, "chunks"): in_chunks(each) for name, each in runners.items() if not name.startswith(OURS)}
    latencies = time_interleaved(ways, windows, batch, seconds)
    return {name: min(each.p50_us for (own, _), each in latencies.items() if own == name) / batch for name in runners}


def publish(entries: list[Entry], data: str, target: str, folder: Path) -> None:
    """Print the times and the speed-ups, and write them into `folder` as JSON and a chart, replacing nothing."""
    plan, batches = PLANS[target], PLANS[target].batches
    rows = [[e.model, e.runner, *(f"{x:.1f}" for x in (100 * e.accuracy, *e.us_per_window.values()))] for e in entries]
    header = ["Model", "Runner", "Accuracy %", *(f"Batch {batch}" for batch in batches)]
    print_table(f"{data} on {target}: median µs per window, from raw samples to probabilities", header, rows)
    speed_ups = {precision: _against_the_best(entries, precision, batches) for precision in plan.precisions}
    measured = [e for e in entries if e.energy or e.overtakes_cpu_at]
    rows = [[e.model, str(e.energy or "not measured"), str(e.overtakes_cpu_at or "")] for e in measured]
    print_table(f"{OURS} {plan.headline}", ["Model", "Energy per window at batch 64", "Beats a core from batch"], rows)
    limits = [(e.model, e.limit_us, e.us_per_window.values()) for e in entries if e.limit_us]
    rows = [[model, f"{limit:.1f}", *(f"{us / limit:.1f}x" for us in times)] for model, limit, times in limits]
    print_table(f"{OURS} {plan.headline} against the arithmetic limit", ["Model", "Limit µs", *header[3:]], rows)

    results = {"data": data, "target": target, "machine": describe_machine(), "entries": entries}
    with locked("reports"):
        stem = next(each for each in numbered(folder / f"speed-{target}") if not each.with_suffix(".json").exists())
        write_atomic(stem.with_suffix(".json"), msgspec.json.encode(results | {"speed_ups": speed_ups}))
        write_atomic(stem.with_suffix(".png"), _chart(entries, f"{data} on {target}"))
    engines = dict.fromkeys(entry.engine for entry in entries if entry.engine)
    for line in (describe_machine(), *engines, f"Wrote {stem.name}.json and {stem.name}.png in {folder}"):
        print(printable(line))


def _against_the_best(entries: list[Entry], precision: str, batches: tuple[int, ...]) -> dict[str, dict[int, float]]:
    """Print and return how many times faster than its fastest peer each of our files is.

    A float32 file meets only the peers that compute in float32. Any other meets them all.
    """
    runner, barred = f"{OURS} {precision}", (OURS, "INT8", "bf16") if precision == "float32" else (OURS,)
    rivals = [entry for entry in entries if not any(word in entry.runner for word in barred)]
    ratios: dict[str, dict[int, float]] = {}
    rows = []
    for ours in (entry for entry in entries if entry.runner == runner):
        if peers := [entry for entry in rivals if entry.model == ours.model]:
            best = {n: min((peer.us_per_window[n], peer.runner) for peer in peers) for n in batches}
            ratios[ours.model] = {n: best[n][0] / ours.us_per_window[n] for n in batches}
            rows.append([ours.model, *(f"{ratios[ours.model][n]:.2f}x {best[n][1]}" for n in batches)])
    if ratios:
        means = ratios["geometric mean"] = {n: geometric_mean(each[n] for each in ratios.values()) for n in batches}
        rows.append(["geometric mean", *(f"{mean:.2f}x" for mean in means.values())])
    print_table(f"{runner} against the fastest peer", ["Model", *(f"Batch {batch}" for batch in batches)], rows)
    return ratios


def _chart(entries: list[Entry], title: str) -> bytes:
    models = list(dict.fromkeys(entry.model for entry in entries))
    figure, axes = panels(len(models), columns=2, size=(6.0, 1.9))
    for panel, model in zip(axes, models, strict=True):
        field = sorted((entry for entry in entries if entry.model == model), key=lambda entry: -entry.us_per_window[1])
        colours = ["tab:blue" if entry.runner.startswith(OURS) else "lightgray" for entry in field]
        bars = panel.barh([entry.runner for entry in field], [entry.us_per_window[1] for entry in field], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set(title=model, xticks=[], xlim=(0, 1.15 * field[0].us_per_window[1]))
    figure.suptitle(f"{title}: median µs for one window")
    return png(figure)
