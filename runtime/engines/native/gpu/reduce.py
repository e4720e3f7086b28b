"""Sums, extremes and sorting on a GPU. The order of a sum depends on its shape alone, so answers repeat exactly."""

import math
from collections.abc import Callable

import numpy as np

from runtime.engines.native.codegen.function import I32, I64, Index, Variable, current, spans
from runtime.engines.native.codegen.tensor import Tensor, allocate, apply, constant
from runtime.engines.native.codegen.vector import Vector, where
from runtime.engines.native.gpu.threads import LOADS_IN_FLIGHT, WARP, at_most, below, in_parallel
from runtime.engines.native.kernels.reduce import SUM, Reduction, has_adjacent_rows, reduce
from runtime.engines.native.program import THREADS

SHORT_ROW = 32  # One thread finishes a row of this length sooner than several that must then meet.


def reduce_rows(x: Tensor, reduction: Reduction) -> Tensor:
    """Turn [..., rows, n] into [..., rows]. Several threads each total a part of a row, and the parts are reduced."""
    (*outer, length), parts = x.shape, _parts(x)
    rows, turns = math.prod(outer), length // parts
    # An odd stride spreads the parts of a row over the banks.
    totals = allocate((parts, rows | 1))[:, :rows].reshape(parts, *outer).stored()
    axis = 0 if has_adjacent_rows(x) else len(outer)  # Neighbouring threads should read neighbouring values.
    for place in in_parallel((*outer[:axis], parts, *outer[axis:])):
        part, row = place[axis], (*place[:axis], *place[axis + 1 :])
        total = Variable(Vector.of(reduction.identity).value)
        for start, count in spans(turns, SHORT_ROW if turns <= SHORT_ROW else LOADS_IN_FLIGHT):
            values = [x.load((*row, part + (start + turn) * parts), 1) for turn in range(count)]
            total.set(reduction.combine(Vector(total.get()), _pairwise(reduction.combine, values)).value)
        if length % parts:
            with below(part + turns * parts, length) as last:
                total.set(reduction.combine(Vector(total.get()), x.load((*row, last), 1)).value)
        totals.store((part, *row), 1, Vector(total.get()))
    return reduce(totals, reduction, [0])[0]


def sort(x: Tensor) -> Tensor:
    """Sort each row of `x` [..., n] in ascending order, by counting for each value those that go before it."""
    x, result, numbers = x.stored(), allocate(x.shape), constant(np.arange(x.shape[-1]), np.float32)

    def goes_first(other: Vector, value: Vector, other_number: Vector, number: Vector) -> Vector:
        breaks_tie = where(other_number.compare("<", number), 1, 0)
        return where(other.compare("==", value), breaks_tie, where(other.compare("<", value), 1, 0))

    ranks = reduce(apply(goes_first, x[..., None, :], x[..., None], numbers, numbers[:, None]), SUM)[..., 0]
    for place in in_parallel(x.shape):
        result.store((*place[:-1], as_index(ranks.load(place, 1), x.shape[-1])), 1, x.load(place, 1))
    return result


def as_index(x: Vector, length: int) -> Index:
    """Turn a whole number into an index below `length`. Whatever lies outside that range stands for the last place."""
    builder = current().builder
    number = builder.fptosi(builder.extract_element(where(abs(x).compare("<", length), x, -1).value, I32(0)), I32)
    return at_most(Index(builder.zext(number, I64), 0, 2**32), length - 1)


def _parts(x: Tensor) -> int:
    length = x.shape[-1]
    if length <= SHORT_ROW:
        return 1
    enough = min(math.ceil(length / LOADS_IN_FLIGHT), max(THREADS // (x.size // length), 1))
    # Where rows begin in the same bank, a warp must keep to few rows.
    stride = max(view.array.strides[-2] for view in x.views) // 4
    return max(enough, math.gcd(stride, WARP)) if stride and x.shape[-2] > 1 and x.is_dense() else enough


def _pairwise(combine: Callable[[Vector, Vector], Vector], values: list[Vector]) -> Vector:
    half = len(values) // 2
    return combine(_pairwise(combine, values[:half]), _pairwise(combine, values[half:])) if half else values[0]
