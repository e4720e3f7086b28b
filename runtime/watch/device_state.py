"""A device that has a model: its windows become verdicts, evidence and alarms."""

import math
import shlex
import time

from firmware_bridge import UserError, stream
from firmware_bridge.units import same_rate
from runtime import events
from runtime.events import BLIND, SILENT, UNFAMILIAR, UNVALIDATED, Alarm, Clear, DeviceEvent, Gap, Notice, Verdict
from runtime.model import Model
from runtime.watch.cusum import Coverage, Cusum
from runtime.watch.device import Device
from runtime.watch.incident import Incident
from runtime.watch.input_range import RangeCheck
from runtime.watch.preprocessor import BAD_SAMPLE, PendingWindow, Preprocessor

CALM_WINDOWS = 4  # A device is guarded after this many windows' time with no evidence.
SILENT_WINDOWS = 3  # A source is silent after this many windows' time with none that is usable.
GRACE_SECONDS = 12  # By the wall clock it gets this much longer, since samples are held while their rate is measured.
SIMULATED_MODEL = "the model was trained on simulated data and this source is not the simulator"
POOR_COVERAGE = "so many windows are lost or unusable that an attack could hide in them"
TOO_SLOW = "its samples keep coming more slowly than its stated rate"


class DeviceState(Device):
    """Turns what one source delivers, and the model's answers on its windows, into events."""

    model: Model

    def __init__(self, before: Device, model: Model, hop: int | None, live: bool) -> None:
        """Go on from the counts and the open alarms of the device as it was `before` it had a model."""
        super().__init__(before.source, before.name)
        self.received, self.lost, self.gaps, self.down = before.received, before.lost, before.gaps, before.down
        card = model.card
        self.hop, self._live = hop or card.default_hop, live
        self.input = Preprocessor(card, self.hop, self.received)
        self.incident: Incident | None = None  # It lasts for as long as there is evidence.
        self._verdict: Verdict | None = None
        # A model from simulated data raises alarms only for a source that has shown itself to be the simulator.
        self._may_alarm = not card.trained_on.simulated
        self._period = max(card.window, self.hop)  # One window's time, in samples.
        self._coverage = Coverage(self._period)
        self._calm_samples, self._slow_until, self._usable_end = 0, 0.0, self.received
        self._use(model)
        for alarm in before.open_alarms:
            self.restore(alarm)

    def swap(self, model: Model) -> None:
        """Judge the next window with `model`. The unfinished window, the evidence and any alarm all carry over."""
        layouts = [(card.window, card.tail, card.unit, card.classes) for card in (self.card, model.card)]
        if layouts[0] != layouts[1] or not same_rate(self.card.rate_hz, model.card.rate_hz):
            raise UserError(f"{model.name} has another window, rate or set of classes; restart powerrt to use it")
        before = self._cusum
        self._use(model)
        self._cusum.total, self._cusum.raised = before.total, before.raised

    def restore(self, alarm: Alarm) -> None:
        """Take over an alarm. One for an attack then clears only after calm windows, like any other."""
        super().restore(alarm)
        if alarm is self.alarm:
            self._cusum.raised, self._cusum.total = True, self._cusum.ceiling

    def _use(self, model: Model) -> None:
        self.model, self.card = model, (card := model.card)
        assert card.alarm
        self._cusum, self._threshold = Cusum(card.alarm, self.hop / card.tail), round(card.alarm.threshold, 2)
        self._range = RangeCheck(card.training_range, card.window)

    @property
    def state(self) -> str:
        """One of `events.STATES`. A device is guarded only after calm windows, so that a restart is no all-clear."""
        if self.alarm:
            return events.ALARM
        if self._blind or (self.unvalidated and (self.block or self.down)):
            return BLIND
        return events.GUARDED if self._is_calm else events.LEARNING

    @property
    def verdict(self) -> Verdict | None:
        """The latest verdict, unless the source cannot be judged at present."""
        return None if self._blind or self.down or self.input.mismatch else self._verdict

    @property
    def reasons(self) -> list[str]:
        incident = self.incident
        return [incident.label if alarm is self.alarm and incident else alarm.reason for alarm in self.open_alarms]

    @property
    def unvalidated(self) -> bool:
        """Whether a model from simulated data faces a source that is not the simulator."""
        return self.card.trained_on.simulated and not (self.block and self.block.simulated)

    @property
    def _is_calm(self) -> bool:
        return self._calm_samples >= CALM_WINDOWS * self.card.tail

    @property
    def _unreadable_cause(self) -> str | None:
        return self.input.mismatch or (SIMULATED_MODEL if self.unvalidated else None)

    def interrupt(self, gap: stream.Gap) -> list[DeviceEvent]:
        self.input.restart(keep_history=not gap.down)
        self._usable_end -= gap.lost or 0  # Positions count only the samples that came, but lost ones took time too.
        found = super().interrupt(gap) + self.check_silence(self.received, self.received, gap.reason)
        if gap.slow_seconds:
            self._slow_until = self.received + gap.slow_seconds * self.card.rate_hz * self.input.step
            found += self.set_blind(BLIND, TOO_SLOW, self.received)
        return found

    def receive(self, block: stream.Block) -> tuple[list[DeviceEvent], list[PendingWindow | Gap]]:
        """Take a block of samples. Return its first events, and its windows, which go to `judge` or `skip` in turn."""
        start, known_cause = self.received, self.block and self._unreadable_cause
        windows, found = self.input.push(block), list[DeviceEvent]()
        self.block, self.received, self.down = block, self.input.received, False
        self._may_alarm = self._may_alarm or not self.unvalidated
        if cause := self._unreadable_cause:
            found += [*([] if known_cause else [self._notice(cause)]), *self.set_blind(BLIND, cause, start)]
        if self.input.mismatch:
            self._usable_end = self.received
            found += self.set_blind(SILENT, None, start)
        return found, windows

    def skip(self, gap: Gap) -> list[DeviceEvent]:
        """Take a window that gets no verdict."""
        return [gap, *self.check_silence(gap.start, self._end(gap.start), gap.reason)]

    def judge(self, window: PendingWindow, probabilities: list[float], latency_us: float) -> list[DeviceEvent]:
        """Take the model's probabilities for `window`, and return its verdict and any alarm or clear."""
        card, unvalidated, start = self.card, self.unvalidated, window.start
        unfamiliar = self._range.out_of_range_reason(window.level, window.std, self.hop)
        if not math.isfinite(sum(probabilities)):
            unfamiliar = "the model gives no finite answer for it"
        scores, alarms = dict(zip(card.classes, probabilities, strict=True)), []
        if unfamiliar and self._unit_may_be_wrong(window):
            self._calm_samples = 0
        elif not unvalidated:
            alarms = self._add_evidence(window, scores, unfamiliar)
        if window.is_patched:
            return [*self.skip(Gap(self.source, start, BAD_SAMPLE)), *alarms]
        self._mark_usable(window)
        label = UNVALIDATED if unvalidated else UNFAMILIAR if unfamiliar else max(scores, key=scores.__getitem__)
        evidence, simulated = round(self._cusum.total, 2), card.trained_on.simulated
        self._verdict = Verdict(self.source, start, label, scores, latency_us, simulated, evidence, self._threshold)
        return [self._verdict, *alarms, *self._review_blindness(start)]

    def check_silence(self, start: int, end: int, cause: str) -> list[DeviceEvent]:
        """Raise an alarm if the source is down, or if its samples up to `end` have long given no usable window."""
        is_silent = self.down or end - self._usable_end >= SILENT_WINDOWS * self._period * self.input.step
        return self.set_blind(SILENT, cause, start) if is_silent else []

    def check_clock(self, now: float) -> list[DeviceEvent]:
        """Raise an alarm if a live source has given no usable window for too long, whatever the cause."""
        seconds, limit = now - self._usable_time, SILENT_WINDOWS * self._period / self.card.rate_hz + GRACE_SECONDS
        if self._live and not self._blind and seconds > limit:
            return self.set_blind(SILENT, f"no usable window for {seconds:.0f} s", self.received)
        return []

    def _add_evidence(
        self, window: PendingWindow, scores: dict[str, float], unfamiliar: str | None
    ) -> list[DeviceEvent]:
        cusum, hostile = self._cusum, sum(map(scores.__getitem__, self.card.hostile))
        evidence = cusum.add_unfamiliar() if unfamiliar else cusum.add_verdict(hostile)
        if not self._is_calm:
            is_calm = not (cusum.total or window.is_patched)
            self._calm_samples = self._calm_samples + min(self.hop, self.card.tail) if is_calm else 0
        if not cusum.total:
            ended, incident, self.alarm, self.incident = self.alarm, self.incident, None, None
            if not ended:
                return []
            self._calm_samples = CALM_WINDOWS * self.card.tail
            return [Clear(self.source, window.start, ended.reason, incident.label if incident else ended.reason)]
        if evidence > 0:
            self.incident = self.incident or Incident(self.card, window.start)
            self.incident.add(window, scores, unfamiliar)
        if self.incident and cusum.raised and not self.alarm:
            self.alarm = Alarm(self.source, window.start, self.incident.label, self.incident.explanation())
            return [self.alarm]
        return []

    def _unit_may_be_wrong(self, window: PendingWindow) -> bool:
        """Tell whether the source may yet announce its unit, and the window's level looks like another unit."""
        low, high = self.card.training_range.level
        return bool(self.block and self.block.provisional and not low / 2 <= window.level <= 10 * high)

    def _end(self, start: int) -> int:
        return start + round(self.card.window * self.input.step)

    def _mark_usable(self, window: PendingWindow) -> None:
        end = self._end(window.start)
        lost = (end - self._usable_end) / self.input.step - self.hop if window.after_gap and self._verdict else 0
        self._coverage.add(max(lost, 0), self.hop)
        self._usable_end, self._usable_time = end, time.monotonic()

    def _review_blindness(self, start: int) -> list[DeviceEvent]:
        """Raise or clear blindness after a verdict. A suspicious window clears nothing unless an alarm is open."""
        cause = self._unreadable_cause or (TOO_SLOW if start < self._slow_until else None)
        cause = cause or (POOR_COVERAGE if self._coverage.is_poor else None)
        if not (cause or self._blind):
            return []
        is_settled = self.alarm or not self._cusum.total or self.unvalidated
        found = self.set_blind(BLIND, cause, start) if cause or is_settled else []
        return found + (self.set_blind(SILENT, None, start) if is_settled else [])

    def set_blind(self, reason: str, cause: str | None, start: int) -> list[DeviceEvent]:
        self._calm_samples = 0 if cause else self._calm_samples
        return super().set_blind(reason, cause, start) if self._may_alarm or not cause else []

    def _notice(self, cause: str) -> Notice:
        port = shlex.quote(self.source) if self._live else "PORT"
        learn, record = f"powerrt --port {port} --learn 1h", f"powerrt record --port {port} --label normal"
        ways = f"`{learn}`, or `{record}` and then `python -m export --model baseline --data recordings`"
        return Notice(self.source, f"no verdicts, as {cause}. To make a model for it, run {ways}")
