"""Matrix products in float32 and in bytes."""

import functools
import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.codegen.function import current, replaceable
from runtime.engines.native.codegen.processors import PORTABLE
from runtime.engines.native.codegen.tensor import Tensor, allocate, apply, constant
from runtime.engines.native.codegen.vector import Vector
from runtime.engines.native.errors import require, support
from runtime.engines.native.kernels.pairing import paired_runs
from runtime.engines.native.kernels.reduce import SUM, reduce, sum_neighbours
from runtime.engines.native.kernels.tiles import InnerLoop, multiply
from runtime.engines.native.program import GROUP

FEW_ROWS = GROUP  # A window's row must take the same route alone and in a group, or its rounding would differ.
MAX_SMALL_WEIGHTS = 1 << 14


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
    multiply(a.stored().broadcast((*batch, rows, depth)), b, result, InnerLoop(_float_multiply_add))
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
    runs = paired_runs(padded) if form.takes_two_steps else []
    multiply(a, words, result, InnerLoop(partial(form.dot, current().builder), runs))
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
