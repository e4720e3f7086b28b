"""The sources other than a port, which are a replay and the demo, and how reading a source stops."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from firmware_bridge import Settings, UserError, stream
from firmware_bridge.files import read_recording
from firmware_bridge.ports import open_ports
from runtime.card import Card
from runtime.outputs.lines import printable
from runtime.watch.preprocessor import mismatch

DEMO_SCRIPT = (("service", 7.5), ("flood", 9), ("service", 10.5))
DEMO_SPEED = 2


def read_replay(path: Path, settings: Settings, card: Card) -> Iterator[stream.Batch]:
    """Return a recording as batches, after checking that the model of `card` can judge it."""
    if settings.volts or settings.scale:
        raise UserError("--volts and --scale apply to a port, not to --replay; give them to `powerrt record`")
    recording = read_recording(path, rate_hz=settings.rate_hz, column=settings.column, unit=settings.unit)
    rate_hz = recording.require_rate()
    if cause := mismatch(card, rate_hz, recording.unit):
        raise UserError(f"{path} cannot be judged, as {cause}; use a model that was trained on such recordings")
    seconds, window_seconds = len(recording.samples) / rate_hz, card.window / card.rate_hz
    if seconds < window_seconds:
        raise UserError(f"{path} lasts {seconds:.3g} s and one window takes {window_seconds:.3g} s; record more")
    return stream.replay(recording, rate_hz, block=round(64 * window_seconds * rate_hz))


@contextmanager
def open_demo() -> Iterator[Iterator[stream.Batch]]:
    """Play the simulator through a real pseudo-terminal, and read it like any port."""
    from firmware_bridge.simulation.devices import simulate_script
    from firmware_bridge.simulation.virtual_plug import VirtualPlug

    def until_played(batches: Iterator[stream.Batch]) -> Iterator[stream.Batch]:
        for batch in batches:
            if plug.finished.is_set() and not any(isinstance(item, stream.Block) for item in batch):
                return
            yield batch

    with (
        VirtualPlug(simulate_script("router", DEMO_SCRIPT, seed=0), speed=DEMO_SPEED) as plug,
        open_ports([plug.path], Settings()) as batches,
    ):
        yield until_played(batches)


def until_stopped(batches: Iterable[stream.Batch]) -> Iterator[stream.Batch]:
    """Pass batches on until Ctrl-C or SIGTERM, and stop between two of them. A second signal kills."""
    stopped = []

    def stop(number: int, _: object) -> None:
        stopped.append(number)
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    for batch in batches:
        yield batch
        if stopped:
            return


def log_gaps(batches: Iterable[stream.Batch]) -> Iterator[stream.Batch]:
    """Pass batches on, and report each gap on stderr."""
    for batch in batches:
        for item in batch:
            if isinstance(item, stream.Gap):
                print(printable(f"{item.source}: gap: {item.reason}"), file=sys.stderr)
        yield batch
