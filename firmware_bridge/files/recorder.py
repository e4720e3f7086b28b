"""Writes live batches to labelled recordings on disk."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from firmware_bridge import UserError
from firmware_bridge.files.pwr import GapRecord, Label, Start, Writer, safe_name
from firmware_bridge.stream import Batch, Block, Gap
from firmware_bridge.units import same_rate

SYNC_SECONDS = 0.5
GIVE_UP_SECONDS = 20.0  # This covers a replug: the pauses between attempts, the boot and measuring the rate.
FIRST_SAMPLE_SECONDS = 60.0  # A slow plug is down until its rate is measured.
RATE_PRECISION = 0.02  # An announcement may correct a measured rate by this much without starting another file.


def record(
    batches: Iterable[Batch],
    label: str,
    folder: Path,
    seconds: float | None,
    sources: int = 1,
    on_short: Callable[[str, float], None] = lambda source, recorded: None,
) -> list[Path]:
    """Write `folder/<label>/<time>.pwr` for each source, and return the paths.

    A change of rate or unit starts another file. Recording stops when `batches` end, or when each of the `sources` has
    `seconds` of samples or is given up. That happens once `seconds` have passed and it has been down for
    GIVE_UP_SECONDS. `on_short` is called with each source that fell short, and the seconds that it gave.
    """
    if not label.strip():
        raise UserError("the label is empty; name what the device is doing, such as --label normal")
    if seconds is not None and not seconds > 0:
        raise UserError(f"--seconds is {seconds:g}; give a time above 0, or leave it out to record until Ctrl-C")
    tracks: dict[str, Track] = {}
    wanted, synced = seconds or math.inf, time.monotonic()
    due = synced + wanted
    with ExitStack() as stack:
        for batch in batches:
            now = time.monotonic()
            for item in batch:
                if item.source not in tracks:
                    suffix = f"-{Path(item.source).name}" if sources > 1 else ""
                    tracks[item.source] = stack.enter_context(closing(Track(folder, label, suffix, wanted)))
                tracks[item.source].add(item, now)
            if now - synced > SYNC_SECONDS:
                synced = now
                for track in tracks.values():
                    track.sync()
            waiting = [track for track in tracks.values() if not track.complete]
            patience = GIVE_UP_SECONDS if any(track.started for track in tracks.values()) else FIRST_SAMPLE_SECONDS
            if len(tracks) >= sources and all(now > max(due, track.down_since + patience) for track in waiting):
                break
    for source, track in tracks.items():
        if seconds and not track.complete:
            on_short(source, track.recorded)
    return [path for track in tracks.values() for path in track.paths]


class Track:
    """A track writes up to `seconds` of one source. It holds provisional blocks back until their unit is settled."""

    def __init__(self, folder: Path, label: str, suffix: str, seconds: float) -> None:
        self.paths: list[Path] = []
        self.recorded = 0.0  # seconds
        self.down_since = math.inf
        self._folder, self._label, self._suffix, self._seconds = folder, label, suffix, seconds
        self._writer: Writer | None = None
        self._held: Batch = []
        self._held_seconds = 0.0
        self._rate_hz = math.inf  # This is the latest block's.

    @property
    def started(self) -> bool:
        """Tell whether any samples have come."""
        return self._rate_hz < math.inf

    @property
    def complete(self) -> bool:
        """Tell whether the samples, with those held back that would be kept, fill the time to the nearest one."""
        held = 0.0 if self._has_unit else self._held_seconds
        return self.recorded + held + 0.5 / self._rate_hz >= self._seconds

    def add(self, item: Block | Gap, now: float) -> None:
        """Write or hold a block or a gap that came at the time `now`."""
        if self.complete:
            return
        if isinstance(item, Gap):
            self.down_since = min(self.down_since, now if item.down else math.inf)
            if self._held:
                self._held.append(item)
            else:
                self._write(item)
            return
        self.down_since, self._rate_hz = math.inf, item.rate_hz
        self._seconds = max(self._seconds, 1 / item.rate_hz)  # However short the time, one sample is recorded.
        if item.provisional:
            self._held.append(item)
            self._held_seconds += len(item.samples) / item.rate_hz
        else:
            self._release(item)
            self._write(item)

    def sync(self) -> None:
        """Flush what is written to the disk."""
        if self._writer:
            self._writer.sync()

    def close(self) -> None:
        """Write what is held back, unless the source is known to have a unit, and close the file."""
        try:
            if self._held and not self._has_unit:
                last = next(item for item in reversed(self._held) if isinstance(item, Block))
                self._release(last)
                logging.warning("%s announced no unit in so short a time; state it with --unit", last.source)
        finally:
            if self._writer:
                self._writer.close()

    @property
    def _has_unit(self) -> bool:
        return bool(self._writer and self._writer.start.unit)

    def _release(self, settled: Block) -> None:
        """Write the held blocks at the rate of `settled`. If that has a unit, they are unscaled and become a gap."""
        held, self._held, self._held_seconds = self._held, [], 0.0
        for item in held:
            if isinstance(item, Gap) or settled.unit:
                self._write(Gap(item.source, "the samples are missing or unscaled"))
            else:
                same_stream = same_rate(item.rate_hz, settled.rate_hz)
                self._write(settled._replace(samples=item.samples) if same_stream else item)

    def _write(self, item: Block | Gap) -> None:
        if isinstance(item, Gap):
            if self._writer:
                self._writer.add(GapRecord())
        elif room := round(min(max(self._seconds - self.recorded, 0) * item.rate_hz, len(item.samples))):
            self._writer_for(item).add_samples(item.samples[:room])
            self.recorded += room / item.rate_hz

    def _writer_for(self, block: Block) -> Writer:
        if self._writer:
            start = self._writer.start
            same_kind = (start.unit, start.simulated) == (block.unit, block.simulated)
            if same_kind and math.isclose(start.rate_hz or 0, block.rate_hz, rel_tol=RATE_PRECISION):
                return self._writer
            self._writer.close()
            self._writer = None
        start = Start(float(block.rate_hz), block.unit, block.simulated)
        stem = time.strftime("%Y%m%d-%H%M%S") + self._suffix
        self._writer = Writer(self._folder / safe_name(self._label), stem, start)
        self._writer.add(Label(self._label))
        self.paths.append(self._writer.path)
        return self._writer
