"""Records a device's normal behaviour until there is enough, and goes on from there after a restart."""

import math
import time
from collections.abc import Iterator
from functools import partial

from firmware_bridge import Settings, UserError, stream
from firmware_bridge.files import stream_recording
from firmware_bridge.files.recorder import Track
from runtime.card import NORMAL
from runtime.guard.folder import DeviceFolder
from runtime.history.worker import Worker
from runtime.watch.windowing import MIN_LEARNING_WINDOWS, default_window

EMPTY_BYTES = 200  # A file that a crash left this short holds no sample.


class Learner:
    """The recording of one device. `error` tells why it has stopped short.

    `seconds` grows past what was asked for if no recording would otherwise be long enough to fit a model on.
    """

    def __init__(self, folder: DeviceFolder, seconds: float) -> None:
        self.seconds, self._folder, self._worker = seconds, folder, Worker()
        pieces = list(_pieces(folder))
        self._before, self._has_long_piece = sum(length for length, _ in pieces), any(long for _, long in pieces)
        self._track: Track | None = None
        self.is_complete = self._has_long_piece and self._before >= 0.999 * seconds

    @property
    def recorded(self) -> float:
        """The seconds on the disk so far."""
        return min(self._before + (self._track.recorded if self._track else 0), self.seconds)

    @property
    def error(self) -> str | None:
        """Why the recording cannot be written, or None."""
        return self._worker.error

    def add(self, item: stream.Block | stream.Gap) -> None:
        """Record a block or a gap."""
        self._worker.submit(partial(self._write, item))

    def close(self) -> None:
        """Finish the file."""
        self._worker.run(lambda: self._track.close() if self._track else None)

    def _write(self, item: stream.Block | stream.Gap) -> None:
        if self.is_complete or self.error:
            return
        if not self._track and isinstance(item, stream.Block):
            least = 0 if self._has_long_piece else math.ceil(_least_samples(item.rate_hz) / item.rate_hz)
            self.seconds = max(self.seconds, self._before + least)
            self._track = Track(self._folder.recordings, NORMAL, "", self.seconds - self._before)
        if self._track:
            self._track.add(item, time.monotonic())
            if self._track.complete:
                self._track.close()
                self.is_complete = True


def _least_samples(rate_hz: float) -> int:
    return MIN_LEARNING_WINDOWS * default_window(rate_hz)


def _pieces(folder: DeviceFolder) -> Iterator[tuple[float, bool]]:
    """Yield the seconds of each recording, and whether it is long enough to fit a model on."""
    for path in folder.recordings.glob("*/*.pwr"):
        try:
            info, length, _ = stream_recording(path, Settings())
            yield length / info.require_rate(), length >= _least_samples(info.require_rate())
        except UserError:
            if path.stat().st_size > EMPTY_BYTES:
                raise
            path.unlink()
