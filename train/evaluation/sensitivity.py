"""Finds the smallest lasting rise in the level that raises an alarm, by replaying normal samples with one added."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats
from firmware_bridge.stream import Block
from runtime import Model
from runtime.events import Alarm
from runtime.watch import Watch
from train.data import Windows

TAILS = 16  # A rise lasts for this many tails.
TRIALS = 3  # Each is another stretch of the state, and most of them must alarm.
STEP = 2**0.25  # Each rise that is tried is this factor above the one before.
MAX_DOUBLINGS = 16


class Sensitivity(NamedTuple):
    """A rise in the samples' unit, and the seconds from its start to the alarm."""

    rise: float
    seconds: float


def smallest_rise(model: Model, state: Windows) -> Sensitivity | None:
    """Return the smallest rise that usually alarms in this normal `state`, or None if none does.

    Rises are tried in order, since a larger one may pass by looking like another state.
    """
    stretches = list(_stretches(state, model.window + TAILS * state.tail))
    scale = max(np.median([np.std(each) for each in stretches]) / 16, abs(np.mean(stretches)) / 1000) or 1e-3
    if _alarm_seconds(model, stretches, 0) is not None:
        return None
    for coarse in float(scale) * 2.0 ** np.arange(MAX_DOUBLINGS):
        if _alarm_seconds(model, stretches, coarse) is not None:
            rises = (coarse / STEP**steps for steps in (3, 2, 1, 0))
            return next(Sensitivity(rise, found) for rise in rises if (found := _alarm_seconds(model, stretches, rise)))
    return None


def _stretches(state: Windows, length: int) -> Iterator[Floats]:
    """Join the tails of the state's windows, without their overlap, into stretches that start at different places."""
    apart = state[:: max(state.tail // state.hop, 1)]
    count = -(-length // state.tail)
    for trial in range(TRIALS):
        rows = (trial * len(apart) // TRIALS + np.arange(count)) % len(apart)
        yield apart[rows].samples()[:, -state.tail :].ravel()[:length]


def _alarm_seconds(model: Model, stretches: list[Floats], rise: float) -> float | None:
    """Add `rise` after each stretch's first window, and return the median time to an alarm, if most have one."""
    step = np.float32(rise) * (np.arange(len(stretches[0])) >= model.window)
    simulated, starts = model.card.trained_on.simulated, np.full(len(stretches), np.inf)
    blocks = [Block(str(n), each + step, model.rate_hz, model.unit, simulated) for n, each in enumerate(stretches)]
    for event in Watch(model, live=False).feed(list(blocks)):
        if isinstance(event, Alarm):
            starts[int(event.source)] = min(starts[int(event.source)], max(event.start, 1))
    return float(np.median(starts)) / model.rate_hz if np.median(starts) < np.inf else None
