"""The functions, at one import point: `from effects.numerics import functions`.

Each takes binary32 or binary64 values. `documents/functions.md` gives the error bounds.
"""

from effects.numerics.exponential import exp, exp2, expm1, sigmoid
from effects.numerics.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from effects.numerics.logarithm import log, log1p, log2, log10, softplus
from effects.numerics.powers import copysign, fmod, hypot, integer_power, pow
from effects.numerics.special import erf, erfc, erfinv, lgamma, normal_cdf, normal_quantile
from effects.numerics.trigonometric import acos, asin, atan, atan2, cos, sin, sincos, sincos_pi, tan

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
