"""Complex tensors, as a pair of real ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, final

from attrs import frozen

from effects.graph import DType, Shape, Value, ops


@final
@frozen(eq=False)
class Complex:
    real: Value
    imag: Value

    @staticmethod
    def of(x: Number) -> Complex:
        return x if isinstance(x, Complex) else Complex(x, ops.full(x.shape, 0, x.dtype))

    @staticmethod
    def from_pairs(x: Value) -> Complex:
        """The inverse of `packed`."""
        return Complex(*ops.unstack(x, -1))

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def dtype(self) -> DType:
        """The type of each part."""
        return self.real.dtype

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Number) -> Complex:
        return bilinear(Value.__mul__, self, other)


Number: TypeAlias = Value | Complex


def packed(x: Number) -> Value:
    """A real tensor as it is, and a complex one with a last axis for its two parts."""
    return ops.stack([x.real, x.imag], -1) if isinstance(x, Complex) else x


def partwise(function: Callable[..., Value], *operands: Number) -> Number:
    """Apply a function that is linear, or only moves elements, to real or complex operands."""
    if not any(isinstance(operand, Complex) for operand in operands):
        return function(*operands)
    return each_part(function, *map(Complex.of, operands))


def each_part(function: Callable[..., Value], *operands: Complex) -> Complex:
    return Complex(function(*(z.real for z in operands)), function(*(z.imag for z in operands)))


def bilinear(product: Callable[[Value, Value], Value], left: Number, right: Number) -> Complex:
    """Extend a real product to complex operands: four products, each rounded, then two sums."""
    if isinstance(right, Value):
        return each_part(lambda part: product(part, right), Complex.of(left))
    if isinstance(left, Value):
        return each_part(lambda part: product(left, part), right)
    return Complex(
        product(left.real, right.real) - product(left.imag, right.imag),
        product(left.real, right.imag) + product(left.imag, right.real),
    )
