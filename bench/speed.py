"""Our files and the peers in one interleaved race, with each one's accuracy beside its times."""

from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bench.peers import cpu_peers, gpu_peers
from export.to_onnx.build import build
from runtime import load
from runtime.atomic import write_atomic
from runtime.console import print_table
from runtime.profiling.energy import Energy, find_sensor, measure_energy
from runtime.profiling.hardware import describe_machine
from runtime.profiling.timing import Predict, time_interleaved
from train.data.splits import Split
from train.models.fit import PAPER_MODELS
from train.models.fitted import FittedModel
from train.plots import panels, png
from train.progress import log

OURS = "powerrt"
BATCHES = {"cpu": (1, 64), "cuda": (1, 64, 1024), "tensorrt": (1, 64, 1024)}
HEADLINE_PRECISION = {
    "cpu": "int8",
    "cuda": "float32",
    "tensorrt": "float32",
}  # the file that is set against the best peer
PRECISIONS = {"cpu": ("float32", "int8"), "cuda": ("float32", "float16"), "tensorrt": ("float32", "float16", "int8")}
ACCURACY_WINDOWS = 1000
CROSSOVER_BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)


class Entry(msgspec.Struct):
    model: str
    runner: str
    accuracy: float
    us_a_window: dict[int, float]  # the median, by batch size
    engine: str | None = None
    energy: Energy | None = None
    overtakes_cpu_at: int | None = None  # the batch size from which it beats our INT8 file on one core


def compare_speed(fitted: FittedModel, split: Split, target: str, seconds: float) -> list[Entry]:
    name = fitted.card.model
    log(f"Racing {name} on {target}")
    with TemporaryDirectory() as scratch, threadpool_limits(1):
        torch.set_num_threads(1)

        def exported(target: str, precision: str) -> Path:
            write_atomic(
                path := Path(scratch, f"{target}.{precision}.onnx"), build(fitted, split, target, precision).content
            )
            return path

        ours = {f"{OURS} {precision}": load(exported(target, precision)) for precision in PRECISIONS[target]}
        runners: dict[str, Predict] = {runner: model.predict for runner, model in ours.items()}
        if name in PAPER_MODELS:
            runners |= (cpu_peers if target == "cpu" else gpu_peers)(fitted, split.train)
        test = (split.test if len(split.test) else split.validation).overlapping(ACCURACY_WINDOWS)
        windows = test.subsample(256).samples()
        times = {batch: time_interleaved(runners, windows, batch, seconds) for batch in BATCHES[target]}
        entries = {
            runner: Entry(
                name,
                runner,
                float(np.mean(test.map(predict).argmax(axis=1) == test.labels)),
                {batch: latencies[runner].p50_us / batch for batch, latencies in times.items()},
                ours[runner].engine.description if runner in ours else None,
            )
            for runner, predict in runners.items()
        }
        judged = f"{OURS} {HEADLINE_PRECISION[target]}"
        if sensor := find_sensor(target):
            entries[judged].energy = measure_energy(sensor, runners[judged], windows[:64], 1.0)
        if target != "cpu":
            pair = {"gpu": runners[judged], "cpu": load(exported("cpu", "int8")).predict}
            races = ((batch, time_interleaved(pair, windows, batch, seconds / 5)) for batch in CROSSOVER_BATCHES)
            entries[judged].overtakes_cpu_at = next(
                (n for n, each in races if each["gpu"].p50_us < each["cpu"].p50_us), None
            )
    return list(entries.values())


def publish(entries: list[Entry], data: str, target: str, folder: Path) -> None:
    batches, judged = (
        BATCHES[target],
        [entry for entry in entries if entry.runner == f"{OURS} {HEADLINE_PRECISION[target]}"],
    )
    rows = [
        [e.model, e.runner, f"{100 * e.accuracy:.1f}", *(f"{e.us_a_window[n]:.1f}" for n in batches)] for e in entries
    ]
    header = ["Model", "Runner", "Accuracy %", *(f"Batch {batch}" for batch in batches)]
    print_table(f"{data} on {target}: median µs a window, from raw samples to probabilities", header, rows)

    speed_ups = {
        precision: _against_the_best(entries, f"{OURS} {precision}", batches) for precision in PRECISIONS[target]
    }
    if target != "cpu" or any(entry.energy for entry in judged):
        rows = [[e.model, str(e.energy or "not measured"), str(e.overtakes_cpu_at or "")] for e in judged]
        print_table(
            f"{OURS} {HEADLINE_PRECISION[target]}",
            ["Model", "Energy a window at batch 64", "Beats a CPU core from batch"],
            rows,
        )

    results = {"data": data, "target": target, "machine": describe_machine(), "entries": entries}
    write_atomic(
        folder / f"speed-{target}.json",
        msgspec.json.encode(results | {"speed_ups": speed_ups}),
    )
    write_atomic(folder / f"speed-{target}.png", _chart(entries, f"{data} on {target}"))
    print(describe_machine(), *dict.fromkeys(entry.engine for entry in entries if entry.engine), sep="\n")
    print(f"Wrote speed-{target}.json and speed-{target}.png in {folder}")


def _against_the_best(entries: list[Entry], runner: str, batches: tuple[int, ...]) -> dict[str, dict[int, float]]:
    """Prints and returns how many times faster than its fastest peer each of our files is."""
    ratios: dict[str, dict[int, float]] = {}
    rows = []
    for ours in (entry for entry in entries if entry.runner == runner):
        if peers := [entry for entry in entries if entry.model == ours.model and not entry.runner.startswith(OURS)]:
            best = {n: min((peer.us_a_window[n], peer.runner) for peer in peers) for n in batches}
            ratios[ours.model] = {n: best[n][0] / ours.us_a_window[n] for n in batches}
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
        field = sorted((entry for entry in entries if entry.model == model), key=lambda entry: -entry.us_a_window[1])
        colours = ["tab:blue" if entry.runner.startswith(OURS) else "lightgray" for entry in field]
        bars = panel.barh([entry.runner for entry in field], [entry.us_a_window[1] for entry in field], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=3)
        panel.set(title=model, xticks=[], xlim=(0, 1.15 * field[0].us_a_window[1]))
    figure.suptitle(f"{title}: median µs for one window")
    return png(figure)
