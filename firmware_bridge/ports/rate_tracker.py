"""Holds a stream against the host's clock: measures its rate, and notices missing samples and silence."""

import math
from dataclasses import dataclass
from itertools import groupby
from statistics import median

import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.protocols.base import Decoded, Dropout, Samples
from firmware_bridge.stream import Batch, Block, Gap
from firmware_bridge.units import HOLE, RATE_TOLERANCE, same_rate, tidy_rate

MEASURE_SECONDS = 2.5
HASTY_SECONDS, HASTY_AFTER_SECONDS = 1.5, 5.0  # a shorter stretch has to do once the user has waited this long
REMEASURE_SECONDS, REMEASURE_ARRIVALS = 5.0, 8
ANNOUNCE_SECONDS = 0.15  # the wait for an announcement before a stated rate is relied on
SILENT_SECONDS, SILENT_PERIODS = 2.0, 3.5
# How far samples may fall behind the clock. A stream that just did gets less, so that no window fits between its gaps.
SLACK_SECONDS, STRICT_SLACK_SECONDS, STRICT_SECONDS = 0.5, 0.15, 15.0
MAX_HELD = 1 << 23


@dataclass(eq=False)
class RateTracker:
    """One connection's pieces in, blocks and gaps out. Every time is given to it, in seconds."""

    source: str
    stated_hz: float | None
    opened: float
    first_sample_timeout: float
    former_hz: float | None = None

    def __post_init__(self) -> None:
        self.rate_hz = self.stated_hz
        self.down = False
        self.faster_than_real_time = False  # far ahead of the clock: a replay, which can be left waiting without loss
        self._measured = self.started = False
        self._held: list[Decoded] = []
        self._count = 0
        self._first, self._latest = math.inf, self.opened  # arrivals
        self._marks: list[tuple[float, int]] = []  # (arrival, count), for measuring
        self._doubt: float | None = None
        self._lag, self._late, self._strict_until = 0.0, False, -math.inf
        self._stepped, self._overrun = self.opened, False

    def step(self, pieces: list[Decoded], arrived: float, now: float, silence: str = "no data") -> Batch:
        """`arrived` is when the last of `pieces` came; `silence` is the reason to give if none has for too long."""
        batch: Batch = []
        unread_seconds, self._stepped = now - self._stepped, now
        if pieces:
            self._take(pieces, arrived)
            batch += self._measure()
        period = 1 / self.rate_hz if self.rate_hz else 0
        timeout = SILENT_SECONDS if self.rate_hz and self._count else self.first_sample_timeout
        if not self.down and now - self._latest > max(timeout, SILENT_PERIODS * period):
            return batch + self.end(silence, final=False)
        if not self.rate_hz or (not self.started and now - self._first < ANNOUNCE_SECONDS):
            return batch
        slack = max(STRICT_SLACK_SECONDS if now < self._strict_until else SLACK_SECONDS, HOLE * period)
        late, self._late = self._late, self._lag > slack and not self.faster_than_real_time
        if self._late and not late:
            self._overrun = unread_seconds > SLACK_SECONDS
            return batch  # a host that was only busy has caught up by the next step
        if self._late and self._overrun:  # the port's buffer overflowed somewhere inside what is held
            batch.append(Gap(self.source, "the port was not read in time"))
            self._held, self._lag, self._late = [], 0.0, False
        elif self._late:
            batch.append(Gap(self.source, f"too few samples for {self.rate_hz:g} Hz"))
            self._lag, self._late, self._strict_until = 0.0, False, now + STRICT_SECONDS
        return batch + self._release()

    def end(self, reason: str, final: bool = True) -> Batch:
        """What is still held, then one gap that marks the source as down."""
        if not self.rate_hz and len(self._marks) > 2 and self._marks[-1][0] - self._marks[0][0] >= 1:
            self._adopt(self._slope())
        batch: Batch = self._release() if self.rate_hz else []
        held = sum(len(piece.samples) for piece in self._held if isinstance(piece, Samples))
        # A plug that reports once a minute seems silent until its next sample, which then shows the rate.
        if final or self.rate_hz or held > 2:
            self._held, self._marks = [], []
        lost = 0 if self._held else held
        if lost:
            reason += ", before the rate could be measured; state it with --rate"
        if final or not self.down:
            batch.append(Gap(self.source, reason, lost or None, down=True))
        self.down, self._lag, self._late, self._doubt = True, 0.0, False, None
        return batch

    def resume(self, now: float) -> None:
        """The port was left unread until `now` on purpose."""
        self._latest = self._stepped = now

    def _take(self, pieces: list[Decoded], arrived: float) -> None:
        count, resumed = 0, self.down or not self._count
        for piece in pieces:
            if isinstance(piece, Dropout):
                count += piece.lost or 0
                resumed = resumed or piece.lost is None
                continue
            count += len(piece.samples)
            if piece.rate_hz and self.stated_hz and not same_rate(piece.rate_hz, self.stated_hz):
                raise UserError(f"it sends {piece.rate_hz:g} Hz, but --rate says {self.stated_hz:g}; leave --rate out")
            if piece.rate_hz:
                self.rate_hz, self._measured = piece.rate_hz, False
        self._held += pieces
        self._count += count
        self._first = min(self._first, arrived)
        if self.rate_hz:
            behind = (arrived - self._latest) * (1 - RATE_TOLERANCE) - count / self.rate_hz
            self._lag = 0.0 if resumed else max(0.0, self._lag + behind)
            elapsed = arrived - self._first
            self.faster_than_real_time = not self._measured and self._count / self.rate_hz > 2 * (elapsed + 1)
        if self._measured or not self.rate_hz:
            self._marks.append((arrived, self._count))
        self._latest, self.down = arrived, False

    def _measure(self) -> Batch:
        span = self._marks[-1][0] - self._marks[0][0] if self._marks else 0
        if not self.rate_hz:
            needed = HASTY_SECONDS if self._latest - self.opened > HASTY_AFTER_SECONDS else MEASURE_SECONDS
            if span >= needed or (span and self._count > MAX_HELD):
                self._adopt(self._slope())
        elif span >= REMEASURE_SECONDS and len(self._marks) > REMEASURE_ARRIVALS:
            rate_hz, earlier, self._doubt = self._slope(), self._doubt, None
            self._marks = self._marks[-1:]
            if not same_rate(rate_hz, self.rate_hz):
                if earlier and same_rate(rate_hz, earlier):  # twice in a row, so not a hiccup
                    self._adopt((rate_hz + earlier) / 2)
                    return [Gap(self.source, f"the rate changed to {self.rate_hz:g} Hz")]
                self._doubt = rate_hz
        return []

    def _slope(self) -> float:
        """Samples a second. The median leaves out a burst of old samples at the start."""
        pairs = zip(self._marks, self._marks[(len(self._marks) + 1) // 2 :], strict=False)
        return median((after[1] - before[1]) / max(after[0] - before[0], 1e-6) for before, after in pairs)

    def _adopt(self, rate_hz: float) -> None:
        unchanged = self.former_hz and same_rate(rate_hz, self.former_hz)
        self.rate_hz = self.former_hz if unchanged else tidy_rate(max(rate_hz, 1e-6), 0.015)
        self._measured, self._lag = True, 0.0
        self._marks = self._marks[-1:]

    def _release(self) -> Batch:
        assert self.rate_hz
        # Samples that came just before a stream's first announcement are of the kind that it announces.
        with_rate = (piece for piece in self._held if isinstance(piece, Samples) and piece.rate_hz)
        announced = None if self.started else next(with_rate, None)
        batch: Batch = []
        for piece in self._held:
            if isinstance(piece, Dropout):
                batch.append(Gap(self.source, piece.reason, piece.lost))
                continue
            if announced and piece.unit != announced.unit and not piece.rate_hz:
                continue  # its unit was not yet known, so it cannot be scaled; the stream starts after it
            kind = announced if announced and not piece.rate_hz else piece
            batch.append(Block(self.source, piece.samples, kind.rate_hz or self.rate_hz, kind.unit, kind.simulated))
        self.started = self.started or bool(batch)
        self._held = []
        return _joined(batch) if len(batch) > 1 else batch


def _joined(batch: Batch) -> Batch:
    """Neighbouring blocks of one kind as one block."""
    joined: Batch = []
    for kind, group in groupby(batch, lambda item: item.format if isinstance(item, Block) else None):
        items = list(group)
        blocks = [item for item in items if isinstance(item, Block)]
        joined += [blocks[0]._replace(samples=np.concatenate([block.samples for block in blocks]))] if kind else items
    return joined
