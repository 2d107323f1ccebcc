"""The general tier's kernels on a GPU. They hold no extent, and so serve every graph.

One interprets bytecode of any type. Products and ordered scatters have one for each type.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from effects.graph import DType
from effects.graph.primitives import Pointwise
from effects.graph.rules import SIGNATURES
from interpreters.bytecode.routines import Function, NoBytecode
from interpreters.render.gpu_body import THREADS
from interpreters.render.headers import headers
from interpreters.render.writer import COMPARISONS, c_type, function_name

MOST_BUFFERS = 200
"""The most that fusion gives a kernel, and a few in the workspace. CUDA allows 512."""
TILE = 64
"""A block of a product has this many rows and columns."""
END = 0xFFFF
"""The opcode that ends a program."""
INTERPRETER, INTERPRETER_THREADS = Function("interpret", DType.U8), 128

_WORDS = DType.I32, DType.U32, DType.I64, DType.U64
_NUMBERS = *_WORDS, DType.F32, DType.F64
_MODULAR = {
    *("add", "subtract", "multiply", "negate", "and", "or", "xor", "shift_left"),
    *("copy", "select", "exchange", "scatter_add"),
}
"""Their lower bits depend neither on the operands' upper bits nor on their signs."""
_COMMON = (
    *(
        Function(x, DType.F32)
        for x in ("fma", "multiply", "add", "subtract", "less", "equal", "abs")
    ),
    *(Function(x, DType.U32) for x in ("select", "load", "store", "add", "subtract", "multiply")),
    *(Function(x, DType.U32) for x in ("and", "xor", "shift_left")),
)
_ACCESSES = "load", "gather_int32", "store", "scatter"
_CONTROLS = (
    *("count", "leave", "repeat", "barrier"),
    *("go_to_results", "go_to_terms", "next_terms", "has_term"),
)


def symbol(kernel: Function) -> str:
    return f"kernel_{kernel.name}_{c_type(kernel.dtype)}"


def general_source(kernel: Function, dialect: str) -> str:
    element, bounds = c_type(kernel.dtype), f"{THREADS}"
    if kernel == INTERPRETER:
        # Without the second bound, NVIDIA's compiler spills to save registers.
        body, bounds = _interpreter(), f"{INTERPRETER_THREADS}, 4"
    elif kernel.name == "product":
        body = (
            f"multiply<{'f32' if kernel.dtype.is_half else element}, {element}>(program, buffers);"
        )
    else:
        fold = kernel.name.partition("_")[2]
        folded = f"one::{function_name(Pointwise(fold))}(a, b)" if fold else "b"
        function = f"[]({element} a, {element} b) {{ return {folded}; }}"
        body = f"scatter_in_order<{element}>(program, buffers, {function});"
    return (
        f"constexpr int MOST_BUFFERS = {MOST_BUFFERS}, TILE = {TILE};\n"
        + headers(dialect, "scalar", "gpu", "gpu_bytecode", "gpu_drivers")
        + f'extern "C" __global__ void __launch_bounds__({bounds}) {symbol(kernel)}'
        + f"(const Quad* __restrict__ program, const Buffers buffers) {{\n  {body}\n}}\n"
    )


def _interpreter() -> str:
    """A switch becomes a tree of branches, so the common steps have a short loop of their own."""
    common, others, last = "", "", len(_COMMON) - 1
    for number, text in _steps().values():
        if number <= last:
            common += f"      {'default' if number == last else f'case {number}'}: {text}; break;\n"
        else:
            others += f"      case {number}: {text}; break;\n"
    return (
        "Machine m(program, buffers);\n  for (u32 function;;) {\n"
        f"    while ((function = m.next()) <= {last}) switch (function) {{\n{common}    }}\n"
        f"    switch (function) {{\n{others}      default: return;\n    }}\n  }}"
    )


@functools.cache
def opcode(function: Function) -> int:
    """A narrow integer is worked on as a word. The upper half says how many bits it lacks."""
    name, dtype = function
    spare_bits = 0
    if dtype.is_integer and name not in _ACCESSES:
        spare_bits, dtype = max(32 - dtype.bits, 0), _word(dtype)
        dtype = dtype.unsigned if name in _MODULAR else dtype
    if name.startswith("to_"):
        name = f"to_{_word(DType(name.removeprefix('to_')))}"
    if (name, dtype) not in _steps():
        raise NoBytecode  # as for positions of 64 bits
    return _steps()[Function(name, dtype)][0] | (0 if name in _MODULAR else spare_bits) << 16


def _word(dtype: DType) -> DType:
    if dtype.is_integer and dtype.size < 4:
        return DType.I32 if dtype.is_signed else DType.U32
    return dtype


@functools.cache
def _steps() -> dict[Function, tuple[int, str]]:
    """Each one's number and statement."""
    texts = {Function(name, dtype): text for name, dtype, text in _each()}
    return {each: (n, texts[each]) for n, each in enumerate(dict.fromkeys((*_COMMON, *texts)))}


def _each() -> Iterator[tuple[str, DType, str]]:
    for name in _CONTROLS:
        yield name, DType.I32, f"m.{name}()"
    for dtype in DType.U8, DType.U16, DType.U32, DType.U64:
        for name in (*_ACCESSES, "exchange", "scatter_add")[: 4 if dtype.size < 4 else 6]:
            yield name, dtype, f"m.{name}<{c_type(dtype)}>()"
    for dtype in DType.U32, DType.U64:
        yield _applied("copy", dtype, dtype, "a")
        yield _applied("select", dtype, dtype, "a ? b : c", DType.I32)
    for dtype in _NUMBERS:
        for operation, (arity, accepted) in SIGNATURES.items():
            name = operation.value
            is_legalised = operation is Pointwise.ABS and dtype.is_integer
            is_shared = name == "select" or (name in _MODULAR and dtype.is_signed)
            if dtype not in accepted or is_legalised or is_shared:
                continue
            if operation in COMPARISONS:
                yield _applied(name, dtype, DType.I32, f"-i32(a {COMPARISONS[operation]} b)")
            elif name == "shift_left":
                yield _applied(name, dtype, dtype, f"a << (b & {dtype.bits - 1})")
            else:
                call = f"one::{function_name(operation)}({', '.join('abc'[:arity])})"
                yield _applied(name, dtype, dtype, call)
        for other in _NUMBERS:
            yield _applied(f"to_{other}", dtype, other, "a")
    yield _applied(f"to_{DType.F16}", DType.F32, DType.U16, "one::narrowed(a)")


def _applied(
    name: str, dtype: DType, result: DType, expression: str, first: DType | None = None
) -> tuple[str, DType, str]:
    made, a, b = map(c_type, (result, first or dtype, dtype))
    may_be_narrow = dtype in (DType.I32, DType.U32) and name not in _MODULAR
    extending = "a = m.extended(a), b = m.extended(b); " * may_be_narrow
    function = f"[&]({a} a, {b} b, {b} c) {{ {extending}return {expression}; }}"
    return name, dtype, f"m.apply<{made}, {a}, {b}>({function})"
