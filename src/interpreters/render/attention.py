"""What every target's attention kernel is told: the arguments of `attention.h`."""

from __future__ import annotations

from effects.graph.primitives import Sweep
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Index
from interpreters.render.writer import Writer, scalar_function, template


def widths(order: k.Attending) -> list[int]:
    """Of the rows that are scored, and of the values."""
    return [width for _, width in order.other.matrices]


def problem_type(kernel: k.Kernel, order: k.Attending) -> str:
    extents = kernel.axes[1].extent, order.inner.extent, *widths(order)
    flags = order.primitive.causal, *(each is not None for each in order.extras)
    return template("Problem", order.primitive.sweep.name, *extents, *map(int, flags))


def arguments(kernel: k.Kernel, order: k.Attending) -> str:
    batch, own, _ = kernel.axes
    (store,), sides = kernel.stores, (order.own, order.other)
    pointers = (f"p{_load(kernel, side.matrices[n][0]).buffer}" for side in sides for n in (0, -1))
    neutral = (f"[](idx, idx, idx) {{ return {each}; }}" for each in ("true", "0.f", "1.f"))
    extras = (
        unchanging if at is None else scalar_function(kernel, at, batch, own, order.inner)
        for at, unchanging in zip(order.extras, neutral, strict=True)
    )
    own_numbers = order.own.numbers
    if order.primitive.sweep is Sweep.RESULT:  # a sink takes the top's place, and none the second's
        own_numbers = own_numbers[0], *own_numbers
    numbers = _numbers(kernel, own_numbers, own), _numbers(kernel, order.other.numbers, order.inner)
    rows = f"Rows{{{', '.join(pointers)}, p{store.buffer}}}"
    return ",\n".join([rows, _origins(kernel, order), *numbers, *extras])


def _load(kernel: k.Kernel, register: int) -> k.Load:
    load = kernel.instructions[register].operation
    assert isinstance(load, k.Load)
    return load


def _origins(kernel: k.Kernel, order: k.Attending) -> str:
    writer, inner, origins = Writer(kernel), order.inner, []
    with writer.scope(f"[&](idx b, idx {inner.name})", kernel.axes[0], inner):
        for register, width in order.other.matrices:
            writer.compute(kernel.instructions[register].operands)
            origins.append(writer.index(_load(kernel, register).index + Index.of(inner) * -width))
        writer.line(f"return Origins{{{', '.join(origins)}}};")
    return writer.text()


def _numbers(kernel: k.Kernel, registers: tuple[int, ...], axis: Axis) -> str:
    writer = Writer(kernel)
    with writer.scope(f"[&](idx b, idx {axis.name})", kernel.axes[0], axis):
        writer.compute(registers)
        writer.line(f"return Numbers<f32>{{{', '.join(map(writer.name, registers))}}};")
    return writer.text()
