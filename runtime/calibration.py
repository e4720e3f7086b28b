"""Finds the gain and offset that make a second sensor read like the one that a model was trained with."""

import math
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats, UserError
from runtime.card import Card, NormalState

BANDS = 16
MIN_WINDOWS = 2
GAIN_STD = 0.1  # Sensors of one kind are expected to differ by about this much.
ACTIVITY_STD = 0.03  # The activity gives the gain no better than this, since each sensor adds its own noise.
BAND_STD = 0.015
MAX_GAIN = 1.3
MAX_MISFIT = 25.0  # In squared standard errors per band.
MIN_LEAD = 2.0  # A state must fit better than the next by this much, in twice the log-likelihood.


class Correction(NamedTuple):
    """A reading times `scale`, plus `offset`, is what the first sensor would have read."""

    scale: float
    offset: float
    states: list[str]  # The normal state that each stretch was taken for.


class _Match(NamedTuple):
    state: NormalState
    level: float  # As the second sensor reads it.
    level_std: float
    gain: float  # From the activity alone.
    cost: float
    misfit: float


def signatures(windows: Floats) -> NDArray:
    """Return the level, and the logarithm of the activity in each band, [n, 1 + bands] of `windows` [n, length]."""
    level, length = windows.mean(axis=1, keepdims=True, dtype=float), windows.shape[1]
    power = np.abs(np.fft.rfft(windows - level) / length) ** 2
    edges = np.unique(np.geomspace(min(4, length // 8), length // 2 + 1, BANDS + 1).round().astype(int))
    return np.hstack([level, np.log(np.add.reduceat(power, edges[:-1], axis=1) + 1e-30) / 2])


def calibrate(card: Card, stretches: list[Floats], names: list[str]) -> Correction:
    """Compare each stretch of windows [n, tail] with a normal state: the one that `names` gives, or else the nearest.

    One stretch gives the gain from its activity. Stretches at different levels give it better, from those levels.
    """
    matches = [_best_match(card, *each) for each in zip_longest(stretches, names)]
    # Each row is one weighted equation in the gain and the offset of: second = gain * first + offset.
    rows = [np.array([1, 0, 1]) / GAIN_STD, np.array([0, 1, 0]) / _offset_std(card) / (1 if _is_slow(card) else 100)]
    rows += [np.array([each.state.level, 1, each.level]) / each.level_std for each in matches]
    if not _is_slow(card):
        rows[0] = np.array([1, 0, np.mean([each.gain for each in matches])]) / ACTIVITY_STD
    gain, offset = np.linalg.lstsq(np.array(rows)[:, :2], np.array(rows)[:, 2], rcond=None)[0].tolist()
    if not 1 / MAX_GAIN < gain < MAX_GAIN:
        raise UserError(
            f"this sensor would read {gain:.3g} times what the model's did; check --unit, --scale and --state"
        )
    return Correction(1 / gain, -offset / gain, [each.state.name for each in matches])


def _best_match(card: Card, windows: Floats, name: str | None) -> _Match:
    choices = ", ".join(repr(state.name) for state in card.states)
    if not (states := [state for state in card.states if name in (None, state.name)]):
        raise UserError(f"the model has no normal state {name!r}; choose from {choices}")
    if len(windows) < MIN_WINDOWS:
        raise UserError(f"calibrating takes at least {MIN_WINDOWS * card.tail / card.rate_hz:.3g} s of usable samples")
    signature = np.median(signatures(windows), axis=0)
    best, *others = sorted((_match(card, state, signature, len(windows)) for state in states), key=lambda m: m.cost)
    if best.misfit > MAX_MISFIT:
        wanted = repr(name) if name else f"any of the model's normal states ({choices})"
        raise UserError(f"these samples do not look like {wanted}; record the device while it behaves so")
    if others and others[0].cost - best.cost < MIN_LEAD:
        raise UserError(f"the device could be {best.state.name!r} or {others[0].state.name!r}; say which with --state")
    return best


def _match(card: Card, state: NormalState, signature: NDArray, count: int) -> _Match:
    """Fit a gain to the bands, and score what is left of their shape together with the size of the correction."""
    level, gain, cost, misfit = signature[0], 1.0, 0.0, 0.0
    if not _is_slow(card):
        variances = np.square(state.band_stds) * 2 / count + BAND_STD**2
        differences = signature[1:] - state.bands
        log_gain = np.average(differences, weights=1 / variances)
        squares = (differences - log_gain) ** 2 / variances
        gain, misfit = math.exp(log_gain), squares.mean()
        # The bands err together, so their sum counts for less than independent ones would.
        cost = (squares.sum() + np.log(variances).sum()) / 2 + (log_gain / GAIN_STD) ** 2
    expected_std = math.hypot(_offset_std(card), state.level * (GAIN_STD if _is_slow(card) else ACTIVITY_STD))
    distance = ((level - gain * state.level) / expected_std) ** 2
    level_std = max(state.level_std * math.sqrt(2 / count), _offset_std(card) / 100)
    return _Match(state, level, level_std, gain, cost + distance, distance if _is_slow(card) else misfit)


def _offset_std(card: Card) -> float:
    """Return the offset to expect between sensors, from the sizes of what the model has seen."""
    (low, high), (_, std) = card.training_range.level, card.training_range.std
    if _is_slow(card):
        return max(GAIN_STD * abs(low), 0.1 if card.unit == "W" else 1e-3 * high, 1e-12)
    return max(GAIN_STD * (high - low) / 2, GAIN_STD * std, 1e-12)


def _is_slow(card: Card) -> bool:
    """Tell whether the model is for a slow plug, whose activity is mostly the meter's own noise."""
    return card.default_hop < card.tail
