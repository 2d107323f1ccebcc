"""Complex arithmetic, the views between complex and real tensors, and Fourier transforms.

Operations that are linear, or only move elements, need no rule here: they run on each part.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from effects.graph import DType, Value, ops
from effects.graph.types import working_type
from effects.graph.value import constant_number
from effects.layers.complex import Complex, Number, bilinear, each_part, packed, partwise
from effects.layers.fourier import fourier, inverse_real
from effects.numerics import functions as f
from effects.numerics import philox
from interpreters.capture.rules import arithmetic, creation, products, random, reductions
from interpreters.capture.rules.arithmetic import WHOLE_POWERS
from interpreters.capture.rules.rule import Call, Kind, NotSupported, number, table


def _magnitude(z: Complex) -> Value:
    return f.hypot(z.real, z.imag)


def _divide(x: Number, y: Number) -> Number:
    """Smith's method, which does not overflow where the quotient does not."""
    if isinstance(y, Value):
        return partwise(lambda part: part / y, x)
    wide = abs(y.real) >= abs(y.imag)
    ratio = ops.select(wide, y.imag / y.real, y.real / y.imag)
    ratio = ops.select(_is_zero(y), 0, ratio)
    turn = Complex(ops.select(wide, 1, ratio), -ops.select(wide, ratio, 1))
    size = ops.select(wide, y.real + y.imag * ratio, y.imag + y.real * ratio)
    return _divide(turn * x, size)


def _is_zero(z: Complex) -> Value:
    return ops.equal(z.real, 0) & ops.equal(z.imag, 0)


def _sign(z: Complex) -> Complex:
    return each_part(lambda part: ops.select(_is_zero(z), 0, part / _magnitude(z)), z)


def _polar(magnitude: Value, angle: Value) -> Complex:
    sine, cosine = f.sincos(angle)
    return Complex(magnitude * cosine, magnitude * sine)


def _exp(z: Complex) -> Complex:
    turned = _polar(f.exp(z.real), z.imag)
    return Complex(turned.real, ops.select(ops.equal(z.imag, 0), z.imag, turned.imag))


def _log(z: Complex) -> Complex:
    return Complex(f.log(_magnitude(z)), f.atan2(z.imag, z.real))


def _sqrt(z: Complex) -> Complex:
    larger = ops.sqrt(0.5 * _magnitude(z) + 0.5 * abs(z.real))
    smaller = ops.select(_is_zero(z), 0, abs(z.imag) / (2 * larger))
    real, imag = ops.select(z.real < 0, smaller, larger), ops.select(z.real < 0, larger, smaller)
    return Complex(real, f.copysign(imag, z.imag))


def _sin(z: Complex) -> Complex:
    sine, cosine = f.sincos(z.real)
    return Complex(sine * f.cosh(z.imag), cosine * f.sinh(z.imag))


def _cos(z: Complex) -> Complex:
    sine, cosine = f.sincos(z.real)
    return Complex(cosine * f.cosh(z.imag), -sine * f.sinh(z.imag))


def _power(x: Number, y: Number) -> Number:
    z, one = Complex.of(x), ops.constant(1, x.dtype)
    exponent = constant_number(y) if isinstance(y, Value) else None
    if exponent is not None and exponent in WHOLE_POWERS:
        result = functools.reduce(Complex.__mul__, [z] * abs(int(exponent)) or [Complex.of(one)])
        return result if exponent >= 0 else _divide(one, result)
    return each_part(
        lambda part: ops.select(_is_zero(z) & (Complex.of(y).real > 0), 0, part), _exp(_log(z) * y)
    )


def _equal(x: Number, y: Number) -> Value:
    x, y = Complex.of(x), Complex.of(y)
    return ops.equal(x.real, y.real) & ops.equal(x.imag, y.imag)


def _scaled(z: Number, factor: complex | Number) -> Complex:
    if isinstance(factor, Value | Complex):
        return Complex.of(z) * factor
    if factor == 1:
        return Complex.of(z)
    return Complex.of(z) * Complex(number(factor.real, z.dtype), number(factor.imag, z.dtype))


def _added(product: products.Product) -> Callable[..., Complex]:
    def rule(
        _: Call, addend: Number, x: Number, y: Number, *, beta: complex, alpha: complex
    ) -> Complex:
        result = _scaled(bilinear(product, x, y), alpha)
        return result if beta == 0 else result + _scaled(addend, beta)

    return rule


def _alone(product: products.Product) -> Callable[..., Complex]:
    return lambda _, left, right: bilinear(product, left, right)


def _normalised(x: Number, lengths: Sequence[int], mode: int) -> Number:
    """ATen's modes are none, by the root of the count, and by the count."""
    count = math.prod(lengths)
    return (
        partwise(lambda part: part / (count if mode == 2 else math.sqrt(count)), x) if mode else x
    )


def _transform(_: Call, x: Number, axes: Sequence[int], mode: int, forward: bool) -> Number:
    for axis in reversed(axes):
        x = fourier(x, axis, inverse=not forward)
    return _normalised(x, [x.shape[axis] for axis in axes], mode)


def _from_real(call: Call, x: Value, axes: Sequence[int], mode: int, _onesided: bool) -> Number:
    *others, last = axes
    half = each_part(lambda part: ops.narrow(part, last, 0, call.shape[last]), fourier(x, last))
    spectrum = _transform(call, half, others, 0, forward=True)
    return _normalised(spectrum, [x.shape[axis] for axis in axes], mode)


def _to_real(call: Call, z: Complex, axes: Sequence[int], mode: int, length: int) -> Number:
    *others, last = axes
    signal = inverse_real(Complex.of(_transform(call, z, others, 0, forward=False)), last, length)
    return _normalised(signal, [signal.shape[axis] for axis in axes], mode)


def _normal(call: Call, _: object) -> Complex:
    """Each part has variance 1/2."""
    pairs = philox.normal(call.key(), (*call.shape, 2), call.dtype)
    return Complex.from_pairs(pairs * math.sqrt(0.5))


def _drawing_parts(name: str, scale: float) -> Callable[..., Complex]:
    """The real rule for each part in turn, with its last setting scaled."""

    def rule(call: Call, x: Complex, first: float, second: float) -> Complex:
        return each_part(lambda p: random.RULES[name].function(call, p, first, second * scale), x)

    return rule


def _conjugated(x: Number) -> Number:
    return x.conjugate() if isinstance(x, Complex) else x


def _negated(x: Number) -> Number:
    return partwise(lambda part: -part.astype(working_type(part.dtype)), x)


def _bit_view(x: Number, wanted: Any) -> tuple[Callable[[Value], Value], Callable[[Value], Value]]:
    dtype = next((each for each in DType if f"torch.{each}" == str(wanted)), None)
    if isinstance(x, Complex) or dtype is None or dtype.size != x.dtype.size:
        raise NotSupported("a view must keep the width of the elements, and be real")
    if DType.BOOL in (dtype, x.dtype):
        return (lambda value: value.astype(dtype)), (lambda value: value.astype(x.dtype))
    return (lambda value: value.bitcast(dtype)), (lambda value: value.bitcast(x.dtype))


_REINTERPRETING = table(
    Kind.REINTERPRET,
    {
        "view_as_real": lambda _: (packed, Complex.from_pairs),
        "view_as_complex": lambda _: (Complex.from_pairs, packed),
        "_conj": lambda _: (_conjugated, _conjugated),
        "_neg_view": lambda _: (_negated, _negated),
        "view.dtype": _bit_view,
    },
)
_POINTWISE: dict[str, Callable[..., Number]] = {
    "complex": Complex,
    "polar": _polar,
    "_conj_physical conj_physical": _conjugated,
    "mul": lambda x, y: Complex.of(x) * y if isinstance(y, Value) else y * x,
    "div.Tensor div.Scalar div.out": _divide,
    "reciprocal": lambda z: _divide(ops.constant(1, z.dtype), z),
    "abs": _magnitude,
    "angle": lambda z: f.atan2(z.imag, z.real),
    "sgn": _sign,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "sin": _sin,
    "cos": _cos,
    "pow": _power,
    "eq": _equal,
    "ne": lambda x, y: ~_equal(x, y),
    "isnan": lambda z: ops.is_nan(z.real) | ops.is_nan(z.imag),
    "isinf": lambda z: arithmetic.is_infinite(z.real) | arithmetic.is_infinite(z.imag),
}

RULES = _REINTERPRETING
COMPLEX_RULES = (
    _REINTERPRETING
    | {name: creation.RULES[name] for name in ("ones", "ones_like", "new_ones", "eye")}
    | table(Kind.POINTWISE, _POINTWISE)
    | table(
        Kind.COMPUTE,
        {
            **{names: _alone(product) for names, product in products.PRODUCTS.items()},
            **{names: _added(product) for names, product in products.ADDED_PRODUCTS.items()},
            "vdot": lambda _, x, y: bilinear(products.dot, x.conjugate(), y),
            "linalg_vector_norm norm": lambda call, z, *settings: reductions.vector_norm(
                call, _magnitude(Complex.of(z)), *settings
            ),
            "randn randn_like": _normal,
            "normal.default": _drawing_parts("normal.default", math.sqrt(0.5)),
            "uniform": _drawing_parts("uniform", 1),
            "rand rand_like": lambda call, _: Complex.from_pairs(
                philox.uniform(call.key(), (*call.shape, 2), call.dtype)
            ),
            "_fft_c2c": _transform,
            "_fft_r2c": _from_real,
            "_fft_c2r": _to_real,
        },
    )
)
