"""Operators on 8-bit integers. Products are taken in integers, and their rescaling is fused into what follows."""

import operator
from collections.abc import Callable

import numpy as np

from runtime.engines.native.codegen.tensor import Tensor, apply, constant
from runtime.engines.native.codegen.vector import Vector, clip, maximum, minimum, rint, where
from runtime.engines.native.errors import support
from runtime.engines.native.kernels.matmul import integer_matmul
from runtime.engines.native.kernels.reduce import MAX, MIN, reduce
from runtime.engines.native.operators.linear import Sliding, with_bias


def dynamic_matmul(x: Tensor, weights: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """Quantize each matrix of `x` [..., m, k] over its own range, and multiply it by quantized `weights` [k, n]."""
    x = x.stored()
    low, high = reduce(x, MIN, [-2, -1]), reduce(x, MAX, [-2, -1])

    def step(low: Vector, high: Vector) -> Vector:
        span = maximum(high, 0) - minimum(low, 0)
        return where(span.compare("==", 0), 1, span / 255)

    scale = apply(step, low, high).stored()
    zero = apply(lambda low, scale: rint(-minimum(low, 0) / scale), low, scale).stored()
    return _matmul_integer_to_float(_quantize(x, scale, zero, np.dtype(np.uint8)), weights, scale, scales, zero, zeros)


def _quantize(x: Tensor, scale: Tensor, zero: Tensor, dtype: np.dtype) -> Tensor:
    support(dtype in (np.uint8, np.int8), "quantization to a type other than uint8 or int8")
    limits, gain = np.iinfo(dtype), apply(lambda step: Vector.of(1) / step, scale)
    return apply(lambda x, gain, zero: clip(rint(x * gain) + zero, limits.min, limits.max), x, gain, zero, dtype=dtype)


def per_channel(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """Shape a scale or a zero point so that it broadcasts along one axis of `x`."""
    if parameter.size == 1:
        return parameter.reshape()
    return parameter.reshape(x.shape[axis], *[1] * (len(x.shape[axis:]) - 1))


def _require_symmetric(weight_zeros: Tensor | None) -> None:
    support(not (weight_zeros and weight_zeros.value.any()), "weights with a zero point")


def _quantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    zero = zero or constant(0, np.uint8)
    return _quantize(x, per_channel(scale, x, axis), per_channel(zero, x, axis), zero.dtype)


def _dequantize_linear(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    parameters = (per_channel(each, x, axis) for each in (scale, zero or constant(0, np.uint8)))
    return apply(lambda value, step, offset: (value - offset) * step, x, *parameters)


def _matmul_integer(x: Tensor, weights: Tensor, zero: Tensor | None = None, zeros: Tensor | None = None) -> Tensor:
    _require_symmetric(zeros)
    return integer_matmul(x, zero or constant(0, np.uint8), weights.value)


def _matmul_integer_to_float(
    x: Tensor,
    weights: Tensor,
    scale: Tensor,
    scales: Tensor,
    zero: Tensor | None = None,
    zeros: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    steps = apply(operator.mul, scale, scales)
    return with_bias(apply(operator.mul, _matmul_integer(x, weights, zero, zeros), steps), bias)


def _q_linear_conv(
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    filters: Tensor,
    scales: Tensor,
    zeros: Tensor,
    output_scale: Tensor,
    output_zero: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 0,
    **attributes: object,
) -> Tensor:
    _require_symmetric(zeros)
    sliding, kernel = Sliding.of(attributes), filters.value
    steps = sliding.padded(x, zero, bool(channels_last))
    sums = with_bias(integer_matmul(steps, zero, sliding.matrix(kernel), lambda x: sliding.rows(x, kernel)), bias)
    y = _requantize(sums, scale, scales, output_scale, output_zero)
    return y if channels_last else y.swap()


def _q_gemm(
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    weights: Tensor,
    scales: Tensor,
    zeros: Tensor,
    bias: Tensor | None,
    output_scale: Tensor,
    output_zero: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    support(alpha == 1 and not transA, "this form of 'QGemm'")
    sums = with_bias(_matmul_integer(x, weights.swap() if transB else weights, zero, zeros), bias)
    return _requantize(sums, scale, scales, output_scale, output_zero)


def _q_linear_matmul(
    x: Tensor, scale: Tensor, zero: Tensor, weights: Tensor, scales: Tensor, zeros: Tensor, *output: Tensor
) -> Tensor:
    return _requantize(_matmul_integer(x, weights, zero, zeros), scale, scales, *output)


def _requantize(sums: Tensor, scale: Tensor, scales: Tensor, output_scale: Tensor, output_zero: Tensor) -> Tensor:
    return _quantize(sums, constant(output_scale.value / (scale.value * scales.value)), output_zero, output_zero.dtype)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "DequantizeLinear": _dequantize_linear,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _q_linear_conv,
    "QLinearMatMul": _q_linear_matmul,
    "QuantizeLinear": _quantize_linear,
    "com.microsoft.MatMulIntegerToFloat": _matmul_integer_to_float,
    "com.microsoft.QGemm": _q_gemm,
    "com.microsoft.QLinearConv": _q_linear_conv,
}
