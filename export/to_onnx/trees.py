"""Rewrites decision trees for export: with 8-bit leaves, or as tensor operations for a GPU."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from train.onnx_builder import Graph, Value
from train.tree_ensemble import Trees

if TYPE_CHECKING:
    from export.to_onnx.layers.base import Layers


def tree_probabilities(g: "Layers", features: Value, trees: Trees) -> Value:
    """Add a forest or boosted trees, and return their probabilities [batch, classes]."""
    g.precisions["tree thresholds"] = g.precisions["tree leaves"] = "float32"
    if g.precision == "int8":
        trees, g.precisions["tree leaves"] = round_leaves(trees), "8-bit values, shared between leaves"
    if trees.base is not None:
        return g.op.Softmax(g.op.Add(g.sum_trees(features, trees), g.constant(trees.base)))
    # Whole multiples of 2 ** -24 add exactly in any order, so no sum passes 1 and every engine sees the same ties.
    return g.sum_trees(features, trees._replace(scores=np.floor(np.maximum(trees.scores, 0) * 2**24) / 2**24))


def round_leaves(trees: Trees) -> Trees:
    """Round the leaves' scores to 8 bits, so that many leaves can share one entry."""
    if trees.base is None:  # Rounding the running totals keeps each leaf's sum.
        step = 1 / len(trees.roots) / 255
        return trees._replace(scores=np.diff(np.round(trees.scores.cumsum(axis=1) / step), prepend=0) * step)
    step = (np.abs(trees.scores).max() or 1) / 127
    return trees._replace(scores=np.round(trees.scores / step) * step)


def as_tensors(g: Graph, features: Value, trees: Trees) -> Value:
    """Sum the trees by deciding every split at once, so that each level of the walk is a single look-up."""
    op = g.op
    is_leaf = trees.left == np.arange(len(trees.left))
    scores, entry = np.unique(trees.scores[is_leaf], axis=0, return_inverse=True)
    number = np.cumsum(~is_leaf) - 1 + len(scores)  # The distinct leaves come first, then the splits.
    number[is_leaf] = entry.ravel()

    def by_number(for_leaves: NDArray | int, for_splits: NDArray, dtype: type = np.int32) -> Value:
        return g.constant(np.concatenate([np.broadcast_to(for_leaves, len(scores)), for_splits[~is_leaf]]), dtype)

    tested = op.Gather(features, by_number(0, trees.feature), axis=1)
    goes_left = op.LessOrEqual(tested, by_number(0, trees.threshold, np.float32))
    sides = (by_number(np.arange(len(scores)), number[side]) for side in (trees.left, trees.right))
    following = op.Where(goes_left, *sides)
    reached = op.Gather(following, g.constant(number[trees.roots], np.int32), axis=1)
    level = np.concatenate([trees.left[trees.roots], trees.right[trees.roots]])
    while len(level := level[~is_leaf[level]]):
        reached = op.GatherElements(following, reached, axis=1)
        level = np.concatenate([trees.left[level], trees.right[level]])
    return op.ReduceSum(op.Gather(g.constant(scores), reached), [1], keepdims=0)
