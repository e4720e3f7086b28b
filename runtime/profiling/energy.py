"""Energy a window, only where a sensor measures it."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from firmware_bridge.errors import UserError
from firmware_bridge.recording import Floats
from firmware_bridge.stream import Batch, Block
from runtime.profiling.timing import Predict

SYSFS = Path("/sys/class")
POLL_SECONDS = 0.1
READINGS = 5  # the fewest that are averaged; a slow meter takes longer
PATIENCE_SECONDS = 30


class Sensor(NamedTuple):
    name: str
    read_watts: Callable[[], float | None]  # waits for the next reading; None if there was none


class Energy(Struct):
    microjoules: float  # a window, above idle
    idle_watts: float
    sensor: str

    def __str__(self) -> str:
        return f"{self.microjoules:,.0f} µJ above an idle {self.idle_watts:.3g} W ({self.sensor})"


def measure_energy(sensor: Sensor, predict: Predict, windows: Floats, seconds: float) -> Energy | None:
    """None where the sensor cannot tell work from rest."""
    idle_watts, _ = _watts_while(sensor, lambda: time.sleep(0.02), seconds)
    busy_watts, calls_per_s = _watts_while(sensor, lambda: predict(windows), seconds)
    if idle_watts is None or busy_watts is None or busy_watts <= idle_watts:
        return None
    return Energy(1e6 * (busy_watts - idle_watts) / calls_per_s / len(windows), idle_watts, sensor.name)


def find_sensor(target: str, sysfs: Path = SYSFS) -> Sensor | None:
    return _jetson(sysfs) or (_rapl(sysfs) if target == "cpu" else _nvml())


def port_sensor(port: str, batches: Iterator[Batch]) -> Sensor:
    def read_watts() -> float | None:
        blocks: list[Block] = []
        waited = 0.0
        while waited < 0.02:  # ticks that come at once were queued before this reading began
            began = time.monotonic()
            blocks = [item for item in next(batches) if isinstance(item, Block)]
            waited = time.monotonic() - began
        if any(block.unit != "W" for block in blocks):
            raise UserError(f"{port} does not give watts; state its unit with --unit, or its voltage with --volts")
        samples = np.concatenate([np.empty(0), *(block.samples for block in blocks)])
        return float(samples[np.isfinite(samples)].mean()) if np.isfinite(samples).any() else None

    simulated = any(isinstance(item, Block) and item.simulated for _ in range(4) for item in next(batches))
    read_watts()  # a wrong unit is refused now
    return Sensor(f"the {'simulated ' * simulated}monitor on {port}", read_watts)


def _watts_while(sensor: Sensor, work: Callable[[], object], seconds: float) -> tuple[float | None, float]:
    """Mean power and calls a second. The first reading is left out, as it began before the work did."""
    done, calls, began = threading.Event(), [0], time.monotonic()

    def keep_working() -> None:
        while not done.is_set():
            work()
            calls[0] += 1

    worker = threading.Thread(target=keep_working)
    worker.start()
    readings: list[float] = []
    try:
        while (elapsed := time.monotonic() - began) < (seconds if len(readings) > READINGS else PATIENCE_SECONDS):
            if (watts := sensor.read_watts()) is not None:
                readings.append(watts)
    finally:
        done.set()
        worker.join()
    return statistics.fmean(readings[1:]) if len(readings) > READINGS else None, calls[0] / elapsed


def _from_counter(name: str, joules: Callable[[], float]) -> Sensor:
    last = [time.monotonic(), joules()]

    def read_watts() -> float | None:
        time.sleep(POLL_SECONDS)
        (began, before), last[:] = last, [time.monotonic(), joules()]
        return (last[1] - before) / (last[0] - began) if last[1] >= before else None  # or else the counter wrapped

    return Sensor(name, read_watts)


def _rapl(sysfs: Path) -> Sensor | None:
    zones = sysfs.glob("powercap/intel-rapl:*/name")
    counters = [name.with_name("energy_uj") for name in zones if name.read_text().startswith("package")]
    with suppress(OSError):  # most systems let only root read them
        if counters:
            return _from_counter("RAPL, CPU package", lambda: sum(int(each.read_text()) for each in counters) / 1e6)
    return None


def _jetson(sysfs: Path) -> Sensor | None:
    """The module's input rail where it has one, and otherwise the sum of its rails."""
    chips = [name.parent for name in sysfs.glob("hwmon/*/name") if name.read_text().strip() == "ina3221"]
    rails = {label.read_text().strip(): label for chip in chips for label in chip.glob("in[1-3]_label")}
    rails = {name: rails[name] for name in rails if name == "VDD_IN" or ("VDD_IN" not in rails and "VDDQ" not in name)}

    def read_watts() -> float:
        time.sleep(POLL_SECONDS)
        millivolts, milliamps = (
            [int(label.with_name(f"{kind}{label.name[2]}_input").read_text()) for label in rails.values()]
            for kind in ("in", "curr")
        )
        return float(np.dot(millivolts, milliamps)) / 1e6

    return Sensor(f"hwmon rails {', '.join(sorted(rails))}", read_watts) if rails else None


def _nvml() -> Sensor | None:
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
        return _from_counter("NVML, the whole card", lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1e3)
    return None
