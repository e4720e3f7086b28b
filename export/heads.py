"""A head's probabilities, rebuilt from the arrays in its skl2onnx graph."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import onnx
from numpy.typing import NDArray

from export.layers import Layers
from export.trees import read_trees, tree_probabilities
from train.graph import Value


def head_probabilities(g: Layers, features: Value, head: onnx.ModelProto, columns: NDArray | None = None) -> Value:
    """`columns` gives, for each column of `features`, the head's own number for it, or -1."""
    nodes = {
        node.op_type: {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        for node in head.graph.node
    }
    if "SVMClassifier" in nodes:
        return _svm(g, features, nodes["Scaler"], nodes["SVMClassifier"], nodes["LinearClassifier"])
    trees = read_trees(nodes["TreeEnsembleClassifier"])
    if columns is not None:
        trees = replace(trees, feature=np.flatnonzero(columns >= 0)[trees.feature])
    return tree_probabilities(g, features, trees)


def _svm(g: Layers, features: Value, scaler: dict, svm: dict, calibration: dict) -> Value:
    """The pairwise margins and the logistic regression on them are both linear, so they become one product."""
    op, counts = g.op, svm["vectors_per_class"]
    g.precisions["SVM kernel"] = "float32"
    vectors = np.reshape(svm["support_vectors"], (sum(counts), -1))
    duals, owner = np.reshape(svm["coefficients"], (-1, len(vectors))), np.repeat(range(len(counts)), counts)
    pairs = combinations(range(len(counts)), 2)
    margins = np.array(
        [duals[second - 1] * (owner == first) + duals[first] * (owner == second) for first, second in pairs]
    )
    logistic = np.reshape(calibration["coefficients"], (len(counts), -1))
    intercepts = np.array(calibration["intercepts"])
    if len(counts) == 2:  # ONNX negates a lone margin, and gives each class the whole log-odds
        logistic, intercepts = -logistic / 2, intercepts / 2

    root_gamma = np.sqrt(svm["kernel_params"][0])
    scaled = op.Mul(op.Sub(features, g.constant(scaler["offset"])), g.constant(root_gamma * np.array(scaler["scale"])))
    # Differences are squared directly: the expanded form loses digits in float32.
    apart = op.Sub(g.reshape(scaled, vectors.shape[1], 1), g.table(root_gamma * vectors.T, "support vectors"))
    kernel = op.Exp(op.Neg(op.ReduceSum(op.Mul(apart, apart), [1], keepdims=0)))
    logits = op.Gemm(kernel, g.constant(logistic @ margins), g.constant(logistic @ svm["rho"] + intercepts), transB=1)
    return op.Softmax(logits)
