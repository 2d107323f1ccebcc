"""Pointwise arithmetic, comparisons, logic and the elementary functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from effects.graph import DType, Value, ops
from effects.graph.value import constant_number
from effects.numerics import functions as f
from effects.numerics.coefficients import LN2
from effects.numerics.floats import sign_bit
from interpreters.capture.rules.rule import Call, Kind, common_type, number, table

_LN_2 = LN2[DType.F64][0]


def scaled(x: Value, factor: Value | None) -> Value:
    return x if factor is None or constant_number(factor) == 1 else x * factor


def sign(x: Value) -> Value:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _divide(x: Value, y: Value, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return ops.truncate(x / y) if rounding_mode == "trunc" and x.dtype.is_float else x / y


def _fmod(x: Value, y: Value) -> Value:
    return f.fmod(x, y) if x.dtype.is_float else ops.remainder(x, y)


def _opposes(left_over: Value, divisor: Value) -> Value:
    return ops.not_equal(left_over, 0) & ((left_over < 0) ^ (divisor < 0))


def _remainder(x: Value, y: Value) -> Value:
    left_over = _fmod(x, y)
    return ops.select(_opposes(left_over, y), left_over + y, left_over)


def floor_divide(x: Value, y: Value) -> Value:
    """Python's rule: the floor of the exact quotient, which `floor(x / y)` can miss by one."""
    left_over = _fmod(x, y)
    quotient = (x - left_over) / y - _opposes(left_over, y).astype(x.dtype)
    if x.dtype.is_integer:
        return quotient
    whole = ops.select(
        ops.equal(quotient, 0), f.copysign(quotient, x / y), ops.round_even(quotient)
    )
    return ops.select(ops.equal(y, 0), x / y, whole)


WHOLE_POWERS, ROOTS = range(-2, 5), (0.5, -0.5)
"""These exponents have formulas of their own."""


def power(x: Value, y: Value) -> Value:
    exponent = constant_number(y)
    if x.dtype.is_integer:
        return _integer_power(x, y)
    if exponent in ROOTS:
        return ops.sqrt(x) if exponent > 0 else 1 / ops.sqrt(x)
    if exponent is not None and exponent in WHOLE_POWERS:
        return f.integer_power(x, int(exponent))
    return f.pow(x, y)


def _integer_power(x: Value, y: Value) -> Value:
    exponent = constant_number(y)
    result, square = ops.constant(1, x.dtype), x
    for bit in range(x.dtype.bits if exponent is None else int(exponent).bit_length()):
        result = ops.select(((y >> bit) & 1).astype(DType.BOOL), result * square, result)
        square = square * square
    return ops.select((y < 0) & ops.not_equal(abs(x), 1), 0, result)


def _rounding(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if x.dtype.is_float else x


def _round(x: Value, *, decimals: int = 0) -> Value:
    if decimals == 0:
        return _rounding(ops.round_even)(x)
    scale = float(10 ** abs(decimals))
    return ops.round_even(x * scale) / scale if decimals > 0 else ops.round_even(x / scale) * scale


def _clamp(x: Value, lowest: Value | None = None, highest: Value | None = None) -> Value:
    x = x if lowest is None else ops.maximum(x, lowest)
    return x if highest is None else ops.minimum(x, highest)


def _ignoring_nan(choose: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: ops.select(ops.is_nan(x), y, ops.select(ops.is_nan(y), x, choose(x, y)))


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    near = abs(weight) < 0.5
    return ops.fma(ops.select(near, weight, weight - 1), end - start, ops.select(near, start, end))


def _times_log(logarithm: Callable[[Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: ops.select(ops.equal(x, 0) & ~ops.is_nan(y), 0, x * logarithm(y))


def _log_add(x: Value, y: Value, correction: Callable[[Value], Value]) -> Value:
    same_infinity = ops.equal(x, y) & ~ops.is_finite(x)
    return ops.select(same_infinity, x, ops.maximum(x, y) + correction(-abs(x - y)))


def log_add_exp(x: Value, y: Value) -> Value:
    return _log_add(x, y, f.softplus)


def _logit(x: Value, eps: float | None) -> Value:
    if eps is not None:
        x = ops.select(x < eps, eps, ops.select(x > 1 - eps, 1 - eps, x))
    return f.log(x / (1 - x))


def _logit_backward(gradient: Value, x: Value, eps: float | None) -> Value:
    lowest, outside = (0.0, math.nan) if eps is None else (eps, 0.0)
    return ops.select((x < lowest) | (x > 1 - lowest), outside, gradient / (x * (1 - x)))


def _infinite(x: Value, sign: float) -> Value:
    return ops.equal(x, sign * math.inf) if x.dtype.is_float else ops.constant(False, DType.BOOL)


def is_infinite(x: Value) -> Value:
    return _infinite(abs(x), 1)


def _sign_bit(x: Value) -> Value:
    return sign_bit(x) if x.dtype.is_float else x < 0


def _nan_to_num(call: Call, x: Value, *replacements: float | None) -> Value:
    if not x.dtype.is_float:
        return x
    infinity = ops.constant(math.inf, call.stored).bitcast(call.stored.unsigned)
    largest = (infinity - 1).bitcast(call.stored).astype(x.dtype)
    cases = (ops.is_nan(x), _infinite(x, 1), _infinite(x, -1))
    defaults = ops.constant(0, x.dtype), largest, -largest
    for case, given, default in zip(cases, replacements, defaults, strict=True):
        x = ops.select(case, default if given is None else given, x)
    return x


def _logical(combine: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: combine(x.astype(DType.BOOL), y.astype(DType.BOOL))


def _is_in(call: Call, x: Value | float, among: Value | float, **options: bool) -> Value:
    dtype = common_type(x, among)
    candidates = ops.reshape(number(among, dtype), (-1,))
    found = ops.reduce_any(ops.equal(ops.unsqueeze(number(x, dtype), -1), candidates), -1)
    return ~found if options["invert"] else found


_LINEAR: dict[str, Callable[..., Value]] = {
    "add": lambda x, y, alpha=None: x + scaled(y, alpha),
    "sub": lambda x, y, alpha=None: x - scaled(y, alpha),
    "rsub": lambda x, y, alpha=None: y - scaled(x, alpha),
    "neg": operator.neg,
    "where.self": ops.select,
}
_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "mul": operator.mul,
    "div": _divide,
    "floor_divide": floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda x, y, z, *, value: x + scaled(y, value) * z,
    "addcdiv": lambda x, y, z, *, value: x + scaled(y, value) / z,
    "lerp": _lerp,
    "pow": power,
    "sqrt": ops.sqrt,
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "abs": abs,
    "sign sgn": sign,
    "copysign": f.copysign,
    "signbit": _sign_bit,
    "floor": _rounding(ops.floor),
    "ceil": _rounding(ops.ceil),
    "trunc": _rounding(ops.truncate),
    "round": _round,
    "frac": lambda x: x - ops.truncate(x),
    "maximum clamp_min": ops.maximum,
    "minimum clamp_max": ops.minimum,
    "fmax": _ignoring_nan(ops.maximum),
    "fmin": _ignoring_nan(ops.minimum),
    "clamp": _clamp,
    "heaviside": lambda x, at_zero: ops.select(ops.equal(x, 0), at_zero, (x > 0).astype(x.dtype)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "angle": lambda x: ops.select(ops.is_nan(x), x, (x < 0).astype(x.dtype) * math.pi),
}
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": f.exp,
    "exp2": f.exp2,
    "expm1": f.expm1,
    "log": f.log,
    "log2": f.log2,
    "log10": f.log10,
    "log1p": f.log1p,
    "sin": f.sin,
    "cos": f.cos,
    "tan": f.tan,
    "asin": f.asin,
    "acos": f.acos,
    "atan": f.atan,
    "atan2": f.atan2,
    "sinh": f.sinh,
    "cosh": f.cosh,
    "asinh": f.asinh,
    "acosh": f.acosh,
    "atanh": f.atanh,
    "erf": f.erf,
    "erfc": f.erfc,
    "erfinv": f.erfinv,
    "special_ndtri": f.normal_quantile,
    "lgamma": f.lgamma,
    "hypot": f.hypot,
    "sinc": lambda x: ops.select(ops.equal(x, 0), 1, f.sincos_pi(x)[0] / (x * math.pi)),
    "xlogy": _times_log(f.log),
    "special_xlog1py": _times_log(f.log1p),
    "logaddexp": log_add_exp,
    "logaddexp2": lambda x, y: _log_add(x, y, lambda gap: f.log1p(f.exp2(gap)) / _LN_2),
    "logit": _logit,
    "logit_backward": _logit_backward,
}
_LOGIC: dict[str, Callable[..., Value]] = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "isnan": ops.is_nan,
    "isinf": is_infinite,
    "isposinf": lambda x: _infinite(x, 1),
    "isneginf": lambda x: _infinite(x, -1),
    "logical_not": lambda x: ops.equal(x, 0),
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift __lshift__": operator.lshift,
    "bitwise_right_shift __rshift__": operator.rshift,
}

RULES = (
    table(Kind.POINTWISE, _LINEAR, partwise=True)
    | table(Kind.POINTWISE, _ARITHMETIC | _FUNCTIONS | _LOGIC)
    | table(
        Kind.COMPUTE, {"bitwise_not": lambda _, x: ~x, "nan_to_num": _nan_to_num, "isin": _is_in}
    )
)
