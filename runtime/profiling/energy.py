"""Measures the energy per window, only where a sensor shows it."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from firmware_bridge import Floats, UserError
from firmware_bridge.stream import Batch, Block
from runtime.model import Predict

SYSFS = Path("/sys/class")
POLL_SECONDS = 0.1
MIN_READINGS = 5  # A slow meter is read for longer, until it has given this many.
TIMEOUT_SECONDS = 30


class Sensor(NamedTuple):
    """A source of power readings in watts."""

    name: str
    read_watts: Callable[[], float | None]  # It waits for the next reading, and gives None if none came.


class Energy(Struct):
    """The energy that inference takes, and the sensor that measured it."""

    microjoules: float  # Per window, above idle.
    idle_watts: float
    sensor: str

    def __str__(self) -> str:
        return f"{self.microjoules:,.0f} µJ above an idle {self.idle_watts:.3g} W ({self.sensor})"


def measure_energy(sensor: Sensor, predict: Predict, windows: Floats, seconds: float) -> Energy | None:
    """Compare `seconds` of rest with `seconds` of inference. Return None if the sensor shows no rise."""
    idle_watts, _ = _watts_while(sensor, lambda: time.sleep(0.02), seconds)
    busy_watts, calls_per_s = _watts_while(sensor, lambda: predict(windows), seconds)
    if idle_watts is None or busy_watts is None or busy_watts <= idle_watts:
        return None
    return Energy(1e6 * (busy_watts - idle_watts) / calls_per_s / len(windows), idle_watts, sensor.name)


def find_sensor(on_gpu: bool, sysfs: Path = SYSFS) -> Sensor | None:
    """Return this machine's own sensor for the GPU or the CPU, if it has one."""
    return _jetson(sysfs) or (_nvml() if on_gpu else _rapl(sysfs))


def port_sensor(port: str, batches: Iterator[Batch]) -> Sensor:
    """Return a sensor that reads the batches of a monitor on this machine's supply."""

    def read_watts() -> float | None:
        blocks: list[Block] = []
        waited = 0.0
        while waited < 0.02:  # Batches that come at once were queued before this reading began.
            began = time.monotonic()
            blocks = [item for item in next(batches) if isinstance(item, Block)]
            waited = time.monotonic() - began
        if any(block.unit != "W" for block in blocks):
            raise UserError(f"{port} does not give watts; state its unit with --unit, or its voltage with --volts")
        levels = [block.level for block in blocks if block.level is not None]
        return statistics.fmean(levels) if levels else None

    simulated = any(isinstance(item, Block) and item.simulated for _ in range(4) for item in next(batches))
    read_watts()  # This refuses a wrong unit before any timing starts.
    return Sensor(f"the {'simulated ' if simulated else ''}monitor on {port}", read_watts)


def _watts_while(sensor: Sensor, work: Callable[[], object], seconds: float) -> tuple[float | None, float]:
    """Return the mean power and the calls per second. The first reading began before the work, so it is left out."""
    done, calls, began = threading.Event(), [0], time.monotonic()

    def keep_working() -> None:
        while not done.is_set():
            work()
            calls[0] += 1

    worker = threading.Thread(target=keep_working)
    worker.start()
    readings: list[float] = []
    try:
        while (elapsed := time.monotonic() - began) < (seconds if len(readings) > MIN_READINGS else TIMEOUT_SECONDS):
            if (watts := sensor.read_watts()) is not None:
                readings.append(watts)
    finally:
        done.set()
        worker.join()
    return statistics.fmean(readings[1:]) if len(readings) > MIN_READINGS else None, calls[0] / elapsed


def _from_counter(name: str, joules: Callable[[], float]) -> Sensor:
    last = [time.monotonic(), joules()]

    def read_watts() -> float | None:
        time.sleep(POLL_SECONDS)
        (began, before), last[:] = last, [time.monotonic(), joules()]
        return (last[1] - before) / (last[0] - began) if last[1] >= before else None  # A fall means that it wrapped.

    return Sensor(name, read_watts)


def _rapl(sysfs: Path) -> Sensor | None:
    zones = sysfs.glob("powercap/intel-rapl:*/name")
    counters = [name.with_name("energy_uj") for name in zones if name.read_text().startswith("package")]
    with suppress(OSError):  # Most systems let only root read them.
        if counters:
            return _from_counter("RAPL, CPU package", lambda: sum(int(each.read_text()) for each in counters) / 1e6)
    return None


def _jetson(sysfs: Path) -> Sensor | None:
    """Read the module's input rail where it has one, and otherwise the sum of its rails."""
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
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        return _from_counter("NVML, the whole GPU", lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3)
    return None
