"""Writes decision trees as ONNX nodes: as one compact operator, or as tensor operations for a GPU."""

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from train.models.trees import Trees
from train.onnx_builder import Graph, Value


def round_leaves(trees: Trees) -> Trees:
    """Round the leaves' scores to 8 bits, so that many leaves can share one entry."""
    if trees.base is None:  # Rounding the running totals keeps each leaf's sum.
        step = 1 / len(trees.roots) / 255
        return trees._replace(scores=np.diff(np.round(trees.scores.cumsum(axis=1) / step), prepend=0) * step)
    step = (np.abs(trees.scores).max() or 1) / 127
    return trees._replace(scores=np.round(trees.scores / step) * step)


def as_ensemble(g: Graph, features: Value, trees: Trees) -> Value:
    """Sum the trees with the TreeEnsemble operator, which takes a third of the space of skl2onnx's.

    Its leaves score one class each. So a tree is written once for its leaves' largest scores, then again for the second
    largest, and so on. Most leaves are pure, and the later copies shrink to the few paths that lead to the others.
    """
    left, right = trees.left.tolist(), trees.right.tolist()
    by_size = np.argsort(-np.abs(trees.scores), axis=1, kind="stable")
    ranked = np.take_along_axis(trees.scores, by_size, axis=1)
    leaves: dict[tuple[int, float], int] = {(0, 0.0): 0}
    splits: list[tuple[int, bool, int, bool, int]] = []  # Each is a node, then both sides as (is a leaf, number).

    def write(node: int, entries: list[tuple[int, float]]) -> tuple[bool, int]:
        if left[node] == node:
            return True, leaves.setdefault(entries[node], len(leaves))
        low, high = write(left[node], entries), write(right[node], entries)
        if low == high:
            return low
        splits.append((node, *low, *high))
        return False, len(splits) - 1

    roots, constant = [], np.zeros(trees.scores.shape[1])
    for rank in range(np.count_nonzero(ranked, axis=1).max(initial=1)):
        entries = list(zip((by_size[:, rank] * (ranked[:, rank] != 0)).tolist(), ranked[:, rank].tolist(), strict=True))
        for root in trees.roots.tolist():
            is_leaf, number = write(root, entries)
            if not is_leaf:
                roots.append(number)
            elif number:
                target, score = list(leaves)[number]
                constant[target] += score
    if not roots:
        return g.op.Add(g.op.Mul(g.columns(features, 0, 1), 0.0), g.constant(constant))
    table, (nodes, low_is_leaf, low, high_is_leaf, high) = list(leaves), np.array(splits).T
    # ONNX Runtime 1.23 mistakes a root for a leaf if both its sides have the same number, so renumber that leaf.
    for root in roots:
        side = low if low_is_leaf[root] else high
        while low[root] == high[root]:
            table.append(table[side[root]])
            side[root] = len(table) - 1
    targets, scores = zip(*table, strict=True)
    sums = g.ml.TreeEnsemble(
        features,
        n_targets=len(constant),
        tree_roots=roots,
        nodes_featureids=trees.feature[nodes].tolist(),
        nodes_splits=ir.tensor(trees.threshold[nodes].astype(np.float32)),
        nodes_modes=ir.tensor(np.zeros(len(nodes), np.uint8)),
        nodes_trueleafs=low_is_leaf.tolist(),
        nodes_truenodeids=low.tolist(),
        nodes_falseleafs=high_is_leaf.tolist(),
        nodes_falsenodeids=high.tolist(),
        leaf_targetids=list(targets),
        leaf_weights=ir.tensor(np.array(scores, np.float32)),
    )
    return g.op.Add(sums, g.constant(constant)) if constant.any() else sums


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
