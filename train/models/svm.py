"""The paper's SVM. A sigmoid on each pairwise margin is coupled into probabilities, as by Price et al. (NIPS 1994)."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from typing_extensions import Self

from runtime import Card, Predict
from train.data import Split
from train.models.estimator import EstimatorHead
from train.models.fitted import FittedModel, GraphHead
from train.onnx_builder import Graph, Value, graph_function

SLOPES = 2.0 ** np.arange(-1, 3.5, 0.5)
MAX_EXPONENT = 50.0  # float32 overflows at 88.


@dataclass(frozen=True, eq=False)
class Svm(EstimatorHead, GraphHead):
    """An SVM with an RBF kernel. The slope of its sigmoids is chosen on validation data."""

    standardise: bool = True
    layer_name = "SVM kernel"

    def estimator(self, seed: int) -> BaseEstimator:
        scaler = StandardScaler(with_mean=self.standardise, with_std=self.standardise)
        return make_pipeline(scaler, SVC(C=10, gamma="auto", decision_function_shape="ovo"))

    def fit(self, model: FittedModel, split: Split) -> Self:
        fitted, labels = super().fit(model, split), split.validation.labels
        margins = EstimatorHead.function(fitted, model.card)(split.validation.map(model.embed))

        def log_likelihood(slope: float) -> float:
            probabilities = _coupling_function(len(model.card.classes), slope)(margins)
            return float(np.log(probabilities[np.arange(len(labels)), labels] + 1e-9).sum())

        return replace(fitted, weights={"slope": np.array(max(SLOPES, key=log_likelihood))})

    def function(self, card: Card) -> Predict:
        margins, couple = super().function(card), _coupling_function(len(card.classes), float(self.weights["slope"]))
        return lambda features: couple(margins(features))

    def graph(self, g: Graph, features: Value, card: Card) -> Value:
        margins = _margins(g, features, self.attributes("Scaler"), self.attributes("SVMClassifier"))
        return _coupled(g, margins, len(card.classes), float(self.weights["slope"]))


def _margins(g: Graph, features: Value, scaler: dict, svm: dict) -> Value:
    op, counts = g.op, svm["vectors_per_class"]
    vectors = np.reshape(svm["support_vectors"], (sum(counts), -1))
    duals, owner = np.reshape(svm["coefficients"], (-1, len(vectors))), np.repeat(range(len(counts)), counts)
    pairs = combinations(range(len(counts)), 2)
    by_pair = [duals[second - 1] * (owner == first) + duals[first] * (owner == second) for first, second in pairs]
    # Listed by class, the terms would pile up with one sign before cancelling, and lose digits in float32.
    mixed = np.random.RandomState(0).permutation(len(vectors))
    root_gamma = np.sqrt(svm["kernel_params"][0])
    scaled = op.Mul(op.Sub(features, g.constant(scaler["offset"])), g.constant(root_gamma * np.array(scaler["scale"])))
    # Differences are squared directly, because the expanded form loses digits in float32.
    apart = op.Sub(g.reshape(scaled, vectors.shape[1], 1), g.table(root_gamma * vectors[mixed].T, "support vectors"))
    kernel = op.Exp(op.Neg(op.ReduceSum(op.Mul(apart, apart), [1], keepdims=0)))
    return op.Gemm(kernel, g.constant(np.array(by_pair)[:, mixed]), g.constant(svm["rho"]), transB=1)


def _coupled(g: Graph, margins: Value, classes: int, slope: float) -> Value:
    """Weigh each class by 1 / (1 + the sum of the odds against it). A positive margin favours the first class."""
    op, pairs = g.op, np.array(list(combinations(range(classes), 2)))
    log_odds_against = op.MatMul(margins, g.constant(slope * np.hstack([-np.eye(len(pairs)), np.eye(len(pairs))])))
    odds = op.Exp(op.Min(log_odds_against, MAX_EXPONENT))
    totals = op.Gemm(odds, g.constant(np.eye(classes)[pairs.T.ravel()]), g.constant(np.ones(classes)))
    return op.Softmax(op.Neg(op.Log(totals)))


def _coupling_function(classes: int, slope: float) -> Predict:
    """Couple the output of skl2onnx's graph, which gives a lone margin twice: negated, and then plain."""
    columns = (1, 2) if classes == 2 else (0, classes * (classes - 1) // 2)
    return graph_function(-1, lambda g: _coupled(g, g.columns(g.samples, *columns), classes, slope))
