"""How a detector in C holds its window: in float32, or in 16 bits to save RAM."""

import math

import numpy as np

from firmware_bridge import Floats
from runtime import Card
from runtime.watch.input_range import bounds

MAX_STEPS = 32767  # The one value that is left, -32768, marks a bad sample.


def sample_type(card: Card) -> np.dtype:
    """Return the type of a stored sample."""
    return np.dtype(np.int16 if card.window_bits == 16 else np.float32)


def window_scale(card: Card) -> tuple[float, float]:
    """Return the step and the offset that turn a stored sample into a reading."""
    if card.window_bits == 32:
        return 1, 0
    limits = bounds(card.training_range)
    # One reading this far from the level makes a window unfamiliar, so clipping never changes a verdict.
    reach = (limits.max_mean - limits.min_mean) / 2 + 1.01 * math.sqrt(card.window) * limits.max_std
    return float(np.float32((reach or 1) / MAX_STEPS)), float(np.float32((limits.min_mean + limits.max_mean) / 2))


def as_stored(windows: Floats, card: Card) -> Floats:
    """Return the readings that a detector's graph sees in place of `windows`."""
    if card.window_bits == 32:
        return windows
    step, offset = np.array(window_scale(card), np.float32)
    return np.clip(np.rint((windows - offset) * (1 / step)), -MAX_STEPS, MAX_STEPS) * step + offset
