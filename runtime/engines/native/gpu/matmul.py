"""Matrix products on a GPU. Each thread keeps a tile of the result in registers: a few rows of four columns."""

import functools
import math
import operator
from collections.abc import Callable
from itertools import product

import numpy as np
from llvmlite import ir

from runtime.engines.native.codegen.function import FLOAT, I32, Position, Variable, current, spans
from runtime.engines.native.codegen.tensor import Place, Tensor, View, allocate, apply, assign, constant
from runtime.engines.native.codegen.vector import Vector, splat
from runtime.engines.native.gpu.memory import BlockMemory
from runtime.engines.native.gpu.threads import WARP, at_most, below, in_parallel, thread, unravel
from runtime.engines.native.kernels.matmul import matmul
from runtime.engines.native.kernels.reduce import SUM, reduce
from runtime.engines.native.program import THREADS

QUAD = 4  # One instruction moves this many floats, if their address is a multiple of their size.
MAX_HEIGHT = 10
SCHEDULERS, WAIT = 4, 20  # A multiprocessor's warp schedulers, and the cycles that a term waits for its weights.
# A repeated product is shared between this many threads per column, each with this many rows in its registers.
REPEATED_PARTS, HELD_ROWS = 4, 24

Row = list[Vector]


def float_product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply [..., m, k] by [..., k, n]. Where the tiles are too few, each sum is split into parts."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    batch, left, right = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.stored(), _in_quads(b)
    _keep_near(left, right)
    quads = right.shape[-1] // QUAD
    left, right = (each.broadcast((*batch, *each.shape[-2:])).stored() for each in (left, right))
    height, parts = _tiling(math.prod(batch), rows, depth, quads)
    # Neighbouring parts should read neighbouring memory, so they take single rows of `b` if those are short.
    run = QUAD if _has_quads(left) and (parts == 1 or quads >= WARP // QUAD) else 1
    # A row that is a multiple of the banks would put a whole column into one of them.
    sums = allocate((parts, *batch, rows, QUAD * (quads + (quads % (WARP // QUAD) == 0))))
    for *outer, tile, part, quad in in_parallel((*batch, math.ceil(rows / height), parts, quads)):
        top = at_most(tile * height, rows - height)  # The last tile overlaps its neighbour, and gets the same sums.
        tile_rows, column = left.at(*outer).stored(), right.at(*outer).stored()
        totals = _tile(tile_rows, column, (top, part * run, quad * QUAD), height, run, parts * run)
        for row, values in enumerate(totals):
            _write_quad(sums, (part, *outer, top + row, quad * QUAD), values)
    return reduce(sums[..., :columns], SUM, [0])[0]


def repeated_product(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that multiplies one row by `matrix`, which stays in registers and shared memory meanwhile.

    Reading an LSTM's weights from global memory again at every step would take most of its time.
    """
    depth, columns = matrix.shape
    shape = REPEATED_PARTS, columns // QUAD
    if depth % (REPEATED_PARTS * QUAD) or columns % QUAD or math.prod(shape) > THREADS:
        return lambda rows: matmul(rows, matrix)
    current().memory.step += 1  # This frees the space of the layer's input, which is safe as no loop has begun.
    weights = constant(matrix.value.reshape(REPEATED_PARTS, -1, columns))
    part, quad = unravel(at_most(thread(), math.prod(shape) - 1), shape)
    if weights.shape[1] > HELD_ROWS:
        assign(rest := allocate(weights[:, HELD_ROWS:].shape), weights[:, HELD_ROWS:])
        _keep_near(rest)
    held = [_read(weights, (part, row, quad * QUAD), QUAD) for row in range(min(weights.shape[1], HELD_ROWS))]

    def multiply(x: Tensor) -> Tensor:
        if x.size != depth:
            return matmul(x, matrix)
        row, sums = x.contiguous().reshape(REPEATED_PARTS, -1).stored(), allocate((REPEATED_PARTS, columns))
        for part, quad in in_parallel(shape):
            others = [_read(rest, (part, each, quad * QUAD), QUAD) for each in range(row.shape[1] - len(held))]
            factors = [each for first in range(0, row.shape[1], QUAD) for each in _read(row, (part, first), QUAD)]
            _write_quad(sums, (part, quad * QUAD), _add_products([Vector.of(0)] * QUAD, factors, held + others))
        total = apply(lambda *parts: functools.reduce(operator.add, parts), *map(sums.at, range(REPEATED_PARTS)))
        return total.reshape(*x.shape[:-1], columns)

    return multiply


def _tile(a: View, b: View, corner: Place, height: int, run: int, stride: int) -> list[Row]:
    """Total one tile over `run` terms of every `stride`. `corner` has its first row, term and column."""
    (top, first_term, column), depth = corner, a.shape[1]
    totals = [[Variable(Vector.of(0).value) for _ in range(QUAD)] for _ in range(height)]

    def add(terms: list[Position]) -> None:
        rows_of_b = [_read(b, (term + each, column), QUAD) for term in terms for each in range(run)]
        for row, variables in enumerate(totals):
            factors = [factor for term in terms for factor in _read(a, (top + row, term), run)]
            values = _add_products([Vector(each.get()) for each in variables], factors, rows_of_b)
            for variable, value in zip(variables, values, strict=True):
                variable.set(value.value)

    # A low tile has little arithmetic to hide the wait for its weights behind, so it asks for more at once.
    for start, count in spans(depth // stride, (16 if height <= 2 else 8) // run):
        add([first_term + (start + turn) * stride for turn in range(count)])
    if depth % stride:
        with below(first_term + (depth - depth % stride), depth - run + 1) as last:
            add([last])
    return [[Vector(each.get()) for each in variables] for variables in totals]


def _add_products(totals: Row, factors: Row, rows: list[Row]) -> Row:
    for factor, row in zip(factors, rows, strict=True):
        totals = [factor * value + total for value, total in zip(row, totals, strict=True)]
    return totals


def _tiling(matrices: int, rows: int, depth: int, quads: int) -> tuple[int, int]:
    """Return the height of a tile and the parts of a sum that take the fewest cycles, by an estimate of those."""

    def cycles(tiling: tuple[int, int]) -> float:
        height, parts = tiling
        tasks, terms = matrices * math.ceil(rows / height) * parts * quads, math.ceil(depth / parts)
        warps = math.ceil(tasks / WARP)
        loading = warps * (height / 2 + QUAD)
        # The warps of a scheduler take turns, and a lone one has nothing to hide its waits behind.
        computing = math.ceil(warps / SCHEDULERS) * ((QUAD + 0.25) * height + 2) + math.ceil(tasks / THREADS) * WAIT
        joining = 150 + tasks * height / 2 if parts > 1 else 0
        return terms * max(loading, computing) + joining

    heights, splits = range(1, min(rows, MAX_HEIGHT) + 1), [1 << bit for bit in range(depth.bit_length())]
    return min(product(heights, splits), key=cycles)


def _in_quads(b: Tensor) -> View:
    """Return `b` in memory, with its rows filled up to whole quads."""
    padding = -b.shape[-1] % QUAD
    if isinstance(b, View) and b.buffer.constant:
        return constant(np.pad(b.value, [*[(0, 0)] * (len(b.shape) - 1), (0, padding)]))
    if isinstance(b, View) and _has_quads(b):
        return b
    result = allocate((*b.shape[:-1], b.shape[-1] + padding))
    assign(result[..., : b.shape[-1]], b)
    return result


def _has_quads(x: View) -> bool:
    """Tell whether each row consists of quads that can be read whole."""
    if not isinstance(x.shift, int) or x.array.strides[-1] != x.array.itemsize:
        return False
    strides = (stride for stride, length in zip(x.array.strides[:-1], x.shape, strict=False) if length > 1)
    start = x.shift + x.array.ctypes.data - x.buffer.array.ctypes.data
    return x.shape[-1] % QUAD == 0 and math.gcd(start, *strides) % (QUAD * x.array.itemsize) == 0


def _keep_near(*views: View) -> None:
    memory = current().memory
    assert isinstance(memory, BlockMemory)
    memory.reread.update(view.buffer for view in views)


def _read(x: View, place: Place, count: int) -> Row:
    builder = current().builder
    values = builder.load(x.pointer(place, 4 * count), typ=ir.VectorType(FLOAT, count), align=4 * count)
    return [Vector(splat(builder.extract_element(values, I32(lane)))) for lane in range(count)]


def _write_quad(x: View, place: Place, row: Row) -> None:
    builder, values = current().builder, ir.VectorType(FLOAT, QUAD)(None)
    for lane, value in enumerate(row):
        values = builder.insert_element(values, builder.extract_element(value.value, I32(0)), I32(lane))
    builder.store(values, x.pointer(place, 4 * QUAD), align=4 * QUAD)
