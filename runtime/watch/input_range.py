"""Finds windows that are unlike anything in training. A model's answer on such a window means nothing."""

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


def levels_and_stds(windows: Floats) -> tuple[list[float], list[float]]:
    """Return the mean and the standard deviation of each of `windows` [n, window]. A flat one's is exactly 0."""
    with np.errstate(all="ignore"):  # A bad sample gives a result that is not finite.
        offsets, length = windows - windows[:, :1], windows.shape[1]
        means = offsets.sum(axis=1).astype(float) / length
        squares = (offsets[:, None] @ offsets[:, :, None])[:, 0, 0].astype(float) / length
        return (windows[:, 0] + means).tolist(), np.sqrt(np.maximum(squares - means * means, 0)).tolist()


def bounds(seen: TrainingRange) -> Bounds:
    """Widen the training range by a generous margin."""
    (min_mean, max_mean), (min_std, max_std) = seen.level, seen.std
    margin = (max_mean - min_mean) / 2 + STD_FACTOR * max_std
    # A device that always drew power and now draws next to none is switched off, whatever the margin.
    floor = max(min_mean - margin, min_mean / 10) if min_mean > min_std else min_mean - margin
    # A change between two states that were recorded apart is familiar too.
    widest = max(max_std * STD_FACTOR, (max_mean - min_mean) / 2 + max_std)
    return Bounds(floor, max_mean + margin, min_std / STD_FACTOR, widest)


class RangeCheck:
    """Checks the windows of one stream in order, since a flat stretch can last for many windows."""

    def __init__(self, seen: TrainingRange, window: int) -> None:
        self._seen, self._window, self._bounds, self._flat_samples = seen, window, bounds(seen), 0

    def out_of_range_reason(self, level: float, std: float, hop: int) -> str | None:
        """Return why a window is unfamiliar, or None. It starts `hop` samples after the one before."""
        seen, limits = self._seen, self._bounds
        self._flat_samples = 0 if std else max(self._flat_samples + hop, self._window)
        if not limits.min_mean <= level <= limits.max_mean:
            return f"the level is {level:.4g}, and training saw {seen.level[0]:.4g} to {seen.level[1]:.4g}"
        if std > limits.max_std:
            return f"the standard deviation is {std:.3g}, and training saw at most {seen.std[1]:.3g}"
        if std < limits.min_std or self._flat_samples > FLAT_FACTOR * seen.longest_flat:
            return "the signal is flatter than anything in training"
        return None
