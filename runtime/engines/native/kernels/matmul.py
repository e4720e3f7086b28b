"""Matrix products in float32 and in bytes. Both keep a tile of the result in registers."""

import functools
import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.codegen.function import (
    FLOAT,
    I32,
    Variable,
    current,
    loops,
    replaceable,
    spans,
    unrolled,
    zigzag,
)
from runtime.engines.native.codegen.processors import PORTABLE
from runtime.engines.native.codegen.tensor import Tensor, View, allocate, apply, constant
from runtime.engines.native.codegen.vector import Vector, splat, vector_of
from runtime.engines.native.errors import require, support
from runtime.engines.native.kernels.reduce import SUM, reduce, sum_neighbours
from runtime.engines.native.program import GROUP

FEW_ROWS = GROUP  # A window's row must take the same route alone and in a group, or its rounding would differ.
MIN_TILE = 8  # two multipliers with a latency of four cycles need this many independent totals
MAX_TILE_ROWS, MAX_TILE_VECTORS = 13, 8
MAX_SMALL_WEIGHTS = 1 << 14
INTEGER_REGISTERS = 11  # A microcontroller has this many general registers to spare.

MultiplyAdd = Callable[[ir.Value, ir.Value, ir.Value], ir.Value]


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply [..., m, k] by [..., k, n] in float32. Leading axes are broadcast."""
    support(len(a.shape) > 1 and len(b.shape) > 1, "a matrix product with a vector")
    support(a.dtype == b.dtype == np.float32, "a float product of other types")
    require(a.shape[-1] == b.shape[-2], "the shapes of a matrix product do not match")
    return float_product(a, b) if a.shape[-1] > 1 else apply(operator.mul, a, b)


@replaceable
def repeated_product(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that multiplies rows by `matrix`, for a loop that follows to call at each turn."""
    return lambda rows: matmul(rows, matrix)


@replaceable
def float_product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply as `matmul` does, once that has checked the operands."""
    (rows, depth), columns, lanes = a.shape[-2:], b.shape[-1], current().processor.lanes
    batch, b = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.stored()
    if b.buffer.constant and (diagonal := _block_diagonal(b.value)) is not None:
        kernels = diagonal.reshape(columns, -1)
        if current().processor.is_microcontroller and (kernels == kernels[0]).all() and kernels.any():
            return _filtered(a.reshape(*a.shape[:-1], *kernels.shape), kernels[0])
        return sum_neighbours(apply(operator.mul, a, constant(diagonal)), depth // columns)
    if depth >= 2 * lanes and rows <= FEW_ROWS and (columns < lanes or not (b.buffer.constant or b.is_dense())):
        # Too few results to fill a tile, or to pay for transposing `b`: take each as a dot product.
        terms = apply(operator.mul, _new_axis(a.contiguous(), -2), _new_axis(b.swap().contiguous(), -3))
        return reduce(terms, SUM).reshape(*batch, rows, columns)
    result = allocate((*batch, rows, columns))
    _multiply(a.stored().broadcast((*batch, rows, depth)), b, result, _float_multiply_add)
    return result


def integer_matmul(x: Tensor, zero: Tensor, weights: NDArray, rows: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
    """Multiply `rows(x) - zero`, which is [..., m, k] in uint8, by int8 `weights` [k, n], with exact 32-bit sums.

    `rows` makes a view of `x` once that is in memory, so the overlapping rows of a convolution are never copied.
    """
    support(x.dtype == np.uint8 and weights.dtype == np.int8, "integer products other than of uint8 by int8")
    support(weights.ndim == 2 and len(x.shape) > 1, "an integer product with a vector, or with several matrices")
    processor = current().processor
    form = (weights.size <= MAX_SMALL_WEIGHTS and processor.small_product) or processor.product
    if np.abs(weights.astype(int)).max() > form.max_weight:
        form = PORTABLE.product
    stored, shift = np.dtype(form.activations), 128 if form.activations == "int8" else 0
    x = x if stored == x.dtype else apply(lambda value: value - shift if shift else value, x, dtype=stored)
    a = rows(x.contiguous())
    a = a if a.is_dense() else a.copy()  # Bytes are read four at a time.
    require(a.shape[-1] == len(weights), "the shapes of a matrix product do not match")
    used = weights[: np.flatnonzero(weights.any(axis=1)).max(initial=0) + 1]  # Rows of zeros at the end add nothing.
    padded = np.pad(used, ((0, -len(used) % (4 // stored.itemsize)), (0, 0))).astype(f"i{stored.itemsize}")
    words = constant(np.ascontiguousarray(padded.T).view(np.int32).T)  # Each 32-bit word holds several rows.
    result = allocate((*a.shape[:-1], weights.shape[1]), np.int32)
    _multiply(a, words, result, partial(form.dot, current().builder))
    column_sums = constant(weights.sum(axis=0), np.float32)
    return apply(lambda total, offset, column: total - (offset - shift) * column, result, zero, column_sums)


def _block_diagonal(matrix: NDArray) -> NDArray | None:
    """If each column reads only its own short run of rows, as when blocks are averaged, the weight of each row."""
    (depth, columns), rows = matrix.shape[-2:], np.arange(matrix.shape[-2])
    if matrix.ndim != 2 or depth / columns not in (2, 4, 8):
        return None
    diagonal = matrix[rows, rows * columns // depth]
    return diagonal if np.count_nonzero(diagonal) == np.count_nonzero(matrix) else None


def _filtered(blocks: Tensor, kernel: NDArray) -> Tensor:
    """Multiply each block [..., taps] by one short `kernel`, as an expression, which needs no memory of its own."""
    (taps,) = np.nonzero(kernel)

    def product(*values: Vector) -> Vector:
        return functools.reduce(operator.add, (value * kernel[tap] for value, tap in zip(values, taps, strict=True)))

    return apply(product, *(blocks[..., tap] for tap in taps))


def _new_axis(x: Tensor, axis: int) -> Tensor:
    return x.rearrange(lambda array: np.expand_dims(array, axis))


def _float_multiply_add(total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    return (Vector(left) * Vector(right) + Vector(total)).value


def _multiply(a: Tensor, b: View, result: Tensor, multiply_add: MultiplyAdd) -> None:
    """Cut `b` into panels as wide as a tile, and run the tiles down each panel."""
    if len(b.shape) == 2 and a.can_reshape(-1, a.shape[-1]):  # a stack of matrices is one tall matrix
        a, result = (each.reshape(-1, each.shape[-1]) for each in (a, result))
    (*batch, rows, columns), lanes = result.shape, current().processor.lanes
    in_general = current().processor.is_microcontroller and result.dtype != np.float32
    registers = INTEGER_REGISTERS if in_general else current().processor.registers
    height, vectors = _tile_shape(rows, math.ceil(columns / lanes), registers)
    width = vectors * lanes
    whole, remainder = divmod(columns, width)
    source = b if b.buffer.constant or b.is_dense() else b.copy()
    for start, stop, size in (0, whole * width, width), (whole * width, columns, remainder):
        if start < stop:
            panels, sums = (_panels(each[..., start:stop], size) for each in (source, result))
            panels = _packed(panels.value) if b.buffer.constant else panels
            panels = panels.broadcast((*batch, *panels.shape[-3:]))
            for place in loops(batch):
                for number in zigzag(panels.shape[-3]):  # An LSTM reads the same weights at every step.
                    left, right, total = a.at(*place), panels.at(*place, number), sums.at(*place, number)
                    _panel(left.stored(), right.stored(), total.stored(), height, multiply_add)


def _panels(x: Tensor, width: int) -> Tensor:
    """[..., rows, panels * width] as [..., panels, rows, width]."""
    return x.reshape(*x.shape[:-1], -1, width).swap(-2, -3)


def _packed(panels: NDArray) -> Tensor:
    """Lay weights out in the order in which they are read, with each row filled up to whole vectors."""
    padding = (0, -panels.shape[-1] % current().processor.lanes)
    return constant(np.pad(panels, [*[(0, 0)] * (panels.ndim - 1), padding]))


def _panel(a: View, b: View, result: View, height: int, multiply_add: MultiplyAdd) -> None:
    """Each step takes a row of `b`, and four bytes from each of `height` rows of `a`: a float, or several integers."""
    (rows, columns), lanes = result.shape, current().processor.lanes
    word, firsts = FLOAT if result.dtype == np.float32 else I32, range(0, columns, lanes)
    for top, tile_rows in spans(rows, height):
        totals = [[Variable(vector_of(word)(None)) for _ in firsts] for _ in range(tile_rows)]
        for step, _ in unrolled(b.shape[0], 1, 4 if word is FLOAT else 16):
            vectors = [b.load_raw((step, first), min(lanes, b.shape[1] - first)) for first in firsts]
            for row, row_totals in enumerate(totals):
                factor = splat(a.read((top + row, step * (4 // a.dtype.itemsize)), word))
                for total, vector in zip(row_totals, vectors, strict=True):
                    total.set(multiply_add(total.get(), factor, vector))
        for row, row_totals in enumerate(totals):
            for first, total in zip(firsts, row_totals, strict=True):
                result.store_raw((top + row, first), min(lanes, columns - first), total.get())


def _tile_shape(rows: int, vectors: int, registers: int) -> tuple[int, int]:
    """The rows and vectors of the tile that fits in the registers and covers the result in the fewest cycles."""

    def pieces(length: int, size: int) -> list[tuple[int, int]]:
        return [(size, length // size), (length % size, min(length % size, 1))]

    def cycles(h: int, w: int) -> float:
        return h * w + h + w if current().processor.is_microcontroller else max(h * w, h + w, MIN_TILE) + (h + w) / 4

    def cost(shape: tuple[int, int]) -> float:
        tiles = product(pieces(rows, shape[0]), pieces(vectors, shape[1]))
        return sum(down * across * cycles(h, w) for (h, down), (w, across) in tiles)

    shapes = product(range(1, min(rows, MAX_TILE_ROWS) + 1), range(1, min(vectors, MAX_TILE_VECTORS) + 1))
    return min(((h, w) for h, w in shapes if h * w + w + 1 <= registers), key=cost)
