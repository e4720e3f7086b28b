"""Measures what a model file costs to run on this machine."""

import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle

import msgspec
import numpy as np

from firmware_bridge import Floats, UserError
from firmware_bridge.text import printable
from runtime.card import Card
from runtime.engines import ENGINES, default_engine, engines_for
from runtime.engines.onnxruntime_import import WouldAbort
from runtime.model import Model, open_model
from runtime.model_file import ModelFile, read_model_file
from runtime.profiling.any_file import UNKNOWN
from runtime.profiling.energy import Energy, Sensor, find_sensor, measure_energy
from runtime.profiling.hardware import cores, describe_machine, memory_mb
from runtime.profiling.timing import Latency, measure

BATCHES = (1, 8, 64, 1024)
WINDOWS = 64
ENERGY_SECONDS = 2.0
REST_SECONDS = 0.25  # This is long enough for caches to cool and for spinning threads to show.


class Throughput(msgspec.Struct):
    """The windows per second at one batch size and number of threads."""

    batch: int
    threads: int
    windows_per_s: float


class LayerTime(msgspec.Struct):
    """One layer's share of the time for one window, and that share of the median latency."""

    operators: str
    shape: tuple[int, ...]
    share: float
    us: float


class Profile(msgspec.Struct):
    """The cost of one file on one engine: a row of `powerrt bench`."""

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
    cpu_percent: float | None  # The share of one core, at the rate at which windows really come, if that is known.
    energy: Energy | str = "not measured"
    digest: str = ""
    layers: list[LayerTime] = []
    other: "Profile | None" = None  # The same file on the machine that this one is compared with.


def profile_file(
    file: ModelFile, target: str | None, engine: str | None, seconds: float, meter: Sensor | None, by_layer: bool
) -> Iterator[Profile]:
    """Yield the profile of a file on `engine`, or on `target`, or else on each target that can run it here."""
    chosen = engine or (target and default_engine(target))
    if engine:
        open_model(file, target, engine=engine)  # This refuses a wrong name, and a target that contradicts it.
    names = [chosen] if chosen else engines_for(file.card.target)
    for each, on_gpu in {ENGINES[name].target: ENGINES[name].on_gpu for name in names}.items():
        print(printable(f"Measuring {file.path} on {engine or each}"), file=sys.stderr)
        try:
            model = open_model(file, each, engine=engine)  # This also fills the cache, so the timed load is warm.
        except UserError as error:
            if chosen or not (on_gpu or (isinstance(error, WouldAbort) and each != file.card.target)):
                raise
            print(printable(f"Not on {each}: {error}"), file=sys.stderr)
            continue
        # A fresh process makes the load time and the memory this file's alone.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            profile = pool.submit(_measure, file, each, engine, 1 if on_gpu else cores(), seconds).result()
        if sensor := meter or find_sensor(on_gpu):
            energy = measure_energy(sensor, model.predict, synthetic_windows(model.card)[:1], ENERGY_SECONDS)
            profile.energy = energy or f"not measured: {sensor.name} shows no rise"
        if by_layer:
            profile.layers = _layer_times(file, model, profile.latency.p50_us)
        yield profile


def _layer_times(file: ModelFile, model: Model, latency_us: float) -> list[LayerTime]:
    if not (time_layers := getattr(model.engine, "time_layers", None)):
        print(printable(f"No time per layer with {model.engine.description}"), file=sys.stderr)
        return []
    layers = time_layers(file, synthetic_windows(file.card))
    total = sum(layer.time for layer in layers) or 1
    return [
        LayerTime(each.operators, each.shape, round(each.time / total, 4), round(latency_us * each.time / total, 2))
        for each in layers
    ]


def synthetic_windows(card: Card) -> Floats:
    """Generate 64 different windows [64, window], with the levels and deviations of the card's known answers."""
    seeded = zip(range(WINDOWS), cycle(card.known_answers))
    return np.array([msgspec.structs.replace(known, seed=seed).window(card.window) for seed, known in seeded])


def _measure(file: ModelFile, target: str, engine: str | None, max_threads: int, seconds: float) -> Profile:
    began = time.perf_counter()
    model = open_model(file if file.card.precision == UNKNOWN else read_model_file(file.path), target, engine=engine)
    load_ms = 1e3 * (time.perf_counter() - began)
    card, windows = model.card, synthetic_windows(model.card)
    latency, peak_mb = measure(model.predict, windows, 1, 2 * seconds), memory_mb("VmHWM")
    cpu_percent, throughput = _cpu_percent(model, windows) if card.rate_hz > 0 else None, []
    for threads in sorted({1, max_threads}):
        predict = open_model(file, target, threads, engine).predict
        for batch in BATCHES:
            throughput.append(Throughput(batch, threads, measure(predict, windows, batch, seconds / 2).windows_per_s))
    return Profile(
        file=model.name,
        model=card.model,
        precision=card.precision,
        simulated=card.trained_on.simulated,
        target=target,
        engine=model.engine.description,
        machine=describe_machine(),
        file_bytes=len(file.content),
        load_ms=round(load_ms, 1),
        peak_memory_mb=peak_mb,
        latency=latency,
        throughput=throughput,
        cpu_percent=cpu_percent,
        digest=file.digest,
    )


def _cpu_percent(model: Model, windows: Floats) -> float:
    period_s, began = model.card.default_hop / model.rate_hz, time.process_time()
    for row in range(4):
        model.predict(windows[row : row + 1])
        time.sleep(min(period_s, REST_SECONDS))
    return float(f"{100 * (time.process_time() - began) / 4 / period_s:.2g}")
