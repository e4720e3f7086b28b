"""`powerrt bench`: what each model file costs to run on this machine."""

import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.ports import Settings, open_ports
from firmware_bridge.recording import Floats
from runtime.card import Card
from runtime.console import print_table
from runtime.engines import GPU_TARGETS, TARGETS
from runtime.model import DEMO, MODELS, Model, load, open_file
from runtime.profiling.energy import Energy, find_sensor, measure_energy, port_sensor
from runtime.profiling.hardware import cores, describe_machine
from runtime.profiling.timing import Latency, measure

BATCHES = (1, 8, 64, 1024)
WINDOWS = 64
ENERGY_SECONDS = 2.0
REST_SECONDS = 0.25  # long enough for caches to cool and for spinning threads to show


class Throughput(msgspec.Struct):
    batch: int
    threads: int
    windows_per_s: float


class Costs(msgspec.Struct):
    file: str
    model: str
    precision: str
    simulated: bool
    target: str
    engine: str
    machine: str
    file_bytes: int
    load_ms: float
    peak_memory_mb: float | None
    latency: Latency
    throughput: list[Throughput]
    cpu_percent: float  # of one core, at the rate at which windows really come
    energy: Energy | str = "not measured"


def report(
    files: list[Path], target: str | None, seconds: float, port: str | None, settings: Settings, json: bool
) -> None:
    rows = []
    with ExitStack() as stack:
        meter = port_sensor(port, stack.enter_context(open_ports([port], settings))) if port else None
        for file in files or sorted(MODELS.glob("*.onnx")) or [DEMO]:
            portable = open_file(file)[1].target in GPU_TARGETS
            for name in [target] if target else TARGETS if portable else TARGETS[:1]:
                print(f"Measuring {file} on {name}", file=sys.stderr)
                try:
                    rows.append(_in_fresh_process(file, name, seconds))
                except UserError as error:
                    if target or name == "cpu":
                        raise
                    print(f"Not on {name}: {error}", file=sys.stderr)
                    continue
                if sensor := meter or find_sensor(name):
                    model = load(file, name)
                    used = measure_energy(sensor, model.predict, synthetic_windows(model.card)[:1], ENERGY_SECONDS)
                    rows[-1].energy = used or f"not measured: {sensor.name} shows no rise"
    if json:
        sys.stdout.write(msgspec.json.Encoder().encode_lines(rows).decode())
    else:
        _print_tables(rows)


def synthetic_windows(card: Card) -> Floats:
    likenesses = card.known_answers
    variants = (msgspec.structs.replace(likenesses[seed % len(likenesses)], seed=seed) for seed in range(WINDOWS))
    return np.array([variant.window(card.window) for variant in variants])


def _in_fresh_process(file: Path, target: str, seconds: float) -> Costs:
    """So that load time and memory are this file's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, file, target, seconds).result()


def _measure(file: Path, target: str, seconds: float) -> Costs:
    began = time.perf_counter()
    model = load(file, target)
    load_ms = 1e3 * (time.perf_counter() - began)
    card, windows = model.card, synthetic_windows(model.card)
    latency, memory_mb = measure(model.predict, windows, 1, 2 * seconds), _peak_memory_mb()
    cpu_percent, throughput = _cpu_percent(model, windows), []
    for threads in sorted({1, cores() if target == "cpu" else 1}):
        threaded = load(file, target, threads)
        for batch in BATCHES:
            throughput.append(
                Throughput(batch, threads, measure(threaded.predict, windows, batch, seconds / 2).windows_per_s)
            )
    return Costs(
        file=str(file),
        model=card.model,
        precision=card.precision,
        simulated=card.trained_on.simulated,
        target=target,
        engine=model.engine.description,
        machine=describe_machine(),
        file_bytes=file.stat().st_size,
        load_ms=round(load_ms, 1),
        peak_memory_mb=memory_mb,
        latency=latency,
        throughput=throughput,
        cpu_percent=cpu_percent,
    )


def _cpu_percent(model: Model, windows: Floats) -> float:
    period_s, began = model.window / model.rate_hz, time.process_time()
    for row in range(4):
        model.predict(windows[row : row + 1])
        time.sleep(min(period_s, REST_SECONDS))
    return float(f"{100 * (time.process_time() - began) / 4 / period_s:.2g}")


def _peak_memory_mb() -> float | None:
    """From Linux's own count: `getrusage` would include what the parent process held."""
    status = Path("/proc/self/status")
    return round(int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e6, 1) if status.exists() else None


def _print_tables(rows: list[Costs]) -> None:
    single, batched = [], []
    for row in rows:
        name, latency = Path(row.file).name + " (simulated)" * row.simulated, row.latency
        times = (latency.p50_us, latency.p90_us, latency.p99_us, round(row.file_bytes / 1e3), row.load_ms)
        figures = [*map("{:g}".format, times), str(row.peak_memory_mb), f"{row.cpu_percent:g}", str(row.energy)]
        single.append([name, row.target, *figures])
        for threads in sorted({each.threads for each in row.throughput}):
            rates = (f"{each.windows_per_s:,.0f}" for each in row.throughput if each.threads == threads)
            batched.append([name, row.target, str(threads), *rates])
    header = ["File", "Target", "p50 µs", "p90 µs", "p99 µs", "kB", "Load ms", "Peak MB", "CPU %", "Energy a window"]
    print_table("One window at a time, from raw samples to probabilities", header, single)
    print_table("Windows a second", ["File", "Target", "Threads", *(f"Batch {batch}" for batch in BATCHES)], batched)
    print(rows[0].machine, *dict.fromkeys(row.engine for row in rows), sep="\n")
