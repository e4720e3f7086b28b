"""Operators on single elements. None writes a loop: each is fused into whatever reads it."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from runtime.engines.native.codegen import vector
from runtime.engines.native.codegen.tensor import Tensor, apply, constant
from runtime.engines.native.codegen.vector import Vector, clip, maximum, minimum, where
from runtime.engines.native.errors import support


def _of_floats(function: Callable[..., Vector], *operands: Tensor) -> Tensor:
    support(all(operand.dtype == np.float32 for operand in operands), "arithmetic on types other than float32")
    return apply(function, *operands)


def _unary(function: Callable[[Vector], Vector]) -> Callable[[Tensor], Tensor]:
    return lambda x: _of_floats(function, x)


def _binary(function: Callable[[Vector, Vector], Vector]) -> Callable[[Tensor, Tensor], Tensor]:
    # A square reads its operand once.
    return lambda a, b: _of_floats(lambda x: function(x, x), a) if a is b else _of_floats(function, a, b)


def _variadic(function: Callable[[Vector, Vector], Vector]) -> Callable[..., Tensor]:
    return lambda first, *rest: functools.reduce(_binary(function), rest, first)


def _sign(x: Vector) -> Vector:
    return where(x.compare(">", 0), 1, where(x.compare("<", 0), -1, x))


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return _of_floats(clip, x, low or constant(-math.inf, np.float32), high or constant(math.inf, np.float32))


def _hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return _of_floats(lambda value: clip(value * alpha + beta, 0, 1), x)


def _comparison(relation: str) -> Callable[[Tensor, Tensor], Tensor]:
    return _binary(lambda a, b: where(a.compare(relation, b), 1, 0))  # Truth is held as 1.0.


def _where(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return _of_floats(lambda truth, a, b: where(truth.compare(">", 0), a, b), condition, chosen, otherwise)


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    powers = {0.5: Vector.sqrt, 1: lambda x: x, 2: lambda x: x * x, 3: lambda x: x * x * x, 4: lambda x: x * x * x * x}
    support(exponent.size == 1 and exponent.value.item() in powers, "this exponent of 'Pow'")
    return _of_floats(powers[exponent.value.item()], x)


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return _of_floats(lambda value, factor: where(value.compare("<", 0), value * factor, value), x, slope)


def _leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return _prelu(x, constant(alpha, np.float32))


def _elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _of_floats(lambda value: where(value.compare("<", 0), (vector.exp(value) - 1) * alpha, value), x)


def _batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # It matters only in training.
    training_mode: int = 0,
) -> Tensor:
    support(not training_mode, "a batch norm in training mode")
    terms = mean.value, scale.value / np.sqrt(variance.value + epsilon), bias.value
    per_channel = (constant(each.reshape(-1, *[1] * len(x.shape[2:]))) for each in terms)
    return _of_floats(lambda value, centre, gain, offset: (value - centre) * gain + offset, x, *per_channel)


def _cast(x: Tensor, *, to: int) -> Tensor:
    support(to == TensorProto.FLOAT, "a cast to a type other than float32")
    return apply(lambda value: value, x)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": _unary(abs),
    "Add": _binary(operator.add),
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "Clip": _clip,
    "Div": _binary(operator.truediv),
    "Elu": _elu,
    "Erf": _unary(vector.erf),
    "Exp": _unary(vector.exp),
    "Greater": _comparison(">"),
    "GreaterOrEqual": _comparison(">="),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _unary(lambda x: x * clip(x / 6 + 0.5, 0, 1)),
    "LeakyRelu": _leaky_relu,
    "Less": _comparison("<"),
    "LessOrEqual": _comparison("<="),
    "Log": _unary(vector.log),
    "Max": _variadic(maximum),
    "Min": _variadic(minimum),
    "Mul": _binary(operator.mul),
    "Neg": _unary(operator.neg),
    "Pow": _power,
    "PRelu": _prelu,
    "Reciprocal": _unary(lambda x: Vector.of(1) / x),
    "Relu": _unary(lambda x: maximum(x, 0)),
    "Sigmoid": _unary(vector.sigmoid),
    "Sign": _unary(_sign),
    "Sqrt": _unary(Vector.sqrt),
    "Sub": _binary(operator.sub),
    "Sum": _variadic(operator.add),
    "Tanh": _unary(vector.tanh),
    "Where": _where,
}
