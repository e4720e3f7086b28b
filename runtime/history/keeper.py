"""Writes a guard's history as it happens. A failing disk costs history, and never an alarm."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from firmware_bridge import UserError, stream
from firmware_bridge.text import valid_unicode
from runtime.card import Card
from runtime.events import Alarm, Clear, DeviceEvent, Event, Notice
from runtime.history.captures import Capture, Item, LeadIn
from runtime.history.database import MINUTE, AlarmRow, Database, Point, open_history, relative_to
from runtime.history.timeline import RECENT_SECONDS, Timeline
from runtime.history.worker import Worker
from runtime.watch import Watch
from runtime.watch.device import Device
from runtime.watch.device_state import DeviceState

MAX_MB = 1000.0  # For the samples of all alarms.
MAX_WAITING_ROWS = 10_000  # So many alarms wait in memory while the disk is full.
SIZE_STEPS = 100  # The total is checked whenever a recording has grown by this share of the limit.
COMPLAINT_SECONDS = 3600


@dataclass(eq=False)
class _Entry:
    row: AlarmRow
    capture: Capture | None = None
    has_lost: bool = False  # Samples were dropped because the disk was too slow.


class Keeper:
    """Sees each batch before and after it is judged, and is the first output. All its writing is in one thread."""

    def __init__(self, watch: Watch, home: Path, alarms: Path, max_mb: float = MAX_MB) -> None:
        self._watch, self.home, self._alarms, self._max_bytes = watch, home, alarms, 1e6 * max_mb
        self.timelines = {source: Timeline() for source in watch.devices}
        self._lead_ins = {source: LeadIn() for source in watch.devices}
        self._open: dict[tuple[str, str], _Entry] = {}  # By source and reason.
        self._held: list[tuple[_Entry, Item]] = []
        self._unsaved: dict[_Entry, None] = {}
        self.worker, self._complained = Worker(), -COMPLAINT_SECONDS - 1.0
        self.worker.run(self._restore)

    def hold(self, batch: stream.Batch) -> None:
        """Take a batch before it is judged, so that an alarm in it finds its samples."""
        for item in batch:
            if isinstance(device := self._watch.devices[item.source], DeviceState):
                self._lead_ins[item.source].add(item, device)
            if device.alarm and (entry := self._open.get((item.source, device.alarm.reason))):
                self._held.append((entry, item))

    def note(self, batch: stream.Batch) -> Iterator[DeviceEvent]:
        """Add the judged `batch` to the timelines, and yield a notice now and then while the disk fails."""
        self._write_held()
        now, blocks, ended = self._watch.clock(), dict[str, list[stream.Block]](), []
        for item in batch:
            if isinstance(item, stream.Block):
                blocks.setdefault(item.source, []).append(item)
        for source, device in self._watch.devices.items():
            if point := self.timelines[source].add(now, device, blocks.get(source, [])):
                ended.append((device.name, point))
        if ended:
            self.worker.submit(partial(self._save, ended))
        if self.worker.error and time.monotonic() > self._complained + COMPLAINT_SECONDS:
            cause, self.worker.error, self._complained = valid_unicode(self.worker.error), None, time.monotonic()
            yield Notice(next(iter(self.timelines)), f"some history is not being saved, but guarding goes on: {cause}")

    def send(self, event: Event) -> None:
        """Save an alarm or a clear, and add its id and its recording to it for the other outputs."""
        if isinstance(event, Alarm):
            self._raise(event, self._watch.devices[event.source])
        elif isinstance(event, Clear) and (entry := self._open.pop((event.source, event.reason), None)):
            self._write_held()
            event.id, entry.row.cleared, entry.row.label = entry.row.id, event.time, event.label
            self.worker.run(partial(self._finish, entry))

    def close(self) -> None:
        """Save what is under way. Open alarms stay open, for the next start."""
        self._write_held()
        for entry in self._open.values():
            self.worker.submit(partial(self._finish, entry))
        minutes = [
            (self._watch.devices[source].name, each.minute) for source, each in self.timelines.items() if each.minute
        ]
        self.worker.run(partial(self._save, minutes))

    def _write_held(self) -> None:
        """Pass the samples of open alarms on. Waking the worker before inference would double its latency."""
        held, self._held = self._held, []
        for entry, item in held:
            items = [stream.Gap(item.source, "the disk was too slow"), item] if entry.has_lost else [item]
            entry.has_lost = not self.worker.submit(partial(self._append, entry, items))

    def _raise(self, alarm: Alarm, device: Device) -> None:
        model, lead_in = device.model, self._lead_ins[alarm.source]
        row = AlarmRow(None, device.name, alarm.time, alarm.reason, alarm.explanation, model.digest if model else None)
        entry, items = _Entry(row), list(lead_in.items) if alarm is device.alarm else []
        if items and isinstance(device, DeviceState) and device.block:
            after_alarm = device.received - alarm.start - device.card.window * device.input.step
            row.lead_in_s, row.normal = (lead_in.samples - after_alarm) / device.block.rate_hz, _normal(device.card)
        self._open[alarm.source, alarm.reason] = entry
        if cause := self.worker.run(partial(self._begin, entry, items)):
            alarm.explanation += f" (it could not be saved: {valid_unicode(cause)})"
        alarm.id, alarm.recording = row.id, row.recording and valid_unicode(self.home / row.recording)

    # The rest runs in the worker's thread.

    def _restore(self) -> None:
        with open_history(self.home, create=True) as database:
            found = [
                (device, row) for device in self._watch.devices.values() for row in database.open_alarms(device.name)
            ]
            for source, device in self._watch.devices.items():
                now = self._watch.clock()
                self.timelines[source].restore(database.timeline(device.name, now - RECENT_SECONDS, MINUTE), now)
        for device, row in found:
            recording = row.recording and valid_unicode(self.home / row.recording)
            device.restore(Alarm(device.source, 0, row.reason, row.explanation, recording, row.id, time=row.time))
            self._open[device.source, row.reason] = entry = _Entry(row)
            self.worker.submit(partial(self._resume, entry))

    def _resume(self, entry: _Entry) -> None:
        if entry.row.recording and (path := self.home / entry.row.recording).exists():
            entry.capture = Capture.resume(path, entry.row.reason)

    def _begin(self, entry: _Entry, items: list[Item]) -> None:
        row = entry.row
        try:
            if first := next((item for item in items if isinstance(item, stream.Block)), None):
                stem = f"{row.device[-60:]}-{time.strftime('%Y%m%d-%H%M%S', time.localtime(row.time))}"
                entry.capture = capture = Capture(self._alarms, stem, row.reason, first)
                row.recording = valid_unicode(relative_to(self.home, capture.path))
                capture.add(items)
        finally:
            self._save([], entry)

    def _append(self, entry: _Entry, items: list[Item]) -> None:
        if capture := entry.capture:
            capture.add(items)
            if capture.bytes - entry.row.bytes > self._max_bytes / SIZE_STEPS:
                self._save([], entry)

    def _finish(self, entry: _Entry) -> None:
        try:
            if entry.capture:
                entry.capture.close()
        finally:
            self._save([], entry)

    def _save(self, points: list[tuple[str, Point]], changed: _Entry | None = None) -> None:
        """Write the points and every row that is due. Rows that cannot be written wait for the next time."""
        if changed and len(self._unsaved) < MAX_WAITING_ROWS:
            self._unsaved[changed] = None
        ids = [entry.row.id for entry in self._unsaved]
        try:
            with open_history(self.home, create=True) as database:
                self._save_rows(database)
                database.add_points(points)
        except UserError:
            for entry, number in zip(self._unsaved, ids, strict=True):
                entry.row.id = number  # The ids of a transaction that failed will be given out again.
            raise
        self._unsaved.clear()

    def _save_rows(self, database: Database) -> None:
        for entry in self._unsaved:
            entry.row.bytes = entry.capture.bytes if entry.capture else entry.row.bytes
            database.save_alarm(entry.row)
        if self._unsaved and not database.limit_samples(self._max_bytes):
            for capture in filter(None, (entry.capture for entry in self._unsaved)):
                capture.close()
            self.worker.error = "the samples of open and reviewed alarms fill --max-mb"


def _normal(card: Card) -> list[tuple[float, float]]:
    """Return the range of the level in each normal state, or else in all of them together."""
    ranges = [(each.level - 3 * each.level_std, each.level + 3 * each.level_std) for each in card.states]
    return ranges or [card.normal["level"][::2] if "level" in card.normal else card.training_range.level]
