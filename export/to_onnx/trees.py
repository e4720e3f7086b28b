"""A forest or boosted trees, read from skl2onnx's node and written compactly, or as tensor operations."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from export.to_onnx.layers import Layers
from train.onnx_builder import Value


@dataclass(frozen=True)
class Trees:
    """Nodes of all trees in one list. A sample goes left when its feature is at most the threshold."""

    roots: NDArray
    feature: NDArray
    threshold: NDArray
    left: NDArray  # a leaf points to itself
    right: NDArray
    scores: NDArray  # [nodes, classes], summed over the leaves reached
    base: NDArray | None  # boosted trees add this and take a softmax; a forest's sums are its probabilities


def read_trees(node: dict) -> Trees:
    """From the attributes of a TreeEnsembleClassifier."""
    tree, number = np.array(node["nodes_treeids"]), np.array(node["nodes_nodeids"])
    keys = (tree << 32) + number
    order = np.argsort(keys)

    def find(trees: NDArray, numbers: list[int]) -> NDArray:
        return order[np.searchsorted(keys[order], (trees << 32) + np.array(numbers))]

    is_leaf, itself = np.array(node["nodes_modes"]) == b"LEAF", np.arange(len(tree))
    left, right = (np.where(is_leaf, itself, find(tree, node[f"nodes_{side}nodeids"])) for side in ("true", "false"))
    roots, classes = np.flatnonzero(number == 0), len(node["classlabels_int64s"])
    scores = np.zeros((len(tree), classes))
    scores[find(np.array(node["class_treeids"]), node["class_nodeids"]), node["class_ids"]] = node["class_weights"]
    boosted = node["post_transform"] != b"NONE"
    base = np.array(node["base_values"]) if boosted else None
    if classes == 2:  # only the second class is stored, under the first one's number
        others = 0 if boosted else np.round(1 / len(roots) - scores[:, 0], 9) * is_leaf
        scores = np.stack(np.broadcast_arrays(others, scores[:, 0]), axis=1)
        base = base if base is None else np.array([0, base[0]])
    return Trees(roots, np.array(node["nodes_featureids"]), np.array(node["nodes_values"]), left, right, scores, base)


def round_leaves(trees: Trees) -> Trees:
    """Leaf scores in 8 bits, so that leaves can share their entries."""
    if trees.base is None:  # rounding running totals keeps each leaf's sum
        step = 1 / len(trees.roots) / 255
        return replace(trees, scores=np.diff(np.round(trees.scores.cumsum(axis=1) / step), prepend=0) * step)
    step = (np.abs(trees.scores).max() or 1) / 127
    return replace(trees, scores=np.round(trees.scores / step) * step)


def tree_probabilities(g: Layers, features: Value, trees: Trees) -> Value:
    g.precisions["tree thresholds"] = g.precisions["tree leaves"] = "float32"
    if g.precision == "int8":
        trees, g.precisions["tree leaves"] = round_leaves(trees), "8-bit values, shared between leaves"
    write = _as_tensors if g.on_gpu else _as_ensemble
    if trees.base is not None:
        return g.op.Softmax(g.op.Add(write(g, features, trees), g.constant(trees.base)))
    # Whole multiples of 2 ** -24 add exactly in any order, so no sum passes 1 and every engine sees the same ties.
    return write(g, features, replace(trees, scores=np.floor(np.maximum(trees.scores, 0) * 2**24) / 2**24))


def _as_ensemble(g: Layers, features: Value, trees: Trees) -> Value:
    """TreeEnsemble takes a third of the space of skl2onnx's operator, but its leaves score one class each.

    So a tree is written once for its leaves' largest scores, then again for the second largest, and so on. Most leaves
    are pure, and the later copies shrink to the few paths that lead to the others.
    """
    left, right = trees.left.tolist(), trees.right.tolist()
    by_size = np.argsort(-np.abs(trees.scores), axis=1, kind="stable")
    ranked = np.take_along_axis(trees.scores, by_size, axis=1)
    leaves: dict[tuple[int, float], int] = {(0, 0.0): 0}
    splits: list[tuple[int, bool, int, bool, int]] = []  # the node, then each side as (is a leaf, its number)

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
    for root in roots:  # ONNX Runtime 1.23 takes a root for a leaf if its sides have one number, so renumber that leaf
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


def _as_tensors(g: Layers, features: Value, trees: Trees) -> Value:
    """A GPU decides every split at once, and then each level of the walk is a single look-up."""
    op = g.op
    is_leaf = trees.left == np.arange(len(trees.left))
    scores, entry = np.unique(trees.scores[is_leaf], axis=0, return_inverse=True)
    number = np.cumsum(~is_leaf) - 1 + len(scores)  # distinct leaves first, then the splits
    number[is_leaf] = entry.ravel()

    def by_number(for_leaves: NDArray | int, for_splits: NDArray, dtype: type = np.int32) -> Value:
        return g.constant(np.concatenate([np.broadcast_to(for_leaves, len(scores)), for_splits[~is_leaf]]), dtype)

    goes_left = op.LessOrEqual(
        op.Gather(features, by_number(0, trees.feature), axis=1), by_number(0, trees.threshold, np.float32)
    )
    sides = (by_number(np.arange(len(scores)), number[side]) for side in (trees.left, trees.right))
    following = op.Where(goes_left, *sides)
    reached = op.Gather(following, g.constant(number[trees.roots], np.int32), axis=1)
    level = np.concatenate([trees.left[trees.roots], trees.right[trees.roots]])
    while len(level := level[~is_leaf[level]]):
        reached = op.GatherElements(following, reached, axis=1)
        level = np.concatenate([trees.left[level], trees.right[level]])
    return op.ReduceSum(op.Gather(g.constant(scores), reached), [1], keepdims=0)
