"""Compares a stream with the host's clock, to measure its rate and to notice missing samples and silence."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from firmware_bridge import UserError
from firmware_bridge.ports.rate_meter import MANY_ARRIVALS, RateMeter
from firmware_bridge.protocols.base import NEW_FORM, Decoded, Dropout, Samples
from firmware_bridge.stream import Batch, Block, Gap
from firmware_bridge.units import GAP_PERIODS, RATE_TOLERANCE, same_rate, tidy_rate

ANNOUNCE_SECONDS = 0.15  # The stream has this long to announce its format before --rate is relied on.
PROVISIONAL_SECONDS = 12.0  # A sketch announces its unit at least every 10 s.
SILENT_SECONDS, SILENT_PERIODS = 2.0, 3.5
SLACK_SECONDS, STRICT_SLACK_SECONDS, STRICT_SECONDS = 0.5, 0.15, 15.0
LASTING_SHORTFALLS = 3  # This many such gaps in a row show that the stream is slower than its rate.
MAX_HELD_SAMPLES = 1 << 23


@dataclass(eq=False)
class RateTracker:
    """A tracker turns one connection's decoded samples into blocks and gaps.

    It holds samples back until their rate is known: announced by the monitor, stated by the user (`stated_hz`) or
    measured. A first measurement close to `previous_hz`, that of an earlier connection, is replaced by it. The tracker
    reads no clock; every time is passed in, in seconds.

    Samples may lag the clock by SLACK_SECONDS before a gap is reported. After such a gap they may lag by only
    STRICT_SLACK_SECONDS for a while, so that no window fits between the gaps of a stream that keeps losing samples.
    """

    source: str
    stated_hz: float | None
    opened: float
    first_sample_timeout: float
    previous_hz: float | None = None

    def __post_init__(self) -> None:
        self.rate_hz = self.stated_hz
        self.down = self.started = False
        self.faster_than_real_time = False  # A replay that is far ahead of the clock can be paused without loss.
        self.may_announce = False  # The protocol lets a unit come late, so the first blocks with none are provisional.
        self._measured = False
        self._meter = RateMeter(self.opened)
        self._held: list[Decoded] = []
        self._silences: list[tuple[int, float]] = []  # Each is (index in `_held`, seconds), while the rate is unknown.
        self._count, self._seconds = 0, 0.0  # The samples so far, and the time that they stand for.
        self._first, self._latest = math.inf, self.opened  # These are arrival times.
        self._lag, self._late, self._strict_until = 0.0, False, -math.inf
        self._last_step, self._overrun, self._shortfalls = self.opened, False, 0

    def step(self, decoded: list[Decoded], arrived: float, now: float, silence: str = "no data") -> Batch:
        """Take newly decoded samples, and return the blocks and gaps that are ready.

        `arrived` is when the last of them came. `silence` is the reason to report if nothing has come for too long.
        """
        batch: Batch = []
        unread_seconds, self._last_step = now - self._last_step, now
        if any(chunk is NEW_FORM for chunk in decoded):
            decoded = decoded[max(index for index, chunk in enumerate(decoded) if chunk is NEW_FORM) + 1 :]
            batch += self._start_again()
        if decoded:
            self._take(decoded, arrived)
            batch += self._measure()
        period = 1 / self.rate_hz if self.rate_hz else 0
        timeout = SILENT_SECONDS if self.rate_hz and self._count else self.first_sample_timeout
        if not self.down and now - self._latest > max(timeout, SILENT_PERIODS * period):
            return batch + self.end(silence, final=False)
        if not self.rate_hz or (not self.started and now - self._first < ANNOUNCE_SECONDS):
            return batch
        slack = max(STRICT_SLACK_SECONDS if now < self._strict_until else SLACK_SECONDS, GAP_PERIODS * period)
        was_late, self._late = self._late, self._lag > slack and not self.faster_than_real_time
        if self._late and not was_late:
            self._overrun = unread_seconds > SLACK_SECONDS
            return batch  # If the host was only busy, it catches up by the next step.
        if self._late and self._overrun:  # The port's buffer overflowed somewhere within the held samples.
            batch.append(Gap(self.source, "the port was not read in time"))
            self._held, self._lag, self._late = [], 0.0, False
        elif self._late:
            self._shortfalls = self._shortfalls + 1 if now < self._strict_until else 1
            slow_seconds = STRICT_SECONDS if self._shortfalls >= LASTING_SHORTFALLS else 0
            batch.append(Gap(self.source, f"too few samples for {self.rate_hz:g} Hz", slow_seconds=slow_seconds))
            self._lag, self._late, self._strict_until = 0.0, False, now + STRICT_SECONDS
        return batch + self._release()

    def end(self, reason: str, final: bool = True) -> Batch:
        """Return the samples still held, then one gap that marks the source as down.

        Unless this is `final`, a few samples of unknown rate stay held. A plug that reports once per minute seems
        silent until its next samples, which then show the rate.
        """
        if not self.rate_hz and (rate_hz := self._meter.rough_rate(final)):
            self._adopt(rate_hz)
        batch: Batch = self._release() if self.rate_hz else []
        held = sum(len(chunk.samples) for chunk in self._held if isinstance(chunk, Samples))
        if held and (final or held > MANY_ARRIVALS):
            self._held, self._silences = [], []
            self._meter.restart()
            reason += ", before the rate could be measured; state it with --rate"
        elif self.rate_hz and self._meter.kept_up(self.rate_hz):  # Otherwise the silence may be the true interval.
            self._meter.restart()
        if final or not self.down:
            batch.append(Gap(self.source, reason, None if self._held else held or None, down=True))
        self.down, self._lag, self._late = True, 0.0, False
        return batch

    def resume(self, now: float) -> None:
        """Note that the port was left unread on purpose until `now`, so that the pause is not taken for silence."""
        self._latest = self._last_step = now

    def _start_again(self) -> Batch:
        """Forget the held samples and the rate, which may have come from boot messages."""
        self.rate_hz, self.previous_hz = self.stated_hz, self.rate_hz or self.previous_hz
        self._held, self._silences, self._measured = [], [], False
        self._count, self._seconds, self._first = 0, 0.0, math.inf
        self._meter.restart()
        return [Gap(self.source, NEW_FORM.reason)] if self.started else []

    def _take(self, decoded: list[Decoded], arrived: float) -> None:
        """Hold `decoded`, accept any rate that it announces, and update the lag behind the clock."""
        count, resumed = 0, self.down or not self._count
        for chunk in decoded:
            if isinstance(chunk, Dropout):
                count += chunk.lost or 0
                resumed = resumed or chunk.lost is None
                continue
            count += len(chunk.samples)
            if chunk.rate_hz and self.stated_hz and not same_rate(chunk.rate_hz, self.stated_hz):
                raise UserError(f"it sends {chunk.rate_hz:g} Hz, but --rate says {self.stated_hz:g}; leave --rate out")
            self.rate_hz, self._measured = chunk.rate_hz or self.rate_hz, not (chunk.rate_hz or self.stated_hz)
        if self.down and self._held:
            self._silences.append((len(self._held), arrived - self._latest))
        self._held += decoded
        self._count += count
        self._first = min(self._first, arrived)
        if self.rate_hz:
            behind = (arrived - self._latest) * (1 - RATE_TOLERANCE) - count / self.rate_hz
            self._lag = 0.0 if resumed else max(0.0, self._lag + behind)
            self._seconds += count / self.rate_hz
            self.faster_than_real_time = not self._measured and self._seconds > 2 * (arrived - self._first + 1)
        self._latest, self.down = arrived, False

    def _measure(self) -> Batch:
        """Measure an unknown rate, or check a measured one. Return a gap if the rate has changed."""
        if not self._measured:
            return []
        self._meter.add(self._latest, self._count)
        if not self.rate_hz:
            if rate_hz := self._meter.rough_rate(True) if self._count > MAX_HELD_SAMPLES else self._meter.first_rate():
                self._adopt(rate_hz)
        elif rate_hz := self._meter.changed_rate(self.rate_hz):
            self._adopt(rate_hz)
            return [Gap(self.source, f"the rate changed to {self.rate_hz:g} Hz")]
        return []

    def _adopt(self, rate_hz: float) -> None:
        unchanged = self.previous_hz and same_rate(rate_hz, self.previous_hz)
        self.rate_hz = self.previous_hz if unchanged else tidy_rate(rate_hz, 0.015)
        self.previous_hz, self._lag = None, 0.0

    def _release(self) -> Batch:
        """Turn the held samples into blocks. Those just before the stream's first announcement take its format."""
        assert self.rate_hz
        for index, seconds in reversed(self._silences):
            if seconds * self.rate_hz > 1 + GAP_PERIODS:
                self._held.insert(index, Dropout("the stream paused"))
        last = next((chunk for chunk in reversed(self._held) if isinstance(chunk, Samples)), None)
        early = self.may_announce and self._latest - self._first < PROVISIONAL_SECONDS
        batch: Batch = []
        for chunk in self._held:
            if isinstance(chunk, Dropout):
                batch.append(Gap(self.source, chunk.reason, chunk.lost))
                continue
            assert last
            if last.unit and not chunk.unit and (early or not self.started):
                continue  # These came before their unit was known, so they cannot be scaled.
            rate_hz, simulated = chunk.rate_hz or self.rate_hz, chunk.simulated or last.simulated
            batch.append(Block(self.source, chunk.samples, rate_hz, chunk.unit, simulated, early and not chunk.unit))
        self.started = self.started or bool(batch)
        self._held, self._silences = [], []
        return merge_blocks(batch) if len(batch) > 1 else batch


def merge_blocks(batch: Batch) -> Batch:
    """Merge neighbouring blocks of the same format."""
    merged: Batch = []
    for _, group in groupby(batch, lambda item: item.format if isinstance(item, Block) else None):
        items = list(group)
        blocks = [item for item in items if isinstance(item, Block)]
        merged += [blocks[0]._replace(samples=np.concatenate([block.samples for block in blocks]))] if blocks else items
    return merged
