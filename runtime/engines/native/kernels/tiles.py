"""The loops of a matrix product, which keep a tile of the result in registers."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from runtime.engines.native.codegen.function import (
    FLOAT,
    I32,
    Position,
    Variable,
    current,
    loop,
    loops,
    spans,
    unrolled,
    zigzag,
)
from runtime.engines.native.codegen.tensor import Tensor, View, constant
from runtime.engines.native.codegen.vector import splat, vector_of
from runtime.engines.native.kernels.pairing import Run

MIN_TILE = 8  # two multipliers with a latency of four cycles need this many independent totals
MAX_TILE_ROWS, MAX_TILE_VECTORS = 13, 8
INTEGER_REGISTERS = 11  # A microcontroller has this many general registers to spare.
PAIRING_REGISTERS = 4  # A second step needs this many more for its factors and its products.


class InnerLoop(NamedTuple):
    multiply_add: Callable[..., ir.Value]  # It takes a total, and then a left and a right factor for each step.
    runs: Sequence[Run] = ()  # With none, the steps go one at a time.


def multiply(a: Tensor, b: View, result: Tensor, inner: InnerLoop) -> None:
    """Cut `b` into panels as wide as a tile, and run the tiles down each panel."""
    if len(b.shape) == 2 and a.can_reshape(-1, a.shape[-1]):  # a stack of matrices is one tall matrix
        a, result = (each.reshape(-1, each.shape[-1]) for each in (a, result))
    (*batch, rows, columns), lanes = result.shape, current().processor.lanes
    in_general = current().processor.is_microcontroller and result.dtype != np.float32
    registers = INTEGER_REGISTERS if in_general else current().processor.registers
    registers -= PAIRING_REGISTERS if inner.runs else 0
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
                    _panel(left.stored(), right.stored(), total.stored(), height, inner)


def _panels(x: Tensor, width: int) -> Tensor:
    """[..., rows, panels * width] as [..., panels, rows, width]."""
    return x.reshape(*x.shape[:-1], -1, width).swap(-2, -3)


def _packed(panels: NDArray) -> Tensor:
    """Lay weights out in the order in which they are read, with each row filled up to whole vectors."""
    padding = (0, -panels.shape[-1] % current().processor.lanes)
    return constant(np.pad(panels, [*[(0, 0)] * (panels.ndim - 1), padding]))


def _panel(a: View, b: View, result: View, height: int, inner: InnerLoop) -> None:
    """Each step takes a row of `b`, and four bytes from each of `height` rows of `a`: a float, or several integers."""
    (rows, columns), lanes = result.shape, current().processor.lanes
    word, firsts = FLOAT if result.dtype == np.float32 else I32, range(0, columns, lanes)
    readable = [(first, min(lanes, b.shape[1] - first)) for first in firsts]
    for top, tile_rows in spans(rows, height):
        totals = [[Variable(vector_of(word)(None)) for _ in firsts] for _ in range(tile_rows)]
        for steps in _steps(b.shape[0], inner.runs, 4 if word is FLOAT else 16):
            vectors = [[b.load_raw((step, first), count) for step in steps] for first, count in readable]
            for row, row_totals in enumerate(totals):
                factors = [splat(a.read((top + row, step * (4 // a.dtype.itemsize)), word)) for step in steps]
                for total, column in zip(row_totals, vectors, strict=True):
                    total.set(inner.multiply_add(total.get(), *chain(*zip(factors, column, strict=True))))
        for row, row_totals in enumerate(totals):
            for first, total in zip(firsts, row_totals, strict=True):
                result.store_raw((top + row, first), min(lanes, columns - first), total.get())


def _steps(depth: int, runs: Sequence[Run], unrolling: int) -> Iterator[list[Position]]:
    """Write the loops down a panel, and give the steps of each turn."""
    if not runs:
        yield from ([step] for step, _ in unrolled(depth, 1, unrolling))
    done = 0
    for turns, steps in runs:
        for turn in loop(turns):
            yield [turn * steps + (done + offset) for offset in range(steps)]
        done += turns * steps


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
