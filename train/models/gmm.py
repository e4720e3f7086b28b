"""`baseline`: a Gaussian mixture over the statistics of normal windows. What it finds unlikely is anomalous."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.stats import iqr
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from firmware_bridge.recording import Floats
from train.features.multiscale import scale_lengths
from train.onnx_builder import Graph, Value, graph_function

MAX_COMPONENTS, WINDOWS_PER_COMPONENT = 32, 10
NOVELTY_MARGIN = 0.7  # in strangeness: twice the cost of nearly every training window
TYPICAL_LOG_ODDS = -5.0  # what the median normal window scores


def mixture_features(window: int) -> list[str]:
    """The level, then spreads at the finer scales. Coarse ones vary too much between normal windows to help."""
    scales = range(1, len(scale_lengths(window)))
    return ["level", *(f"variance {scale}" for scale in scales[:2]), *(f"jitter {scale}" for scale in scales[:3])]


def fit_mixture(train: Floats, held_out: Floats, seen: int, unseen: int, seed: int) -> dict[str, NDArray]:
    """From the features of overlapping normal windows, of which `seen` and `unseen` would fit side by side.

    The less there is, the fewer and rounder the parts, and the further out the threshold.
    """
    weights = {"floors": np.maximum(train[:, 1:].mean(axis=0) * 1e-3, 1e-30)}  # so that a flat window has a logarithm
    logs = graph_function(train.shape[1], lambda g: _with_logs(g, g.samples, weights))(train).astype(float)
    # The parts are rounded in proportion to the scale, so a rare burst of work must not set it.
    centre, deviation = logs.mean(axis=0), logs.std(axis=0)
    scale = np.clip(2 * iqr(logs, axis=0), deviation / 10, deviation) + 1e-4 * np.abs(logs).mean(axis=0) + 1e-30
    parts = int(np.clip(seen // WINDOWS_PER_COMPONENT, 1, MAX_COMPONENTS))
    mixture = GaussianMixture(parts, reg_covar=np.clip((25 / seen) ** 3, 1e-5, 0.3), max_iter=30, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the threshold is set on whatever it has reached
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
    threshold = max(high, typical + 0.5) + 3 / np.sqrt(unseen)
    return weights | {"threshold": np.array(threshold), "steepness": np.array(TYPICAL_LOG_ODDS / (typical - threshold))}


def mixture_probabilities(g: Graph, features: Value, weights: Mapping[str, NDArray]) -> Value:
    excess = g.op.Sub(_anomaly_score(g, features, weights), g.constant(weights["threshold"]))
    return g.op.Softmax(g.op.Mul(excess, g.constant([0, float(weights["steepness"])])))


def _anomaly_score(g: Graph, features: Value, weights: Mapping[str, NDArray]) -> Value:
    """The logarithm of the cost of the likeliest part, [batch, 1]."""
    op = g.op
    centred = op.Sub(_with_logs(g, features, weights), g.constant(weights["centre"]))
    whitened = op.Gemm(centred, g.constant(weights["whitening"]), g.constant(-weights["means"]))
    squares = g.reshape(op.Mul(whitened, whitened), len(weights["costs"]), len(weights["centre"]))
    costs = op.Add(op.ReduceSum(squares, [2], keepdims=0), g.constant(weights["costs"]))
    return op.Log(op.Min(op.ReduceMin(costs, [1]), 1e30))


def _with_logs(g: Graph, features: Value, weights: Mapping[str, NDArray]) -> Value:
    spreads = g.op.Add(g.columns(features, 1, 1 + len(weights["floors"])), g.constant(weights["floors"]))
    return g.op.Concat(g.columns(features, 0, 1), g.op.Log(spreads), axis=1)
