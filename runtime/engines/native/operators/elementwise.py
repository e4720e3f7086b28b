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


def _cast(x: Tensor, *, to: int) -> Tensor:
    support(to == TensorProto.FLOAT, "a cast to a type other than float32")
    return apply(lambda value: value, x)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Abs": _unary(abs),
    "Add": _binary(operator.add),
    "Cast": _cast,
    "Clip": _clip,
    "Div": _binary(operator.truediv),
    "Exp": _unary(vector.exp),
    "GreaterOrEqual": _binary(lambda a, b: where(a.compare(">=", b), 1, 0)),  # truth is held as 1.0
    "HardSigmoid": _hard_sigmoid,
    "Log": _unary(vector.log),
    "Max": _variadic(maximum),
    "Min": _variadic(minimum),
    "Mul": _binary(operator.mul),
    "Neg": _unary(operator.neg),
    "Reciprocal": _unary(lambda x: Vector.of(1) / x),
    "Relu": _unary(lambda x: maximum(x, 0)),
    "Sigmoid": _unary(vector.sigmoid),
    "Sign": _unary(_sign),
    "Sqrt": _unary(Vector.sqrt),
    "Sub": _binary(operator.sub),
    "Tanh": _unary(vector.tanh),
}
