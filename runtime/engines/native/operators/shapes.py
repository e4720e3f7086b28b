"""Operators that move data. Most only change a view's strides, and cost nothing."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from runtime.engines.native.codegen.function import loops
from runtime.engines.native.codegen.tensor import Tensor, allocate, assign, constant
from runtime.engines.native.errors import require, support


def pad(x: Tensor, widths: Sequence[tuple[int, int]], fill: Tensor) -> Tensor:
    """Surround `x` with `fill`. `widths` gives the elements to add before and after, for each axis."""
    support(min(map(min, widths)) >= 0, "negative padding")
    if not any(map(any, widths)):
        return x
    result = allocate([length + sum(added) for length, added in zip(x.shape, widths, strict=True)], x.dtype)
    inside: Tensor = result
    for axis, (before, after) in enumerate(widths):
        stop = inside.shape[axis] - after
        for border in (_along(inside, axis, slice(before)), _along(inside, axis, slice(stop, None))):
            if border.size:
                assign(border, fill.reshape())
        inside = _along(inside, axis, slice(before, stop))
    assign(inside, x)
    return result


def _along(x: Tensor, axis: int, part: slice | int) -> Tensor:
    return x[(*[slice(None)] * range(len(x.shape))[axis], part)]


def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    lengths = shape.value.tolist()
    return x.reshape(*(length if length or allowzero else x.shape[axis] for axis, length in enumerate(lengths)))


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), -1)


def _shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], np.int64)


def _squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return x.rearrange(lambda array: array.squeeze(tuple(axes.value.ravel().tolist()) if axes else None))


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    return x.rearrange(lambda array: np.expand_dims(array, axes.value.ravel().tolist()))


def _expand(x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(np.broadcast_shapes(x.shape, tuple(shape.value.tolist())))


def _split(x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, num_outputs: int = 0) -> tuple[Tensor, ...]:
    support(lengths or num_outputs, "this form of 'Split'")
    sizes = lengths.value.tolist() if lengths else [math.ceil(x.shape[axis] / num_outputs)] * num_outputs
    return tuple(_along(x, axis, slice(*edges)) for edges in pairwise(accumulate(sizes, initial=0)))


def _transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.transpose(*perm or reversed(range(len(x.shape))))


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    axis_list = axes.value.tolist() if axes else range(starts.size)
    step_list = steps.value.tolist() if steps else [1] * starts.size
    support(min(step_list) > 0, "a slice that runs backwards")
    for axis, *part in zip(axis_list, starts.value.tolist(), ends.value.tolist(), step_list, strict=True):
        x = _along(x, axis, slice(*part))
    return x


def _concat(*parts: Tensor, axis: int) -> Tensor:
    shape, start = list(parts[0].shape), 0
    shape[axis] = sum(part.shape[axis] for part in parts)
    result = allocate(shape, parts[0].dtype)
    for part in parts:
        target = _along(result, axis, slice(start, start := start + part.shape[axis]))
        require((target.shape, target.dtype) == (part.shape, part.dtype), "tensors that are joined do not match")
        assign(target, part)
    return result


def _pad(x: Tensor, pads: Tensor, fill: Tensor | None = None, *, mode: bytes = b"constant") -> Tensor:
    support(mode == b"constant", "padding other than with a constant")
    return pad(x, pads.value.reshape(2, -1).T.tolist(), fill or constant(0, x.dtype))


def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = range(len(x.shape))[axis]
    places = np.arange(x.shape[axis])[indices.value]  # NumPy refuses any that is out of bounds
    if places.ndim == 0:
        return _along(x, axis, int(places))
    if np.array_equal(places, np.arange(x.shape[axis])[::-1]):
        return _along(x, axis, slice(None, None, -1))
    source = x.stored().reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    table = constant(places.ravel(), np.int32)
    result = allocate((source.shape[0], places.size, source.shape[2]), x.dtype)
    for outer, entry in loops(result.shape[:2]):
        assign(result.at(outer, entry), source.at(outer, table.read_index([entry])))
    return result.reshape(*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])


OPERATORS: dict[str, Callable[..., Tensor | tuple[Tensor, ...]]] = {
    "Concat": _concat,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Identity": lambda x: x,
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
