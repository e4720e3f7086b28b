"""The state of one watched device, which every output reads: learning, guarded, in alarm or blind."""

import math
import shlex
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from firmware_bridge import Floats, stream
from runtime import events
from runtime.events import BLIND, SILENT, UNFAMILIAR, UNVALIDATED, Alarm, Clear, DeviceEvent, Gap, Notice, Verdict
from runtime.model import Model
from runtime.watch.coverage import Coverage
from runtime.watch.cusum import CALM_WINDOWS, Cusum
from runtime.watch.explain import explain
from runtime.watch.input_range import RangeCheck
from runtime.watch.preprocessor import PendingWindow, Preprocessor

MAX_ALARM_WINDOWS = 16
SILENT_WINDOWS = 3  # A source is silent after this many windows' time with none that is usable.
GRACE_SECONDS = 12  # By the wall clock it gets this much longer, since samples are held while their rate is measured.
SIMULATED_MODEL = "the model was trained on simulated data and this source is not the simulator"
POOR_COVERAGE = "so many windows are lost or unusable that an attack could hide in them"
TOO_SLOW = "its samples keep coming more slowly than its stated rate"


class DeviceState:
    """Turns what one source delivers, and the model's answers on its windows, into events.

    The events of one step are listed before the first is yielded, so that each already shows the state after the step.
    """

    def __init__(self, name: str, model: Model, hop: int | None, live: bool) -> None:
        card = model.card
        assert card.alarm
        self.name, self.model, self.card, self.hop, self._live = name, model, card, hop or card.tail, live
        self.input = Preprocessor(card, self.hop)
        self.lost = self.gaps = 0
        self.down = False
        self._verdict: Verdict | None = None
        self.alarm: Alarm | None = None  # The open alarm for an attack.
        self.alarm_windows: deque[PendingWindow] = deque(maxlen=MAX_ALARM_WINDOWS)  # Since the evidence was last 0.
        self._blind: dict[str, Alarm] = {}  # The open alarms for not being able to judge, by reason.
        # A model from simulated data raises alarms only for a source that has shown itself to be the simulator.
        self._may_alarm = not card.trained_on.simulated
        self._cusum, self._coverage = Cusum(card.alarm, self.hop / card.tail), Coverage()
        self._range = RangeCheck(card.training_range)
        self._period = max(card.window, self.hop)  # One window's time, in the model's samples.
        self._calm_samples, self._slow_until = 0, 0.0
        self._usable_end, self._usable_time = 0, time.monotonic()  # Where and when the last usable window ended.

    @property
    def state(self) -> str:
        """One of `events.STATES`. A device is guarded only after calm windows, so that a restart is no all-clear."""
        if self.alarm:
            return events.ALARM
        if self._blind or (self.unvalidated and (self.input.block or self.down)):
            return BLIND
        return events.GUARDED if self._is_calm else events.LEARNING

    @property
    def verdict(self) -> Verdict | None:
        """The latest verdict, unless the source cannot be judged at present."""
        return None if self._blind or self.down or self.input.mismatch else self._verdict

    @property
    def open_alarms(self) -> list[Alarm]:
        """The alarms that have not cleared."""
        return [alarm for alarm in (self.alarm, *self._blind.values()) if alarm]

    @property
    def unvalidated(self) -> bool:
        """Whether a model from simulated data faces a source that is not the simulator."""
        return self.card.trained_on.simulated and not (self.input.block and self.input.block.simulated)

    @property
    def _is_calm(self) -> bool:
        return self._calm_samples >= CALM_WINDOWS * self.card.tail

    @property
    def _unreadable_cause(self) -> str | None:
        return self.input.mismatch or (SIMULATED_MODEL if self.unvalidated else None)

    def interrupt(self, gap: stream.Gap) -> Iterator[DeviceEvent]:
        """Take a gap in the source's samples."""
        self.gaps, self.lost, self.down = self.gaps + 1, self.lost + (gap.lost or 0), gap.down
        self.input.restart()
        self._usable_end -= gap.lost or 0  # Positions count only the samples that came, but lost ones took time too.
        event = Gap(self.name, self.input.received, gap.reason, gap.lost)
        alarms = list(self._check_silence(event.start, event.start, gap.reason))
        if gap.slow_seconds:
            self._slow_until = event.start + gap.slow_seconds * self.card.rate_hz * self.input.step
            alarms += self._set_blind(BLIND, TOO_SLOW, event.start)
        yield from [event, *alarms]

    def receive(self, block: stream.Block) -> Iterator[DeviceEvent | PendingWindow]:
        """Take a block of samples. Each window that this yields must be passed to `judge` before going on."""
        start, known_cause = self.input.received, self.input.block and self._unreadable_cause
        self.down, items = False, self.input.push(block)
        self._may_alarm = self._may_alarm or not self.unvalidated
        if cause := self._unreadable_cause:
            yield from [*([] if known_cause else [self._notice(cause)]), *self._set_blind(BLIND, cause, start)]
        if self.input.mismatch:
            self._usable_end = self.input.received
            yield from self._set_blind(SILENT, None, start)
        for item in items:
            end = item.start + round(self.card.window * self.input.step)
            if isinstance(item, Gap):
                yield from [item, *self._check_silence(item.start, end, item.reason)]
            else:
                self._mark_usable(item, end)
                yield item
        yield from self._check_silence(self.input.received, self.input.received, "its rate or unit keeps changing")

    def check_clock(self, now: float) -> Iterator[DeviceEvent]:
        """Raise an alarm if a live source has given no usable window for too long, whatever the cause."""
        seconds = now - self._usable_time
        if (
            self._live
            and not self._blind
            and seconds > SILENT_WINDOWS * self._period / self.card.rate_hz + GRACE_SECONDS
        ):
            yield from self._set_blind(SILENT, f"no usable window for {seconds:.0f} s", self.input.received)

    def judge(self, window: PendingWindow, probabilities: Floats, latency_us: float) -> Iterator[DeviceEvent]:
        """Take the model's probabilities [classes] for `window`, and yield its verdict and any alarm or clear."""
        card, unfamiliar = self.card, self._range.out_of_range_reason(window.samples, self.hop)
        scores = dict(zip(card.classes, probabilities.tolist(), strict=True))
        if not math.isfinite(sum(scores.values())):
            unfamiliar = "the model gives no finite answer for it"
        label = UNVALIDATED if self.unvalidated else UNFAMILIAR if unfamiliar else max(scores, key=scores.__getitem__)
        self._verdict = Verdict(self.name, window.start, label, scores, round(latency_us, 1), card.trained_on.simulated)
        is_evidence = not (self.unvalidated or (unfamiliar and self._unit_may_be_wrong(window)))
        alarms = list(self._add_evidence(window, scores, unfamiliar)) if is_evidence else []
        yield from [self._verdict, *alarms, *self._review_blindness(window.start)]

    def _add_evidence(
        self, window: PendingWindow, scores: dict[str, float], unfamiliar: str | None
    ) -> Iterator[DeviceEvent]:
        if unfamiliar:
            self._cusum.add_unfamiliar()
        else:
            self._cusum.add_verdict(sum(scores[name] for name in self.card.hostile))
        self.alarm_windows.append(window)
        if not self._is_calm:
            self._calm_samples = 0 if self._cusum.total else self._calm_samples + min(self.hop, self.card.tail)
        if self._cusum.raised and not self.alarm:
            reason = UNFAMILIAR if unfamiliar else max(self.card.hostile, key=scores.__getitem__)
            explanation = unfamiliar or explain(np.stack([each.samples for each in self.alarm_windows]), self.card)
            self.alarm = Alarm(self.name, window.start, reason, explanation)
            yield self.alarm
        elif self.alarm and not self._cusum.raised:
            ended, self.alarm, self._calm_samples = self.alarm, None, CALM_WINDOWS * self.card.tail
            yield Clear(self.name, window.start, ended.reason)
        if not self._cusum.total:
            self.alarm_windows.clear()

    def _unit_may_be_wrong(self, window: PendingWindow) -> bool:
        """Tell whether the source may yet announce its unit, and the window's level looks like another unit."""
        (low, high), level = self.card.training_range.level, window.samples.mean()
        return bool(self.input.block and self.input.block.provisional and not low / 2 <= level <= 10 * high)

    def _check_silence(self, start: int, end: int, cause: str) -> Iterator[DeviceEvent]:
        if self.down or end - self._usable_end >= SILENT_WINDOWS * self._period * self.input.step:
            yield from self._set_blind(SILENT, cause, start)

    def _mark_usable(self, window: PendingWindow, end: int) -> None:
        lost = (end - self._usable_end) / self.input.step - self.hop if window.after_gap and self._verdict else 0
        self._coverage.add(max(lost, 0) / self._period, self.hop / self._period)
        self._usable_end, self._usable_time = end, time.monotonic()

    def _review_blindness(self, start: int) -> Iterator[DeviceEvent]:
        """Raise or clear blindness after a verdict. A suspicious window clears nothing unless an alarm is open."""
        cause = self._unreadable_cause or (TOO_SLOW if start < self._slow_until else None)
        cause = cause or (POOR_COVERAGE if self._coverage.is_poor else None)
        is_settled = self.alarm or not self._cusum.total or self.unvalidated
        if cause or is_settled:
            yield from self._set_blind(BLIND, cause, start)
        if is_settled:
            yield from self._set_blind(SILENT, None, start)

    def _set_blind(self, reason: str, cause: str | None, start: int) -> Iterator[DeviceEvent]:
        """Raise the alarm with this reason if there is a `cause`, and otherwise clear it."""
        if cause:
            self._calm_samples = 0
            if self._may_alarm and reason not in self._blind:
                self._blind[reason] = Alarm(self.name, start, reason, cause)
                yield self._blind[reason]
        elif self._blind.pop(reason, None):
            yield Clear(self.name, start, reason)

    def _notice(self, cause: str) -> Notice:
        record = f"powerrt record --port {shlex.quote(self.name) if self._live else 'PORT'} --label normal"
        export = "python -m export --model baseline --data recordings"
        return Notice(self.name, f"no verdicts, as {cause}. To make a model for it, run `{record}`, then `{export}`")
