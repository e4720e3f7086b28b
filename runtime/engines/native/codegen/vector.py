"""A vector of float32 values, with Python's arithmetic. Quantized values are floats too while in a register."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from runtime.engines.native.codegen.function import FLOAT, I32, current
from runtime.engines.native.codegen.processors import intrinsic

# Adding this leaves no bits for a fraction, so the sum is rounded, and its low bits are the nearest integer.
ROUNDER = 1.5 * 2**23
LN2_HIGH = 355 / 512  # short enough for its products with exponents to be exact
LN2_LOW = math.log(2) - LN2_HIGH
MIN_NORMAL = 2.0**-126
# This polynomial is e ** r within 2e-7, for r within half of ln 2. It is exact at 0.
_QUOTIENT = Chebyshev.interpolate(lambda r: np.expm1(r + 1e-12) / (r + 1e-12), 4, np.array([-0.5, 0.5]) * math.log(2))
EXP_SERIES = [1.0, *_QUOTIENT.convert(kind=Polynomial).coef]


def vector_of(element: ir.Type) -> ir.VectorType:
    """Return the type that has one `element` per lane."""
    return ir.VectorType(element, current().processor.lanes)


def splat(scalar: ir.Value) -> ir.Value:
    """Copy `scalar` into every lane."""
    builder = current().builder
    first = builder.insert_element(vector_of(scalar.type)(None), scalar, I32(0))
    return builder.shuffle_vector(first, first, vector_of(I32)(None))


def first_lanes(count: int) -> ir.Value:
    """Return the mask that is true in the first `count` lanes."""
    return vector_of(ir.IntType(1))([int(lane < count) for lane in range(current().processor.lanes)])


def _arithmetic(instruction: str) -> Callable[[Operand, Operand], Vector]:
    def apply(left: Operand, right: Operand) -> Vector:
        emit = getattr(current().builder, instruction)
        return Vector(emit(Vector.of(left).value, Vector.of(right).value, flags=["contract"]))  # allows FMA

    return apply


@dataclass(frozen=True)
class Vector:
    value: ir.Value

    __add__, __sub__, __mul__, __truediv__ = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))

    @staticmethod
    def of(operand: Operand) -> Vector:
        """Return `operand` as a vector, with a number in every lane."""
        return operand if isinstance(operand, Vector) else Vector(splat(FLOAT(float(operand))))

    def __neg__(self) -> Vector:
        return Vector(current().builder.fneg(self.value))

    def __abs__(self) -> Vector:
        return self._call("fabs")

    def sqrt(self) -> Vector:
        """Take the square root."""
        return self._call("sqrt")

    def compare(self, relation: str, other: Operand) -> ir.Value:
        """Return the mask of lanes in which `relation`, such as "<", holds. None holds for NaN."""
        return current().builder.fcmp_ordered(relation, self.value, Vector.of(other).value)

    def shuffle(self, order: list[int], following: Vector | None = None) -> Vector:
        """Give each lane the value of the lane that `order` names. The numbers run on into `following`."""
        return Vector(current().builder.shuffle_vector(self.value, (following or self).value, vector_of(I32)(order)))

    def _call(self, name: str) -> Vector:
        kind = self.value.type
        return Vector(intrinsic(current().builder, f"{name}.v{kind.count}f32", kind, self.value))


Operand = Vector | float


def where(mask: ir.Value, chosen: Operand, otherwise: Operand) -> Vector:
    """Take `chosen` in the lanes of `mask`, and `otherwise` in the rest."""
    return Vector(current().builder.select(mask, Vector.of(chosen).value, Vector.of(otherwise).value))


def minimum(x: Vector, limit: Operand) -> Vector:
    """Take the smaller value. A NaN in `x` stays."""
    return where(x.compare(">", limit), limit, x)


def maximum(x: Vector, limit: Operand) -> Vector:
    """Take the larger value. A NaN in `x` stays."""
    return where(x.compare("<", limit), limit, x)


def clip(x: Vector, low: Operand, high: Operand) -> Vector:
    """Limit `x` to a range."""
    return minimum(maximum(x, low), high)


def rint(x: Vector) -> Vector:
    """Round to the nearest integer, and ties to the even one. It is exact up to 2 ** 22."""
    return x + ROUNDER - ROUNDER


def exp(x: Vector) -> Vector:
    """Compute e ** x as 2 ** n * e ** r, with a small r. Results under 2e-38 may be 0, and over 2e38 infinite."""
    x = clip(x, -88, 89)
    n, power = _nearest_power_of_two(x, math.log2(math.e))
    return _polynomial(x - n * LN2_HIGH - n * LN2_LOW, EXP_SERIES) * power


def log(x: Vector) -> Vector:
    """Compute the logarithm of m * 2 ** n, with m near 1, by the series of 2 * atanh((m - 1) / (m + 1))."""
    builder, integers = current().builder, vector_of(I32)
    subnormal = x.compare("<", MIN_NORMAL)
    bits = builder.bitcast(where(subnormal, x * 2**23, x).value, integers)
    exponent = builder.ashr(builder.sub(bits, builder.bitcast(Vector.of(0.5**0.5).value, integers)), integers(23))
    m = Vector(builder.bitcast(builder.sub(bits, builder.shl(exponent, integers(23))), x.value.type))
    n = Vector(builder.sitofp(exponent, x.value.type)) - where(subnormal, 23, 0)
    s = (m - 1) / (m + 1)
    result = s * _polynomial(s * s, [2 / k for k in range(1, 10, 2)]) + n * math.log(2)
    result = where(x.compare("<", math.inf), result, x)
    return where(x.compare(">", 0), result, where(x.compare("==", 0), -math.inf, math.nan))


def sigmoid(x: Vector) -> Vector:
    """Compute the logistic function, with an absolute error of about 1e-7."""
    return Vector.of(1) / (_quick_exp(x, -1) + 1)


def tanh(x: Vector) -> Vector:
    """Compute the hyperbolic tangent, with an absolute error of about 2e-7."""
    return Vector.of(2) / (_quick_exp(x, -2) + 1) - 1


def erf(x: Vector) -> Vector:
    """Compute the error function by formula 7.1.26 of Abramowitz and Stegun, within about 5e-7."""
    t = Vector.of(1) / (abs(x) * 0.3275911 + 1)
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(-x * x)
    return where(x.compare("<", 0), tail - 1, Vector.of(1) - tail)


def _quick_exp(x: Vector, factor: float) -> Vector:
    """Compute e ** (factor * x). It is less exact than `exp` only far from 0, where a sigmoid is flat anyway."""
    x, slope = clip(x, -80 / abs(factor), 80 / abs(factor)), factor * math.log2(math.e)
    n, power = _nearest_power_of_two(x, slope)
    return _polynomial(x * slope - n, [each * math.log(2) ** k for k, each in enumerate(EXP_SERIES)]) * power


def _nearest_power_of_two(x: Vector, slope: float) -> tuple[Vector, Vector]:
    """Return the integer n that is nearest to x * slope, and 2 ** n."""
    builder, integers = current().builder, vector_of(I32)
    biased = x * slope + (ROUNDER + 127)
    power = builder.bitcast(builder.shl(builder.bitcast(biased.value, integers), integers(23)), x.value.type)
    return biased - (ROUNDER + 127), Vector(power)


def _polynomial(x: Vector, coefficients: list[float]) -> Vector:
    total = Vector.of(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
