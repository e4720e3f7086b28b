"""Operators that read whole rows: reductions, normalisations, softmax and selection."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from runtime.engines.native.codegen.function import current
from runtime.engines.native.codegen.tensor import Tensor, apply, constant
from runtime.engines.native.codegen.vector import Vector, exp, log
from runtime.engines.native.errors import require, support
from runtime.engines.native.kernels.reduce import MAX, MIN, SUM, mean, reduce
from runtime.engines.native.kernels.sort import sort


def softmax_terms(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return the two factors of a softmax: the exponentials, and the reciprocal of their sum along `axis`."""
    x = x.stored()
    powers = apply(lambda value, largest: exp(value - largest), x, reduce(x, MAX, [axis])).stored()
    return powers, apply(lambda total: Vector.of(1) / total, reduce(powers, SUM, [axis]))


def _reducer(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(
        x: Tensor,
        listed: Tensor | None = None,
        *,
        axes: Sequence[int] = (),  # an attribute before opset 18, and an input since
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        support(x.dtype == np.float32 and not noop_with_empty_axes, "this form of reduction")
        chosen = tuple((listed.value.tolist() if listed else axes) or range(len(x.shape)))
        result = function(x, axes=chosen)
        return result if keepdims else result.rearrange(lambda array: array.squeeze(chosen))

    return run


def _normalise(x: Tensor, axes: Sequence[int], epsilon: float, scale: Tensor, bias: Tensor) -> Tensor:
    x = x if current().processor.is_microcontroller else x.stored()  # There, memory is scarcer than time.
    centred = apply(operator.sub, x, mean(x, axes).stored())
    variance = mean(apply(lambda value: value * value, centred), axes)
    gain = apply(lambda value: Vector.of(1) / (value + epsilon).sqrt(), variance)
    return apply(lambda value, factor, weight, offset: value * factor * weight + offset, centred, gain, scale, bias)


def _instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    rows, per_channel = x.reshape(*x.shape[:2], -1), (x.shape[1], 1)
    return _normalise(rows, [2], epsilon, scale.reshape(*per_channel), bias.reshape(*per_channel)).reshape(*x.shape)


def _layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    support(stash_type == 1, "a layer norm in a type other than float32")
    axes = range(len(x.shape))
    return _normalise(x, axes[axes[axis] :], epsilon, scale, bias or constant(0, np.float32))


def _softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return apply(operator.mul, *softmax_terms(x, axis))


def _log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    x = x.stored()
    shifted = apply(operator.sub, x, reduce(x, MAX, [axis]))
    return apply(operator.sub, shifted, apply(log, reduce(apply(exp, shifted), SUM, [axis])))


def _sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(apply(lambda value: value * value, x), SUM, axes)


def top_k(
    sort: Callable[[Tensor], Tensor], x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Tensor:
    """Give only the values, and always sorted, through the kernel `sort`."""
    count, rows = k.value.item(), x.swap(axis, -1)
    require(0 < count <= rows.shape[-1], "TopK asks for more values than there are")
    ordered = apply(operator.neg, sort(apply(operator.neg, rows))) if largest else sort(rows)
    return ordered[..., :count].swap(axis, -1)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "GlobalAveragePool": lambda x: mean(x, range(2, len(x.shape))),
    "GlobalMaxPool": lambda x: reduce(x, MAX, range(2, len(x.shape))),
    "InstanceNormalization": _instance_normalization,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": _log_softmax,
    "ReduceL2": _reducer(lambda x, axes: apply(Vector.sqrt, _sum_of_squares(x, axes))),
    "ReduceMax": _reducer(partial(reduce, reduction=MAX)),
    "ReduceMean": _reducer(mean),
    "ReduceMin": _reducer(partial(reduce, reduction=MIN)),
    "ReduceSum": _reducer(partial(reduce, reduction=SUM)),
    "ReduceSumSquare": _reducer(_sum_of_squares),
    "Softmax": _softmax,
    "TopK": partial(top_k, sort),
}
