"""Sums and extremes along axes, with the expression that feeds them fused in."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from runtime.engines.native.codegen.function import LONG_LOOP, Variable, current, loop, loops, replaceable, spans
from runtime.engines.native.codegen.tensor import Tensor, allocate, apply
from runtime.engines.native.codegen.vector import Vector, first_lanes, maximum, minimum, where

ACCUMULATORS = 4  # Independent totals hide the latency of an addition.
SCALAR_ACCUMULATORS = 24  # On a microcontroller, more spread the cost of a long loop.


class Reduction(NamedTuple):
    combine: Callable[[Vector, Vector], Vector]
    identity: float


SUM, MAX, MIN = Reduction(operator.add, -0.0), Reduction(maximum, -math.inf), Reduction(minimum, math.inf)


def reduce(x: Tensor, reduction: Reduction, axes: Sequence[int] = (-1,)) -> Tensor:
    """Reduce `x` along `axes`, which stay in the shape with a length of 1."""
    reduced = sorted({range(len(x.shape))[axis] for axis in axes})
    kept = [axis for axis in range(len(x.shape)) if axis not in reduced]
    shape = [1 if axis in reduced else length for axis, length in enumerate(x.shape)]
    rows = x.transpose(*kept, *reduced).reshape(*([length for length in shape if length > 1] or [1]), -1)
    return reduce_rows(rows, reduction).reshape(*shape) if rows.shape[-1] > 1 else x


@replaceable
def reduce_rows(x: Tensor, reduction: Reduction) -> Tensor:
    """Turn [..., rows, n] into [..., rows]."""
    return _across_rows(x.swap(), reduction) if has_adjacent_rows(x) else _along_rows(x, reduction)


def has_adjacent_rows(x: Tensor) -> bool:
    """Tell whether neighbours in memory belong to different rows of `x` [..., rows, n]."""
    return x.shape[-2] > 1 and x.is_dense(-2) and not x.is_dense(-1)


def mean(x: Tensor, axes: Sequence[int] = (-1,)) -> Tensor:
    """Average `x` along `axes`, which stay in the shape with a length of 1."""
    total = reduce(x, SUM, axes)
    return apply(lambda value: value / (x.size // total.size), total)


def sum_neighbours(x: Tensor, run: int) -> Tensor:
    """Add up each `run` neighbours in order, turning [..., n * run] into [..., n]. `run` is a power of two."""
    lanes, result = current().processor.lanes, allocate((*x.shape[:-1], x.shape[-1] // run))

    def every_other(vectors: list[Vector], first: int) -> list[Vector]:
        order = list(range(first, 2 * lanes, 2))
        return [left.shuffle(order, right) for left, right in zip_longest(vectors[::2], vectors[1::2])]

    for outer in loops(x.shape[:-1]):
        for start, count in spans(result.shape[-1], lanes):
            firsts = range(0, count * run, lanes)
            phases = [[x.load((*outer, start * run + first), min(lanes, count * run - first)) for first in firsts]]
            while len(phases) < run:
                phases = [every_other(vectors, first) for first in (0, 1) for vectors in phases]
            result.store((*outer, start), count, functools.reduce(operator.add, (vector for (vector,) in phases)))
    return result


def _along_rows(x: Tensor, reduction: Reduction) -> Tensor:
    """[..., n] to [...]: each lane totals a share of the row, and then the lanes are combined."""
    (combine, identity), lanes, result = reduction, current().processor.lanes, allocate(x.shape[:-1])
    accumulators = (
        SCALAR_ACCUMULATORS if current().processor.is_microcontroller and x.shape[-1] > LONG_LOOP else ACCUMULATORS
    )
    for outer in loops(result.shape):
        totals = [Variable(Vector.of(identity).value) for _ in range(0, x.shape[-1], lanes)[:accumulators]]
        for start, size in spans(x.shape[-1], lanes * len(totals)):
            for total, first in zip(totals, range(0, size, lanes), strict=False):
                count = min(lanes, size - first)
                values = where(first_lanes(count), x.load((*outer, start + first), count), identity)
                total.set(combine(Vector(total.get()), values).value)
        value = functools.reduce(combine, (Vector(total.get()) for total in totals))
        for bit in reversed(range((min(lanes, x.shape[-1]) - 1).bit_length())):
            value = combine(value, value.shuffle([lane ^ (1 << bit) for lane in range(lanes)]))
        result.store(outer, 1, value)
    return result


def _across_rows(x: Tensor, reduction: Reduction) -> Tensor:
    """[..., rows, n] to [..., n]: each lane totals one column."""
    lanes, result = current().processor.lanes, allocate((*x.shape[:-2], x.shape[-1]))
    for outer in loops(x.shape[:-2]):
        for start, size in spans(x.shape[-1], lanes * ACCUMULATORS):
            vectors = [(start + first, min(lanes, size - first)) for first in range(0, size, lanes)]
            totals = [Variable(Vector.of(reduction.identity).value) for _ in vectors]
            for row in loop(x.shape[-2]):
                for total, (column, count) in zip(totals, vectors, strict=True):
                    total.set(reduction.combine(Vector(total.get()), x.load((*outer, row, column), count)).value)
            for total, (column, count) in zip(totals, vectors, strict=True):
                result.store((*outer, column), count, Vector(total.get()))
    return result
