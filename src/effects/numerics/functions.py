"""The functions, at one import point: `from effects.numerics import functions`.

Each takes binary32 or binary64 values, and stands in the graph as a named `Call`, which expands to
its definition. `documents/functions.md` gives the error bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from effects import FIRST_CONTRACT
from effects.graph import Operand, Value
from effects.graph.contract import Contract
from effects.graph.operations import Call
from effects.graph.value import apply_named, as_values
from effects.numerics import exponential, hyperbolic, logarithm, powers, special, trigonometric
from effects.numerics.powers import integer_power

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "hypot",
    "integer_power",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "normal_cdf",
    "normal_quantile",
    "pow",
    "sigmoid",
    "sin",
    "sincos",
    "sincos_pi",
    "sinh",
    "softplus",
    "tan",
    "tanh",
]

_DEFINITIONS: dict[str, Callable[..., Sequence[Value]]] = {}


def expansion(call: Call, *arguments: Value) -> Sequence[Value]:
    return _DEFINITIONS[call.function](*arguments)


# The whole of ieee-1 is written in these functions, so it cannot be imported here.
_CALLS = Contract(FIRST_CONTRACT, {Call: expansion})


def _unary(definition: Callable[[Value], Value]) -> Callable[[Value], Value]:
    _DEFINITIONS[definition.__name__] = lambda x: [definition(x)]
    return lambda x: apply_named(_CALLS, Call(definition.__name__), x)[0]


def _binary(definition: Callable[[Value, Value], Value]) -> Callable[[Operand, Operand], Value]:
    _DEFINITIONS[definition.__name__] = lambda x, y: [definition(x, y)]
    return lambda x, y: apply_named(_CALLS, Call(definition.__name__), *as_values(x, y))[0]


def _pair(definition: Callable[[Value], Sequence[Value]]) -> Callable[[Value], Sequence[Value]]:
    _DEFINITIONS[definition.__name__] = definition
    return lambda x: apply_named(_CALLS, Call(definition.__name__, results=2), x)


exp = _unary(exponential.exp)
exp2 = _unary(exponential.exp2)
expm1 = _unary(exponential.expm1)
sigmoid = _unary(exponential.sigmoid)

acosh = _unary(hyperbolic.acosh)
asinh = _unary(hyperbolic.asinh)
atanh = _unary(hyperbolic.atanh)
cosh = _unary(hyperbolic.cosh)
sinh = _unary(hyperbolic.sinh)
tanh = _unary(hyperbolic.tanh)

log = _unary(logarithm.log)
log1p = _unary(logarithm.log1p)
log2 = _unary(logarithm.log2)
log10 = _unary(logarithm.log10)
softplus = _unary(logarithm.softplus)

copysign = _binary(powers.copysign)
fmod = _binary(powers.fmod)
hypot = _binary(powers.hypot)
pow = _binary(powers.pow)

erf = _unary(special.erf)
erfc = _unary(special.erfc)
erfinv = _unary(special.erfinv)
lgamma = _unary(special.lgamma)
normal_cdf = _unary(special.normal_cdf)
normal_quantile = _unary(special.normal_quantile)

acos = _unary(trigonometric.acos)
asin = _unary(trigonometric.asin)
atan = _unary(trigonometric.atan)
atan2 = _binary(trigonometric.atan2)
cos = _unary(trigonometric.cos)
sin = _unary(trigonometric.sin)
sincos = _pair(trigonometric.sincos)
sincos_pi = _pair(trigonometric.sincos_pi)
tan = _unary(trigonometric.tan)
