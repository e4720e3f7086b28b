"""Float layers: products, attention, and convolution and pooling along one axis."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from runtime.engines.native.codegen.function import loops
from runtime.engines.native.codegen.tensor import Tensor, allocate, apply, assign, constant
from runtime.engines.native.errors import require, support
from runtime.engines.native.kernels.matmul import matmul
from runtime.engines.native.kernels.reduce import MAX, SUM, mean, reduce
from runtime.engines.native.operators.reductions import softmax_terms
from runtime.engines.native.operators.shapes import pad


@dataclass(frozen=True)
class Sliding:
    """The attributes that convolutions and poolings share. Inside the engine, channels always come last."""

    kernel_shape: Sequence[int] = ()
    strides: Sequence[int] = (1,)
    pads: Sequence[int] = (0, 0)
    dilations: Sequence[int] = (1,)
    group: int = 1

    @staticmethod
    def of(attributes: dict) -> "Sliding":
        """Read the attributes, of which all but the fields above must have their default values."""
        defaults = {"auto_pad": b"NOTSET", "ceil_mode": 0, "storage_order": 0}
        changed = {name: value for name, value in attributes.items() if value != defaults.get(name)}
        support(changed.keys() <= Sliding.__annotations__.keys(), "this form of convolution or pooling")
        return Sliding(**changed)

    def padded(self, x: Tensor, fill: Tensor, channels_last: bool = False) -> Tensor:
        """Turn sequences into [batch, steps, channels], with their padding."""
        support(len(x.shape) == 3, "convolution or pooling along several axes")
        before, after = self.pads
        return pad(x if channels_last else x.swap(), [(0, 0), (before, after), (0, 0)], fill)

    def patches(self, x: Tensor, taps: int) -> Tensor:
        """View [batch, steps, channels] as [batch, outputs, taps, channels]."""
        (stride,), (dilation,) = self.strides, self.dilations
        require(min(stride, dilation, taps) > 0, "a stride, dilation or kernel is not positive")
        reach = dilation * (taps - 1) + 1
        return x.rearrange(lambda array: sliding_window_view(array, reach, axis=1)[:, ::stride, :, ::dilation]).swap()

    def rows(self, x: Tensor, filters: NDArray) -> Tensor:
        """View contiguous sequences as the overlapping rows that multiply `matrix(filters)`."""
        patches = self.patches(x, filters.shape[2])
        return patches.reshape(*patches.shape[:2], -1)

    def matrix(self, filters: NDArray) -> NDArray:
        """Turn [filters, channels of a group, taps] into [taps * channels, filters], with zeros between groups."""
        require(self.group > 0 and not len(filters) % self.group, "the filters do not divide into their groups")
        is_own = np.eye(self.group, dtype=filters.dtype).repeat(len(filters) // self.group, axis=1)
        return (filters.T[:, None] * is_own[:, None]).reshape(-1, len(filters))


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add `bias`, if there is one."""
    return apply(operator.add, x, bias) if bias else x


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = matmul(a.swap() if transA else a, b.swap() if transB else b)
    return apply(lambda value, bias: value * alpha + bias * beta, product, c or constant(0, np.float32))


def _conv(x: Tensor, filters: Tensor, bias: Tensor | None = None, **attributes: object) -> Tensor:
    sliding = Sliding.of(attributes)
    steps, kernel = sliding.padded(x, constant(0, np.float32)).contiguous(), filters.value
    if 1 < sliding.group == len(kernel) == steps.shape[2]:  # Each channel has its own filter, so there is no product.
        terms = apply(operator.mul, sliding.patches(steps, kernel.shape[2]), constant(kernel[:, 0].T))
        return with_bias(reduce(terms, SUM, [2])[:, :, 0], bias).swap()
    return with_bias(matmul(sliding.rows(steps, kernel), constant(sliding.matrix(kernel))), bias).swap()


def _average_pool(x: Tensor, *, count_include_pad: int = 0, **attributes: object) -> Tensor:
    sliding = Sliding.of(attributes)
    support(count_include_pad or not any(sliding.pads), "an average that leaves its padding out")
    steps = sliding.padded(x, constant(0, np.float32))
    return mean(sliding.patches(steps, *sliding.kernel_shape), [2])[:, :, 0].swap()


def _pooling(channels_last: bool) -> Callable[..., Tensor]:
    def max_pool(x: Tensor, **attributes: object) -> Tensor:
        sliding, lowest = Sliding.of(attributes), -np.inf if x.dtype == np.float32 else np.iinfo(x.dtype).min
        steps = sliding.padded(x, constant(lowest, x.dtype), channels_last)
        pooled = reduce(sliding.patches(steps, *sliding.kernel_shape), MAX, [2])[:, :, 0]
        return apply(lambda value: value, pooled if channels_last else pooled.swap(), dtype=x.dtype)

    return max_pool


def _multi_head_attention(query: Tensor, key: Tensor, value: Tensor, *, num_heads: int, scale: float = 0.0) -> Tensor:
    support(all(len(each.shape) == 3 for each in (query, key, value)), "this form of attention")

    def by_head(x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], num_heads, -1).swap(1, 2)

    result, factor = allocate((*query.shape[:2], value.shape[2])), scale or (query.shape[2] / num_heads) ** -0.5
    queries, keys, values = (by_head(each.stored()) for each in (query, key, value))
    for head in loops(queries.shape[:2]):
        # Scores are [keys, queries], so that each lane takes the softmax of one query.
        scores = matmul(keys.at(*head), apply(lambda each: each * factor, queries.at(*head).swap()))
        powers, shares = softmax_terms(scores, 0)
        assign(by_head(result).at(*head), apply(operator.mul, matmul(powers.swap(), values.at(*head)), shares.swap()))
    return result


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": matmul,
    "MaxPool": _pooling(channels_last=False),
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.NhwcMaxPool": _pooling(channels_last=True),
}
