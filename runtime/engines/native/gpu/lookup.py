"""Look-ups that compute only the values that they find.

A GPU file decides every split of its trees at once, and then follows the decisions. With these look-ups, just the
splits on each tree's path are ever decided.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from runtime.engines.native.codegen.tensor import MAX_ELEMENTS, Place, Shape, Tensor, View, apply, constant
from runtime.engines.native.codegen.vector import Vector, where
from runtime.engines.native.errors import require, support
from runtime.engines.native.gpu.reduce import as_index
from runtime.engines.native.operators import elementwise, shapes

MAX_EXACT = 1 << 24  # Integers are held as floats while they are in a register.


@dataclass(frozen=True, eq=False)
class Lookup(Tensor):
    """The entries of a tensor at `indices` along one axis."""

    first: Tensor  # The first entry along that axis, repeated to the shape of the result.
    strides: tuple[int, ...]  # Along that axis, of each of its views.
    length: int
    indices: Tensor

    @property
    def shape(self) -> Shape:
        return self.first.shape

    @property
    def dtype(self) -> np.dtype:
        return self.first.dtype

    @property
    def views(self) -> list[View]:
        return self.first.views + self.indices.views

    def map_views(self, change: Callable[[View], View]) -> Lookup:
        return replace(self, first=self.first.map_views(change), indices=self.indices.map_views(change))

    def load(self, place: Place, count: int) -> Vector:
        index, strides = as_index(self.indices.load(place, count), self.length), iter(self.strides)
        moved = self.first.map_views(lambda view: replace(view, shift=view.shift + index * next(strides)))
        return moved.load(place, count)


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take whole slices of `x` along `axis`."""
    if not indices.shape:
        return cast(Tensor, shapes.OPERATORS["Gather"](x, indices, axis=axis))
    axis = range(len(x.shape))[axis]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    spread = x[(*[slice(None)] * (axis + 1), *[None] * (len(indices.shape) - 1))]
    return _look_up(spread, axis, indices[(..., *[None] * len(after))], (*before, *indices.shape, *after))


def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Take one element of `x` for each index."""
    axis = range(len(x.shape))[axis]
    require(len(x.shape) == len(indices.shape), "the indices of 'GatherElements' have the wrong rank")
    reach = (slice(None if each == axis else length) for each, length in enumerate(indices.shape))
    return _look_up(x[tuple(reach)], axis, indices, indices.shape)


def choose(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Do as the operator Where, also between two tables of indices."""
    if chosen.dtype == np.float32:
        return elementwise.OPERATORS["Where"](condition, chosen, otherwise)
    support(chosen.dtype == otherwise.dtype == np.int32, "this form of 'Where'")
    support(max(np.abs(each.value).max() for each in (chosen, otherwise)) <= MAX_EXACT, "indices this large")
    return apply(lambda truth, a, b: where(truth.compare(">", 0), a, b), condition, chosen, otherwise, dtype=np.int32)


def _look_up(x: Tensor, axis: int, indices: Tensor, shape: Shape) -> Tensor:
    length = x.shape[axis]
    support(length <= MAX_EXACT and math.prod(shape) <= MAX_ELEMENTS, "a tensor this large")
    if isinstance(indices, View) and indices.buffer.constant:
        places = constant(np.arange(length)[indices.value], np.float32)  # NumPy refuses any that is out of bounds.
    else:
        places = apply(lambda index: where(index.compare("<", 0), index + length, index), indices).stored()
    if math.prod(shape) > x.size and x.dtype == np.float32:  # Otherwise values would be computed repeatedly.
        x = x.stored()
    first = x[(*[slice(None)] * axis, slice(1))].rearrange(lambda array: np.broadcast_to(array, shape))
    return Lookup(first, tuple(view.array.strides[axis] for view in x.views), length, places.broadcast(shape))
