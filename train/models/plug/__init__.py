"""The head of `baseline` on a slow plug: the levels that the device is known to hold, and a detector of onsets."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats
from runtime import Card
from train.data import Split, Windows
from train.data.augmentation import dense_windows
from train.features.plug import LEVEL_FEATURES, ONSET_FEATURES, TAIL_SECONDS
from train.models.fitted import FittedModel, GraphHead, Weights
from train.models.plug.onset import CREDIT, hold_seconds, onset_detector, why_unusable
from train.onnx_builder import Graph, Value
from train.tree_ensemble import Trees

TOLERANCE_WATTS, TOLERANCE_SHARE = 0.04, 0.01  # A level is known within both together: they are a plug's own drift.
LEVELS_PER_TOLERANCE = 3
SPREAD_FACTOR = 4  # A spread is known up to this factor past those that were seen at the same level.
STATE_MARGIN = 0.5  # In tolerances. Levels whose margins touch belong to one state.
SWING_SHARE = 0.25  # A level is also known within this share of the readings' spread.
STEEPNESS = 3.0  # The log-odds are 1 at the tolerance, and rise by this much per factor of e.
EVIDENCE_PER_READING = 1.0  # A reading that is held for long is still only one, and adds no more than this.
VETO = 20.0  # In log-odds.


@dataclass(frozen=True, eq=False)
class SlowPlug(GraphHead):
    """A window is anomalous if it is far from every known level, or if an attack seems to begin in it.

    Each known level has its own tolerance, so learning more of them changes nothing near the others.
    """

    layer_name = "detector"
    onset: Trees | None = None  # By default, the detector that comes in the package.
    notes: tuple[str, ...] = ()

    def fit(self, model: FittedModel, split: Split) -> "SlowPlug":
        """Learn from the validation part too, since a level that was seen only there would be a false alarm."""
        dense = (dense_windows(part) for part in (split.train, split.validation))
        parts = [part for each in dense if (part := each[each.is_clean])]
        features, data = np.concatenate([part.map(model.embed) for part in parts]), split.train.data
        resolution = _resolution(parts[0])
        floor = TOLERANCE_WATTS if data.unit == "W" else TOLERANCE_SHARE * np.percentile(np.abs(features[:, 0]), 1)
        weights = _known_levels(features, max(floor, 1.2 * resolution, 1e-12), split.train.tail / 2 * _density(parts))
        readings_per_tail = TAIL_SECONDS / np.clip(hold_seconds(parts[0]), 1, 60)
        weights["most odds"] = np.array(1 + EVIDENCE_PER_READING * readings_per_tail)
        has_onset = features.shape[1] > len(LEVEL_FEATURES)
        trees = self.onset or onset_detector(data)
        if cause := why_unusable(parts[0], resolution, has_onset, trees):
            return replace(self, weights=weights, notes=(f"the detector of attack onsets is left out, as {cause}",))
        assert trees
        weights |= {f"onset {name}": array for name, array in trees._asdict().items()}
        return replace(self, weights=weights, notes=(CREDIT,))

    def graph(self, g: Graph, features: Value, card: Card) -> Value:
        count = len(LEVEL_FEATURES)
        level, spread, lasting_spread, latest, earliest = (g.columns(features, at, at + 1) for at in range(count))
        odds = self._novelty(g, level, spread, lasting_spread)
        if "onset roots" in self.weights:
            trees = Trees(*(self.weights[f"onset {name}"] for name in Trees._fields))
            onset = g.sum_trees(g.columns(features, count, count + ONSET_FEATURES), trees)
            veto = g.op.Mul(self._is_known_change(g, earliest, latest), VETO)
            odds = g.op.Max(odds, g.op.Sub(g.op.Add(onset, g.constant(self.weights["onset base"])), veto))
        return g.op.Softmax(g.op.Mul(g.op.Min(odds, g.constant(self.weights["most odds"])), g.constant([0, 1])))

    def _novelty(self, g: Graph, level: Value, spread: Value, lasting_spread: Value) -> Value:
        """Return the log-odds [batch, 1] from the distance to the nearest known level, in its tolerances."""
        op, names = g.op, ("levels", "tolerances", "lowest spreads", "highest spreads")
        levels, tolerances, lowest, highest = (self.weights[name] for name in names)
        # An attack adds work. So a level under all the known ones counts only when it is under half of them.
        level = op.Max(level, op.Min(op.Mul(level, 2.0), g.constant(levels.min())))
        # While the readings swing, their median says less.
        reach = op.Max(op.Mul(op.Min(spread, g.constant(highest)), SWING_SHARE), g.constant(tolerances))
        apart = op.Div(op.Abs(op.Sub(level, g.constant(levels))), reach)
        too_wild = op.Div(lasting_spread, g.constant(SPREAD_FACTOR * (highest + tolerances)))
        # A level that the device only passes through is no place for it to stay.
        too_steady = op.Div(g.constant(lowest / SPREAD_FACTOR), op.Add(spread, g.constant(tolerances)))
        distance = op.ReduceMin(op.Max(op.Max(apart, too_wild), too_steady), [1])
        return op.Add(op.Mul(op.Log(op.Add(distance, 1e-3)), STEEPNESS), 1.0)

    def _is_known_change(self, g: Graph, before: Value, after: Value) -> Value:
        """Return 1 where the level has gone from one normal state to another, and otherwise 0."""
        op, (lows, highs) = g.op, map(g.constant, self.weights["states"])

        def is_inside(level: Value) -> Value:
            margin = op.Min(op.Sub(level, lows), op.Sub(highs, level))
            return op.Cast(op.GreaterOrEqual(margin, 0.0), to=1)

        was_in, is_in = is_inside(before), is_inside(after)
        return op.Mul(op.ReduceMax(was_in, [1]), op.ReduceMax(op.Relu(op.Sub(is_in, was_in)), [1]))


def _known_levels(features: Floats, floor: float, min_windows: float) -> Weights:
    """Thin the windows' levels to a few per tolerance, and join those that the device dwells at into states."""
    level, spread = features[:, :2].astype(float).T
    scaled = np.sign(level) * np.log1p(np.abs(level) * TOLERANCE_SHARE / floor) / TOLERANCE_SHARE
    _, cell, counts = np.unique(np.round(LEVELS_PER_TOLERANCE * scaled), return_inverse=True, return_counts=True)
    cells = [cell == number for number in range(len(counts))]
    levels = np.array([np.median(level[rows]) for rows in cells])
    lowest, highest = (np.array([extreme(spread[rows]) for rows in cells]) for extreme in (np.min, np.max))
    tolerances = floor + TOLERANCE_SHARE * np.abs(levels)
    held = counts >= min(min_windows, counts.max())
    lows, highs = (levels - STATE_MARGIN * tolerances)[held], (levels + STATE_MARGIN * tolerances)[held]
    is_apart = lows[1:] > highs[:-1]
    states = np.array([lows[np.append(True, is_apart)], highs[np.append(is_apart, True)]])
    spreads = {"lowest spreads": lowest, "highest spreads": highest}
    return {"levels": levels, "tolerances": tolerances, "states": states, **spreads}


def _density(parts: list[Windows]) -> float:
    """Return the windows per sample."""
    return sum(map(len, parts)) / sum(span.stop - span.start for part in parts for span in part.spans)


def _resolution(windows: Windows) -> float:
    """Return the power of ten that the readings are rounded to, or 0. A few round values are no proof of 1 W."""
    values: NDArray = np.unique(windows.subsample(500).samples()).astype(float)
    steps = [step for step in (1, 0.1, 0.01) if step < 1 or len(values) > 3]
    return next((step for step in steps if np.abs(values / step - np.round(values / step)).max() < 0.01), 0)
