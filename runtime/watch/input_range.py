"""Whether a window is anything like what training saw. A model's answer on one that is not means nothing."""

import math
from typing import NamedTuple

import numpy as np

from firmware_bridge.recording import Floats
from runtime.card import TrainingRange

SPREAD_FACTOR = 3  # how far past the training extremes still counts as familiar
FLAT_FACTOR = 2


class Bounds(NamedTuple):
    lowest: float
    highest: float
    calmest: float
    wildest: float


def level_and_std(window: Floats) -> tuple[float, float]:
    offsets = window - window[0]  # so that a flat window has a spread of exactly 0
    mean = float(offsets.sum()) / len(window)
    return float(window[0]) + mean, math.sqrt(max(float(np.vdot(offsets, offsets)) / len(window) - mean * mean, 0))


def bounds(familiar: TrainingRange) -> Bounds:
    """The familiar levels and spreads: training's own, with a wide margin."""
    (lowest, highest), (calmest, wildest) = familiar.level, familiar.spread
    margin = (highest - lowest) / 2 + SPREAD_FACTOR * wildest
    # A device that always drew power and now draws next to none is switched off, whatever the margin.
    floor = max(lowest - margin, lowest / 10) if lowest > calmest else lowest - margin
    return Bounds(floor, highest + margin, calmest / SPREAD_FACTOR, wildest * SPREAD_FACTOR)


def out_of_range_reason(familiar: TrainingRange, level: float, spread: float, flat_samples: int) -> str | None:
    """Why a window is unfamiliar, or None. `flat_samples` is how long the signal has stood still."""
    lowest, highest, calmest, wildest = bounds(familiar)
    if not lowest <= level <= highest:
        return f"the level is {level:.4g}, and training saw {familiar.level[0]:.4g} to {familiar.level[1]:.4g}"
    if spread > wildest:
        return f"the signal swings by {spread:.3g}, and training saw at most {familiar.spread[1]:.3g}"
    if spread < calmest or flat_samples > FLAT_FACTOR * familiar.longest_flat:
        return "the signal is flatter than anything in training"
    return None
