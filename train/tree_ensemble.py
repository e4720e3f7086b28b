"""Decision trees as plain arrays, and as one compact ONNX operator."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

if TYPE_CHECKING:
    from train.onnx_builder import Graph


class Trees(NamedTuple):
    """The nodes of all trees in one list. A window goes left when its feature is at most the threshold."""

    roots: NDArray
    feature: NDArray
    threshold: NDArray
    left: NDArray  # A leaf points to itself.
    right: NDArray
    scores: NDArray  # [nodes, classes], summed over the leaves that are reached.
    base: NDArray | None  # Boosted trees add this and take a softmax. A forest's sums are its probabilities.


def as_ensemble(g: "Graph", features: ir.Value, trees: Trees) -> ir.Value:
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
