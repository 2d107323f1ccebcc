"""A kernel's instructions as steps, each of which does one operation for a whole tile of points.

A register holds a value for each point of the tile. A uniform one, which is the same for all of
them, holds just one group's worth. A bool is an int32 of all ones or all zeros.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, final

from attrs import frozen

from effects.graph import DType
from effects.graph import primitives as p
from effects.graph.primitives import Pointwise
from interpreters.bytecode.walks import linear_part, straightened
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Clamped, Computed, Index, Quotient, Remainder


class NoBytecode(Exception):
    """The kernel has a form that only a specialised one can run."""


class Function(NamedTuple):
    """One of the device's precompiled functions."""

    name: str
    dtype: DType


@final
@frozen(eq=False)
class Register:
    dtype: DType
    is_uniform: bool


class Step(NamedTuple):
    function: Function
    result: Register | None
    operands: tuple[Register, ...] = ()
    numbers: tuple[int, ...] = ()


LEAVE, REPEAT = Function("leave", DType.I32), Function("repeat", DType.I32)
"""Their first number is a jump, in steps."""


@final
@frozen(eq=False)
class Routine:
    prologue: Sequence[Step]
    """Run once, before any tile."""
    body: Sequence[Step]
    given: Register | None
    """The driver fills it with what it has combined, before each tile."""
    result: Register | None
    operations: float
    """About how many steps a point takes, with its loops."""


_LIKELY_TURNS = 4
"""Of a loop that may stop early. Its limit is as a rule far from what it takes."""


def held_as(dtype: DType) -> DType:
    return DType.I32 if dtype is DType.BOOL else DType.U16 if dtype.is_half else dtype


@final
class Assembler:
    """Writes one routine, over the points of `axes` in row-major order."""

    def __init__(self, kernel: k.Kernel, axes: Sequence[Axis]) -> None:
        self._kernel = kernel
        self._axes = tuple(axes)
        self._prologue: list[Step] = []
        self._body: list[Step] = []
        self._open: frozenset[k.Source] = frozenset(axes)
        self._held: dict[int, Register] = {}
        self._constants: dict[tuple[DType, int], Register] = {}
        self._settled: set[Register] = set()
        """What the prologue has worked out."""
        self._given: Register | None = None
        self._turns = 1
        self._operations = 0.0

    def giving(self, register: int) -> Routine:
        result = self.value(register)
        return self._routine(self._copy(result) if result.is_uniform else result)

    def storing(self) -> Routine:
        for store in self._kernel.stores:
            self._store(store)
        return self._routine(None)

    def scanning(self, order: k.Running) -> Routine:
        term, dtype = self.value(order.term), self._kernel.instructions[order.term].dtype
        start = self.constant(dtype, k.identity_bits(order.fold, dtype))
        running, scanned = Register(dtype, True), Register(dtype, False)
        self._prologue.append(Step(Function("copy", dtype.unsigned), running, (start,)))
        function = Function(f"scan_{order.fold.value}", dtype)
        self._add(Step(function, scanned, (term, start, running), (order.inner.extent,)))
        self._given = scanned
        return self.storing()

    def sweeping(self) -> Routine:
        """A scatter. Only the last step reads the old rows, and it takes the points in order."""
        instructions, (store,) = self._kernel.instructions, self._kernel.stores
        if instructions[store.register].operation is not Pointwise.SELECT:
            raise NoBytecode
        in_range, update, old = instructions[store.register].operands
        fold, operands = instructions[update].operation, instructions[update].operands
        if operands[:1] == (old,) and isinstance(fold, Pointwise):
            self._scatter(store, self.value(operands[1]), self.value(in_range), fold)
        else:
            self._scatter(store, self._in_memory(update), self.value(in_range), None)
        return self._routine(None)

    def value(self, register: int) -> Register:
        self._compute([register])
        return self._held[register]

    def constant(self, dtype: DType, bits: int) -> Register:
        key = dtype, bits % (1 << dtype.bits)
        if key not in self._constants:
            made = self._constants[key] = Register(dtype, True)
            self._settled.add(made)
            self._prologue.append(Step(Function("constant", dtype.unsigned), made, (), key[1:]))
        return self._constants[key]

    def _routine(self, result: Register | None) -> Routine:
        return Routine(self._prologue, self._body, self._given, result, self._operations)

    def _compute(self, registers: Iterable[int]) -> None:
        """As much of what `registers` need as the open loops allow."""
        sources = self._kernel.sources
        for register in self._kernel.needed_for(r for r in registers if r not in self._held):
            if register not in self._held and sources[register] <= self._open:
                self._held[register] = self._written(self._kernel.instructions[register])

    def _written(self, instruction: k.Instruction) -> Register:
        operation, dtype = instruction.operation, held_as(instruction.dtype)
        match operation:
            case p.Constant(bits=bits):
                return self.constant(dtype, -bits if instruction.dtype is DType.BOOL else bits)
            case k.Load() if instruction.dtype is DType.BOOL:
                loaded = self._load(operation, DType.U8)
                return self._apply("less", DType.U8, dtype, self.constant(DType.U8, 0), loaded)
            case k.Load():
                return self._load(operation, dtype)
            case k.Position(index=index):
                return self._converted(self._position(index), dtype)
            case k.Combined():
                self._given = self._given or Register(dtype, False)
                return self._given
            case p.Loop(slot=slot):
                self._loop(instruction.operands)
                return self._held[instruction.operands[2 + slot]]
        operands = [self._held[each] for each in instruction.operands]
        source = held_as(self._kernel.instructions[instruction.operands[-1]].dtype)
        match operation:
            case p.Bitcast():
                return operands[0]
            case p.Convert():
                return self._apply(f"to_{instruction.dtype}", source, dtype, *operands)
            case Pointwise.SELECT:
                return self._apply("select", source.unsigned, dtype, *operands)
            case Pointwise():
                return self._apply(operation.value, source, dtype, *operands)
        raise NoBytecode

    def _add(self, step: Step) -> None:
        self._body.append(step)
        if step.result is None or not step.result.is_uniform:
            self._operations += self._turns

    def _apply(
        self,
        name: str,
        source: DType,
        dtype: DType,
        *operands: Register,
        numbers: tuple[int, ...] = (),
        moves: bool = False,
    ) -> Register:
        result = Register(dtype, not moves and all(each.is_uniform for each in operands))
        step = Step(Function(name, source), result, operands, numbers)
        if result.is_uniform and self._settled.issuperset(operands):
            self._settled.add(result)
            self._prologue.append(step)
        else:
            self._add(step)
        return result

    def _copy(self, source: Register) -> Register:
        return self._apply("copy", source.dtype.unsigned, source.dtype, source, moves=True)

    def _converted(self, x: Register, dtype: DType) -> Register:
        return x if x.dtype is dtype else self._apply(f"to_{dtype}", x.dtype, dtype, x)

    def _load(self, load: k.Load, dtype: DType) -> Register:
        index, axes = straightened(load.index, self._axes)
        if index.is_linear:
            walk = linear_part(index, axes)
            numbers = load.buffer, *walk.numbers
            return self._apply("load", dtype.unsigned, dtype, numbers=numbers, moves=walk.moves)
        at = self._position(load.index)
        return self._apply(f"gather_{at.dtype}", dtype.unsigned, dtype, at, numbers=(load.buffer,))

    def _in_memory(self, register: int) -> Register:
        value = self.value(register)
        if self._kernel.instructions[register].dtype is not DType.BOOL:
            return value
        one = self._apply("and", DType.I32, DType.I32, value, self.constant(DType.I32, 1))
        return self._converted(one, DType.U8)

    def _store(self, store: k.Store) -> None:
        # Every load comes first, since a store may overwrite what another store's value reads.
        self._compute(self._kernel.stored_registers)
        value = self._in_memory(store.register)
        index, axes = straightened(store.index, self._axes)
        if not index.is_linear:
            self._scatter(store, value, self.constant(DType.I32, -1), None)
            return
        numbers = store.buffer, *linear_part(index, axes).numbers
        value = self._copy(value) if value.is_uniform else value
        self._add(Step(Function("store", value.dtype.unsigned), None, (value,), numbers))

    def _scatter(
        self, store: k.Store, value: Register, wanted: Register, fold: Pointwise | None
    ) -> None:
        self._compute(k.registers_in(store.index))
        at = self._converted(self._position(store.index), DType.I64)
        dtype = self._kernel.buffers[store.buffer]
        function = (
            Function("scatter", value.dtype.unsigned)
            if fold is None
            else Function(f"scatter_{fold.value}", dtype)
        )
        self._add(Step(function, None, (value, at, wanted), (store.buffer,)))

    def _position(self, index: Index) -> Register:
        index, axes = straightened(index, self._axes)
        nested = (atom.of for atom in index.atoms() if not isinstance(atom, Axis | Computed))
        reach = max(max(-each.lowest, each.highest) for each in (index, *nested))
        return self._evaluated(index, axes, DType.I32 if reach < 1 << 31 else DType.I64)

    def _evaluated(self, index: Index, axes: Sequence[Axis], dtype: DType) -> Register:
        def with_number(name: str, x: Register, number: int) -> Register:
            return self._apply(name, dtype, dtype, x, self.constant(dtype, number))

        terms = []
        for atom, factor in index.terms:
            if isinstance(atom, Axis):
                continue
            if isinstance(atom, Computed):
                source = self._kernel.instructions[atom.register].dtype
                term = self._held[atom.register]
                if source is not dtype:
                    term = self._apply(f"to_{dtype}", source, dtype, term)
            else:
                term = self._evaluated(atom.of, axes, dtype)
            match atom:
                case Clamped(extent=extent):
                    highest = min(extent - 1, dtype.integer_range[1])
                    term = with_number("minimum", with_number("maximum", term, 0), highest)
                case Quotient(by=by) if by.bit_count() == 1:
                    term = with_number("shift_right", term, by.bit_length() - 1)
                case Remainder(by=by) if by.bit_count() == 1:
                    term = with_number("and", term, by - 1)
                case Quotient(by=by):
                    term = with_number("divide", term, by)
                case Remainder(by=by):
                    term = with_number("remainder", term, by)
            terms.append(term if factor == 1 else with_number("multiply", term, factor))
        walk = linear_part(index, axes)
        if walk.moves:
            terms.append(self._apply("count", dtype, dtype, numbers=walk.numbers, moves=True))
        elif walk.offset or not terms:
            terms.append(self.constant(dtype, walk.offset))
        total, *rest = sorted(terms, key=lambda term: not term.is_uniform)
        for term in rest:
            total = self._apply("add", dtype, dtype, total, term)
        return total

    def _loop(self, operands: Sequence[int]) -> None:
        counter, condition, *rest = operands
        if counter in self._held:
            return
        instructions = self._kernel.instructions
        carried, following = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        header = instructions[counter].operation
        assert isinstance(header, p.Counter)
        turn = self._held[counter] = Register(DType.I32, True)
        self._add(Step(Function("copy", DType.U32), turn, (self.constant(DType.I32, 0),)))
        for each in carried:
            self._held[each] = self._copy(self._held[instructions[each].operands[1]])
        stops = instructions[condition].operation != p.Constant(DType.BOOL, 1)
        going = self._copy(self.constant(DType.I32, -1)) if stops else None

        outside, top = (self._open, dict(self._held), self._turns), len(self._body)
        self._open |= {counter}
        self._turns *= min(header.limit, _LIKELY_TURNS) if stops else header.limit
        if going:
            self._add(Step(Function("and", DType.I32), going, (going, self.value(condition))))
            self._add(Step(LEAVE, None, (going,)))
        leave = len(self._body) - 1
        self._compute(following)
        olds = [self._held[each] for each in carried]
        # The next values may trade places.
        news = [self._copy(x) if x in olds else x for x in (self._held[f] for f in following)]
        for old, new in zip(olds, news, strict=True):
            name, chosen = ("select", (going, new, old)) if going else ("copy", (new,))
            self._add(Step(Function(name, old.dtype.unsigned), old, chosen))
        self._add(Step(REPEAT, turn, (turn,), (top - len(self._body), header.limit)))
        if going:
            self._body[leave] = self._body[leave]._replace(numbers=(len(self._body) - leave,))
        self._open, self._held, self._turns = outside
