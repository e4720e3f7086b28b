"""A walk down many decision trees at once, with no branch that depends on a comparison."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runtime.engines.native.codegen.function import FLOAT, I64, Index, Position, Variable, current, loop, repeat, spans
from runtime.engines.native.codegen.tensor import Tensor, View, allocate, constant
from runtime.engines.native.codegen.vector import Vector, splat, vector_of, where
from runtime.engines.native.errors import require


class Forest(NamedTuple):
    """Splits are numbered from 0, and leaves follow on from the last split."""

    roots: NDArray
    features: NDArray
    thresholds: NDArray
    children: NDArray  # [splits, 2]: where to go if the feature is at most the threshold, and where otherwise
    leaf_targets: NDArray
    leaf_weights: NDArray
    targets: int


def sum_of_leaves(x: Tensor, forest: Forest) -> Tensor:
    """Add up, for each row of `x` [n, features], the weights of the leaves that it reaches. Gives [n, targets]."""
    _check_indices(forest, x.shape[1])
    x, result, lanes = x.contiguous(), allocate((x.shape[0], forest.targets)), current().processor.lanes
    targets, weights = constant(forest.leaf_targets, np.float32), constant(forest.leaf_weights, np.float32)
    numbers, splits = constant(np.arange(forest.targets), np.float32), len(forest.features)
    for row in loop(x.shape[0]):
        reached = _walk(x.at(row).stored(), forest)
        for start, count in spans(forest.targets, lanes):
            total, columns = Variable(vector_of(FLOAT)(None)), numbers.load([start], count)
            for tree in loop(len(forest.roots)):
                leaf = _read(reached, tree, splits, splits + weights.size) + -splits
                is_target = columns.compare("==", Vector(splat(targets.read([leaf]))))
                total.set((Vector(total.get()) + where(is_target, Vector(splat(weights.read([leaf]))), 0)).value)
            result.store((row, start), count, Vector(total.get()))
    return result


def _walk(x: View, forest: Forest) -> View:
    """The leaf that each tree reaches.

    Every tree takes its first step, then every tree its second, and so on, as many as its depth. Neighbouring steps
    are independent, so the processor overlaps them. A leaf leads to itself, so a tree that ends early stays put.
    """
    builder, depths = current().builder, _heights(forest)[forest.roots]
    roots = constant(forest.roots[np.argsort(-depths, kind="stable")], np.int32)
    deeper_than = constant(roots.size - np.bincount(depths).cumsum()[:-1], np.int32)
    splits = np.column_stack([forest.children, forest.features, forest.thresholds.view(np.int32)])
    leaves = np.outer(len(splits) + np.arange(len(forest.leaf_weights)), [1, 1, 0, 0])
    nodes = constant(np.concatenate([splits, leaves]), np.int32)
    reached = allocate(roots.shape, np.int32)
    for start, count in spans(roots.size, current().processor.lanes):
        reached.store_raw([start], count, roots.load_raw([start], count))
    for level in loop(deeper_than.size):
        with repeat(deeper_than.read_index([level]).value) as turn:
            tree = Index(turn, 0, roots.size - 1)
            node = nodes.at(_read(reached, tree, 0, nodes.shape[0])).stored()
            is_over = builder.fcmp_unordered(">", x.read([_read(node, 2, 0, x.size)]), node.read([3], FLOAT))
            reached.write([tree], node.read([Index(builder.zext(is_over, I64), 0, 1)]))
    return reached


def _read(table: View, position: Position, start: int, stop: int) -> Index:
    """An index that `_check_indices` and `_heights` have shown to lie from `start` up to `stop`."""
    return Index(current().builder.zext(table.read([position]), I64), start, stop - 1)


def _check_indices(forest: Forest, width: int) -> None:
    splits, leaves = len(forest.features), len(forest.leaf_weights)
    require(splits == len(forest.thresholds) == len(forest.children), "the trees' tables differ in length")
    require(leaves == len(forest.leaf_targets), "the trees' tables differ in length")
    limits = (forest.roots, splits), (forest.features, width), (forest.children, splits + leaves)
    for indices, limit in (*limits, (forest.leaf_targets, forest.targets)):
        require(indices.dtype.kind == "i" and indices.size, "a tree's indices are missing")
        require(indices.min() >= 0 and indices.max() < limit, "a tree's index is out of bounds")


def _heights(forest: Forest) -> NDArray:
    """The most steps from each node to a leaf. Each round settles the splits whose children are both settled."""
    heights = np.repeat([-1, 0], [len(forest.features), len(forest.leaf_weights)])
    pending = np.arange(len(forest.features))
    while len(pending):
        below = heights[forest.children[pending]]
        ready = below.min(axis=1) >= 0
        require(ready.any(), "a tree has a cycle")
        heights[pending[ready]] = below[ready].max(axis=1) + 1
        pending = pending[~ready]
    return heights
