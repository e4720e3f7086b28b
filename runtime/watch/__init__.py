"""Turns samples into verdicts and alarms. Nothing in this folder touches a file or a terminal."""

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np

from firmware_bridge import stream
from runtime.events import Alarm, DeviceEvent, Gap, Summary, Timing, Verdict
from runtime.model import Model
from runtime.profiling.timing import Timer
from runtime.watch.device_state import DeviceState
from runtime.watch.preprocessor import PendingWindow

TIMING_PERIOD_SECONDS = 2.0
TIMING_CALLS = 20

Steps = Iterator[DeviceEvent | PendingWindow]


class Watch:
    """Watches any number of sources. `hop` is in samples, and `live` is False for a replay.

    A source is judged by `model`, unless it was added with another.
    """

    def __init__(self, model: Model, hop: int | None = None, live: bool = True) -> None:
        self._model, self._hop, self._live = model, hop, live
        self.devices: dict[str, DeviceState] = {}
        self.timer = Timer()
        self._labels: Counter[str] = Counter()
        self._kinds: Counter[type] = Counter()
        self._timing_due: dict[str, float] = {}

    @property
    def models(self) -> list[Model]:
        """The models in use, each once."""
        return list(dict.fromkeys([self._model, *(device.model for device in list(self.devices.values()))]))

    def add(self, source: str, model: Model | None = None) -> DeviceState:
        """Start watching `source` before it delivers anything, so that it is missed if it never does."""
        self.devices[source] = DeviceState(source, model or self._model, self._hop, self._live)
        return self.devices[source]

    def feed(self, batch: stream.Batch) -> Iterator[DeviceEvent]:
        """Yield the events that the blocks and gaps in `batch` give, in order for each source."""
        for event in self._events(batch):
            event.state = self.devices[event.source].state
            self._kinds[type(event)] += 1
            if isinstance(event, Verdict):
                self._labels[event.label] += 1
            yield event

    def summary(self) -> Summary:
        """Return the counts and the latency so far."""
        return Summary(
            model=", ".join(model.name for model in self.models),
            engine=", ".join(dict.fromkeys(model.engine.description for model in self.models)),
            simulated=any(model.card.trained_on.simulated for model in self.models),
            windows=self._kinds[Verdict],
            counts=dict(self._labels),
            gaps=self._kinds[Gap],
            alarms=self._kinds[Alarm],
            latency=self.timer.latency(),
            states={name: device.state for name, device in self.devices.items()},
        )

    def _events(self, batch: stream.Batch) -> Iterator[DeviceEvent]:
        by_model: dict[Model, dict[DeviceState, stream.Batch]] = {}
        for item in batch:
            device = self.devices.get(item.source) or self.add(item.source)
            by_model.setdefault(device.model, {}).setdefault(device, []).append(item)
        now = time.monotonic()
        for model, by_device in by_model.items():
            yield from self._judge(
                model, {device: self._preprocess(device, items) for device, items in by_device.items()}
            )
        for device in self.devices.values():
            yield from device.check_clock(now)

    def _judge(self, model: Model, unfinished: dict[DeviceState, Steps]) -> Iterator[DeviceEvent]:
        """Advance each device to its next window, run those windows through the model in one call, and repeat."""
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
                answers, latency_us = self.timer.call(model.predict, np.array([w.samples for w in windows.values()]))
                for (device, window), probabilities in zip(windows.items(), answers, strict=True):
                    yield from device.judge(window, probabilities, latency_us)

    def _preprocess(self, device: DeviceState, items: stream.Batch) -> Steps:
        for item in items:
            if isinstance(item, stream.Gap):
                yield from device.interrupt(item)
                continue
            yield from device.receive(item)
            if device.input.mismatch and time.monotonic() >= self._timing_due.get(device.name, 0):
                self._timing_due[device.name] = time.monotonic() + TIMING_PERIOD_SECONDS
                yield self._timing_only(device.model, item)

    def _timing_only(self, model: Model, block: stream.Block) -> Timing:
        window = model.card.known_answers[0].window(model.window)[None]
        for _ in range(TIMING_CALLS):
            self.timer.call(model.predict, window)
        latency = self.timer.latency()
        assert latency
        return Timing(block.source, block.rate_hz, block.level, block.unit, latency.p50_us, latency.windows_per_s)
