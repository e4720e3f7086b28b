"""Turns one source's blocks into windows that the model can read: at its rate, with no gap and no bad sample."""

import math
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats, stream
from firmware_bridge.units import same_rate
from runtime.card import Card
from runtime.events import Gap
from runtime.watch.resampling import Resampler
from runtime.watch.windowing import Windower

MAX_STEP = 1e6  # A source that is faster than this many times the model's rate would need an enormous filter.
QUANTITIES = {"W": "power", "A": "current"}


class PendingWindow(NamedTuple):
    """A window that awaits its verdict. `start` counts the source's own samples."""

    start: int
    samples: Floats
    after_gap: bool  # It is not simply one hop after the last usable window.


def mismatch(card: Card, rate_hz: float, unit: str | None) -> str | None:
    """Return why a model cannot read a source of this rate and unit, or None if it can."""
    if unit and card.unit and unit != card.unit:
        return f"it gives {QUANTITIES[unit]} and the model reads {QUANTITIES[card.unit]}"
    if not (same_rate(rate_hz, card.rate_hz) or 1 < rate_hz / card.rate_hz <= MAX_STEP):
        return f"its rate is {rate_hz:.4g} Hz and the model needs {card.rate_hz:g} Hz"
    return None


class Preprocessor:
    """Resamples and windows one source, and starts afresh after a gap or a change of rate or unit."""

    def __init__(self, card: Card, hop: int) -> None:
        self._card, self._hop = card, hop
        self.received = 0  # The source's samples so far.
        self.step = 1.0  # The source's samples per sample of a window.
        self.block: stream.Block | None = None  # The latest one.
        self.mismatch: str | None = None
        self.restart()

    def restart(self) -> None:
        """Drop the unfinished window, so that no window spans a gap."""
        self._origin, self._windower, self._after_gap = self.received, Windower(self._card.window, self._hop), True
        self._resampler = Resampler(self.step) if self.step != 1 else None

    def push(self, block: stream.Block) -> list[PendingWindow | Gap]:
        """Return the windows that `block` completes, with a gap in place of each that holds a bad sample."""
        if not self.block or self.block.format != block.format:
            self.mismatch, step = mismatch(self._card, block.rate_hz, block.unit), block.rate_hz / self._card.rate_hz
            # Training takes rates within 5% as one and the same, so such a source is not resampled either.
            self.step = 1.0 if self.mismatch or same_rate(block.rate_hz, self._card.rate_hz) else step
            self.restart()
        self.block, self.received = block, self.received + len(block.samples)
        if self.mismatch:
            return []
        samples = self._resampler.push(block.samples) if self._resampler else block.samples
        return [self._checked(block.source, *found) for found in self._windower.push(samples)]

    def _checked(self, source: str, offset: int, window: Floats) -> PendingWindow | Gap:
        start = self._origin + round(offset * self.step)
        after_gap, self._after_gap = self._after_gap, not math.isfinite(np.vdot(window, window))
        if not self._after_gap:
            return PendingWindow(start, window, after_gap)
        return Gap(source, start, "the window holds a value that is not a finite number")
