"""Compares a stream with the host's clock, to measure its rate and to notice missing samples and silence."""

import math
from dataclasses import dataclass
from itertools import groupby
from statistics import median

import numpy as np

from firmware_bridge import UserError
from firmware_bridge.protocols.base import Decoded, Dropout, Samples
from firmware_bridge.stream import Batch, Block, Gap
from firmware_bridge.units import GAP_PERIODS, RATE_TOLERANCE, same_rate, tidy_rate

MEASURE_SECONDS = 2.5
SHORT_MEASURE_SECONDS, SHORT_AFTER_SECONDS = 1.5, 5.0  # After a slow start, measure for less time.
REMEASURE_SECONDS, REMEASURE_ARRIVALS = 5.0, 8
ANNOUNCE_SECONDS = 0.15  # The stream has this long to announce its format before --rate is relied on.
SILENT_SECONDS, SILENT_PERIODS = 2.0, 3.5
SLACK_SECONDS, STRICT_SLACK_SECONDS, STRICT_SECONDS = 0.5, 0.15, 15.0
MAX_HELD_SAMPLES = 1 << 23


@dataclass(eq=False)
class RateTracker:
    """A tracker turns one connection's decoded samples into blocks and gaps.

    It holds samples back until their rate is known: announced by the monitor, stated by the user (`stated_hz`) or
    measured. A measured rate close to `previous_hz`, that of an earlier connection, is replaced by it. The tracker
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
        self.down = False
        self.faster_than_real_time = False  # A replay that is far ahead of the clock can be paused without loss.
        self._measured = self.started = False
        self._held: list[Decoded] = []
        self._count = 0
        self._first, self._latest = math.inf, self.opened  # These are arrival times.
        self._arrivals: list[tuple[float, int]] = []  # Each is (time, samples so far).
        self._unconfirmed_hz: float | None = None
        self._lag, self._late, self._strict_until = 0.0, False, -math.inf
        self._last_step, self._overrun = self.opened, False

    def step(self, decoded: list[Decoded], arrived: float, now: float, silence: str = "no data") -> Batch:
        """Take newly decoded samples, and return the blocks and gaps that are ready.

        `arrived` is when the last of them came. `silence` is the reason to report if nothing has come for too long.
        """
        batch: Batch = []
        unread_seconds, self._last_step = now - self._last_step, now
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
            batch.append(Gap(self.source, f"too few samples for {self.rate_hz:g} Hz"))
            self._lag, self._late, self._strict_until = 0.0, False, now + STRICT_SECONDS
        return batch + self._release()

    def end(self, reason: str, final: bool = True) -> Batch:
        """Return the samples still held, then one gap that marks the source as down.

        Unless this is `final`, one or two samples of unknown rate stay held. A plug that reports once per minute seems
        silent until its next sample, which then shows the rate.
        """
        if not self.rate_hz and len(self._arrivals) > 2 and self._arrivals[-1][0] - self._arrivals[0][0] >= 1:
            self._adopt(self._measured_rate())
        batch: Batch = self._release() if self.rate_hz else []
        held = sum(len(chunk.samples) for chunk in self._held if isinstance(chunk, Samples))
        if final or self.rate_hz or held > 2:
            self._held, self._arrivals = [], []
        if lost := (0 if self._held else held):
            reason += ", before the rate could be measured; state it with --rate"
        if final or not self.down:
            batch.append(Gap(self.source, reason, lost or None, down=True))
        self.down, self._lag, self._late, self._unconfirmed_hz = True, 0.0, False, None
        return batch

    def resume(self, now: float) -> None:
        """Note that the port was left unread on purpose until `now`, so that the pause is not taken for silence."""
        self._latest = self._last_step = now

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
            if chunk.rate_hz:
                self.rate_hz, self._measured = chunk.rate_hz, False
        self._held += decoded
        self._count += count
        self._first = min(self._first, arrived)
        if self.rate_hz:
            behind = (arrived - self._latest) * (1 - RATE_TOLERANCE) - count / self.rate_hz
            self._lag = 0.0 if resumed else max(0.0, self._lag + behind)
            elapsed = arrived - self._first
            self.faster_than_real_time = not self._measured and self._count / self.rate_hz > 2 * (elapsed + 1)
        if self._measured or not self.rate_hz:
            self._arrivals.append((arrived, self._count))
        self._latest, self.down = arrived, False

    def _measure(self) -> Batch:
        """Measure an unknown rate, or check a measured one. Return a gap if the rate has changed."""
        span = self._arrivals[-1][0] - self._arrivals[0][0] if self._arrivals else 0
        if not self.rate_hz:
            needed = SHORT_MEASURE_SECONDS if self._latest - self.opened > SHORT_AFTER_SECONDS else MEASURE_SECONDS
            if span >= needed or (span and self._count > MAX_HELD_SAMPLES):
                self._adopt(self._measured_rate())
        elif span >= REMEASURE_SECONDS and len(self._arrivals) > REMEASURE_ARRIVALS:
            rate_hz, earlier, self._unconfirmed_hz = self._measured_rate(), self._unconfirmed_hz, None
            self._arrivals = self._arrivals[-1:]
            if not same_rate(rate_hz, self.rate_hz):
                if earlier and same_rate(rate_hz, earlier):  # Two measurements agree, so the change is real.
                    self._adopt((rate_hz + earlier) / 2)
                    return [Gap(self.source, f"the rate changed to {self.rate_hz:g} Hz")]
                self._unconfirmed_hz = rate_hz
        return []

    def _measured_rate(self) -> float:
        """Return the measured samples per second. The median ignores a burst of old samples at the start."""
        pairs = zip(self._arrivals, self._arrivals[(len(self._arrivals) + 1) // 2 :], strict=False)
        return median((last - first) / max(stop - start, 1e-6) for (start, first), (stop, last) in pairs)

    def _adopt(self, rate_hz: float) -> None:
        unchanged = self.previous_hz and same_rate(rate_hz, self.previous_hz)
        self.rate_hz = self.previous_hz if unchanged else tidy_rate(max(rate_hz, 1e-6), 0.015)
        self._measured, self._lag = True, 0.0
        self._arrivals = self._arrivals[-1:]

    def _release(self) -> Batch:
        """Turn the held samples into blocks. Those just before the stream's first announcement take its format."""
        assert self.rate_hz
        with_rate = (chunk for chunk in self._held if isinstance(chunk, Samples) and chunk.rate_hz)
        announced = None if self.started else next(with_rate, None)
        batch: Batch = []
        for chunk in self._held:
            if isinstance(chunk, Dropout):
                batch.append(Gap(self.source, chunk.reason, chunk.lost))
                continue
            if announced and chunk.unit != announced.unit and not chunk.rate_hz:
                continue  # These came before their unit was known, so they cannot be scaled.
            info = announced if announced and not chunk.rate_hz else chunk
            batch.append(Block(self.source, chunk.samples, info.rate_hz or self.rate_hz, info.unit, info.simulated))
        self.started = self.started or bool(batch)
        self._held = []
        return _merge_blocks(batch) if len(batch) > 1 else batch


def _merge_blocks(batch: Batch) -> Batch:
    """Merge neighbouring blocks of the same format."""
    merged: Batch = []
    for _, group in groupby(batch, lambda item: item.format if isinstance(item, Block) else None):
        items = list(group)
        blocks = [item for item in items if isinstance(item, Block)]
        merged += [blocks[0]._replace(samples=np.concatenate([block.samples for block in blocks]))] if blocks else items
    return merged
