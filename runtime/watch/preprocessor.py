"""Turns one source's blocks into windows that the model can read: at its rate, with no gap and no bad sample."""

import math
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats, stream
from runtime.card import Card
from runtime.events import Gap
from runtime.watch.resampling import Resampler
from runtime.watch.windowing import Windower

MIN_RATE_RATIO = 0.95  # A source that is slower than this share of the model's rate is not judged.
SAME_RATE = 0.002  # Clocks differ by this much, and filtering would only blur.
QUANTITIES = {"W": "power", "A": "current"}


class PendingWindow(NamedTuple):
    """A window that awaits its verdict. `start` counts the source's own samples."""

    start: int
    samples: Floats


def mismatch(card: Card, rate_hz: float, unit: str | None) -> str | None:
    """Return why a model cannot read a source of this rate and unit, or None if it can."""
    if unit and card.unit and unit != card.unit:
        return f"it gives {QUANTITIES[unit]} and the model reads {QUANTITIES[card.unit]}"
    if rate_hz < MIN_RATE_RATIO * card.rate_hz:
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
        self._origin, self._windower = self.received, Windower(self._card.window, self._hop)
        self._resampler = Resampler(self.step) if self.step != 1 else None

    def push(self, block: stream.Block) -> list[PendingWindow | Gap]:
        """Return the windows that `block` completes, with a gap in place of each that holds a bad sample."""
        if not self.block or self.block.format != block.format:
            self.mismatch, step = mismatch(self._card, block.rate_hz, block.unit), block.rate_hz / self._card.rate_hz
            self.step = 1.0 if self.mismatch or abs(step - 1) < SAME_RATE else step
            self.restart()
        self.block, self.received = block, self.received + len(block.samples)
        if self.mismatch:
            return []
        samples = self._resampler.push(block.samples) if self._resampler else block.samples
        return [self._checked(block.source, *found) for found in self._windower.push(samples)]

    def _checked(self, source: str, offset: int, window: Floats) -> PendingWindow | Gap:
        start = self._origin + round(offset * self.step)
        if math.isfinite(np.vdot(window, window)):
            return PendingWindow(start, window)
        return Gap(source, start, "the window holds a value that is not a finite number")
