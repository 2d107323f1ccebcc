"""Applying a rule to one ATen operation: its operands in, its results out."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

import torch
from attrs import frozen
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from effects.graph import DType, Value, ops
from effects.layers.complex import Complex, Number, partwise
from interpreters.capture.recording.conversion import ELEMENT_TYPES, part_type
from interpreters.capture.recording.structure import map_arguments, tensors_in
from interpreters.capture.rules import COMPLEX_RULES, RULES
from interpreters.capture.rules.rule import (
    Call,
    Kind,
    NotSupported,
    Rule,
    Varying,
    arithmetic_type,
    number,
)

Read = Callable[[torch.Tensor], Number]

# The results' types already say all that these mean to us.
_IGNORED = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "generator"})
_POSITIONS = frozenset({"condition", "mask", "index", "indices"})
_FACTORS = frozenset({"alpha", "beta"})


@final
@frozen
class Parameter:
    name: str
    default: object
    by_keyword: bool
    is_operand: bool
    """Whether it holds elements: a tensor or a number, but not a mask or an index."""


@final
@frozen
class Operation:
    """What we need of an ATen schema."""

    name: str
    overload: str
    parameters: tuple[Parameter, ...]
    written: tuple[str, ...]
    """The arguments that take the results, in an in-place or `out=` form."""
    is_composite: bool
    """Whether ATen defines it by others. Autograd expands those before us, unless it is off."""

    @staticmethod
    @functools.cache
    def of(function: OpOverload) -> Operation:
        schema = function._schema
        name = schema.name.removeprefix("aten::")
        name = name.replace("__i", "__") if name.startswith("__") else name.removesuffix("_")
        parameters = tuple(
            Parameter(
                each.name,
                each.default_value,
                each.kwarg_only,
                any(word in str(each.type) for word in ("Tensor", "number"))
                and each.name not in _POSITIONS,
            )
            for each in schema.arguments
            if not each.is_out
        )
        written = [
            each for each in schema.arguments if each.alias_info and each.alias_info.is_write
        ]
        outs = [each.name for each in written if each.is_out]
        in_place = name != schema.name.removeprefix("aten::") and written
        overload = schema.overload_name.removesuffix("_out")
        is_composite = name not in RULES and torch._C._dispatch_has_kernel_for_dispatch_key(
            f"{schema.name}.{schema.overload_name}".removesuffix("."), "CompositeImplicitAutograd"
        )
        results = tuple([written[0].name] if in_place else outs)
        return Operation(name, overload, parameters, results, is_composite)

    def named(self, args: Sequence[object], kwargs: dict[str, object]) -> dict[str, Any]:
        given = {each.name: value for each, value in zip(self.parameters, args, strict=False)}
        return {each.name: each.default for each in self.parameters} | given | kwargs

    @property
    def _rule_names(self) -> tuple[str, str]:
        return f"{self.name}.{self.overload or 'default'}", self.name

    @property
    def has_rule(self) -> bool:
        return any(name in RULES or name in COMPLEX_RULES for name in self._rule_names)

    @property
    def real_rule(self) -> Rule | None:
        return next((RULES[name] for name in self._rule_names if name in RULES), None)

    def rule(self, is_complex: bool) -> Rule:
        for rules in (COMPLEX_RULES, RULES) if is_complex else (RULES,):
            for name in self._rule_names:
                if name in rules:
                    if is_complex and rules is RULES and not rules[name].partwise:
                        raise NotSupported("it is not supported for complex tensors")
                    return rules[name]
        raise NotSupported("it is not among the supported operations")


def lowered(
    operation: Operation,
    rule: Rule,
    call: Call,
    arguments: dict[str, Any],
    results: Sequence[torch.Tensor | None],
    read: Read,
    varying: Mapping[str, Varying] | None = None,
) -> list[Number | None]:
    """The elements of each of `results`. `varying` takes the place of some numbers."""
    used = [each for each in operation.parameters if each.name not in _IGNORED]
    operands = {each.name: map_arguments(read, arguments[each.name]) for each in used}
    operands |= varying or {}
    if rule.kind is Kind.POINTWISE:
        given = {each.name: arguments[each.name] for each in used if each.is_operand}
        operands |= _promoted(given, operands, results[0])
    elif rule.kind is Kind.COMPUTE:
        operands = {name: _each(_widened, operand) for name, operand in operands.items()}

    def applied(operands: dict[str, Any]) -> list[Any]:
        positional = [operands[each.name] for each in used if not each.by_keyword]
        keywords = {each.name: operands[each.name] for each in used if each.by_keyword}
        leading = [] if rule.kind is Kind.POINTWISE else [call]
        if not _accepts(rule.function, len(leading + positional), tuple(keywords)):
            raise NotSupported(f"its form `{operation.overload or 'default'}` is not supported")
        values = rule.function(*leading, *positional, **keywords)
        return list(values) if isinstance(values, list | tuple) else [values]

    if rule.partwise and involves_complex(arguments, results):
        split = [each.name for each in used if each.is_operand and each.name not in _FACTORS]
        operands |= {name: _each(_real_factor, operands[name]) for name in _FACTORS & {*operands}}
        real, imag = (
            applied(operands | {name: _each(part, operands[name]) for name in split})
            for part in (_real, _imaginary)
        )
        values = [Complex(*parts) for parts in zip(real, imag, strict=True)]
    else:
        values = applied(operands)
    return [
        None if result is None else fitted(value, result)
        for value, result in zip(values, results, strict=True)
    ]


def involves_complex(arguments: dict[str, Any], results: Sequence[torch.Tensor | None]) -> bool:
    return any(tensor.is_complex() for tensor in tensors_in([arguments, list(results)])) or any(
        isinstance(argument, complex) for argument in arguments.values()
    )


def fitted(value: Number, tensor: torch.Tensor) -> Number:
    """`value` in the type and shape of `tensor`."""
    wanted = part_type(tensor)

    def fit(part: Value) -> Value:
        if wanted.count == 0:
            return ops.full(wanted.shape, 0, wanted.dtype)
        shaped = ops.reshape if part.type.count == wanted.count else ops.broadcast
        return shaped(part.astype(wanted.dtype), wanted.shape)

    if tensor.is_complex():
        return partwise(fit, Complex.of(value))
    if isinstance(value, Complex) and wanted.dtype is DType.BOOL:
        return fit(value.real) | fit(value.imag)
    return fit(_real(value))


def _promoted(
    given: dict[str, Any], operands: dict[str, Any], result: torch.Tensor | None
) -> dict[str, Any]:
    assert result is not None
    present = {name: argument for name, argument in given.items() if argument is not None}
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    common = elementwise_dtypes(*present.values(), type_promotion_kind=kind)[1]
    if not (common.is_floating_point or common.is_complex) and result.is_floating_point():
        common = result.dtype
    stored = ELEMENT_TYPES.get(common, DType.F32)
    computed = arithmetic_type(stored)

    def promote(operand: Number | Varying | complex) -> Number:
        if isinstance(operand, complex):
            return Complex(number(operand.real, computed), number(operand.imag, computed))
        if isinstance(operand, Value | Complex):
            return partwise(lambda part: part.astype(stored).astype(computed), operand)
        # Arithmetic keeps a number's precision, but a comparison first rounds it to 16 bits.
        return number(operand, stored if result.dtype is torch.bool else computed).astype(computed)

    return {name: promote(operands[name]) for name in present}


@functools.cache
def _accepts(function: Callable[..., object], count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _each(change: Callable[[Any], object], operand: Any) -> Any:
    if isinstance(operand, list | tuple):
        return [_each(change, item) for item in operand]
    return None if operand is None else change(operand)


def _widened(operand: object) -> object:
    is_half = isinstance(operand, Value) and operand.dtype.is_half
    return operand.astype(DType.F32) if is_half else operand  # type: ignore[attr-defined]


def _real(operand: Any) -> Any:
    return operand if isinstance(operand, Value) else operand.real


def _imaginary(operand: Any) -> Any:
    return Complex.of(operand).imag if isinstance(operand, Value) else operand.imag


def _real_factor(operand: object) -> object:
    if isinstance(operand, Complex | complex):
        raise NotSupported("a complex factor is not supported")
    return operand
