"""Turn one group of stored values into a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import TypeAlias, final

from effects.graph import DType, Equation
from effects.graph import primitives as p
from effects.graph.primitives import Pointwise
from effects.graph.shaping import broadcast_strides
from effects.graph.types import row_major_strides
from interpreters.compiler import kernel as k
from interpreters.compiler.attention import attending
from interpreters.compiler.dataflow import Dataflow
from interpreters.compiler.fusion import Group, Write
from interpreters.compiler.index import Axis, Computed, Index, flattened, strided

_Lowered: TypeAlias = Generator[tuple[int, Index], int, int]
"""Asks for the register of (value, element), and returns its own. Chains outgrow Python's stack."""

_SYMBOLIC_DEPTH = 12


def lower(
    flow: Dataflow, group: Group, kept: Sequence[Write], memory_of: Callable[[int], Hashable]
) -> tuple[k.Kernel, list[int]]:
    """The kernel that stores `kept`, and a value that lives in each of its buffers."""
    return _Lowering(flow, group, memory_of).kernel(kept)


@final
class _Lowering:
    def __init__(self, flow: Dataflow, group: Group, memory_of: Callable[[int], Hashable]) -> None:
        self._flow = flow
        self._equations = flow.equations
        self._group = group
        self._memory_of = memory_of
        self._computed_here = {write.value for write in group.writes if write.part is None}
        self._instructions: list[k.Instruction] = []
        self._merged: dict[k.Instruction, int] = {}
        self._registers: dict[tuple[int, Index], int] = {}
        self._loop_registers: dict[int, int] = {}
        self._loop_ends: dict[int, tuple[int, ...]] = {}
        self._buffers: dict[tuple[Hashable, DType], tuple[int, int]] = {}

    def kernel(self, kept: Sequence[Write]) -> tuple[k.Kernel, list[int]]:
        head = self._group.head
        order: k.Order
        if head is None:
            axes: tuple[Axis, ...] = (Axis("i", self._group.count),)
            order, stores = k.Independent(), [self._store(w, flattened(axes)) for w in kept]
        elif isinstance(self._equations[head].primitive, p.Scatter):
            axes, order, stores = self._scatter(head)
        else:
            axes, order, element = self._combining(self._equations[head])
            dtype = self._equations[head].type.dtype
            combined = self._emit(k.Combined(), (), dtype)
            if isinstance(order, k.Multiplied) and order.used_rows is not None:
                row = self._emit(k.Position(Index.of(axes[1])), (), DType.I32)
                is_used = self._emit(Pointwise.LESS, (row, order.used_rows), DType.BOOL)
                zero = self._emit(p.Constant(dtype, 0), (), dtype)
                combined = self._emit(Pointwise.SELECT, (is_used, combined, zero), dtype)
            self._registers[head, element] = combined
            stores = [self._store(write, element) for write in kept]
        dtypes = tuple(dtype for _, dtype in self._buffers)
        kernel = k.Kernel(axes, order, dtypes, tuple(self._instructions), tuple(stores))
        return kernel, [value for _, value in self._buffers.values()]

    def _combining(self, head: Equation) -> tuple[tuple[Axis, ...], k.Order, Index]:
        """The axes and order of a fold or product, and the element that a point produces."""
        source = self._equations[head.operands[0]].type
        inner = Axis("k", source.shape[-1])
        if isinstance(head.primitive, p.PRODUCTS):
            axes = tuple(Axis(*each) for each in zip("bij", head.type.shape, strict=True))
            return axes, self._multiplied(head, axes, inner), flattened(axes)
        if isinstance(head.primitive, p.ExactAttention):
            axes = tuple(Axis(*each) for each in zip("bij", head.type.shape, strict=True))
            order = attending(self._equations, head, axes, self._register)
            return axes, order, flattened(axes)
        assert isinstance(head.primitive, p.Reduce | p.Scan)
        row = Axis("i", source.count // inner.extent)
        term = self._register(head.operands[0], flattened([row, inner]))
        if isinstance(head.primitive, p.Scan):
            return (row,), k.Running(head.primitive.fold, inner, term), flattened([row, inner])
        block = Axis("j", head.type.shape[-1])
        return (row, block), k.Folded(head.primitive.fold, inner, term), flattened([row, block])

    def _multiplied(self, head: Equation, axes: tuple[Axis, ...], inner: Axis) -> k.Multiplied:
        (batch, row, column), operands = axes, iter(head.operands)

        def pair(along: Axis) -> tuple[int, int]:
            left = self._register(next(operands), flattened([batch, row, along]))
            return left, self._register(next(operands), flattened([batch, along, column]))

        matrices, scales = pair(inner), None
        if isinstance(head.primitive, p.ExactProduct):
            chunks = Axis("c", -(-inner.extent // head.primitive.chunk))
            scales = k.Scales(head.primitive.chunk, chunks, *pair(chunks))
        used_rows = next((self._register(each, Index.of(batch)) for each in operands), None)
        return k.Multiplied(inner, *matrices, used_rows, scales)

    def _scatter(self, head: int) -> tuple[tuple[Axis, ...], k.Order, list[k.Store]]:
        equation = self._equations[head]
        assert isinstance(equation.primitive, p.Scatter)
        fold, dtype, (batches, rows, columns) = (
            equation.primitive.fold,
            equation.type.dtype,
            equation.type.shape,
        )
        _, indices, updates = equation.operands
        batch, column = Axis("b", batches), Axis("j", columns)
        inner = Axis("k", self._equations[indices].type.shape[1])
        wanted = self._register(indices, flattened([batch, inner]))
        reached = self._clamped(wanted, rows)
        in_range = self._emit(Pointwise.EQUAL, (wanted, reached), DType.BOOL)
        row = Index.of(batch) * rows + Index.of(Computed(reached, rows))
        element = row * columns + Index.of(column)
        old = self._load(head, element)
        update = self._register(updates, flattened([batch, inner, column]))
        new = update if fold is None else self._emit(fold, (old, update), dtype)
        stored = self._emit(Pointwise.SELECT, (in_range, new, old), dtype)
        increment = None
        if fold is Pointwise.ADD and dtype.is_integer and dtype.size >= 4:
            zero = self._emit(p.Constant(dtype, 0), (), dtype)
            increment = self._emit(Pointwise.SELECT, (in_range, update, zero), dtype)
        store = k.Store(self._buffer(head), element, stored)
        return (
            (batch, column),
            k.Swept(inner, Computed(reached, rows), in_range, increment),
            [store],
        )

    def _store(self, write: Write, element: Index) -> k.Store:
        equation = self._equations[write.value]
        source = write.value if write.part is None else equation.operands[write.part]
        register = self._register(source, element)
        if isinstance(equation.primitive, p.Concatenate):
            axis, strides = equation.primitive.axis, row_major_strides(equation.type.shape)
            earlier = equation.operands[: write.part]
            start = sum(self._equations[piece].type.shape[axis] for piece in earlier)
            element = strided(element, self._equations[source].type.shape, strides)
            element += start * strides[axis]
        return k.Store(self._buffer(write.value), element, register)

    def _buffer(self, value: int) -> int:
        key = self._memory_of(value), self._equations[value].type.dtype
        return self._buffers.setdefault(key, (len(self._buffers), value))[0]

    def _emit(self, operation: k.Operation, operands: Sequence[int], dtype: DType) -> int:
        instruction = k.Instruction(operation, tuple(operands), dtype)
        if instruction not in self._merged or isinstance(operation, p.Counter):
            self._merged[instruction] = len(self._instructions)
            self._instructions.append(instruction)
        return self._merged[instruction]

    def _load(self, value: int, element: Index) -> int:
        load = k.Load(self._buffer(value), element)
        return self._emit(load, k.registers_in(element), self._equations[value].type.dtype)

    def _clamped(self, register: int, extent: int) -> int:
        dtype = self._instructions[register].dtype
        highest = min(extent - 1, dtype.integer_range[1])
        for operation, bound in (Pointwise.MAXIMUM, 0), (Pointwise.MINIMUM, highest):
            limit = self._emit(p.Constant(dtype, bound), (), dtype)
            register = self._emit(operation, (register, limit), dtype)
        return register

    def _register(self, value: int, element: Index) -> int:
        stack: list[tuple[tuple[int, Index], _Lowered]] = []
        wanted = value, element
        while True:
            answer = self._known(*wanted)
            if answer is None:
                stack.append((wanted, self._lowered(*wanted)))
            while stack:
                key, steps = stack[-1]
                try:
                    wanted = next(steps) if answer is None else steps.send(answer)
                    break
                except StopIteration as finished:
                    answer = self._registers[key] = finished.value
                    stack.pop()
            else:
                assert answer is not None
                return answer

    def _known(self, value: int, element: Index) -> int | None:
        if value in self._loop_registers:
            return self._loop_registers[value]
        return self._registers.get((value, element))

    def _is_loaded(self, value: int) -> bool:
        return value in self._flow.stored and value not in self._computed_here

    def _element_of(self, operand: int, reader: Equation, element: Index) -> Index:
        """Which element of a view's operand, or of a broadcast one, `element` reads."""
        shape, source = reader.type.shape, self._equations[operand].type.shape
        if isinstance(reader.primitive, p.View):
            return strided(element, shape, reader.primitive.strides) + reader.primitive.offset
        if math.prod(source) == math.prod(shape):
            return element
        return strided(element, shape, broadcast_strides(source, len(shape)))

    def _lowered(self, value: int, element: Index) -> _Lowered:
        if self._is_loaded(value):
            return self._load(value, element)
        equation = self._equations[value]
        primitive, dtype = equation.primitive, equation.type.dtype
        match primitive:
            case p.Iota():
                return self._emit(k.Position(element), k.registers_in(element), dtype)
            case p.View():
                (source,) = equation.operands
                return (yield source, self._element_of(source, equation, element))
            case p.Gather():
                return (yield from self._gathered(equation, element))
            case p.Loop():
                # A loop is only ever read at the kernel's own element, so it is lowered once.
                counter = equation.operands[0]
                if counter not in self._loop_ends:
                    self._loop_ends[counter] = yield from self._loop(equation, element)
                return self._emit(primitive, self._loop_ends[counter], dtype)
        assert isinstance(primitive, p.Constant | Pointwise | p.Convert | p.Bitcast), primitive
        operands = []
        for operand in equation.operands:
            operands.append((yield operand, self._element_of(operand, equation, element)))
        return self._emit(primitive, operands, dtype)

    def _gathered(self, equation: Equation, element: Index) -> _Lowered:
        source, *indices = equation.operands
        found = Index()
        for index, extent in zip(indices, self._equations[source].type.shape, strict=True):
            at = self._element_of(index, equation, element)
            coordinate = self._symbolic(index, at, _SYMBOLIC_DEPTH)
            if coordinate is None:
                coordinate = Index.of(Computed(self._clamped((yield index, at), extent), extent))
            found = found * extent + coordinate.clamped(extent)
        return (yield source, found)

    def _symbolic(self, value: int, element: Index, depth: int) -> Index | None:
        """An integer value as an index, if it is plain arithmetic on positions that cannot wrap."""
        equation = self._equations[value]
        dtype = equation.type.dtype
        if not depth or dtype not in (DType.I32, DType.I64) or self._is_loaded(value):
            return None
        match equation.primitive:
            case p.Constant(bits=bits):
                result = Index((), bits - (bits >> dtype.bits - 1 << dtype.bits))
            case p.Iota():
                return element
            case p.Counter(limit=limit):
                return Index.of(Computed(self._loop_registers[value], limit))
            case primitive if primitive in _INDEX_RULES or isinstance(
                primitive, p.View | p.Convert
            ):
                operands = []
                for operand in equation.operands:
                    at = self._element_of(operand, equation, element)
                    if (index := self._symbolic(operand, at, depth - 1)) is None:
                        return None
                    operands.append(index)
                combined = _INDEX_RULES[primitive](*operands) if operands[1:] else operands[0]
                if combined is None:
                    return None
                result = combined
            case _:
                return None
        return result if max(-result.lowest, result.highest) < 1 << 30 else None

    def _loop(
        self, equation: Equation, element: Index
    ) -> Generator[tuple[int, Index], int, tuple[int, ...]]:
        """The registers of a loop's operands."""
        counter, _, *rest = equation.operands
        carried = rest[: len(rest) // 2]
        starts = []
        for each in carried:
            starts.append((yield self._equations[each].operands[1], element))
        header = self._equations[counter].primitive
        assert isinstance(header, p.Counter)
        step = self._loop_registers[counter] = self._emit(header, (), DType.I32)
        for slot, (each, start) in enumerate(zip(carried, starts, strict=True)):
            dtype = self._equations[each].type.dtype
            self._loop_registers[each] = self._emit(p.Carried(slot), (step, start), dtype)
        ends = []
        for operand in equation.operands:
            ends.append((yield operand, self._element_of(operand, equation, element)))
        return tuple(ends)


def _product(left: Index, right: Index) -> Index | None:
    if left.terms and right.terms:
        return None
    return left * right.offset if left.terms else right * left.offset


def _divides(dividend: Index, divisor: Index) -> bool:
    return dividend.lowest >= 0 and not divisor.terms and divisor.offset > 0


_INDEX_RULES: dict[object, Callable[[Index, Index], Index | None]] = {
    Pointwise.ADD: lambda left, right: left + right,
    Pointwise.SUBTRACT: lambda left, right: left + right * -1,
    Pointwise.MULTIPLY: _product,
    Pointwise.DIVIDE: lambda left, right: left // right.offset if _divides(left, right) else None,
    Pointwise.REMAINDER: lambda left, right: left % right.offset if _divides(left, right) else None,
}
