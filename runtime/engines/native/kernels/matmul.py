"""Matrix products in float32 and in bytes. Both keep a tile of the result in registers."""

import math
import operator
from collections.abc import Callable
from itertools import product

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.codegen.function import FLOAT, I32, Position, Variable, current, loop, loops, spans
from runtime.engines.native.codegen.processors import PORTABLE
from runtime.engines.native.codegen.tensor import Tensor, View, allocate, apply, constant
from runtime.engines.native.codegen.vector import Vector, splat, vector_of
from runtime.engines.native.errors import require, support
from runtime.engines.native.kernels.reduce import SUM, reduce

BYTES_PER_LANE = 4
MIN_TILE = 8  # two multipliers with a latency of four cycles need this many independent totals
MAX_TILE_ROWS = 13

Left = Callable[[Position, Position], ir.Value]  # the element at (row, step)
Right = Callable[[Position, Position, int], ir.Value]  # the vector at (step, strip), of which so many lanes count
MultiplyAdd = Callable[[ir.Value, ir.Value, ir.Value], ir.Value]


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply [..., m, k] by [..., k, n] in float32. Leading axes are broadcast."""
    support(len(a.shape) > 1 and len(b.shape) > 1, "a matrix product with a vector")
    (rows, depth), columns, lanes = a.shape[-2:], b.shape[-1], current().processor.lanes
    require(depth == b.shape[-2], "the shapes of a matrix product do not match")
    if depth == 1:
        return apply(operator.mul, a, b)
    batch, b = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.stored()
    if depth >= 2 * lanes and (rows == 1 and columns < lanes or rows < lanes and not b.is_dense()):
        # Too few results to fill a tile, or to pay for transposing `b`: take each as a dot product.
        terms = apply(operator.mul, _split_rows(a.contiguous(), -2), _split_rows(b.swap().contiguous(), -3))
        return reduce(terms, SUM).reshape(*batch, rows, columns)
    if b.buffer.constant:
        b = constant(_strips(b.value))
        b, packed = b.broadcast((*batch, *b.shape[-3:])), True
    else:
        b, packed = (b if b.is_dense() else b.copy()).broadcast((*batch, depth, columns)), False
    a, result = a.stored().broadcast((*batch, rows, depth)), allocate((*batch, rows, columns))
    for place in loops(batch):
        _float_product(a.at(*place).stored(), b.at(*place).stored(), packed, result.at(*place).stored())
    return result


def integer_matmul(rows: Callable[[Tensor], Tensor], x: Tensor, zero: Tensor, weights: NDArray) -> Tensor:
    """Multiply `rows(x) - zero`, which is [m, k] in uint8, by int8 `weights` [k, n], with exact 32-bit sums.

    `rows` makes a view of `x` once that is in memory, so the overlapping rows of a convolution are never copied.
    """
    support(x.dtype == np.uint8 and weights.dtype == np.int8, "integer products other than of uint8 by int8")
    support(weights.ndim == 2 and zero.size == 1, "batched integer weights, or a zero point per row")
    form = current().processor.product
    if np.abs(weights.astype(int)).max() > form.max_weight:
        form = PORTABLE.product
    shift = 128 if form.signed else 0
    a = rows((apply(lambda value: value - shift, x, dtype=np.int8) if shift else x).contiguous()).stored()
    require(a.shape[1] == len(weights), "the shapes of a matrix product do not match")
    padded = np.pad(weights, ((0, -len(weights) % BYTES_PER_LANE), (0, 0)))
    words = np.ascontiguousarray(padded.T).view(np.int32).T
    strips, sums = constant(_strips(words)), allocate((a.shape[0], weights.shape[1]), np.int32)
    _tiles(
        lambda row, step: a.read((row, step * BYTES_PER_LANE), I32),
        _packed(strips),
        lambda total, left, right: form.dot(current().builder, total, left, right),
        len(words),
        sums,
    )
    column_sums = constant(weights.sum(axis=0), np.float32)
    return apply(lambda total, offset, column: total - (offset - shift) * column, sums, zero.reshape(), column_sums)


def _split_rows(x: Tensor, axis: int) -> Tensor:
    return x.rearrange(lambda array: np.expand_dims(array, axis))


def _strips(matrix: NDArray) -> NDArray:
    """[..., k, n] as [..., n / lanes, k, lanes], so that a tile reads its weights in order."""
    lanes = current().processor.lanes
    padded = np.pad(matrix, [*[(0, 0)] * (matrix.ndim - 1), (0, -matrix.shape[-1] % lanes)])
    return padded.reshape(*matrix.shape[:-1], -1, lanes).swapaxes(-2, -3)


def _packed(strips: View) -> Right:
    return lambda step, strip, _: strips.load_raw((strip, step, 0), strips.shape[-1])


def _float_product(a: View, b: View, packed: bool, result: View) -> None:
    support(a.dtype == b.dtype == np.float32, "a float product of other types")
    lanes = current().processor.lanes
    _tiles(
        lambda row, step: a.read((row, step)),
        _packed(b) if packed else lambda step, strip, count: b.load_raw((step, strip * lanes), count),
        lambda total, left, right: (Vector(left) * Vector(right) + Vector(total)).value,
        a.shape[1],
        result,
    )


def _tiles(left: Left, right: Right, multiply_add: MultiplyAdd, depth: int, result: View) -> None:
    (rows, columns), lanes = result.shape, current().processor.lanes
    height, width = _tile_shape(rows, math.ceil(columns / lanes))
    zeros = vector_of(FLOAT if result.dtype == np.float32 else I32)(None)

    def tile(top: Position, tile_rows: int, first_strip: Position, tile_columns: int) -> None:
        counts = [min(lanes, tile_columns - first) for first in range(0, tile_columns, lanes)]
        totals = [[Variable(zeros) for _ in counts] for _ in range(tile_rows)]
        for step in loop(depth):
            vectors = [right(step, first_strip + strip, count) for strip, count in enumerate(counts)]
            for row, row_totals in enumerate(totals):
                factor = splat(left(top + row, step))
                for total, vector in zip(row_totals, vectors, strict=True):
                    total.set(multiply_add(total.get(), factor, vector))
        for row, strip in product(range(tile_rows), range(len(counts))):
            result.store_raw((top + row, (first_strip + strip) * lanes), counts[strip], totals[row][strip].get())

    panels, remainder = divmod(columns, width * lanes)
    for panel in loop(panels):
        for top, count in spans(rows, height):
            tile(top, count, panel * width, width * lanes)
    if remainder:
        for top, count in spans(rows, height):
            tile(top, count, panels * width, remainder)


def _tile_shape(rows: int, strips: int) -> tuple[int, int]:
    """The rows and vectors of the tile that fits in the registers and covers the result in the fewest cycles."""

    def pieces(length: int, size: int) -> list[tuple[int, int]]:
        return [(size, length // size), (length % size, min(length % size, 1))]

    def cost(shape: tuple[int, int]) -> float:
        tiles = product(pieces(rows, shape[0]), pieces(strips, shape[1]))
        return sum(down * across * (max(h * w, h + w, MIN_TILE) + (h + w) / 4) for (h, down), (w, across) in tiles)

    registers = current().processor.registers
    shapes = product(range(1, min(rows, MAX_TILE_ROWS) + 1), range(1, min(strips, registers) + 1))
    return min(((h, w) for h, w in shapes if h * w + w + 1 <= registers), key=cost)
