"""Expressions: the way that Python code writes a graph.

A `Value` is an immutable node that points at its operands, so building one needs no builder and
no trace state. Types never promote: a Python number takes the type of the other operand.
"""

from __future__ import annotations

from typing import TypeAlias, final

import numpy as np
from attrs import frozen

from effects.graph import primitives as p
from effects.graph.contract import Contract, Named, Operator
from effects.graph.operations import Operation, result_types
from effects.graph.primitives import Pointwise
from effects.graph.rules import result_type
from effects.graph.types import CANONICAL_NAN, DType, GraphError, Shape, TensorType

Operand: TypeAlias = "Value | float"


@final
@frozen(eq=False, repr=False)
class Value:
    """One tensor in a computation. `==` is identity; compare elements with `equal`."""

    primitive: Operator
    operands: tuple[Value, ...]
    type: TensorType
    origin: str = ""
    """For profiles: the user's code that it came from. It is no part of the meaning."""

    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators below

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def astype(self, dtype: DType) -> Value:
        """Convert. To and from 16-bit floats the way leads through binary32, as in PyTorch."""
        if dtype is self.dtype:
            return self
        if (dtype.is_half or self.dtype.is_half) and DType.F32 not in (dtype, self.dtype):
            return self.astype(DType.F32).astype(dtype)
        return apply(p.Convert(dtype), self)

    def bitcast(self, dtype: DType) -> Value:
        return self if dtype is self.dtype else apply(p.Bitcast(dtype), self)

    def __repr__(self) -> str:
        return f"<Value {self.type}>"

    def __bool__(self) -> bool:
        raise GraphError("a graph value has no truth yet: use `select`, `&` and `|`")

    def __add__(self, other: Operand) -> Value:
        return pointwise(Pointwise.ADD, self, other)

    def __radd__(self, other: float) -> Value:
        return pointwise(Pointwise.ADD, other, self)

    def __sub__(self, other: Operand) -> Value:
        return pointwise(Pointwise.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Value:
        return pointwise(Pointwise.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> Value:
        return pointwise(Pointwise.MULTIPLY, self, other)

    def __rmul__(self, other: float) -> Value:
        return pointwise(Pointwise.MULTIPLY, other, self)

    def __truediv__(self, other: Operand) -> Value:
        return pointwise(Pointwise.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> Value:
        return pointwise(Pointwise.DIVIDE, other, self)

    def __neg__(self) -> Value:
        return apply(Pointwise.NEGATE, self)

    def __abs__(self) -> Value:
        return apply(Pointwise.ABS, self)

    def __and__(self, other: Operand) -> Value:
        return pointwise(Pointwise.AND, self, other)

    def __or__(self, other: Operand) -> Value:
        return pointwise(Pointwise.OR, self, other)

    def __xor__(self, other: Operand) -> Value:
        return pointwise(Pointwise.XOR, self, other)

    def __invert__(self) -> Value:
        ones = 1 if self.dtype is DType.BOOL else (1 << self.dtype.bits) - 1
        return self ^ from_bits(ones, self.dtype)

    def __lshift__(self, other: Operand) -> Value:
        return pointwise(Pointwise.SHIFT_LEFT, self, other)

    def __rshift__(self, other: Operand) -> Value:
        return pointwise(Pointwise.SHIFT_RIGHT, self, other)

    def __lt__(self, other: Operand) -> Value:
        return pointwise(Pointwise.LESS, self, other)

    def __le__(self, other: Operand) -> Value:
        return pointwise(Pointwise.LESS_EQUAL, self, other)

    def __gt__(self, other: Operand) -> Value:
        return pointwise(Pointwise.LESS, other, self)

    def __ge__(self, other: Operand) -> Value:
        return pointwise(Pointwise.LESS_EQUAL, other, self)


def apply(primitive: Operator, *operands: Value) -> Value:
    return Value(primitive, operands, result_type(primitive, [each.type for each in operands]))


def apply_named(contract: Contract, operation: Operation, *operands: Value) -> list[Value]:
    """All of the operation's results."""
    types = enumerate(result_types(operation, [each.type for each in operands]))
    return [Value(Named(operation, contract, number), operands, each) for number, each in types]


def pointwise(operation: Pointwise, *operands: Operand) -> Value:
    return apply(operation, *as_values(*operands))


def as_values(*operands: Operand) -> list[Value]:
    """Turn the Python numbers among `operands` into constants of the others' type."""
    dtype = next((each.dtype for each in operands if isinstance(each, Value)), None)
    if dtype is None:
        raise GraphError("only Python numbers were given: make one a `constant`, to fix the type")
    return [each if isinstance(each, Value) else constant(each, dtype) for each in operands]


def placeholder(name: str, dtype: DType, shape: Shape = ()) -> Value:
    """The graph input called `name`."""
    return apply(p.Input(name, TensorType(dtype, tuple(shape))))


def from_bits(bits: int, dtype: DType) -> Value:
    return apply(p.Constant(dtype, bits))


def constant(number: float, dtype: DType) -> Value:
    """A scalar. Floats round to nearest; an integer must be one that the type can hold."""
    if dtype.is_half:
        return constant(number, DType.F32).astype(dtype)
    if dtype.is_float:
        if number != number:
            return from_bits(CANONICAL_NAN[dtype], dtype)
        with np.errstate(over="ignore"):
            return from_bits(int(np.array(number, dtype.numpy).view(dtype.unsigned.numpy)), dtype)
    lowest, highest = (0, 1) if dtype is DType.BOOL else dtype.integer_range
    if not lowest <= number <= highest or number != int(number):
        raise GraphError(f"{number!r} is not a value of {dtype}")
    return from_bits(int(number) % (1 << dtype.bits), dtype)


def constant_number(value: Value) -> float | None:
    """The number that `value` is, if it is a constant of a type that NumPy has."""
    if not isinstance(value.primitive, p.Constant) or value.dtype.is_half:
        return None
    bits = np.array(value.primitive.bits, value.dtype.unsigned.numpy)
    number: float = bits.view(value.dtype.numpy).item()
    return number
