"""The state of one watched device, which every output reads: its latest verdict and its open alarms."""

import shlex
from collections import deque
from collections.abc import Iterator

import numpy as np

from firmware_bridge import Floats, stream
from runtime.card import Card
from runtime.events import SILENT, UNFAMILIAR, UNVALIDATED, Alarm, Clear, Event, Gap, Notice, Verdict
from runtime.watch.cusum import Cusum
from runtime.watch.explain import explain
from runtime.watch.input_range import RangeCheck
from runtime.watch.preprocessor import PendingWindow, Preprocessor

MAX_ALARM_WINDOWS = 16
SILENT_WINDOWS = 3  # A source is silent after this many windows' time with none that is usable.


class DeviceState:
    """Turns what one source delivers, and the model's answers on its windows, into events."""

    def __init__(self, name: str, card: Card, hop: int, live: bool) -> None:
        self.name, self.card, self.hop, self._live = name, card, hop, live
        self.input = Preprocessor(card, hop)
        self.lost = self.gaps = 0
        self.down = False
        self.verdict: Verdict | None = None
        self.alarm: Alarm | None = None
        self.silence: Alarm | None = None
        self.alarm_windows: deque[PendingWindow] = deque(maxlen=MAX_ALARM_WINDOWS)  # Since the evidence was last 0.
        self._cusum = card.alarm and Cusum(card.alarm, hop / card.tail)
        self._range = RangeCheck(card.training_range)
        self._last_usable = 0

    @property
    def open_alarms(self) -> list[Alarm]:
        """The alarms that have not cleared."""
        return [alarm for alarm in (self.silence, self.alarm) if alarm]

    @property
    def unvalidated(self) -> bool:
        """Whether a model from simulated data faces a source that is not the simulator."""
        return self.card.trained_on.simulated and not (self.input.block and self.input.block.simulated)

    def interrupt(self, gap: stream.Gap) -> Iterator[Event]:
        """Take a gap in the source's samples."""
        self.gaps, self.lost, self.down = self.gaps + 1, self.lost + (gap.lost or 0), gap.down
        self.input.restart()
        yield from self._report(Gap(self.name, self.input.received, gap.reason, gap.lost))

    def receive(self, block: stream.Block) -> Iterator[Event | PendingWindow]:
        """Take a block of samples. Each window that this yields must be passed to `judge` before going on."""
        is_news = not self.input.mismatch and not (self.input.block and self.input.block.format == block.format)
        self.down, items = False, self.input.push(block)
        if is_news and (self.input.mismatch or self.unvalidated):
            yield self._no_verdicts()
        if self.input.mismatch:
            yield from self._mark_alive(self.input.received)
        for item in items:
            if isinstance(item, Gap):
                yield from self._report(item)
            else:
                yield from self._mark_alive(item.start)
                yield item

    def judge(self, window: PendingWindow, probabilities: Floats, latency_us: float) -> Iterator[Event]:
        """Take the model's probabilities [classes] for `window`, and yield its verdict and any alarm or clear."""
        card, unfamiliar = self.card, self._range.out_of_range_reason(window.samples, self.hop)
        scores = dict(zip(card.classes, probabilities.tolist(), strict=True))
        label = UNVALIDATED if self.unvalidated else UNFAMILIAR if unfamiliar else max(scores, key=scores.__getitem__)
        self.verdict = Verdict(self.name, window.start, label, scores, round(latency_us, 1), card.trained_on.simulated)
        yield self.verdict
        if self.unvalidated or not self._cusum:
            return
        if unfamiliar:
            self._cusum.add_unfamiliar()
        else:
            self._cusum.add_verdict(sum(scores[name] for name in card.hostile))
        self.alarm_windows.append(window)
        if self._cusum.raised and not self.alarm:
            reason = UNFAMILIAR if unfamiliar else max(card.hostile, key=scores.__getitem__)
            explanation = unfamiliar or explain(np.stack([each.samples for each in self.alarm_windows]), card)
            self.alarm = Alarm(self.name, window.start, reason, explanation)
            yield self.alarm
        elif self.alarm and not self._cusum.raised:
            ended, self.alarm = self.alarm, None
            yield Clear(self.name, window.start, ended.reason)
        if not self._cusum.total:
            self.alarm_windows.clear()

    def _report(self, gap: Gap) -> Iterator[Event]:
        yield gap
        starved = gap.start - self._last_usable >= SILENT_WINDOWS * max(self.card.window, self.hop) * self.input.step
        if self.down or starved:
            self.verdict = None
            if not (self.silence or self.unvalidated):
                self.silence = Alarm(self.name, gap.start, SILENT, gap.reason)
                yield self.silence

    def _mark_alive(self, start: int) -> Iterator[Clear]:
        ended, self.silence, self._last_usable = self.silence, None, start
        if ended:
            yield Clear(self.name, start, SILENT)

    def _no_verdicts(self) -> Notice:
        cause = self.input.mismatch or "the model was trained on simulated data and this source is not the simulator"
        record = f"powerrt record --port {shlex.quote(self.name) if self._live else 'PORT'} --label normal"
        export = "python -m export --model baseline --data recordings"
        return Notice(self.name, f"no verdicts, as {cause}. To make a model for it, run `{record}`, then `{export}`")
