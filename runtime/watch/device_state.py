"""The state of one watched source: its samples on the way to windows, and its verdicts on the way to alarms."""

import math
import shlex
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firmware_bridge import stream
from firmware_bridge.errors import UserError
from firmware_bridge.files import write_recording
from firmware_bridge.recording import Floats, Recording
from runtime.card import Card
from runtime.events import UNFAMILIAR, UNVALIDATED, Alarm, Clear, Event, Gap, Notice, Verdict
from runtime.watch.cusum import Cusum
from runtime.watch.explain import explain
from runtime.watch.input_range import level_and_std, out_of_range_reason
from runtime.watch.resampling import Resampler
from runtime.watch.windowing import Windower

SLOWEST = 0.95  # of the model's rate
SAME_RATE = 0.002  # clocks differ by this much, and filtering would only blur
WINDOWS_SAVED, BLIND_WINDOWS = 16, 3
SILENT = "silent"
QUANTITIES = {"W": "power", "A": "current"}


class PendingWindow(NamedTuple):
    start: int  # among the source's own samples
    samples: Floats
    level: float
    spread: float


def mismatch(card: Card, rate_hz: float, unit: str | None) -> str | None:
    """Why a model cannot read a source, or None."""
    if unit and card.unit and unit != card.unit:
        return f"it gives {QUANTITIES[unit]} and the model reads {QUANTITIES[card.unit]}"
    if rate_hz < SLOWEST * card.rate_hz:
        return f"its rate is {rate_hz:.4g} Hz and the model needs {card.rate_hz:g} Hz"
    return None


class DeviceState:
    def __init__(self, name: str, card: Card, hop: int, alarms: Path | None) -> None:
        self.name, self.card, self.hop = name, card, hop
        self.received = self.lost = self.gaps = 0
        self.block: stream.Block | None = None  # the latest
        self.arrived = 0.0  # when it came
        self.verdict: Verdict | None = None
        self.alarm: Alarm | None = None
        self.down = self.silent = False
        self._silence_raised = False
        self._heard_at = 0  # where the last usable window began
        self.mismatch: str | None = None  # why the model cannot read this source
        self._alarms = alarms
        self._evidence = card.alarm and Cusum(card.alarm, hop / card.tail)
        self._suspects: deque[PendingWindow] = deque(maxlen=WINDOWS_SAVED)  # since the evidence was last zero
        self._flat_samples = 0
        self._restart(1.0)

    @property
    def unvalidated(self) -> bool:
        return self.card.trained_on.simulated and not (self.block and self.block.simulated)

    def interrupt(self, gap: stream.Gap) -> Iterator[Event]:
        self.gaps, self.lost = self.gaps + 1, self.lost + (gap.lost or 0)
        self._restart(self._step)
        self.down = gap.down
        yield from self._report(Gap(self.name, self.received, gap.reason, gap.lost))

    def receive(self, block: stream.Block) -> Iterator[Event | PendingWindow]:
        self.down = False
        previous, self.block = self.block, block
        if not previous or previous[2:] != block[2:]:
            yield from self._adapt(block)
        self.received, self.arrived = self.received + len(block.samples), time.monotonic()
        if self.mismatch:
            yield from self._heard(self.received)
            return
        samples = self._resampler.push(block.samples) if self._resampler else block.samples
        for offset, window in self._windower.push(samples):
            start = self._origin + round(offset * self._step)
            if math.isfinite(np.vdot(window, window)):
                yield from self._heard(start)
                yield PendingWindow(start, window, *level_and_std(window))
            else:
                yield from self._report(Gap(self.name, start, "the window holds a value that is not a finite number"))

    def judge(self, cut: PendingWindow, probabilities: Floats, latency_us: float) -> Iterator[Event]:
        card = self.card
        scores = dict(zip(card.classes, probabilities.tolist(), strict=True))
        self._flat_samples = 0 if cut.spread else max(self._flat_samples + self.hop, card.window)
        doubt = out_of_range_reason(card.familiar, cut.level, cut.spread, self._flat_samples)
        label = UNVALIDATED if self.unvalidated else UNFAMILIAR if doubt else max(scores, key=scores.__getitem__)
        self.verdict = Verdict(self.name, cut.start, label, scores, round(latency_us, 1), card.trained_on.simulated)
        yield self.verdict
        if self.unvalidated or not self._evidence:
            return
        if doubt:
            self._evidence.add_unfamiliar()
        else:
            self._evidence.add_verdict(sum(scores[name] for name in card.hostile))
        self._suspects.append(cut)
        if self._evidence.raised and not self.alarm:
            self.alarm = self._raise(UNFAMILIAR if doubt else max(card.hostile, key=scores.__getitem__), doubt)
            yield self.alarm
        elif self.alarm and not self._evidence.raised:
            yield Clear(self.name, cut.start, self.alarm.reason)
            self.alarm = None
        if not self._evidence.total:
            self._suspects.clear()

    def _report(self, gap: Gap) -> Iterator[Event]:
        """A plug that gives nothing to judge is as silent as a dead one."""
        yield gap
        blind = gap.start - self._heard_at >= BLIND_WINDOWS * max(self.card.window, self.hop) * self._step
        if (self.down or blind) and not self.silent:
            self.silent, self.verdict = True, None
            if not self.unvalidated:
                self._silence_raised = True
                yield Alarm(self.name, gap.start, SILENT, gap.reason)

    def _heard(self, start: int) -> Iterator[Clear]:
        if self._silence_raised:
            yield Clear(self.name, start, SILENT)
        self.silent, self._silence_raised, self._heard_at = False, False, start

    def _adapt(self, block: stream.Block) -> Iterator[Notice]:
        """Follow a new rate, unit or origin."""
        card, known = self.card, self.mismatch
        self.mismatch = mismatch(card, block.rate_hz, block.unit)
        step = block.rate_hz / card.rate_hz
        self._restart(1.0 if self.mismatch or abs(step - 1) < SAME_RATE else step)
        if not known and (self.mismatch or self.unvalidated):
            cause = self.mismatch or "the model was trained on simulated data and this source is not the simulator"
            port = "PORT" if Path(self.name).is_file() else shlex.quote(self.name)
            yield Notice(
                self.name,
                f"no verdicts, as {cause}. To make a model for this plug, run `powerrt record --port "
                f"{port} --label normal`, then `python -m export --model baseline --data recordings`",
            )

    def _restart(self, step: float) -> None:
        self._step, self._origin = step, self.received
        self._resampler = Resampler(step) if step != 1 else None
        self._windower = Windower(self.card.window, self.hop)

    def _raise(self, reason: str, doubt: str | None) -> Alarm:
        card = self.card
        windows = np.stack([cut.samples for cut in self._suspects])
        explanation = doubt or explain(windows, card.rate_hz, card.unit, card.normal)
        alarm = Alarm(self.name, self._suspects[-1].start, reason, explanation)
        if self._alarms and self.block:
            gaps = tuple(range(card.window, windows.size, card.window))
            unit, simulated = card.unit or self.block.unit, self.block.simulated
            saved = Recording(self.name, windows.ravel(), card.rate_hz, unit, gaps, ((0, reason),), simulated)
            try:
                alarm.recording = str(write_recording(saved, self._alarms, f"{self.name}-{alarm.start}"))
            except (OSError, UserError) as error:  # a full disk must not swallow the alarm
                alarm.explanation += f" (its windows could not be saved: {error})"
        return alarm
