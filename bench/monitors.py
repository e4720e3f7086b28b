"""python -m bench.monitors: how fast the decoders are, and what reading ports costs. All samples are simulated.

Plugs play from a second process into real pseudo-terminals; CPU is this process's time over the wall clock.
"""

import json
import mmap
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice, repeat
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from firmware_bridge import Settings, UserError
from firmware_bridge.cli import new_app, run_app
from firmware_bridge.ports import BATCH_SECONDS, open_ports
from firmware_bridge.ports.rate_tracker import RateTracker
from firmware_bridge.protocols import PROTOCOLS
from firmware_bridge.protocols.base import Decoder, Samples
from firmware_bridge.protocols.ppk2 import METADATA, START, VIRTUAL_VOLTS, Ppk2Encoder
from firmware_bridge.protocols.ppk2.samples import WordDecoder, amps_table, parse_metadata
from firmware_bridge.simulation.devices import RATE_HZ, simulate
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from firmware_bridge.stream import Batch, Block, Gap
from runtime import load
from runtime.events import Verdict
from runtime.model import DEMO
from runtime.watch import Watch

CHUNK = 1 << 16
Figures = dict[str, float | str]

app = new_app()


def measure_decoder(name: str, make: Callable[[], Decoder], data: bytes) -> Figures:
    """Return the median speed of five passes over `data`, in reads of 64 kB."""
    speeds = []
    for _ in range(5):
        decoder, count, start = make(), 0, time.process_time()
        for first in range(0, len(data), CHUNK):
            decoded = decoder.feed(data[first : first + CHUNK])
            count += sum(len(chunk.samples) for chunk in decoded if isinstance(chunk, Samples))
        speeds.append(count / (time.process_time() - start))
    return {"decoder": name, "million_samples_per_s": round(float(np.median(speeds)) / 1e6, 1)}


def measure_decoders() -> Iterator[Figures]:
    """Yield the speed of each decoder that has to keep up with kilohertz."""
    recording = simulate("router", "service", 400, seed=0)
    for every in 1000, 100, 10:
        encoder = Ppk2Encoder(recording)
        table = amps_table(parse_metadata(encoder.answer(METADATA + START)), VIRTUAL_VOLTS)
        asleep = np.arange(len(recording.samples)) // every % 2 == 0
        data = encoder.encode(np.where(asleep, recording.samples / 20, recording.samples))
        yield measure_decoder(f"ppk2, a range switch every {every} samples", partial(WordDecoder, table), data)
    bare = "\n".join(recording.samples.astype(str)).encode()
    yield measure_decoder("lines, bare numbers", lambda: PROTOCOLS["lines"].decoder(Settings(), False), bare)
    frames = PROTOCOLS["framed"].encoder(recording).encode(recording.samples)
    yield measure_decoder("framed", lambda: PROTOCOLS["framed"].decoder(Settings(), False), frames)


@contextmanager
def plugs(protocol: str, count: int) -> Iterator[list[str]]:
    """Give the paths of `count` virtual plugs, which another process plays."""
    ours, theirs = multiprocessing.Pipe()
    player = multiprocessing.get_context("spawn").Process(target=_play, args=(protocol, count, theirs), daemon=True)
    player.start()
    try:
        yield ours.recv()
    finally:
        player.terminate()
        player.join()


def _play(protocol: str, count: int, pipe: Connection) -> None:
    recording = simulate("router", "service", 30, seed=0)
    with ExitStack() as stack:
        pipe.send([stack.enter_context(VirtualPlug(repeat(recording), protocol)).path for _ in range(count)])
        pipe.poll(None)


def measure_ports(protocol: str, count: int, seconds: float, watch: Watch | None) -> Figures:
    """Read `count` plugs for `seconds`, and return the share of a core that it took."""
    settings = Settings(protocol=protocol, volts=VIRTUAL_VOLTS)
    with plugs(protocol, count) as paths, open_ports(paths, settings) as batches:
        samples = gaps = windows = 0
        start, cpu = time.monotonic(), time.process_time()
        while (elapsed := time.monotonic() - start) < seconds:
            batch = next(batches)
            gaps += sum(isinstance(item, Gap) for item in batch)
            samples += sum(len(item.samples) for item in batch if isinstance(item, Block))
            windows += _judge(watch, batch)
        percent = 100 * (time.process_time() - cpu) / elapsed
    counts = {"seconds": round(elapsed), "samples": samples, "gaps": gaps, "windows": windows}
    return {"ports": f"{count} x {protocol}", **counts, "percent_of_a_core": round(percent, 2)}


def measure_memory(hours: int, watch: Watch | None) -> Figures:
    """Run a framed 5 kHz stream from bytes to verdicts on a simulated clock, and return the resident memory."""
    recording = simulate("router", "service", 60, seed=0)
    encoder, decoder = PROTOCOLS["framed"].encoder(recording), PROTOCOLS["framed"].decoder(Settings(), False)
    rate_tracker = RateTracker("plug", None, opened=0, first_sample_timeout=5)
    blocks = cycle(recording.samples.reshape(-1, round(RATE_HZ * BATCH_SECONDS)))
    now, windows, sizes_mb = 0.0, 0, []
    for _ in range(hours):
        for samples in islice(blocks, round(3600 / BATCH_SECONDS)):
            now += BATCH_SECONDS
            windows += _judge(watch, rate_tracker.step(decoder.feed(encoder.encode(samples)), now, now))
        sizes_mb.append(round(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6, 1))
    return {"simulated_hours": hours, "windows": windows, "first_hour_mb": sizes_mb[0], "last_hour_mb": sizes_mb[-1]}


def _judge(watch: Watch | None, batch: Batch) -> int:
    return sum(isinstance(event, Verdict) for event in watch.feed(batch)) if watch else 0


@app.command()
def measure(
    parts: Annotated[list[str] | None, typer.Argument(help="Any of decoders, lines, ppk2, framed, memory.")] = None,
    seconds: Annotated[float, typer.Option(min=1, help="How long each port is read.")] = 30,
    model: Annotated[Path, typer.Option(help="The model that judges the samples.")] = DEMO,
    inference: Annotated[bool, typer.Option(help="--no-inference only reads.")] = True,
) -> None:
    """Print one JSON object for each figure."""

    def watch() -> Watch | None:
        return Watch(load(model)) if inference else None

    measures: dict[str, Callable[[], Iterator[Figures] | list[Figures]]] = {
        "decoders": measure_decoders,
        "lines": lambda: [measure_ports("lines", 1, seconds, watch())],
        "ppk2": lambda: [measure_ports("ppk2", 1, seconds, watch())],
        "framed": lambda: [measure_ports("framed", 100, seconds, watch())],
        "memory": lambda: [measure_memory(24, watch())],
    }
    if unknown := set(parts or ()) - set(measures):
        raise UserError(f"no part {min(unknown)!r}; choose from {', '.join(measures)}")
    for part in parts or measures:
        for figures in measures[part]():
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    run_app(app)
