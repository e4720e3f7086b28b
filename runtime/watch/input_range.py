"""Finds windows that are unlike anything in training. A model's answer on such a window means nothing."""

import math
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats
from runtime.card import TrainingRange

STD_FACTOR = 3  # A standard deviation is familiar up to this factor past the training extremes.
FLAT_FACTOR = 2  # The same for the length of a flat stretch.


class Bounds(NamedTuple):
    """The limits of a familiar window, in the samples' unit."""

    min_mean: float
    max_mean: float
    min_std: float
    max_std: float


def level_and_std(window: Floats) -> tuple[float, float]:
    """Return the mean and the standard deviation of one window. A flat window's is exactly 0."""
    offsets = window - window[0]
    mean = float(offsets.sum()) / len(window)
    return float(window[0]) + mean, math.sqrt(max(float(np.vdot(offsets, offsets)) / len(window) - mean * mean, 0))


def bounds(seen: TrainingRange) -> Bounds:
    """Widen the training range by a generous margin."""
    (min_mean, max_mean), (min_std, max_std) = seen.level, seen.std
    margin = (max_mean - min_mean) / 2 + STD_FACTOR * max_std
    # A device that always drew power and now draws next to none is switched off, whatever the margin.
    floor = max(min_mean - margin, min_mean / 10) if min_mean > min_std else min_mean - margin
    return Bounds(floor, max_mean + margin, min_std / STD_FACTOR, max_std * STD_FACTOR)


class RangeCheck:
    """Checks the windows of one stream in order, since a flat stretch can last for many windows."""

    def __init__(self, seen: TrainingRange) -> None:
        self._seen, self._bounds, self._flat_samples = seen, bounds(seen), 0

    def out_of_range_reason(self, window: Floats, hop: int) -> str | None:
        """Return why `window` is unfamiliar, or None. It starts `hop` samples after the one before."""
        seen, limits, (level, std) = self._seen, self._bounds, level_and_std(window)
        self._flat_samples = 0 if std else max(self._flat_samples + hop, len(window))
        if not limits.min_mean <= level <= limits.max_mean:
            return f"the level is {level:.4g}, and training saw {seen.level[0]:.4g} to {seen.level[1]:.4g}"
        if std > limits.max_std:
            return f"the standard deviation is {std:.3g}, and training saw at most {seen.std[1]:.3g}"
        if std < limits.min_std or self._flat_samples > FLAT_FACTOR * seen.longest_flat:
            return "the signal is flatter than anything in training"
        return None
