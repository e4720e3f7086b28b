"""Turns samples into verdicts and alarms. Nothing in this folder touches a file or a terminal."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat, zip_longest

import numpy as np

from firmware_bridge import Floats, stream
from runtime.events import Alarm, DeviceEvent, Gap, Summary, Timing, Verdict
from runtime.model import Model
from runtime.profiling.timing import Timer
from runtime.watch.device import Device
from runtime.watch.device_state import DeviceState
from runtime.watch.preprocessor import PendingWindow

TIMING_PERIOD_SECONDS = 2.0
TIMING_CALLS = 20
SAMPLES_PER_CALL = 1 << 20  # This bounds memory, however small the hop is.
UNSTEADY_FORMAT = "its rate or unit keeps changing"

Pending = dict[DeviceState, list[PendingWindow | Gap]]


class Watch:
    """Watches any number of sources. `hop` is in samples, and `live` is False for a replay.

    A source is judged by `model`, unless it was added with another. `clock` gives each event its time.
    """

    def __init__(
        self,
        model: Model | None = None,
        hop: int | None = None,
        live: bool = True,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._model, self._hop, self.is_live, self.clock = model, hop, live, clock
        self.devices: dict[str, Device] = {}  # By source.
        self.timer = Timer()
        self._labels: Counter[str] = Counter()
        self._kinds: Counter[type] = Counter()
        self._timing_due: dict[str, float] = {}
        self.max_windows = math.inf  # No window is judged after this many.

    @property
    def is_done(self) -> bool:
        """Whether `max_windows` have been judged or timed."""
        return self._kinds[Verdict] + self._kinds[Timing] >= self.max_windows

    @property
    def models(self) -> list[Model]:
        """The models in use, each once."""
        models = [self._model, *(device.model for device in list(self.devices.values()))]
        return list(dict.fromkeys(filter(None, models)))

    def add(self, source: str, model: Model | None = None, name: str | None = None, hop: int | None = None) -> Device:
        """Start watching `source` before it delivers anything, so that it is missed if it never does.

        A source that is already watched with no model gets this one.
        """
        device, model = self.devices.get(source) or Device(source, name), model or self._model
        self.devices[source] = DeviceState(device, model, hop or self._hop, self.is_live) if model else device
        return self.devices[source]

    def feed(self, batch: stream.Batch) -> Iterator[DeviceEvent]:
        """Yield the events that the blocks and gaps in `batch` give, in order for each source."""
        return self.stamp(self._events(batch))

    def stamp(self, events: Iterable[DeviceEvent]) -> Iterator[DeviceEvent]:
        """Count `events`, and give each the time and its device's name and state."""
        now = round(self.clock(), 3)
        for event in events:
            device = self.devices[event.source]
            event.time, event.device, event.state = now, device.name, device.state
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
            states={device.name: device.state for device in self.devices.values()},
            time=round(self.clock(), 3),
        )

    def _events(self, batch: stream.Batch) -> Iterator[DeviceEvent]:
        by_source: dict[str, stream.Batch] = {}
        for item in batch:
            by_source.setdefault(item.source, []).append(item)
        now = time.monotonic()
        for items in zip_longest(*by_source.values()):
            yield from self._take_one_each([item for item in items if item])
        for device in self.devices.values():
            yield from device.check_clock(now)

    def _take_one_each(self, items: stream.Batch) -> Iterator[DeviceEvent]:
        """Take one item from each of several sources. All their windows go through each model in one call."""
        by_model: dict[Model, Pending] = {}
        for item in items:
            device = self.devices.get(item.source) or self.add(item.source)
            if isinstance(item, stream.Gap):
                yield from device.interrupt(item)
                continue
            found, windows = device.receive(item)
            yield from found
            if not isinstance(device, DeviceState):
                continue
            by_model.setdefault(device.model, {})[device] = windows
            if (
                device.input.mismatch
                and not self.is_done
                and time.monotonic() >= self._timing_due.get(device.source, 0)
            ):
                self._timing_due[device.source] = time.monotonic() + TIMING_PERIOD_SECONDS
                yield self._timing_only(device.model, item)
        for model, pending in by_model.items():
            yield from self._judge(model, pending)

    def _judge(self, model: Model, pending: Pending) -> Iterator[DeviceEvent]:
        usable = [each.samples for windows in pending.values() for each in windows if isinstance(each, PendingWindow)]
        answers = self._answers(model, usable)
        for device, windows in pending.items():
            for each in windows:
                if self.is_done:
                    return
                yield from device.skip(each) if isinstance(each, Gap) else device.judge(each, *next(answers))
            yield from device.check_silence(device.received, device.received, UNSTEADY_FORMAT)

    def _answers(self, model: Model, windows: list[Floats]) -> Iterator[tuple[list[float], float]]:
        """Yield each window's probabilities and latency. Nobody waits for a replay's call, so its windows share it."""
        step = max(SAMPLES_PER_CALL // model.window, 1)
        for first in range(0, len(windows), step):
            batch = np.array(windows[first : first + step])
            answers, latency_us = self.timer.call(model.predict, batch, per_window=not self.is_live)
            yield from zip(answers.tolist(), repeat(round(latency_us, 1)))

    def _timing_only(self, model: Model, block: stream.Block) -> Timing:
        window = model.card.known_answers[0].window(model.window)[None]
        for _ in range(TIMING_CALLS):
            self.timer.call(model.predict, window)
        latency = self.timer.latency()
        assert latency
        return Timing(block.source, block.rate_hz, block.level, block.unit, latency.p50_us, latency.windows_per_s)
