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
from runtime.engines.native.kernels.reduce import MAX, reduce
from runtime.engines.native.operators.reductions import softmax_terms
from runtime.engines.native.operators.shapes import pad


@dataclass(frozen=True)
class Sliding:
    """The attributes that convolutions and poolings share. Inside the engine, channels always come last."""

    kernel_shape: Sequence[int] = ()
    strides: Sequence[int] = (1,)
    pads: Sequence[int] = (0, 0)

    @staticmethod
    def of(attributes: dict) -> "Sliding":
        """Read the attributes, of which all but the fields above must have their default values."""
        defaults = {"auto_pad": b"NOTSET", "ceil_mode": 0, "dilations": [1], "group": 1, "storage_order": 0}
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
        (stride,) = self.strides
        require(stride > 0 and taps > 0, "a stride or kernel is not positive")
        return x.rearrange(lambda array: sliding_window_view(array, taps, axis=1)[:, ::stride]).swap()

    def rows(self, x: Tensor, filters: NDArray) -> Tensor:
        """View contiguous sequences as the overlapping rows that multiply `filter_matrix(filters)`."""
        patches = self.patches(x, filters.shape[2])
        return patches.reshape(*patches.shape[:2], -1)


def filter_matrix(filters: NDArray) -> NDArray:
    """Turn [filters, channels, taps] into [taps * channels, filters]."""
    return filters.transpose(2, 1, 0).reshape(-1, len(filters))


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
    rows = sliding.rows(sliding.padded(x, constant(0, np.float32)).contiguous(), filters.value)
    return with_bias(matmul(rows, constant(filter_matrix(filters.value))), bias).swap()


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
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": matmul,
    "MaxPool": _pooling(channels_last=False),
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.NhwcMaxPool": _pooling(channels_last=True),
}
