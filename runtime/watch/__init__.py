"""Turns samples into verdicts and alarms. Nothing in this folder touches a file or a terminal."""

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from firmware_bridge import stream
from runtime.events import Alarm, Event, Gap, Summary, Timing, Verdict
from runtime.model import Model
from runtime.profiling.timing import Timer
from runtime.watch.device_state import DeviceState
from runtime.watch.preprocessor import PendingWindow

TIMING_PERIOD_SECONDS = 2.0
TIMING_CALLS = 20


class Watch:
    """Watches any number of sources with one model. `hop` is in samples, and `live` is False for a replay."""

    def __init__(self, model: Model, hop: int | None = None, live: bool = True) -> None:
        self.model, self._hop, self._live = model, hop or model.card.tail, live
        self.devices: dict[str, DeviceState] = {}
        self.timer = Timer()
        self._labels: Counter[str] = Counter()
        self._kinds: Counter[type] = Counter()
        self._timing_due: dict[str, float] = {}

    def feed(self, batch: stream.Batch) -> Iterator[Event]:
        """Yield the events that the blocks and gaps in `batch` give, in order for each source."""
        for event in self._events(batch):
            self._kinds[type(event)] += 1
            if isinstance(event, Verdict):
                self._labels[event.label] += 1
            yield event

    def summary(self) -> Summary:
        """Return the counts and the latency so far."""
        model, kinds, simulated = self.model, self._kinds, self.model.card.trained_on.simulated
        counts = kinds[Verdict], dict(self._labels), kinds[Gap], kinds[Alarm]
        return Summary(model.name, model.engine.description, simulated, *counts, self.timer.latency())

    def _events(self, batch: stream.Batch) -> Iterator[Event]:
        """Advance each device to its next window, and run those windows through the model in one call."""
        by_device: dict[DeviceState, stream.Batch] = {}
        for item in batch:
            if item.source not in self.devices:
                self.devices[item.source] = DeviceState(item.source, self.model.card, self._hop, self._live)
            by_device.setdefault(self.devices[item.source], []).append(item)
        unfinished = {device: self._preprocess(device, items) for device, items in by_device.items()}
        while unfinished:
            windows: dict[DeviceState, PendingWindow] = {}
            for device, steps in unfinished.items():
                for step in steps:
                    if isinstance(step, PendingWindow):
                        windows[device] = step
                        break
                    yield step
            unfinished = {device: unfinished[device] for device in windows}
            if windows:
                samples = np.array([window.samples for window in windows.values()])
                answers, latency_us = self.timer.call(self.model.predict, samples)
                for (device, window), probabilities in zip(windows.items(), answers, strict=True):
                    yield from device.judge(window, probabilities, latency_us)

    def _preprocess(self, device: DeviceState, items: stream.Batch) -> Iterator[Event | PendingWindow]:
        for item in items:
            if isinstance(item, stream.Gap):
                yield from device.interrupt(item)
                continue
            yield from device.receive(item)
            if device.input.mismatch and time.monotonic() >= self._timing_due.get(device.name, 0):
                self._timing_due[device.name] = time.monotonic() + TIMING_PERIOD_SECONDS
                yield self._timing_only(item)

    def _timing_only(self, block: stream.Block) -> Timing:
        window = self.model.card.known_answers[0].window(self.model.window)[None]
        for _ in range(TIMING_CALLS):
            self.timer.call(self.model.predict, window)
        latency = self.timer.latency()
        assert latency
        return Timing(block.source, block.rate_hz, block.level, block.unit, latency.p50_us, latency.windows_per_s)
