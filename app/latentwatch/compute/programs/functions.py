"""Define torch's elementwise functions on vectors. LLVM would compute the transcendental ones a value at a time."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import special

from latentwatch.compute.programs.vectors import Vector

_MANTISSA_BITS, _EXPONENT_OF_ONE = 23, 127  # Of float32.
_LOG_2_HEAD = 355 / 512  # It has so few bits that its product with any exponent is exact.
_LEAST_NORMAL, _LOG_OF_LARGEST = float(np.finfo(np.float32).tiny), 88.0
_ERFINV_REACH, _ERFINV_DEGREE = 4.0, 20  # In float32, √(−log(1 − x²)) is at most 4.


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Evaluate the polynomial by Horner's rule. The constant term comes first."""
    total = x.constant(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.call("fmuladd", x, coefficient)
    return total


def _exp(x: Vector) -> Vector:
    """Split off a power of two, and sum the Taylor series of the rest. It gives 0 below −87, and infinity above 88."""
    twos = (x * (1 / math.log(2))).call("rint")
    rest = twos.call("fmuladd", _LOG_2_HEAD - math.log(2), twos.call("fmuladd", -_LOG_2_HEAD, x))
    power = (twos.to(torch.int32) + _EXPONENT_OF_ONE << _MANTISSA_BITS).view(torch.float32)
    result = _polynomial(rest, [1 / math.factorial(n) for n in range(7)]) * power
    return result.unless(x < 1 - _LOG_OF_LARGEST, 0.0).unless(x > _LOG_OF_LARGEST, math.inf).unless(x.differs(x), x)


def _log(x: Vector) -> Vector:
    """Split off a power of two, so that the rest is near 1, and sum the series of 2·atanh((rest − 1) / (rest + 1))."""
    bits = _at_least(x, x.constant(_LEAST_NORMAL)).view(torch.int32)
    twos = bits - int(np.float32(0.5**0.5).view(np.int32)) >> _MANTISSA_BITS
    rest = (bits - (twos << _MANTISSA_BITS)).view(torch.float32)
    ratio = (rest - 1) / (rest + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7)])
    result = twos.to(torch.float32).call("fmuladd", math.log(2), series)
    return x.unless(x < math.inf, result).unless(x.equals(0), -math.inf).unless(x < 0, math.nan)


def _log1p(x: Vector) -> Vector:
    """Take the logarithm of 1 + x, and correct it for the rounding of that sum."""
    total = x + 1
    result = _log(total)
    return result.unless(_is_finite(result), result + (x - (total - 1)) / total)


@cache
def _erfinv_coefficients() -> list[float]:
    def ratio(position: Any) -> Any:
        x = np.sqrt(-np.expm1(-np.square((position + 1) * _ERFINV_REACH / 2)))
        return special.erfinv(x) / x

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(ratio, _ERFINV_DEGREE)).tolist()


def _erfinv(x: Vector) -> Vector:
    """Interpolate erfinv(x) / x, which is a smooth function of √(−log(1 − x²))."""
    depth = _log((1 - x) * (1 + x)).call("fabs").call("sqrt")
    result = x * _polynomial(depth.call("fmuladd", 2 / _ERFINV_REACH, -1.0), _erfinv_coefficients())
    return result.unless(depth > _ERFINV_REACH, x * math.inf)


def _at_least(x: Vector, low: Vector) -> Vector:
    return x.unless(x < low, low)


def _at_most(x: Vector, high: Vector) -> Vector:
    return x.unless(x > high, high)


def _or_nan(result: Vector, other: Vector) -> Vector:
    return result.unless(other.differs(other), other) if other.dtype.is_floating_point else result


def _is_finite(x: Vector) -> Vector:
    return x.call("fabs") < math.inf


# Each takes its arguments in one type, except for the mask that is named in MASK_POSITIONS.
OF_ANY_TYPE: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "sub": operator.sub,
    "rsub": lambda x, y: y - x,
    "mul": operator.mul,
    "square": lambda x: x * x,
    "neg": lambda x: x * -1,
    "and": operator.and_,
    "or": operator.or_,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": Vector.equals,
    "ne": Vector.differs,
    "relu": lambda x: _at_least(x, x.constant(0)),
    "clamp_min": _at_least,
    "clamp_max": _at_most,
    "clamp": lambda x, low, high: _at_most(_at_least(x, low), high),
    "maximum": lambda x, y: _or_nan(_at_least(x, y), y),
    "minimum": lambda x, y: _or_nan(_at_most(x, y), y),
    "where": lambda mask, x, y: y.unless(mask, x),
    "masked_fill": Vector.unless,
}
OF_FLOATS: dict[str, Callable[..., Vector]] = {
    "div": operator.truediv,
    "rdiv": lambda x, y: y / x,
    "abs": lambda x: x.call("fabs"),
    "sqrt": lambda x: x.call("sqrt"),
    "round": lambda x: x.call("rint"),
    "copysign": lambda x, y: x.call("copysign", y),
    "sign": lambda x: x.constant(0).unless(x > 0, 1).unless(x < 0, -1),
    "isfinite": _is_finite,
}
OF_FLOAT32: dict[str, Callable[..., Vector]] = {
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "erfinv": _erfinv,
    "tanh": lambda x: 1 - 2 / (_exp(x + x) + 1),
    "silu": lambda x: x / (_exp(x * -1) + 1),
    "xlogy": lambda x, y: _or_nan((x * _log(y)).unless(x.equals(0), 0), y),
}
FUNCTIONS = OF_ANY_TYPE | OF_FLOATS | OF_FLOAT32
MASK_POSITIONS = {"where": 0, "masked_fill": 1}

REDUCTIONS = {"sum": FUNCTIONS["add"], "amax": FUNCTIONS["maximum"], "amin": FUNCTIONS["minimum"]}


def neutral(reduction: str, dtype: torch.dtype) -> float:
    """Return the value that does not change a reduction's result."""
    if reduction == "sum":
        return 0
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low if reduction == "amax" else high
