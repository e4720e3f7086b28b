"""python -m bench.month: a simulated month of plugs through the guard, its history and its page."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.request import urlopen

import numpy as np
import typer

from firmware_bridge import Recording, Settings
from firmware_bridge.cli import new_app, run_app
from firmware_bridge.files import write_recording
from firmware_bridge.stream import Batch, Block
from runtime.guard import Guard
from runtime.guard.config import DeviceConfig
from runtime.guard.folder import DeviceFolder
from runtime.guard.training import fit_baseline
from runtime.history.database import DAY, FILE, HOUR, MINUTE, open_history
from runtime.profiling.hardware import memory_mb
from runtime.watch import Watch
from runtime.web import serve_page

LEVEL, NOISE, RISE = 2.0, 0.04, 0.6  # In watts.
ATTACK_MINUTES, PERIOD_MINUTES = 3, 43  # Ten devices then raise 10,000 alarms in a month.
REQUESTS = 20

app = new_app()


@app.command()
def month(
    days: Annotated[int, typer.Option(min=1)] = 30,
    devices: Annotated[int, typer.Option(min=1)] = 10,
    max_mb: Annotated[float, typer.Option(min=0.1, help="The limit for alarms' samples.")] = 20,
) -> None:
    """Print the memory and the disk as the days pass, and then the time of each screen."""
    with TemporaryDirectory() as scratch:
        home, now = Path(scratch), [time.time() - days * DAY]
        model = _learnt_model(home)
        configs = [DeviceConfig(f"plug{n}", f"port{n}", Settings(), model) for n in range(devices)]
        guard = Guard(configs, home, Watch(clock=lambda: now[0]), tolerant=False)
        guard.start(home / "alarms", max_mb)
        for minute, batch in zip(range(1, days * DAY // MINUTE + 1), _minutes(devices), strict=False):
            now[0] += MINUTE
            for event in guard.feed(batch):
                guard.keeper.send(event)
            if minute % MINUTE == 0:
                guard.keeper.worker.run(lambda: None)  # Real time would let the disk keep up.
            if minute * MINUTE in (DAY, 10 * DAY, 20 * DAY, days * DAY):
                print(f"Simulated day {minute * MINUTE // DAY}: {_footprint(home)}", flush=True)
        _time_pages(serve_page(guard, "0"), home)
        guard.close()


def _learnt_model(home: Path) -> Path:
    folder, samples = DeviceFolder(home, "teacher"), np.random.default_rng(0).normal(LEVEL, NOISE, HOUR)
    write_recording(Recording("", samples.astype(np.float32), 1.0, "W"), folder.recordings / "normal", "hour")
    fit_baseline(folder, false_alarms=1)
    return folder.learnt


def _minutes(devices: int) -> Iterator[Batch]:
    random, minute = np.random.default_rng(1), 0
    while minute := minute + 1:
        rises = RISE * ((minute + 4 * np.arange(devices)) % PERIOD_MINUTES < ATTACK_MINUTES)
        samples = (random.normal(LEVEL, NOISE, (devices, MINUTE)) + rises[:, None]).astype(np.float32)
        yield [Block(f"port{number}", each, 1.0, "W", False) for number, each in enumerate(samples)]


def _footprint(home: Path) -> str:
    with open_history(home) as database:
        alarms = sum(database.counts(None).values())
    samples, rows = sum(path.stat().st_size for path in home.glob("alarms/*")), (home / FILE).stat().st_size
    return f"{alarms:,} alarms; in MB, memory {memory_mb('VmRSS')}, samples {samples / 1e6:.1f}, rows {rows / 1e6:.1f}"


def _time_pages(url: str, home: Path) -> None:
    with open_history(home) as database:
        (newest,) = database.queue(None, 1)
    screens = "", "?span=day", "?span=month", "alarms", "alarms?page=999", "alarms?device=plug0", f"alarms/{newest.id}"
    for screen in screens:
        seconds = []
        for _ in range(REQUESTS):
            began = time.perf_counter()
            urlopen(url + screen).read()
            seconds.append(time.perf_counter() - began)
        print(f"/{screen}: a median of {1e3 * statistics.median(seconds):.0f} ms, and at most {1e3 * max(seconds):.0f}")


if __name__ == "__main__":
    run_app(app)
