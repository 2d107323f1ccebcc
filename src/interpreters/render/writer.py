"""Write a kernel's instructions as C++ statements, each in the outermost scope that can hold it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from effects.graph import DType
from effects.graph import primitives as p
from effects.graph.primitives import Pointwise
from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Clamped, Computed, Index, Quotient, Remainder

_FLOAT_OPERATORS = {
    Pointwise.ADD: "+",
    Pointwise.SUBTRACT: "-",
    Pointwise.MULTIPLY: "*",
    Pointwise.DIVIDE: "/",
}
COMPARISONS = {Pointwise.LESS: "<", Pointwise.LESS_EQUAL: "<=", Pointwise.EQUAL: "=="}


def c_type(dtype: DType) -> str:
    """16-bit floats are only ever moved, so they travel as their bits."""
    return "bool" if dtype is DType.BOOL else "u16" if dtype.is_half else dtype.name.lower()


def memory_type(dtype: DType) -> str:
    return "u8" if dtype is DType.BOOL else c_type(dtype)


def literal(number: p.Constant) -> str:
    if number.dtype is DType.BOOL:
        return "true" if number.bits else "false"
    bits = f"{c_type(number.dtype.unsigned)}({number.bits:#x}ull)"
    return f"one::bitcast<{c_type(number.dtype)}>({bits})"


def identity_literal(fold: Pointwise, dtype: DType) -> str:
    return literal(p.Constant(dtype, k.identity_bits(fold, dtype)))


def function_name(operation: Pointwise) -> str:
    return f"op_{operation.value}"


def template(name: str, *arguments: object) -> str:
    return f"{name}<{', '.join(map(str, arguments))}>"


def index_text(index: Index, names: Mapping[Axis | Computed, str]) -> str:
    terms = []
    for atom, factor in index.terms:
        match atom:
            case Quotient(of=inner, by=by):
                text = f"quotient({index_text(inner, names)}, {by})"
            case Remainder(of=inner, by=by):
                text = f"modulo({index_text(inner, names)}, {by})"
            case Clamped(of=inner, extent=extent):
                text = f"clamped({index_text(inner, names)}, {extent})"
            case _:
                text = names[atom]
        terms.append(text if factor == 1 else f"{text} * {factor}")
    return " + ".join([*terms, str(index.offset)] if index.offset or not terms else terms)


class Writer:
    """Scalar code. With `lane` set, what depends on that axis is written `copies` times over.

    The enclosing code declares each axis under its name, and copy c of the lane as `NAME_c`.
    """

    namespace = "one"

    def __init__(self, kernel: k.Kernel, lane: Axis | None = None, copies: int = 1) -> None:
        self.kernel = kernel
        self.lane = lane
        self.copies = copies
        self._lines: list[str] = []
        self._depth = 0
        self._open: frozenset[k.Source] = frozenset(kernel.outer)
        self._visible: set[int] = set()

    def text(self) -> str:
        return "\n".join(self._lines)

    def line(self, text: str) -> None:
        self._lines += ["  " * self._depth + line for line in text.split("\n")]

    @contextmanager
    def scope(self, header: str, *opened: k.Source, closing: str = "}") -> Iterator[None]:
        """A braced block in which `opened` are known as well."""
        outer = self._open, set(self._visible)
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        self.know(*opened)
        yield
        self._depth -= 1
        self.line(closing)
        self._open, self._visible = outer

    def know(self, *opened: k.Source) -> None:
        self._open |= set(opened)

    def compute(self, registers: Iterable[int]) -> None:
        """Write as much of what `registers` need as the open axes allow."""
        for register in self.kernel.needed_for(registers):
            if register not in self._visible and self.kernel.sources[register] <= self._open:
                self._write(register)

    def define(self, register: int, text: str) -> None:
        """Give a register a value that the enclosing code has worked out."""
        if register not in self._visible:
            self.line(f"const auto {self.name(register)} = {text};")
            self._visible.add(register)

    def store(self, guard: str = "", stores: Sequence[k.Store] | None = None) -> None:
        """`guard` is a statement prefix, in which `{copy}` stands for the copy's number."""
        self.compute(self.kernel.stored_registers)
        for copy in range(self.copies):
            for store in self.kernel.stores if stores is None else stores:
                self.line(guard.format(copy=copy) + self._stored(store, copy))

    def in_order(self, order: k.Running | k.Swept) -> None:
        """Step along the inner axis, storing at each step."""
        terms = [order.term] if isinstance(order, k.Running) else []
        self.compute([*terms, *self.kernel.stored_registers])
        if isinstance(order, k.Running):
            start = identity_literal(order.fold, self.kernel.instructions[order.term].dtype)
            self.line(f"auto combined = {self._spread(start)};")
        with self.scope(f"for (idx k = 0; k < {order.inner.extent}; ++k)", order.inner):
            if isinstance(order, k.Running):
                self.compute(terms)
                fold = f"{self.namespace}::{function_name(order.fold)}"
                self.line(f"combined = {fold}(combined, {self.operand(order.term)});")
            self.store()

    def varies(self, register: int) -> bool:
        return self.lane in self.kernel.sources[register]

    def name(self, register: int, copy: int = 0) -> str:
        return f"r{register}_{copy}" if self.varies(register) else f"r{register}"

    def names(self, index: Index, copy: int = 0) -> dict[Axis | Computed, str]:
        return {
            leaf: f"idx({self.name(leaf.register, copy)})"
            if isinstance(leaf, Computed)
            else leaf.name + f"_{copy}" * (leaf == self.lane)
            for leaf in index.leaves
        }

    def index(self, index: Index, copy: int = 0) -> str:
        return index_text(index, self.names(index, copy))

    def operand(self, register: int, copy: int = 0) -> str:
        """A register in the form that an instruction which varies with the lane takes."""
        name = self.name(register, copy)
        return name if self.varies(register) else self._spread(name)

    def _spread(self, scalar: str) -> str:
        return scalar

    def _write(self, register: int) -> None:
        instruction = self.kernel.instructions[register]
        if isinstance(instruction.operation, p.Loop):
            self._loop(instruction.operands)
        for copy in range(self.copies if self.varies(register) else 1):
            text = self._expression(register, copy)
            self.line(f"const auto {self.name(register, copy)} = {text};")
        self._visible.add(register)

    def _expression(self, register: int, copy: int) -> str:
        instruction = self.kernel.instructions[register]
        operation, dtype = instruction.operation, instruction.dtype
        match operation:
            case p.Constant():
                return literal(operation)
            case k.Load(buffer=buffer, index=index):
                return f"p{buffer}[{self.index(index, copy)}]" + " != 0" * (dtype is DType.BOOL)
            case k.Position(index=index):
                return f"{c_type(dtype)}({self.index(index, copy)})"
            case k.Combined():
                return "combined"
            case p.Loop(slot=slot):
                return self.name(instruction.operands[2 + slot], copy)
        return self._applied(instruction, "one", [self.name(r, copy) for r in instruction.operands])

    @staticmethod
    def _applied(instruction: k.Instruction, namespace: str, operands: Sequence[str]) -> str:
        operation, dtype = instruction.operation, instruction.dtype
        if operation == p.Convert(DType.F16):
            return f"{namespace}::narrowed({operands[0]})"
        if isinstance(operation, p.Convert | p.Bitcast):
            function = f"{type(operation).__name__.lower()}<{c_type(dtype)}>"
            return f"{namespace}::{function}({operands[0]})"
        assert isinstance(operation, Pointwise), operation
        symbol = (_FLOAT_OPERATORS if dtype.is_float else COMPARISONS).get(operation)
        if symbol is not None:
            return f" {symbol} ".join(operands)
        return f"{namespace}::{function_name(operation)}({', '.join(operands)})"

    def _stored(self, store: k.Store, copy: int) -> str:
        value = self.name(store.register, copy)
        return f"p{store.buffer}[{self.index(store.index, copy)}] = {value};"

    def _loop(self, operands: Sequence[int]) -> None:
        counter, condition, *rest = operands
        if counter in self._visible:
            return
        carried, following = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        instructions = self.kernel.instructions
        header = instructions[counter].operation
        assert isinstance(header, p.Counter)
        copies = range(self.copies)
        for copy in copies:
            for each in carried:
                start = self._carried_form(instructions[each].operands[1], copy)
                self.line(f"auto {self.name(each, copy)} = {start};")
        self._visible.update([counter, *carried])
        stops = instructions[condition].operation != p.Constant(DType.BOOL, 1)
        if stops:
            self._before_loop(counter, condition)
        step = self.name(counter)
        with self.scope(f"for (i32 {step} = 0; {step} < {header.limit}; ++{step})", counter):
            if stops:
                self.compute([condition])
                self._leave_loop(counter, condition)
            self.compute(following)
            # All the next values are taken before any is assigned, since they may trade places.
            pairs = [
                (c, f, copy) for copy in copies for c, f in zip(carried, following, strict=True)
            ]
            for each, new, copy in pairs:
                value = self._carried_form(new, copy)
                if stops:
                    value = self._unless_stopped(counter, condition, value, each, copy)
                self.line(f"const auto next_{self.name(each, copy)} = {value};")
            for each, _, copy in pairs:
                self.line(f"{self.name(each, copy)} = next_{self.name(each, copy)};")

    def _carried_form(self, register: int, copy: int) -> str:
        return self.operand(register, copy)

    def _before_loop(self, counter: int, condition: int) -> None:
        assert self.copies == 1, "scalar copies cannot leave a loop apart"

    def _leave_loop(self, counter: int, condition: int) -> None:
        self.line(f"if (!{self.name(condition)}) break;")

    def _unless_stopped(self, counter: int, condition: int, new: str, old: int, copy: int) -> str:
        return new


def scalar_function(kernel: k.Kernel, register: int, *axes: Axis) -> str:
    """A C++ function that gives one register at a point of `axes`."""
    writer = Writer(kernel)
    with writer.scope(f"[&]({', '.join(f'idx {axis.name}' for axis in axes)})", *axes):
        writer.compute([register])
        writer.line(f"return {writer.name(register)};")
    return writer.text()


def scale_functions(kernel: k.Kernel, scales: k.Scales) -> str:
    """An exact product's two, of the batch, the row or column, and the chunk."""
    batch, row, column = kernel.axes
    sides = (scales.left, row), (scales.right, column)
    return ",\n".join(scalar_function(kernel, r, batch, axis, scales.chunks) for r, axis in sides)
