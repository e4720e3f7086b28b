"""Where `powerrt` gets ticks other than from a port, and how it stops taking them."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from firmware_bridge import stream
from firmware_bridge.errors import UserError
from firmware_bridge.files import read_recording
from firmware_bridge.ports import Settings, open_ports
from runtime.card import Card
from runtime.outputs.lines import printable
from runtime.watch.device_state import mismatch

DEMO_SCRIPT = (("service", 7.5), ("flood", 9), ("service", 10.5))
DEMO_SPEED = 2


def open_replay(path: Path, settings: Settings, card: Card) -> AbstractContextManager[Iterator[stream.Batch]]:
    if settings.volts or settings.scale:
        raise UserError("--volts and --scale apply to a port, not to --replay; give them to `powerrt record`")
    recording = read_recording(path, rate_hz=settings.rate_hz, column=settings.column, unit=settings.unit)
    if not recording.rate_hz:
        raise UserError(f"{path} does not state its rate; give the samples a second with --rate")
    if cause := mismatch(card, recording.rate_hz, recording.unit):
        raise UserError(f"{path} cannot be judged, as {cause}; use a model that was trained on such recordings")
    if (seconds := len(recording.samples) / recording.rate_hz) < card.window / card.rate_hz:
        raise UserError(
            f"{path} lasts {seconds:.3g} s and one window takes {card.window / card.rate_hz:.3g} s; record more"
        )
    return nullcontext(
        stream.replay(recording, recording.rate_hz, block=round(64 * card.window * recording.rate_hz / card.rate_hz))
    )


@contextmanager
def open_demo() -> Iterator[Iterator[stream.Batch]]:
    """The simulator, through a real pseudo-terminal and the same reader as any port."""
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
    """Ctrl-C and SIGTERM end the ticks between two of them, so that nothing is cut short. A second signal kills."""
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
    for batch in batches:
        for item in batch:
            if isinstance(item, stream.Gap):
                print(printable(f"{item.source}: gap: {item.reason}"), file=sys.stderr)
        yield batch
