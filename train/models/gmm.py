"""The head of `baseline` on a fast monitor: a Gaussian mixture that learns from normal windows alone.

Every choice about a component rests on its own windows, so that learning a distant state changes nothing near it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats
from runtime import Card
from train.data import Split
from train.features.multiscale import multiscale_features, scale_lengths
from train.models.fitted import FittedModel, GraphHead, Weights
from train.onnx_builder import Graph, Value, graph_function

OVERLAP = 10  # Training takes this many windows per window length.
LIMIT = 20.0  # A window is anomalous past this squared Mahalanobis distance from every component.
STEEPNESS = 3.1  # The log-odds rise by this much per factor of e, which gives a typical normal window -5.
GAIN_DRIFT = 0.005  # The standard deviation of a sensor's gain.
LEVEL_DRIFT = (1e-3, 4e-3)  # The variance of its offset, as shares of the signal's variance and squared jitter.
SPLIT_COST = 20.0  # A split must gain this much in twice the log-likelihood.
MAX_WEIGHT, MAX_DEPTH = 500, 10  # No component counts as more windows than this, which limits their number.
REFINEMENTS = 8
NEIGHBOURHOOD = 36.0  # Components within this squared distance belong to one state.


def gmm_features(g: Graph, rate_hz: float) -> dict[str, Value]:
    """Return the level, and the spread at the finer scales. Coarse scales vary too much between normal windows."""
    groups, scales = multiscale_features(g, rate_hz), range(1, len(scale_lengths(g.window)))
    names = ["level", *(f"variance {scale}" for scale in scales[:2]), *(f"jitter {scale}" for scale in scales[:3])]
    return {name: groups[name] for name in names}


class Gmm(GraphHead):
    """A Gaussian mixture over the features of normal windows. A window that it finds unlikely is anomalous."""

    layer_name = "mixture"

    def fit(self, model: FittedModel, split: Split) -> "Gmm":
        train, dense = split.train.normal, split.train.overlapping(OVERLAP * len(split.train))
        features = dense[dense.is_clean].map(model.embed)
        is_variance = np.char.startswith(model.encoder.weights["features"][1:], "variance")
        return Gmm(weights=_fit_mixture(features, min(len(train) / len(features), 1), is_variance))

    def graph(self, g: Graph, features: Value, card: Card) -> Value:
        excess = g.op.Sub(_anomaly_score(g, features, self.weights), g.constant(self.weights["threshold"]))
        return g.op.Softmax(g.op.Mul(excess, g.constant([0, float(self.weights["steepness"])])))


class _Gaussian(NamedTuple):
    mean: NDArray
    whitening: NDArray  # It turns differences from the mean into independent ones of unit variance.
    windows: float  # The number that it was fitted on, without overlap.

    def distances(self, points: NDArray) -> NDArray:
        return np.square((points - self.mean) @ self.whitening).sum(axis=1)

    @property
    def cost(self) -> float:
        """Twice the negative logarithm of its weighted density at the mean, less a constant."""
        return -2 * (np.log(np.diag(self.whitening)).sum() + math.log(self.windows))


class _Fitter(NamedTuple):
    """Splits windows in two for as long as that describes them better."""

    weight: float  # What one of the overlapping windows counts for.
    is_variance: NDArray[np.bool_]  # For each feature after the level.

    def components(self, points: NDArray, depth: int = 0) -> list[_Gaussian]:
        whole = self.gaussian(points)
        splits = [found for column in points.T if (found := self._refined(points, column > column.mean()))]
        if splits and depth < MAX_DEPTH:
            cost, side = min(splits, key=lambda found: found[0])
            if (whole.distances(points).mean() + whole.cost - cost) * min(whole.windows, MAX_WEIGHT) > SPLIT_COST:
                return [*self.components(points[side], depth + 1), *self.components(points[~side], depth + 1)]
        # Real states have heavier tails than a Gaussian, so one is widened until it holds nearly all its windows.
        excess = max(np.percentile(whole.distances(points), 99) / (0.8 * LIMIT), 1)
        return [whole._replace(whitening=whole.whitening / math.sqrt(excess))]

    def gaussian(self, points: NDArray) -> _Gaussian:
        """Fit one component, and widen it by the sensor's drift and by what so few windows cannot show."""
        mean, count = points.mean(axis=0), len(points) * self.weight
        variance, jitter = (np.exp(mean[1:][kind][0]) for kind in (self.is_variance, ~self.is_variance))
        gain = GAIN_DRIFT * np.append(mean[0], 1 + self.is_variance)
        level_floor = LEVEL_DRIFT[0] * variance + LEVEL_DRIFT[1] * jitter**2
        floors = np.append(level_floor, np.full(len(mean) - 1, 1e-4 + 0.05 / count))
        covariance = np.cov(points.T, bias=True) * (1 + len(mean) / count) + np.outer(gain, gain) + np.diag(floors)
        return _Gaussian(mean, np.linalg.inv(np.linalg.cholesky(covariance)).T, count)

    def _refined(self, points: NDArray, side: NDArray[np.bool_]) -> tuple[float, NDArray[np.bool_]] | None:
        """Move windows to the likelier side a few times. Return their mean cost and sides, unless a side runs empty."""
        for _ in range(REFINEMENTS):
            if not 1 < side.sum() < len(side) - 1:
                return None
            halves = self.gaussian(points[~side]), self.gaussian(points[side])
            costs = np.array([each.distances(points) + each.cost for each in halves])
            side = costs[1] < costs[0]
        return (costs.min(axis=0).mean(), side) if 1 < side.sum() < len(side) - 1 else None


def _fit_mixture(features: Floats, weight: float, is_variance: NDArray[np.bool_]) -> Weights:
    """Fit on the features [n, k] of overlapping windows, each of which counts for `weight` of a window."""
    smallest = np.where(features[:, 1:] > 0, features[:, 1:], np.inf).min(axis=0)
    weights = {"floors": np.where(smallest < np.inf, smallest / 100, 1e-18)}  # A flat window needs a logarithm too.
    points = graph_function(features.shape[1], lambda g: _with_logs(g, g.samples, weights))(features).astype(float)
    components, centre = _Fitter(weight, is_variance).components(points), points.mean(axis=0)
    means, costs = np.array([each.mean for each in components]), np.array([each.cost for each in components])
    # A rare, wide component pays for being less dense than its neighbours, or it would cover attacks beside them.
    extra = [each.cost - costs[each.distances(means) < NEIGHBOURHOOD].min() for each in components]
    return weights | {
        "centre": centre,
        "whitening": np.hstack([each.whitening for each in components]),
        "means": np.concatenate([(each.mean - centre) @ each.whitening for each in components]),
        "costs": np.add(extra, 1e-3),
        "threshold": np.array(math.log(LIMIT)),
        "steepness": np.array(STEEPNESS),
    }


def _anomaly_score(g: Graph, features: Value, weights: Weights) -> Value:
    """Return the logarithm [batch, 1] of the smallest sum of a component's cost and squared distance."""
    op = g.op
    centred = op.Sub(_with_logs(g, features, weights), g.constant(weights["centre"]))
    whitened = op.Gemm(centred, g.constant(weights["whitening"]), g.constant(-weights["means"]))
    squares = g.reshape(op.Mul(whitened, whitened), len(weights["costs"]), len(weights["centre"]))
    costs = op.Add(op.ReduceSum(squares, [2], keepdims=0), g.constant(weights["costs"]))
    return op.Log(op.Min(op.ReduceMin(costs, [1]), 1e30))


def _with_logs(g: Graph, features: Value, weights: Weights) -> Value:
    spreads = g.op.Add(g.columns(features, 1, 1 + len(weights["floors"])), g.constant(weights["floors"]))
    return g.op.Concat(g.columns(features, 0, 1), g.op.Log(spreads), axis=1)
