"""A walk down many decision trees at once, with no branch that depends on a comparison."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.codegen.function import (
    FLOAT,
    I32,
    I64,
    Index,
    Variable,
    current,
    loop,
    repeat_until,
    spans,
)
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
    _check(forest, x.shape[1])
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


def _check(forest: Forest, width: int) -> None:
    """The walk trusts its indices and must end, so all of them are checked here, and cycles are refused."""
    splits, leaves = len(forest.features), len(forest.leaf_weights)
    require(splits == len(forest.thresholds) == len(forest.children), "the trees' tables differ in length")
    require(leaves == len(forest.leaf_targets), "the trees' tables differ in length")
    limits = (forest.roots, splits), (forest.features, width), (forest.children, splits + leaves)
    for indices, limit in (*limits, (forest.leaf_targets, forest.targets)):
        require(indices.size and indices.min() >= 0 and indices.max() < limit, "a tree's index is out of bounds")
    # Peel off the splits that nothing points to. Those on a cycle never come free.
    parents = np.bincount(forest.children.ravel(), minlength=splits + leaves)
    free = np.flatnonzero(parents[:splits] == 0)
    while len(free):
        children, counts = np.unique(forest.children[free], return_counts=True)
        parents[children] -= counts
        free = children[(parents[children] == 0) & (children < splits)]
    require(not parents.any(), "a tree has a cycle")


def _walk(x: View, forest: Forest) -> View:
    """The leaf that each tree reaches, in the order of arrival.

    The trees queue in a ring. The first takes one step and joins the back again, unless it has reached a leaf. Steps
    of different trees overlap in the processor, and only the end of the whole walk is mispredicted.
    """
    builder, trees, splits = current().builder, len(forest.roots), len(forest.features)
    thresholds = forest.thresholds.astype(np.float32).view(np.int32)
    nodes = constant(np.column_stack([forest.children, forest.features, thresholds]), np.int32)
    ring, reached = allocate([1 << trees.bit_length()], np.int32), allocate([trees + 1], np.int32)
    roots = constant(forest.roots, np.int32)
    for start, count in spans(trees, current().processor.lanes):
        ring.store_raw([start], count, roots.load_raw([start], count))

    def slot(counter: Variable) -> Index:
        return Index(builder.and_(counter.get(), I64(ring.size - 1)), 0, ring.size - 1)

    head, tail, done, finished = Variable(I64(0)), Variable(I64(trees)), Variable(I64(0)), Variable(ir.IntType(1)(0))
    with repeat_until(finished):
        node = nodes.at(_read(ring, slot(head), 0, splits)).stored()
        value = x.read([_read(node, 2, 0, x.size)])
        side = builder.zext(builder.fcmp_unordered(">", value, node.read([3], FLOAT)), I64)
        child = node.read([Index(side, 0, 1)])
        ring.write([slot(tail)], child)
        reached.write([Index(done.get(), 0, trees)], child)
        is_split = builder.zext(builder.icmp_unsigned("<", child, I32(splits)), I64)
        head.set(builder.add(head.get(), I64(1)))
        tail.set(builder.add(tail.get(), is_split))
        done.set(builder.sub(builder.add(done.get(), I64(1)), is_split))
        finished.set(builder.icmp_unsigned("==", head.get(), tail.get()))
    return reached


def _read(table: View, position: Index | int, start: int, stop: int) -> Index:
    """An index that `_check` has shown to lie from `start` up to `stop`."""
    return Index(current().builder.zext(table.read([position]), I64), start, stop - 1)
