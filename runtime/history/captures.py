"""The raw samples of an incident: the lead-in that is always held in memory, and the file that they go into."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path

from firmware_bridge import Settings, stream
from firmware_bridge.files import stream_recording
from firmware_bridge.files.pwr import GapRecord, Label, Start, Writer
from firmware_bridge.units import same_rate
from runtime.watch.device_state import DeviceState

LEAD_IN_SECONDS, LEAD_IN_WINDOWS = 10, 4  # The longer of these is kept, before an incident's first window.
MAX_LEAD_IN_SAMPLES = 1 << 22
MAX_BYTES = 64_000_000  # Per incident.

Item = stream.Block | stream.Gap


class LeadIn:
    """A device's latest blocks and gaps, all in one format."""

    def __init__(self) -> None:
        self.items: deque[Item] = deque()
        self.samples = 0
        self._format: tuple | None = None

    def add(self, item: Item, device: DeviceState) -> None:
        """Take an item that `device` has yet to see, and drop those that no alarm could need."""
        if isinstance(item, stream.Gap):
            if self.items and not isinstance(self.items[-1], stream.Gap):
                self.items.append(item)
            return
        if item.format != self._format:
            self.items, self.samples, self._format = deque(), 0, item.format
        window = device.card.window / device.card.rate_hz
        building = device.received - device.incident.start if device.incident and not device.alarm else 0
        wanted = item.rate_hz * (max(LEAD_IN_SECONDS, LEAD_IN_WINDOWS * window) + window) + building
        while self.items and self.samples - _length(self.items[0]) >= min(wanted, MAX_LEAD_IN_SAMPLES):
            self.samples -= _length(self.items.popleft())
        self.items.append(item)
        self.samples += len(item.samples)


class Capture:
    """The recording of one incident. It ends early if it grows too large, or if the source's format changes."""

    def __init__(self, folder: Path, stem: str, label: str, first: stream.Block) -> None:
        self._writer = Writer(folder, stem, Start(float(first.rate_hz), first.unit, first.simulated))
        self._writer.add(Label(label))
        self.path, self.bytes, self.is_open = self._writer.path, 0, True

    @classmethod
    def resume(cls, path: Path, label: str) -> "Capture":
        """Go on with the recording at `path` after a gap. It is copied, since its last record may be half written."""
        info, _, pieces = stream_recording(path, Settings())
        first = stream.Block("", info.samples, info.require_rate(), info.unit, info.simulated)
        capture = cls(path.parent, path.stem, label, first)
        for batch in stream.replay_pieces(pieces, first.rate_hz):
            capture.add(batch)
        capture.add([stream.Gap("", "powerrt was restarted")])
        capture.path = capture.path.replace(path)
        return capture

    def add(self, items: Iterable[Item]) -> None:
        """Append blocks and gaps. After an error nothing more is written, so that the file stays readable."""
        for item in items:
            if self.is_open and not self._fits(item):
                self.close()
            if not self.is_open:
                return
            self.is_open = False
            if isinstance(item, stream.Gap):
                self._writer.add(GapRecord())
            else:
                self._writer.add_samples(item.samples)
            self.is_open, self.bytes = True, self._writer.size

    def close(self) -> None:
        """Finish the file."""
        self.is_open = False
        self._writer.close()

    def _fits(self, item: Item) -> bool:
        if isinstance(item, stream.Gap):
            return True
        start = self._writer.start
        is_alike = item.unit == start.unit and same_rate(item.rate_hz, start.rate_hz or 1)
        return is_alike and self.bytes + item.samples.nbytes <= MAX_BYTES


def _length(item: Item) -> int:
    return len(item.samples) if isinstance(item, stream.Block) else 0
