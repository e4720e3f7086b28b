"""Turns one source's blocks into windows that the model can read: at its rate, with no gap and no bad sample."""

from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats, stream
from firmware_bridge.units import same_rate
from runtime.card import Card
from runtime.events import Gap
from runtime.watch.input_range import levels_and_stds
from runtime.watch.resampling import Resampler
from runtime.watch.windowing import Windower

MAX_STEP = 1e6  # A source that is faster than this many times the model's rate would need an enormous filter.
MAX_READING = 1e16  # The squares of a window of larger ones would overflow float32.
MAX_PATCHED_SHARE = 0.01
BAD_SAMPLE = "the window holds a value that is not a finite number"
QUANTITIES = {"W": "power", "A": "current"}


class PendingWindow(NamedTuple):
    """A window that awaits its verdict. `start` counts the source's own samples."""

    start: int
    samples: Floats
    level: float
    std: float
    after_gap: bool  # It is not simply one hop after the last usable window.
    is_patched: bool = False  # A few bad samples in its tail were replaced, so it is evidence but gets no verdict.


def max_patched(window: int) -> int:
    """Return the most bad samples that are filled in, in a window of this length."""
    return max(int(MAX_PATCHED_SHARE * window), 2)


def mismatch(card: Card, rate_hz: float, unit: str | None) -> str | None:
    """Return why a model cannot read a source of this rate and unit, or None if it can."""
    if unit and card.unit and unit != card.unit:
        return f"it gives {QUANTITIES[unit]} and the model reads {QUANTITIES[card.unit]}"
    if not (same_rate(rate_hz, card.rate_hz) or 1 < rate_hz / card.rate_hz <= MAX_STEP):
        return f"its rate is {rate_hz:.4g} Hz and the model needs {card.rate_hz:g} Hz"
    return None


class Preprocessor:
    """Resamples and windows one source, and starts afresh after an outage or a change of rate or unit."""

    def __init__(self, card: Card, hop: int, received: int = 0) -> None:
        self._card, self._hop = card, hop
        self.received = received  # The source's samples so far.
        self.step = 1.0  # The source's samples per sample of a window.
        self.block: stream.Block | None = None  # The latest one.
        self.mismatch: str | None = None
        self.restart()

    def restart(self, keep_history: bool = False) -> None:
        """Drop the unfinished window, so that no window's tail spans a gap. The samples before the tail may be kept."""
        if keep_history:
            self._windower.skip(self._card.window - self._card.tail)
        else:
            self._windower: Windower = Windower(self._card.window, self._hop)
        self._origin, self._after_gap = self.received - self._windower.count * self.step, True
        self._resampler = Resampler(self.step) if self.step != 1 else None

    def push(self, block: stream.Block) -> list[PendingWindow | Gap]:
        """Return the windows that `block` completes, with a gap in place of each that holds many bad samples."""
        if not self.block or self.block.format != block.format:
            self.mismatch, step = mismatch(self._card, block.rate_hz, block.unit), block.rate_hz / self._card.rate_hz
            # Training takes rates within 5% as one and the same, so such a source is not resampled either.
            self.step = 1.0 if self.mismatch or same_rate(block.rate_hz, self._card.rate_hz) else step
            self.restart()
        self.block, self.received = block, self.received + len(block.samples)
        if self.mismatch:
            return []
        samples = self._resampler.push(block.samples) if self._resampler else block.samples
        offsets, windows = self._windower.push(samples)
        if not offsets:
            return []
        found: list[PendingWindow | Gap] = []
        for offset, window, level, std in zip(offsets, windows, *levels_and_stds(windows), strict=True):
            item = PendingWindow(round(self._origin + offset * self.step), window, level, std, self._after_gap)
            usable = item if abs(level) + std < MAX_READING else self._patched(item)
            self._after_gap = not usable or usable.is_patched
            found.append(usable or Gap(block.source, item.start, BAD_SAMPLE))
        return found

    def _patched(self, window: PendingWindow) -> PendingWindow | None:
        """Fill in a few bad samples from their neighbours, so that an attack cannot hide behind one."""
        is_bad, places = ~(np.abs(window.samples) < MAX_READING / 2), np.arange(len(window.samples))
        if is_bad.sum() > max_patched(len(is_bad)):
            return None
        samples = np.interp(places, places[~is_bad], window.samples[~is_bad]).astype(np.float32)
        (level,), (std,) = levels_and_stds(samples[None])
        return window._replace(samples=samples, level=level, std=std, is_patched=bool(is_bad[-self._card.tail :].any()))
