"""A head's probabilities, rebuilt from the arrays in its skl2onnx graph."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import onnx
from numpy.typing import NDArray

from export.to_onnx.layers import Layers
from export.to_onnx.trees import read_trees, tree_probabilities
from train.models.fitted import FittedModel
from train.models.svm import coupled
from train.onnx_builder import Value


def head_probabilities(g: Layers, features: Value, fitted: FittedModel, columns: NDArray | None = None) -> Value:
    """`columns` gives, for each column of `features`, the head's own number for it, or -1."""
    assert fitted.head
    nodes = read_nodes(fitted.head)
    if "SVMClassifier" in nodes:
        margins = _margins(g, features, nodes["Scaler"], nodes["SVMClassifier"])
        return coupled(g, margins, len(fitted.card.classes), float(fitted.weights["slope"]))
    trees = read_trees(nodes["TreeEnsembleClassifier"])
    if columns is not None:
        trees = replace(trees, feature=np.flatnonzero(columns >= 0)[trees.feature])
    return tree_probabilities(g, features, trees)


def read_nodes(head: onnx.ModelProto) -> dict[str, dict]:
    """Each operator's attributes."""
    return {
        node.op_type: {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        for node in head.graph.node
    }


def _margins(g: Layers, features: Value, scaler: dict, svm: dict) -> Value:
    op, counts = g.op, svm["vectors_per_class"]
    g.precisions["SVM kernel"] = "float32"
    vectors = np.reshape(svm["support_vectors"], (sum(counts), -1))
    duals, owner = np.reshape(svm["coefficients"], (-1, len(vectors))), np.repeat(range(len(counts)), counts)
    pairs = combinations(range(len(counts)), 2)
    by_pair = [duals[second - 1] * (owner == first) + duals[first] * (owner == second) for first, second in pairs]
    # Listed by class, the terms would pile up with one sign before cancelling, and lose digits in float32.
    mixed = np.random.RandomState(0).permutation(len(vectors))
    root_gamma = np.sqrt(svm["kernel_params"][0])
    scaled = op.Mul(op.Sub(features, g.constant(scaler["offset"])), g.constant(root_gamma * np.array(scaler["scale"])))
    # Differences are squared directly: the expanded form loses digits in float32.
    apart = op.Sub(g.reshape(scaled, vectors.shape[1], 1), g.table(root_gamma * vectors[mixed].T, "support vectors"))
    kernel = op.Exp(op.Neg(op.ReduceSum(op.Mul(apart, apart), [1], keepdims=0)))
    return op.Gemm(kernel, g.constant(np.array(by_pair)[:, mixed]), g.constant(svm["rho"]), transB=1)
