"""Whether a window is anything like what training saw. A model's answer on one that is not means nothing."""

import math

import numpy as np

from firmware_bridge.recording import Floats
from runtime.card import Familiar

SPREAD_FACTOR = 3  # how far past the training extremes still counts as familiar
FLAT_FACTOR = 2


def level_and_spread(window: Floats) -> tuple[float, float]:
    offsets = window - window[0]  # so that a flat window has a spread of exactly 0
    mean = float(offsets.sum()) / len(window)
    return float(window[0]) + mean, math.sqrt(max(float(np.vdot(offsets, offsets)) / len(window) - mean * mean, 0))


def objection(familiar: Familiar, level: float, spread: float, flat_samples: int) -> str | None:
    """Why a window is unfamiliar, or None. `flat_samples` is how long the signal has stood still."""
    (lowest, highest), (calmest, wildest) = familiar.level, familiar.spread
    margin = (highest - lowest) / 2 + SPREAD_FACTOR * wildest
    # A device that always drew power and now draws next to none is switched off, whatever the margin.
    floor = max(lowest - margin, lowest / 10) if lowest > wildest else lowest - margin
    if not floor <= level <= highest + margin:
        return f"the level is {level:.4g}, and training saw {lowest:.4g} to {highest:.4g}"
    if spread > SPREAD_FACTOR * wildest:
        return f"the signal swings by {spread:.3g}, and training saw at most {wildest:.3g}"
    if spread < calmest / SPREAD_FACTOR or flat_samples > FLAT_FACTOR * familiar.longest_flat:
        return "the signal is flatter than anything in training"
    return None
