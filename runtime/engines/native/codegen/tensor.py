"""Tensors of static shape: strided views of memory, and elementwise expressions that wait to be fused.

NumPy does the arithmetic of shapes. A view holds a real NumPy view of its buffer, and code is written from its strides.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import ArrayLike, DTypeLike, NDArray

from runtime.engines.native.codegen.function import (
    FLOAT,
    I32,
    I64,
    LONG_LOOP,
    Index,
    Position,
    current,
    loops,
    replaceable,
    spans,
    unrolled,
    widened,
)
from runtime.engines.native.codegen.memory import BYTE, Buffer
from runtime.engines.native.codegen.processors import intrinsic
from runtime.engines.native.codegen.vector import ROUNDER, Vector, first_lanes, splat, vector_of
from runtime.engines.native.errors import UnsupportedGraph, require, support

ELEMENTS = {"float32": FLOAT, "int32": I32, "int16": ir.IntType(16), "uint8": BYTE, "int8": BYTE}
MAX_ELEMENTS = 1 << 26
MAX_FUSED_VIEWS = 16

Shape = tuple[int, ...]
Place = Sequence[Position]  # one position per axis


class Tensor(ABC):
    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype: ...

    @property
    @abstractmethod
    def views(self) -> list[View]:
        """List the memory that the tensor reads."""

    @abstractmethod
    def map_views(self, change: Callable[[View], View]) -> Tensor:
        """Return the same computation on changed views."""

    @abstractmethod
    def load(self, place: Place, count: int) -> Vector:
        """Read `count` values along the last axis, from `place` on. The other lanes hold anything."""

    @property
    def size(self) -> int:
        """Count the elements."""
        return math.prod(self.shape)

    @property
    def value(self) -> NDArray:
        """Give the contents, which must be known while compiling."""
        if isinstance(self, View) and self.buffer.constant:
            return self.array
        raise UnsupportedGraph("weights, shapes or indices that depend on the window")

    def rearrange(self, change: Callable[[NDArray], NDArray]) -> Tensor:
        """Apply a NumPy function that returns a view. No data moves."""
        return self.map_views(lambda view: replace(view, array=change(view.array)))

    def __getitem__(self, slices: Any) -> Tensor:
        index = np.index_exp[slices]
        return self.rearrange(lambda array: array[index if ... in index else (*index, ...)])  # never a NumPy scalar

    def transpose(self, *order: int) -> Tensor:
        """Put the axes in `order`."""
        return self.rearrange(lambda array: array.transpose(order))

    def swap(self, first: int = -1, second: int = -2) -> Tensor:
        """Exchange two axes, by default the last two."""
        return self.rearrange(lambda array: array.swapaxes(first, second))

    def at(self, *place: Position) -> Tensor:
        """Index the leading axes, at positions that may be known only at run time."""
        first: Any = (*[0] * len(place), ...)
        return self.map_views(lambda view: View(view.buffer, view.array[first], view.offset(place)))

    def broadcast(self, shape: Shape) -> Tensor:
        """Repeat the values to fill `shape`. An expression is stored first, so as not to be computed repeatedly."""
        support(math.prod(shape) <= MAX_ELEMENTS, "a tensor this large")
        source = self if math.prod(shape) == self.size else self.stored()
        return source.rearrange(lambda array: np.broadcast_to(array, shape))

    def reshape(self, *shape: int) -> Tensor:
        """Change the shape, and copy the data only if the strides cannot express the new one."""
        source = self if self.can_reshape(*shape) else self.copy()
        return source.rearrange(lambda array: array.reshape(shape))

    def can_reshape(self, *shape: int) -> bool:
        """Tell whether reshaping is free."""
        return all(np.may_share_memory(view.array.reshape(shape), view.array) for view in self.views)

    def is_dense(self, axis: int = -1) -> bool:
        """Tell whether a vector along `axis` can be read without gathering its lanes one by one."""
        return all(view.array.strides[axis] in (0, view.array.itemsize) for view in self.views)

    def stored(self) -> View:
        """Return the values in memory, computing them now if need be, in the order in which their source lies."""
        if isinstance(self, View):
            return self
        source = max(self.views, key=lambda view: np.count_nonzero(view.array.strides)).array
        if source.ndim > 1 and min(source.shape[-2:]) > 1 and 0 < source.strides[-2] < source.strides[-1]:
            return self.swap().copy().swap().stored()
        return self.copy()

    def contiguous(self) -> View:
        """Return the values in memory, row after row."""
        return self if isinstance(self, View) and self.array.flags.c_contiguous else self.copy()

    def copy(self) -> View:
        """Return the values in a new, contiguous buffer."""
        if isinstance(self, View) and self.buffer.constant and self.shift == 0:
            return constant(self.array)
        result = allocate(self.shape, self.dtype)
        assign(result, self)
        return result


@dataclass(frozen=True, eq=False)
class View(Tensor):
    buffer: Buffer
    array: NDArray
    shift: Position = 0  # bytes from the start of `array`

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def views(self) -> list[View]:
        return [self]

    def map_views(self, change: Callable[[View], View]) -> View:
        return change(self)

    def offset(self, place: Place) -> Position:
        """Count the bytes from the start of `array` to `place`."""
        return sum((position * stride for position, stride in zip(place, self.array.strides, strict=False)), self.shift)

    def pointer(self, place: Place, size: int) -> ir.Value:
        """Return the address of `size` bytes at `place`. Every access comes through here, and is proven in bounds."""
        offset = Index.of(self.offset(place) + (self.array.ctypes.data - self.buffer.array.ctypes.data))
        builder, memory = current().builder, current().memory
        require(offset.low >= 0 and offset.high + size <= memory.capacity(self.buffer), "an index is out of bounds")
        return builder.gep(memory.address(builder, self.buffer), [offset.value], source_etype=BYTE)

    def read(self, place: Place, kind: ir.Type | None = None) -> ir.Value:
        """Read the element at `place`, or the four bytes there as one value of `kind`."""
        pointer = self.pointer(place, 4 if kind else self.array.itemsize)
        return current().builder.load(pointer, typ=kind or self._element, align=self._alignment)

    def write(self, place: Place, value: ir.Value) -> None:
        """Write an element, or a vector of them, at `place`."""
        pointer = self.pointer(place, getattr(value.type, "count", 1) * self.array.itemsize)
        current().builder.store(value, pointer, align=self._alignment)

    def load_raw(self, place: Place, count: int) -> ir.Value:
        """Read like `load`, but leave the elements in their own type."""
        builder, kind = current().builder, vector_of(self._element)
        if count == 1 or self.array.strides[-1] == 0:
            return splat(self.read(place))
        if not self.is_dense():
            lanes = kind(None)
            for lane in range(count):
                lanes = builder.insert_element(lanes, self.read([*place[:-1], place[-1] + lane]), I32(lane))
            return lanes
        pointer = self.pointer(place, count * self.array.itemsize)
        if count == kind.count:
            return builder.load(pointer, typ=kind, align=1)
        name = f"masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
        return intrinsic(builder, name, kind, pointer, I32(1), first_lanes(count), kind(None))

    def load(self, place: Place, count: int) -> Vector:
        if self.buffer.constant and self.buffer.array.size == 1:
            return Vector.of(self.buffer.array.item())
        builder, lanes = current().builder, self.load_raw(place, count)
        convert = {"f": builder.bitcast, "i": builder.sitofp, "u": builder.uitofp}[self.dtype.kind]
        return Vector(convert(lanes, vector_of(FLOAT)))

    def store(self, place: Place, count: int, x: Vector) -> None:
        """Write the first `count` lanes along the last axis, which must be dense. Integers are rounded, not clipped."""
        builder, lanes = current().builder, x.value
        if self._element is I32:
            support(current().processor.is_gpu, "results in int32")  # There they are indices, which a float holds.
            lanes = builder.fptosi(lanes, vector_of(I32))
        elif self._element is not FLOAT:
            was_integer = getattr(lanes, "opname", "") == "sitofp" and lanes.operands[0].type == vector_of(I32)
            integers = lanes.operands[0] if was_integer else builder.bitcast((x + ROUNDER).value, vector_of(I32))
            lanes = builder.trunc(integers, vector_of(self._element))
        self.store_raw(place, count, lanes)

    def store_raw(self, place: Place, count: int, lanes: ir.Value) -> None:
        """Write like `store`, from elements that have the view's own type."""
        if count < lanes.type.count:
            lanes = current().builder.shuffle_vector(lanes, lanes, ir.VectorType(I32, count)(list(range(count))))
        self.write(place, lanes)

    def read_index(self, place: Place) -> Index:
        """Read an entry of a constant table of indices. The table's extremes are its bounds."""
        return Index(current().builder.sext(self.read(place), I64), int(self.value.min()), int(self.value.max()))

    @property
    def _element(self) -> ir.Type:
        support(self.dtype.name in ELEMENTS, f"arithmetic in {self.dtype.name}")
        return ELEMENTS[self.dtype.name]

    @property
    def _alignment(self) -> int:
        return self.array.itemsize if current().processor.is_gpu else 1  # A GPU would otherwise move single bytes.


@dataclass(frozen=True, eq=False)
class Expression(Tensor):
    """An elementwise function of tensors of one shape. It is computed inside whichever loop reads it."""

    function: Callable[..., Vector]
    operands: tuple[Tensor, ...]
    storage: np.dtype

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.storage

    @property
    def views(self) -> list[View]:
        return [view for operand in self.operands for view in operand.views]

    def map_views(self, change: Callable[[View], View]) -> Expression:
        return replace(self, operands=tuple(operand.map_views(change) for operand in self.operands))

    def load(self, place: Place, count: int) -> Vector:
        return self.function(*(operand.load(place, count) for operand in self.operands))


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> View:
    """Make a tensor whose values are known while compiling."""
    array = np.array(values, dtype, order="C")
    return View(Buffer(array, constant=True), array)


def allocate(shape: Sequence[int], dtype: DTypeLike = np.float32) -> View:
    """Reserve a contiguous tensor in the arena."""
    support(0 < math.prod(shape) <= MAX_ELEMENTS, "a tensor that is empty or this large")
    array = np.empty(shape, dtype)
    return View(Buffer(array), array)


def apply(function: Callable[..., Vector], *operands: Tensor, dtype: DTypeLike = np.float32) -> Tensor:
    """Broadcast the operands together and apply `function` to their elements, when these are first read."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    result = Expression(function, tuple(operand.broadcast(shape) for operand in operands), np.dtype(dtype))
    return result if len(result.views) <= MAX_FUSED_VIEWS else result.stored()


def assign(target: Tensor, source: Tensor) -> None:
    """Write the loops that compute `source` into `target`, which is a view."""
    source = source.broadcast(target.shape)
    # The longest rows that both can be read in waste the fewest lanes.
    shapes = ((*target.shape[:axis], -1) for axis in range(len(target.shape) + 1))
    shape = next(each for each in shapes if target.can_reshape(*each) and source.can_reshape(*each))
    fill_rows(target.reshape(*shape).stored(), source.reshape(*shape))


@replaceable
def fill_rows(rows: View, source: Tensor) -> None:
    """Compute `source` into `rows` of the same shape."""
    lanes = current().processor.lanes if rows.is_dense() else 1
    length, wide = rows.shape[-1], lanes * current().processor.interleaved
    wide_part = length - length % wide if wide > lanes and rows.is_dense() else 0
    for outer in loops(rows.shape[:-1]):
        with widened(wide):
            for start, count in spans(wide_part, wide):
                rows.store((*outer, start), count, source.load((*outer, start), count))
        for start, count in unrolled(length - wide_part, lanes, 16 if rows.size > LONG_LOOP else 1):
            place = *outer, start + wide_part
            rows.store(place, count, source.load(place, count))
