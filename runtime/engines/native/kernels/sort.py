"""A bitonic sorting network. Which values it compares never depends on the data, so it has no branch to mispredict."""

import math

import numpy as np
from llvmlite import ir

from runtime.engines.native.codegen.function import current, loop, loops
from runtime.engines.native.codegen.tensor import Tensor, View, allocate, assign, constant
from runtime.engines.native.codegen.vector import Vector, maximum, minimum, vector_of, where


def sort(x: Tensor) -> Tensor:
    """Sort each row of `x` [..., n] in ascending order."""
    length, lanes = x.shape[-1], current().processor.lanes
    size = max(1 << (length - 1).bit_length(), lanes)
    result = allocate((*x.shape[:-1], size))
    assign(result, constant(math.inf, np.float32))
    assign(result[..., :length], x)
    # Each stage merges sorted runs: it compares mirrored places, and then places at halving distances.
    for run in (2 << bit for bit in range(size.bit_length() - 1)):
        exchanges = [run - 1, *(1 << bit for bit in reversed(range(run.bit_length() - 2)))]
        for pattern in exchanges:
            if pattern >= lanes:
                _exchange_vectors(result, pattern)
        _exchange_lanes(result.reshape(-1, lanes).stored(), [pattern for pattern in exchanges if pattern < lanes])
    return result[..., :length]


def _exchange_vectors(x: View, pattern: int) -> None:
    """Order the places i and i ^ `pattern`, which lie in different vectors."""
    lanes = current().processor.lanes
    blocks = x.reshape(-1, 2, (1 << pattern.bit_length() - 1) // lanes, lanes)
    mirrored, order = pattern % 2, [lane ^ pattern % lanes for lane in range(lanes)]
    lower, upper = blocks[:, 0].stored(), blocks[:, 1, :: -1 if mirrored else 1].stored()
    for place in loops(lower.shape[:-1]):
        a, b = lower.load((*place, 0), lanes), upper.load((*place, 0), lanes).shuffle(order)
        lower.store((*place, 0), lanes, minimum(a, b))
        upper.store((*place, 0), lanes, maximum(b, a).shuffle(order))


def _exchange_lanes(vectors: View, patterns: list[int]) -> None:
    """Order the lanes i and i ^ pattern of each vector, for one pattern after another."""
    lanes = vectors.shape[1]
    for row in loop(vectors.shape[0]):
        x: Vector = vectors.load((row, 0), lanes)
        for pattern in patterns:
            partner = x.shuffle([lane ^ pattern for lane in range(lanes)])
            is_lower = vector_of(ir.IntType(1))([int(lane < lane ^ pattern) for lane in range(lanes)])
            x = where(is_lower, minimum(x, partner), maximum(x, partner))
        vectors.store((row, 0), lanes, x)
