"""An SVM's pairwise margins as class probabilities: a sigmoid on each, coupled as by Price et al. (NIPS 1994)."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.recording import Floats
from runtime.profiling.timing import Predict
from train.onnx_builder import Graph, Value, graph_function

SLOPES = 2.0 ** np.arange(-1, 3.5, 0.5)
MAX_EXPONENT = 50.0  # float32 overflows at 88


def coupled(g: Graph, margins: Value, classes: int, slope: float) -> Value:
    """A class's weight is 1 / (1 + the sum of the odds against it). A positive margin favours the first class."""
    op, pairs = g.op, np.array(list(combinations(range(classes), 2)))
    log_odds_against = op.MatMul(margins, g.constant(slope * np.hstack([-np.eye(len(pairs)), np.eye(len(pairs))])))
    odds = op.Exp(op.Min(log_odds_against, MAX_EXPONENT))
    totals = op.Gemm(odds, g.constant(np.eye(classes)[pairs.T.ravel()]), g.constant(np.ones(classes)))
    return op.Softmax(op.Neg(op.Log(totals)))


def coupling_function(classes: int, slope: float) -> Predict:
    """For the output of skl2onnx's graph, which gives a lone margin twice, negated and then plain."""
    if classes == 2:
        return graph_function(2, lambda g: coupled(g, g.columns(g.samples, 1, 2), classes, slope))
    return graph_function(classes * (classes - 1) // 2, lambda g: coupled(g, g.samples, classes, slope))


def best_slope(scores: Floats, labels: NDArray, classes: int) -> float:
    def log_likelihood(slope: float) -> float:
        return float(np.log(coupling_function(classes, slope)(scores)[np.arange(len(labels)), labels] + 1e-9).sum())

    return float(max(SLOPES, key=log_likelihood))
