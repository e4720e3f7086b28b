"""Puts a live plug that reports on change on a grid, by the times at which its reports arrive."""

import logging
import math
from itertools import pairwise

import numpy as np

from firmware_bridge import Settings
from firmware_bridge.grid import Grid
from firmware_bridge.ports.rate_tracker import RateTracker, merge_blocks
from firmware_bridge.protocols.base import Decoded, Dropout, Samples, floats
from firmware_bridge.recording import mask_no_reading
from firmware_bridge.stream import Batch, Block, Gap

TRIAL_SECONDS, STEADY_STEP_SECONDS = 3.0, 0.9  # A stream is steady if no step in its first seconds is this long.
WAITING_SECONDS = 5.0


class HoldTracker(RateTracker):
    """This tracker repeats each reading on a grid until the next one comes, or until it is too old.

    A source that is not `certain` to report on change is first watched for TRIAL_SECONDS. If it then proves to be a
    steady stream, whose samples a grid would drop, it is tracked as any other.
    """

    def __init__(self, steady: RateTracker, settings: Settings, certain: bool) -> None:
        super().__init__(
            steady.source, steady.stated_hz, steady.opened, steady.first_sample_timeout, steady.previous_hz
        )
        self.is_holding = True
        self._grid, self._on_trial = Grid(settings), not certain
        self._reports: list[tuple[float, Decoded]] = []
        self._reading: Samples | None = None  # The latest one.
        self._reason = ""  # Why its samples would end.
        self._until = -math.inf  # The grid is settled up to this time.
        self._said_waiting = False

    def report(self, decoded: list[Decoded], arrived: float) -> None:
        """Take what one message gave. The next `step` uses it."""
        self._reports += [(arrived, chunk) for chunk in decoded]

    def step(self, decoded: list[Decoded], arrived: float, now: float, silence: str = "no data") -> Batch:
        """Return the samples up to `now`, and a gap if the reading has expired or the plug is unavailable."""
        if not self.is_holding:
            return super().step(decoded, arrived, now, silence)
        readings = [(at, chunk) for at, chunk in self._reports if isinstance(chunk, Samples)]
        if self._on_trial and readings:
            states_rate = any(chunk.rate_hz for _, chunk in readings)
            is_steady = all(b - a < STEADY_STEP_SECONDS for a, b in pairwise([*(at for at, _ in readings), now]))
            if states_rate or (is_steady and now - readings[0][0] >= TRIAL_SECONDS):
                return self._stop_holding(now)
            if is_steady:
                return []
            self._on_trial = False
        batch = self._hold_until(now)
        if not self._reading and not self.down:
            batch += self._wait(now - self.opened, silence)
        return batch

    def end(self, reason: str, final: bool = True) -> Batch:
        """Return a gap that marks the source as down. No reading is held across it."""
        if not self.is_holding:
            return super().end(reason, final)
        batch = self._hold_until(max([self._until, *(at for at, _ in self._reports)]))
        self.down = True
        self._take_report(self._until, Dropout(reason))
        return [*batch, Gap(self.source, reason, down=True)]

    def _stop_holding(self, now: float) -> Batch:
        self.is_holding, reports, self._reports = False, self._reports, []
        batch = [item for at, chunk in reports for item in self.step([chunk], at, at)]
        return batch + self.step([], reports[-1][0], now)

    def _hold_until(self, now: float) -> Batch:
        reports, self._reports = self._reports, []
        batch = [item for at, chunk in reports for item in self._take_report(at, chunk)]
        return merge_blocks(batch + self._advance(now, []))

    def _take_report(self, at: float, chunk: Decoded) -> Batch:
        """Settle the grid up to a report, and hold its value from there. A dropout holds NaN, which is a gap."""
        if isinstance(chunk, Dropout):
            batch, self._reason = self._advance(at, [math.nan]), chunk.reason
            return batch + self._go_down()
        value = float(mask_no_reading(chunk.samples)[-1])
        self._reading = self._reading or chunk
        batch, self._reading = self._advance(at, [value]), chunk
        if math.isnan(value):
            self._reason = "the plug has no reading"
            return batch + self._go_down()
        self._reason = f"no report for {self._grid.hold_seconds:g} s; if the plug is that quiet, raise --hold"
        self.rate_hz, self.down = self._grid.rate_hz, False
        return batch

    def _advance(self, until: float, values: list[float]) -> Batch:
        """Return the samples of the reading that is held, up to `until`, where any new value starts."""
        if not self._reading:
            return []
        self._until = max(self._until, until)  # A message can be stamped just before a step, and be read after it.
        held = self._grid.add(np.full(len(values), self._until), floats(values), self._until)
        batch: Batch = []
        if held.counts[0]:
            samples, self.started = np.full(held.counts[0], held.values[0]), True
            batch.append(Block(self.source, samples, self._grid.rate_hz, self._reading.unit, self._reading.simulated))
        return batch + self._go_down() if held.ends[0] and self._reason else batch

    def _go_down(self) -> Batch:
        was_down, self.down = self.down, True
        return [] if was_down else [Gap(self.source, self._reason, down=True)]

    def _wait(self, seconds: float, silence: str) -> Batch:
        if seconds > WAITING_SECONDS and not self._said_waiting:
            self._said_waiting = True
            logging.warning("%s: waiting for its first report, which may come only when its power changes", self.source)
        if seconds <= max(self.first_sample_timeout, self._grid.hold_seconds):
            return []
        self._reason = silence
        return self._go_down()
