"""Finds which lasting rises in the level raise an alarm, by replaying normal samples with one added."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats
from firmware_bridge.stream import Block
from runtime import Model
from train.data import Windows
from train.evaluation.replay import replay_alarms

TAILS = 16  # A rise lasts for this many tails.
TRIALS, NEEDED = 5, 4  # Each trial is another stretch of the state, and so many of them must alarm.
STEP = 2**0.25  # Each rise that is tried is this factor above the one before.
MAX_STEPS = 80


class Sensitivity(NamedTuple):
    """The smallest rise that alarms, in the samples' unit, its seconds to the alarm, and the larger ones that pass."""

    rise: float
    seconds: float
    blind: list[tuple[float, float]]


def sensitivity(model: Model, state: Windows) -> Sensitivity | None:
    """Try ever larger rises in a normal `state`, until they pass all that training saw. Return None if none alarms."""
    stretches = _stretches(model, state)
    level, highest = float(np.mean(stretches)), model.card.training_range.level[1]
    smallest = max(float(np.median(np.std(stretches, axis=1))) / 16, abs(level) / 1000) or 1e-3
    # A rise that lands right on another state could fall between two steps.
    onto_others = (other.level - level for other in model.card.states if other.level - level > smallest)
    tried: list[tuple[float, float]] = []
    for rise in sorted([*(smallest * STEP ** np.arange(MAX_STEPS)).tolist(), *onto_others]):
        tried.append((rise, float(np.sort(_alarm_seconds(model, stretches, rise))[NEEDED - 1])))
        if len(tried) > 1 and level + tried[-2][0] > highest and max(tried[-2][1], tried[-1][1]) < np.inf:
            break
    runs = [list(run) for _, run in groupby(tried, key=lambda each: each[1] < np.inf)]
    # One lucky step among rises that pass is not yet a rise that the model sees.
    first = next((at for at, run in enumerate(runs) if len(run) > 1 and run[0][1] < np.inf), None)
    if first is None:
        return None
    return Sensitivity(*runs[first][0], [(run[0][0], run[-1][0]) for run in runs[first + 1 :: 2]])


def _stretches(model: Model, state: Windows) -> Floats:
    """Join the tails of the state's calmer windows into stretches [trials, n] that start at different places."""
    tails = state[:: max(state.tail // state.hop, 1)].subsample(TRIALS * 2 * TAILS).samples()[:, -state.tail :]
    swings = np.ptp(tails, axis=1)
    tails = tails[swings <= 4 * np.median(swings)]  # The others hold a change of state.
    length = model.window + TAILS * state.tail
    rows = np.arange(TRIALS)[:, None] * len(tails) // TRIALS + np.arange(-(-length // state.tail))
    return tails[rows % len(tails)].reshape(TRIALS, -1)[:, :length]


def _alarm_seconds(model: Model, stretches: Floats, rise: float) -> list[float]:
    """Add `rise` after each stretch's first window, and return the time to each one's alarm, which may be infinite."""
    raised = stretches + np.float32(rise) * (np.arange(stretches.shape[1]) >= model.window)
    simulated, starts = model.card.trained_on.simulated, [np.inf] * len(stretches)
    blocks = [Block(str(number), each, model.rate_hz, model.unit, simulated) for number, each in enumerate(raised)]
    for alarm in replay_alarms(model, [[*blocks]]):
        starts[int(alarm.source)] = min(starts[int(alarm.source)], alarm.start / model.rate_hz)
    return starts
