"""The derivative of each function. It is written in the functions, so it has a derivative too."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from effects.graph import Value, ops
from effects.graph.operations import Call
from effects.numerics import functions as f

_TWO_OVER_ROOT_PI = 2 * (1 / math.sqrt(math.pi))
_DIGAMMA_SHIFT = 12
_DIGAMMA_SERIES = (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
"""B(2k) / 2k, from k = 6 down. From the shift on, the next term is under binary64's rounding."""


def slopes(call: Call, result: int, value: Value, arguments: Sequence[Value]) -> Sequence[Value]:
    """The partial derivatives of `value`, which is that result of the call on `arguments`."""
    found = _SLOPES[call.function](value, *arguments)
    return found[result * len(arguments) :][: len(arguments)]


def normal_density(x: Value) -> Value:
    return f.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _digamma(x: Value) -> Value:
    positive = ops.select(x < 0, 1 - x, x)
    far = positive + _DIGAMMA_SHIFT
    square = 1 / (far * far)
    series = ops.constant(0, x.dtype)
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) * square
    result = f.log(far) - 0.5 / far - series
    for step in reversed(range(_DIGAMMA_SHIFT)):
        result = result - 1 / (positive + step)
    sine, cosine = f.sincos_pi(x)
    return ops.select(x < 0, result - math.pi * cosine / sine, result)


def _log_of(number: int, like: Value) -> Value:
    return f.log(ops.constant(number, like.dtype))


def _by_angle(y: Value, x: Value) -> list[Value]:
    radius = f.hypot(y, x)
    return [x / radius / radius, -y / radius / radius]


_SLOPES: Mapping[str, Callable[..., Sequence[Value]]] = {
    "exp": lambda y, x: [y],
    "exp2": lambda y, x: [y * _log_of(2, x)],
    "expm1": lambda y, x: [f.exp(x)],
    "sigmoid": lambda y, x: [y * (1 - y)],
    "log": lambda y, x: [1 / x],
    "log1p": lambda y, x: [1 / (1 + x)],
    "log2": lambda y, x: [1 / (x * _log_of(2, x))],
    "log10": lambda y, x: [1 / (x * _log_of(10, x))],
    "softplus": lambda y, x: [f.sigmoid(x)],
    "sinh": lambda y, x: [f.cosh(x)],
    "cosh": lambda y, x: [f.sinh(x)],
    "tanh": lambda y, x: [1 - y * y],
    "asinh": lambda y, x: [1 / f.hypot(x, 1)],
    "acosh": lambda y, x: [1 / (ops.sqrt(x - 1) * ops.sqrt(x + 1))],
    "atanh": lambda y, x: [1 / ((1 - x) * (1 + x))],
    "sin": lambda y, x: [f.cos(x)],
    "cos": lambda y, x: [-f.sin(x)],
    "tan": lambda y, x: [1 + y * y],
    "sincos": lambda y, x: [f.cos(x), -f.sin(x)],
    "sincos_pi": lambda y, x: [math.pi * f.sincos_pi(x)[1], -math.pi * f.sincos_pi(x)[0]],
    "asin": lambda y, x: [1 / ops.sqrt((1 - x) * (1 + x))],
    "acos": lambda y, x: [-1 / ops.sqrt((1 - x) * (1 + x))],
    "atan": lambda y, x: [1 / (1 + x * x)],
    "atan2": lambda _, y, x: _by_angle(y, x),
    "erf": lambda y, x: [_TWO_OVER_ROOT_PI * f.exp(-x * x)],
    "erfc": lambda y, x: [-_TWO_OVER_ROOT_PI * f.exp(-x * x)],
    "erfinv": lambda y, x: [f.exp(y * y) / _TWO_OVER_ROOT_PI],
    "normal_cdf": lambda y, x: [normal_density(x)],
    "normal_quantile": lambda y, x: [1 / normal_density(y)],
    "lgamma": lambda y, x: [_digamma(x)],
    "pow": lambda y, x, n: [n * f.pow(x, n - 1), y * f.log(x)],
    "hypot": lambda h, x, y: [ops.select(ops.equal(h, 0), 0, side / h) for side in (x, y)],
    "fmod": lambda rest, x, y: [ops.constant(1, x.dtype), ops.round_even((rest - x) / y)],
    "copysign": lambda y, x, _: [f.copysign(1, x) * f.copysign(1, y), ops.constant(0, x.dtype)],
}
"""From a function's result and arguments: for each of its results, a slope for each argument."""
