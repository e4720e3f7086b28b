"""Streams in, events out."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from firmware_bridge import stream
from runtime.events import Alarm, Event, Gap, Summary, Timing, Verdict
from runtime.model import Model
from runtime.profiling.timing import Timer
from runtime.watch.device_state import DeviceState, PendingWindow

TIMING_EVERY_S = 2.0
TIMING_CALLS = 20


class Watch:
    def __init__(self, model: Model, hop: int | None = None, alarms: Path | None = None) -> None:
        self.model, self._hop, self._alarms = model, hop or model.card.tail, alarms
        self.plugs: dict[str, DeviceState] = {}
        self.timer = Timer()
        self._labels: Counter[str] = Counter()
        self._kinds: Counter[type] = Counter()
        self._timing_due: dict[str, float] = {}

    def feed(self, tick: stream.Batch) -> Iterator[Event]:
        for event in self._events(tick):
            self._kinds[type(event)] += 1
            if isinstance(event, Verdict):
                self._labels[event.label] += 1
            yield event

    def summary(self) -> Summary:
        model, kinds = self.model, self._kinds
        return Summary(
            model=model.name,
            engine=model.engine.description,
            simulated=model.card.trained_on.simulated,
            windows=kinds[Verdict],
            counts=dict(self._labels),
            gaps=kinds[Gap],
            alarms=kinds[Alarm],
            latency=self.timer.latency(),
        )

    def _events(self, tick: stream.Batch) -> Iterator[Event]:
        """Each source keeps its order, and a batch takes one window from each source that has one."""
        arrivals: dict[str, stream.Batch] = {}
        for item in tick:
            arrivals.setdefault(item.source, []).append(item)
        pending = {plug: self._prepare(plug, items) for name, items in arrivals.items() if (plug := self._plug(name))}
        while pending:
            batch: dict[DeviceState, PendingWindow] = {}
            for plug, steps in pending.items():
                for step in steps:
                    if isinstance(step, PendingWindow):
                        batch[plug] = step
                        break
                    yield step
            pending = {plug: pending[plug] for plug in batch}
            if batch:
                answers, latency_us = self.timer.call(self.model.predict, np.array([c.samples for c in batch.values()]))
                for (plug, cut), probabilities in zip(batch.items(), answers, strict=True):
                    yield from plug.judge(cut, probabilities, latency_us)

    def _plug(self, name: str) -> DeviceState:
        if name not in self.plugs:
            self.plugs[name] = DeviceState(name, self.model.card, self._hop, self._alarms)
        return self.plugs[name]

    def _prepare(self, plug: DeviceState, items: stream.Batch) -> Iterator[Event | PendingWindow]:
        for item in items:
            if isinstance(item, stream.Gap):
                yield from plug.interrupt(item)
                continue
            yield from plug.receive(item)
            if plug.mismatch and time.monotonic() >= self._timing_due.get(plug.name, 0):
                self._timing_due[plug.name] = time.monotonic() + TIMING_EVERY_S
                yield self._timing_only(item)

    def _timing_only(self, block: stream.Block) -> Timing:
        window = self.model.card.known_answers[0].window(self.model.window)[None]
        for _ in range(TIMING_CALLS):
            self.timer.call(self.model.predict, window)
        latency, finite = self.timer.latency(), block.samples[np.isfinite(block.samples)]
        assert latency
        level = float(finite.mean()) if len(finite) else None
        return Timing(block.source, block.rate_hz, level, block.unit, latency.p50_us, latency.windows_per_s)
