"""Records a device's normal behaviour until there is enough, and goes on from there after a restart."""

import time
from functools import partial

from firmware_bridge import Settings, UserError, stream
from firmware_bridge.files import stream_recording
from firmware_bridge.files.recorder import Track
from runtime.card import NORMAL
from runtime.guard.folder import DeviceFolder
from runtime.history.worker import Worker

EMPTY_BYTES = 200  # A file that a crash left this short holds no sample.


class Learner:
    """The recording of one device. `error` tells why it has stopped short."""

    def __init__(self, folder: DeviceFolder, seconds: float) -> None:
        self.seconds, self._before, self._worker = seconds, _recorded_seconds(folder), Worker()
        self._track = Track(folder.recordings, NORMAL, "", seconds - self._before)
        self.is_complete = self._before >= 0.999 * seconds

    @property
    def recorded(self) -> float:
        """The seconds on the disk so far."""
        return min(self._before + self._track.recorded, self.seconds)

    @property
    def error(self) -> str | None:
        """Why the recording cannot be written, or None."""
        return self._worker.error

    def add(self, item: stream.Block | stream.Gap) -> None:
        """Record a block or a gap."""
        self._worker.submit(partial(self._write, item))

    def close(self) -> None:
        """Finish the file."""
        self._worker.run(self._track.close)

    def _write(self, item: stream.Block | stream.Gap) -> None:
        if not (self.is_complete or self.error):
            self._track.add(item, time.monotonic())
            if self._track.complete:
                self._track.close()
                self.is_complete = True


def _recorded_seconds(folder: DeviceFolder) -> float:
    seconds = 0.0
    for path in folder.recordings.glob("*/*.pwr"):
        try:
            info, length, _ = stream_recording(path, Settings())
            seconds += length / info.require_rate()
        except UserError:
            if path.stat().st_size > EMPTY_BYTES:
                raise
            path.unlink()
    return seconds
