"""The general tier's functions on the host, as modules that hold no extent and serve every graph.

There are a few for each element type, so that a process compiles only those that it needs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from effects.graph import DType
from effects.graph import primitives as p
from effects.graph.primitives import Pointwise
from effects.graph.rules import SIGNATURES
from interpreters.render.cpu_kernel import InstructionSet
from interpreters.render.cpu_product import most_vectors
from interpreters.render.headers import headers
from interpreters.render.writer import COMPARISONS, c_type, function_name

TILE_ROWS = 6

_NUMBERS = [dtype for dtype in DType if dtype.is_float or dtype.is_integer]
_TRAPPING = Pointwise.DIVIDE, Pointwise.REMAINDER


def symbol(name: str, dtype: DType) -> str:
    return f"{name}_{c_type(dtype)}"


def general_source(module: str, target: InstructionSet, **constants: int) -> str:
    numbers = {"VECTOR_BYTES": target.vector_bytes, **constants}
    declared = "".join(f"constexpr int {name} = {number};\n" for name, number in numbers.items())
    shared = headers("host", "scalar", "vector", "host_product", "host_bytecode", "host_drivers")
    return declared + shared + "".join(general_modules(target)[module].values())


@functools.cache
def general_modules(target: InstructionSet) -> dict[str, dict[str, str]]:
    """By module and symbol, the definition of every function."""
    modules = {"movement": dict(_movement())}
    for dtype in _NUMBERS:
        modules[f"{dtype} arithmetic"] = dict(_arithmetic(dtype))
        modules[f"{dtype} folds"] = dict(_folds(dtype))
    for name, dtype in ("product", DType.F32), ("product", DType.F64), ("exact_product", DType.F32):
        settings = f"{c_type(dtype)}, {TILE_ROWS}, {most_vectors(target)}, {int(name != 'product')}"
        modules[f"{dtype} {name}"] = dict(
            [_driver(name, dtype, f"GeneralProduct<{settings}>::run")]
        )
    return modules


def _step(name: str, dtype: DType, function: str, *more: str) -> tuple[str, str]:
    head = f'extern "C" const Step* {symbol(name, dtype)}(const Step* step, const Tile& tile)'
    call = f"{function}({', '.join(['step, tile', *more])})"
    return symbol(name, dtype), f"{head} {{ return {call}; }}\n"


def _driver(name: str, dtype: DType, function: str, *more: str) -> tuple[str, str]:
    """It is called as a specialised kernel is, with its program in the place of a block's size."""
    parameters = (
        "char* const* pointers, idx first, idx last, const Program* const* at, char* scratch"
    )
    call = f"{function}({', '.join(['**at, pointers, first, last, scratch', *more])})"
    return symbol(
        name, dtype
    ), f'extern "C" void {symbol(name, dtype)}({parameters}) {{ {call}; }}\n'


def _function(expression: str, operands: str = "ab") -> str:
    return (
        f"[]({', '.join(f'auto {each}' for each in operands)}) INLINED {{ return {expression}; }}"
    )


def _by_vectors(
    name: str, dtype: DType, result: DType, expression: str, first: DType | None = None
) -> tuple[str, str]:
    types = ", ".join(map(c_type, (result, first or dtype, dtype, dtype)))
    return _step(name, dtype, f"by_vectors<{types}>", _function(expression, "abc"))


def _movement() -> Iterator[tuple[str, str]]:
    yield _driver("in_turn", DType.U8, "in_turn")
    for name in "leave", "repeat":
        yield _step(name, DType.I32, f"step_{name}")
    for index in DType.I32, DType.I64:
        yield _step("count", index, f"step_count<{c_type(index)}>")
    for dtype in DType.U8, DType.U16, DType.U32, DType.U64:
        element = c_type(dtype)
        for name in "constant", "load", "store":
            yield _step(name, dtype, f"step_{name}<{element}>")
        for index in DType.I32, DType.I64:
            yield _step(f"gather_{index}", dtype, f"step_gather<{element}, {c_type(index)}>")
        yield _step("scatter", dtype, f"step_scatter<{element}>", _function("b"))
        yield _by_vectors("copy", dtype, dtype, "a")
        yield _by_vectors("select", dtype, dtype, "many::op_select(a, b, c)", DType.I32)


def _arithmetic(dtype: DType) -> Iterator[tuple[str, str]]:
    for operation, (arity, accepted) in SIGNATURES.items():
        name, call = operation.value, f"{function_name(operation)}({', '.join('abc'[:arity])})"
        if dtype not in accepted or operation is Pointwise.SELECT:
            continue
        if operation in COMPARISONS:
            yield _by_vectors(name, dtype, DType.I32, f"a {COMPARISONS[operation]} b")
        elif operation in _TRAPPING and dtype.is_integer:
            by_lanes = f"by_lanes<{c_type(dtype)}, {c_type(dtype)}>"
            yield _step(name, dtype, by_lanes, _function(f"one::{call}"))
        elif operation is not Pointwise.ABS or dtype.is_float:
            yield _by_vectors(name, dtype, dtype, f"many::{call}")
    for other in _NUMBERS:
        if other is not dtype:
            yield _by_vectors(f"to_{other}", dtype, other, "a")
    if dtype is DType.F32:
        yield _by_vectors(f"to_{DType.F16}", dtype, DType.U16, "many::narrowed(a)")


def _folds(dtype: DType) -> Iterator[tuple[str, str]]:
    element = c_type(dtype)
    for fold in sorted(p.FOLDS, key=str):
        one, many = (_function(f"{each}::{function_name(fold)}(a, b)") for each in ("one", "many"))
        for name in "scan", "scatter":
            yield _step(f"{name}_{fold.value}", dtype, f"step_{name}<{element}>", one)
        for name in "fold_rows", "fold_columns":
            yield _driver(f"{name}_{fold.value}", dtype, f"{name}<{element}>", many)
