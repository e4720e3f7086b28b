"""The head of `baseline`: an anomaly detector that learns from normal windows alone."""

import warnings

import numpy as np
from scipy.stats import iqr
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from firmware_bridge import Floats
from runtime import Card
from train.data import Split
from train.data.augmentation import dense_windows, with_sensor_drift
from train.features.multiscale import multiscale_features, scale_lengths
from train.models.fitted import FittedModel, GraphHead, Weights
from train.onnx_builder import Graph, Value, graph_function

MAX_COMPONENTS, WINDOWS_PER_COMPONENT = 32, 10
NOVELTY_MARGIN = 0.7  # An anomaly score this far above nearly all training windows means twice their cost.
TYPICAL_LOG_ODDS = -5.0  # The median normal window scores this.


def gmm_features(g: Graph, rate_hz: float) -> dict[str, Value]:
    """Return the level, and the spread at the finer scales. Coarse scales vary too much between normal windows."""
    groups, scales = multiscale_features(g, rate_hz), range(1, len(scale_lengths(g.window)))
    names = ["level", *(f"variance {scale}" for scale in scales[:2]), *(f"jitter {scale}" for scale in scales[:3])]
    return {name: groups[name] for name in names}


class Gmm(GraphHead):
    """A Gaussian mixture over the features of normal windows. A window that it finds unlikely is anomalous."""

    layer_name = "mixture"

    def fit(self, model: FittedModel, split: Split) -> "Gmm":
        seed, parts = model.card.trained_on.seed, (split.train, split.validation)
        train, held_out = (dense_windows(part).normal for part in parts)
        features = train.map(with_sensor_drift(model.embed, train, seed)), held_out.map(model.embed)
        return Gmm(weights=_fit_mixture(*features, len(split.train.normal), len(split.validation.normal), seed))

    def graph(self, g: Graph, features: Value, card: Card) -> Value:
        excess = g.op.Sub(_anomaly_score(g, features, self.weights), g.constant(self.weights["threshold"]))
        return g.op.Softmax(g.op.Mul(excess, g.constant([0, float(self.weights["steepness"])])))


def _fit_mixture(train: Floats, held_out: Floats, n_train: int, n_held_out: int, seed: int) -> Weights:
    """Fit on the features of overlapping windows. The counts are of the windows that do not overlap.

    With less data, fit fewer components, regularise their covariances more, and set the threshold further out.
    """
    weights = {"floors": np.maximum(train[:, 1:].mean(axis=0) * 1e-3, 1e-30)}  # A flat window needs a logarithm too.
    logs = graph_function(train.shape[1], lambda g: _with_logs(g, g.samples, weights))(train).astype(float)
    # Covariances are regularised in proportion to the scale, so a rare burst of work must not set it.
    centre, deviation = logs.mean(axis=0), logs.std(axis=0)
    scale = np.clip(2 * iqr(logs, axis=0), deviation / 10, deviation) + 1e-4 * np.abs(logs).mean(axis=0) + 1e-30
    n_components = int(np.clip(n_train // WINDOWS_PER_COMPONENT, 1, MAX_COMPONENTS))
    regularisation = np.clip((25 / n_train) ** 3, 1e-5, 0.3)
    mixture = GaussianMixture(n_components, reg_covar=regularisation, max_iter=30, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The threshold is set on whatever it has reached.
        mixture.fit((logs - centre) / scale)
    whitening = mixture.precisions_cholesky_
    costs = -2 * (np.log(mixture.weights_) + np.log(np.einsum("kii->ki", whitening)).sum(axis=1))
    weights |= {
        "centre": centre,
        "whitening": np.hstack(whitening) / scale[:, None],
        "means": np.einsum("kf,kfg->kg", mixture.means_, whitening).ravel(),
        "costs": costs - costs.min() + 1,
    }
    anomaly_score = graph_function(train.shape[1], lambda g: _anomaly_score(g, g.samples, weights))
    # Held-out behaviour that is wholly new must not push the threshold past every attack.
    furthest = np.percentile(anomaly_score(train), 99) + NOVELTY_MARGIN
    typical, high = np.minimum(np.percentile(anomaly_score(held_out), [50, 99]), furthest)
    threshold = max(high, typical + 0.5) + 3 / np.sqrt(n_held_out)
    return weights | {"threshold": np.array(threshold), "steepness": np.array(TYPICAL_LOG_ODDS / (typical - threshold))}


def _anomaly_score(g: Graph, features: Value, weights: Weights) -> Value:
    """Return the logarithm [batch, 1] of the likeliest component's cost, its shifted negative log-likelihood."""
    op = g.op
    centred = op.Sub(_with_logs(g, features, weights), g.constant(weights["centre"]))
    whitened = op.Gemm(centred, g.constant(weights["whitening"]), g.constant(-weights["means"]))
    squares = g.reshape(op.Mul(whitened, whitened), len(weights["costs"]), len(weights["centre"]))
    costs = op.Add(op.ReduceSum(squares, [2], keepdims=0), g.constant(weights["costs"]))
    return op.Log(op.Min(op.ReduceMin(costs, [1]), 1e30))


def _with_logs(g: Graph, features: Value, weights: Weights) -> Value:
    spreads = g.op.Add(g.columns(features, 1, 1 + len(weights["floors"])), g.constant(weights["floors"]))
    return g.op.Concat(g.columns(features, 0, 1), g.op.Log(spreads), axis=1)
