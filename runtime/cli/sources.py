"""Replays a recording, and decides when reading a source stops."""

import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from firmware_bridge import Settings, UserError, stream
from firmware_bridge.files import stream_recording
from firmware_bridge.text import printable, valid_unicode
from runtime.card import Card
from runtime.watch.preprocessor import mismatch


def read_replay(path: Path, settings: Settings, card: Card, hop: int | None) -> Iterator[stream.Batch]:
    """Return a recording as batches of up to 64 windows, after checking that the model of `card` can judge it."""
    stream_info, length, pieces = stream_recording(path, settings)
    rate_hz = stream_info.require_rate()
    if cause := mismatch(card, rate_hz, stream_info.unit):
        hint = ", or give --hold if its plug reports on change" if rate_hz < min(card.rate_hz, 1) else ""
        raise UserError(f"{path} cannot be judged, as {cause}; use a model that was trained on such recordings{hint}")
    seconds, window_seconds = length / rate_hz, card.window / card.rate_hz
    if seconds < window_seconds:
        raise UserError(f"{path} lasts {seconds:.3g} s and one window takes {window_seconds:.3g} s; record more")
    corrected = (replace(each, name=valid_unicode(path), samples=settings.corrected(each.samples)) for each in pieces)
    block = round(64 * min(hop or card.default_hop, card.window) * rate_hz / card.rate_hz)
    return stream.replay_pieces(corrected, rate_hz, block)


def stop_on_signal() -> threading.Event:
    """Return an event that Ctrl-C or SIGTERM sets, in place of interrupting the work. A second signal kills."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stop


def until_stopped(batches: Iterable[stream.Batch], stop: threading.Event | None = None) -> Iterator[stream.Batch]:
    """Pass batches on until `stop` is set, by default by a signal."""
    stop = stop or stop_on_signal()
    for batch in batches:
        yield batch
        if stop.is_set():
            return


def log_gaps(batches: Iterable[stream.Batch]) -> Iterator[stream.Batch]:
    """Pass batches on, and report each gap on stderr."""
    for batch in batches:
        for item in batch:
            if isinstance(item, stream.Gap):
                print(printable(f"{item.source}: gap: {item.reason}"), file=sys.stderr)
        yield batch
