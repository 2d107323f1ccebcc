"""A kernel: what happens to one element, and the order in which elements are combined.

It says nothing of threads or vector lanes. Those are the renderers' to choose.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias, final

from attrs import evolve, frozen

from effects.graph import DType
from effects.graph import primitives as p
from effects.graph.value import constant
from interpreters.compiler.index import Axis, Computed, Index


@final
@frozen
class Load:
    buffer: int
    index: Index


@final
@frozen
class Position:
    """An index as a number."""

    index: Index


@final
@frozen
class Combined:
    """What the kernel's fold or product has made for this element."""

    copy: int = 0
    """Which element, where several are finished at once."""


@final
@frozen
class RowFold:
    """In a `Rowwise` kernel, the operand's fold along the inner axis, which is free of order."""

    fold: p.Pointwise


Operation: TypeAlias = (
    Load
    | Position
    | Combined
    | RowFold
    | p.Constant
    | p.Pointwise
    | p.Convert
    | p.Bitcast
    | p.Counter
    | p.Carried
    | p.Loop
)


@final
@frozen(cache_hash=True)
class Instruction:
    """Its position in the kernel is its register."""

    operation: Operation
    operands: tuple[int, ...]
    dtype: DType


@final
@frozen
class Store:
    buffer: int
    index: Index
    register: int


@final
@frozen
class Independent:
    """Every point of the kernel's axes stands alone."""


@final
@frozen
class Folded:
    """`term` is folded along `inner`, in the contract's tree. The axes are rows and blocks."""

    fold: p.Pointwise
    inner: Axis
    term: int

    @property
    def tree_width(self) -> int:
        """The tree's lanes that get a term, rounded up to a power of two."""
        return min(p.REDUCE_LANES, 1 << (self.inner.extent - 1).bit_length())


@final
@frozen
class Running:
    """`term` is folded along `inner` in order, and the stores happen at each step."""

    fold: p.Pointwise
    inner: Axis
    term: int


@final
@frozen
class Swept:
    """The kernel reads and rewrites its output at each step of `inner`, in order."""

    inner: Axis
    row: Computed
    """The row that a step rewrites. Steps on different rows do not depend on each other."""
    in_range: int
    """The register that says whether a step changes its row."""
    increment: int | None
    """If set, the store adds this integer, so the order does not matter."""


@final
@frozen
class Scales:
    """An exact product's: `left` and `right` are the registers of the scales along `chunks`."""

    chunk: int
    chunks: Axis
    left: int
    right: int


@final
@frozen
class Multiplied:
    """`left` times `right`, summed along `inner`. The axes are batch, row and column."""

    inner: Axis
    left: int
    right: int
    used_rows: int | None = None
    """The register of a row number, from which on the stores do not depend on the product."""
    scales: Scales | None = None
    """If set, `left` and `right` are float16 integers, and the sums of a chunk are exact."""


@final
@frozen
class Side:
    """The queries or the keys in a sweep of attention."""

    matrices: tuple[tuple[int, int], ...]
    """For the rows that are scored, and the values or gradients: the register that loads a row's
    first element, and the width. Keys and values may lie in pages, which hold whole blocks.
    """
    numbers: tuple[int, ...]
    """The registers of those rows' scales, and of a query's further statistics."""


@final
@frozen
class Attending:
    """`ExactAttention`. Its axes are the batch, the result's rows, and its columns.

    `own` is the side that those rows belong to, and `other` lies along `inner`.
    """

    inner: Axis
    primitive: p.ExactAttention
    own: Side
    other: Side
    extras: tuple[int | None, ...]
    """The registers of what is visible, the bias and the dropout, if they change anything."""


@final
@frozen
class Phased:
    """For each point of the one axis, these kernels run in turn.

    They number their buffers as the whole kernel does, and after those come the private ones.
    """

    phases: tuple[Kernel, ...]
    private_bytes: tuple[int, ...]


@final
@frozen
class Alongside:
    """No member depends on another, so they may take turns in any way. The kernel has no axes.

    They number their buffers as the whole kernel does.
    """

    members: tuple[Kernel, ...]


@final
@frozen
class Rowwise:
    """Each point of the axes is a row along `inner`. Its instructions may fold it, and go on."""

    inner: Axis


Order: TypeAlias = (
    Independent | Folded | Running | Swept | Multiplied | Attending | Phased | Alongside | Rowwise
)
Access: TypeAlias = Load | Store
Source: TypeAlias = Axis | int
"""What a register can change with: an axis, or the register of a loop's counter."""


@final
@frozen(cache_hash=True)
class Kernel:
    axes: tuple[Axis, ...]
    order: Order
    buffers: tuple[DType, ...]
    instructions: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    outer: tuple[Axis, ...] = ()
    """In a phase, the axis of the kernel around it."""

    @cached_property
    def parts(self) -> tuple[Kernel, ...]:
        """The kernels that hold its instructions: as a rule, itself alone."""
        if isinstance(self.order, Alongside):
            return tuple(part for member in self.order.members for part in member.parts)
        return self.order.phases if isinstance(self.order, Phased) else (self,)

    @cached_property
    def written(self) -> frozenset[int]:
        written = (store.buffer for part in self.parts for store in part.stores)
        return frozenset(buffer for buffer in written if buffer < len(self.buffers))

    @property
    def has_exact_sums(self) -> bool:
        """Whether matrix units may compute it."""
        order = self.order
        return isinstance(order, Attending) or bool(isinstance(order, Multiplied) and order.scales)

    @cached_property
    def has_loop(self) -> bool:
        return any(isinstance(each.operation, p.Loop) for each in self.instructions)

    @cached_property
    def sources(self) -> list[frozenset[Source]]:
        sources: list[frozenset[Source]] = []
        for register, instruction in enumerate(self.instructions):
            own = frozenset[Source]().union(*(sources[each] for each in instruction.operands))
            match instruction.operation:
                case Load(buffer=buffer, index=index) if (
                    isinstance(self.order, Swept) and buffer in self.written
                ):
                    own |= {self.order.inner, *_axes_of(index)}
                case Load(index=index) | Position(index=index):
                    own |= _axes_of(index)
                case Combined():
                    own = frozenset(self.axes)
                    own |= {self.order.inner} if isinstance(self.order, Running) else set()
                case RowFold() if isinstance(self.order, Rowwise):
                    own -= {self.order.inner}
                case p.Counter():
                    own = frozenset({register})
                case p.Carried():
                    # Each element has its own, even if all start from the same value.
                    own |= set(self.axes)
                case p.Loop():
                    own -= {instruction.operands[0]}
            sources.append(own)
        return sources

    @cached_property
    def stored_registers(self) -> list[int]:
        """The registers that the stores read, for values and for positions."""
        return [r for store in self.stores for r in (store.register, *registers_in(store.index))]

    @cached_property
    def row_folds(self) -> list[int]:
        """The registers of those that the stores need."""
        needed = self.needed_for(self.stored_registers)
        return [r for r in needed if isinstance(self.instructions[r].operation, RowFold)]

    def needed_for(self, registers: Iterable[int]) -> list[int]:
        """`registers` and all that they are computed from, in order."""
        needed: set[int] = set()
        pending = list(registers)
        while pending:
            register = pending.pop()
            if register not in needed:
                needed.add(register)
                pending += self.instructions[register].operands
        return sorted(needed)

    def loads_for(self, registers: Iterable[int]) -> list[Load]:
        operations = (self.instructions[each].operation for each in self.needed_for(registers))
        return [each for each in operations if isinstance(each, Load)]

    def indices(self) -> list[Index]:
        operations = (instruction.operation for instruction in self.instructions)
        read = [each.index for each in operations if isinstance(each, Load | Position)]
        return read + [store.index for store in self.stores]

    def accesses(self) -> list[Access]:
        loads = (each.operation for each in self.instructions if isinstance(each.operation, Load))
        return [*loads, *self.stores]

    def with_accesses(self, change: Callable[[Any], Any]) -> Kernel:
        """`change` maps a `Load` to a `Load`, and a `Store` to a `Store`."""
        instructions = (
            evolve(each, operation=change(each.operation))
            if isinstance(each.operation, Load)
            else each
            for each in self.instructions
        )
        return evolve(
            self, instructions=tuple(instructions), stores=tuple(map(change, self.stores))
        )

    def with_axes(self, axes: tuple[Axis, ...], replacements: Mapping[Axis, Index]) -> Kernel:
        def placed(instruction: Instruction) -> Instruction:
            operation = instruction.operation
            if not isinstance(operation, Load | Position):
                return instruction
            index = operation.index.substituted(replacements)
            return evolve(instruction, operation=evolve(operation, index=index))

        stores = (evolve(s, index=s.index.substituted(replacements)) for s in self.stores)
        instructions = tuple(map(placed, self.instructions))
        return evolve(self, axes=axes, instructions=instructions, stores=tuple(stores))


def registers_in(index: Index) -> tuple[int, ...]:
    return tuple(sorted(leaf.register for leaf in index.leaves if isinstance(leaf, Computed)))


def moved(
    instruction: Instruction, axes: Mapping[Axis, Index], numbers: Mapping[int, int]
) -> Instruction:
    """Its copy at other positions, in a kernel where registers have the new `numbers`."""
    operation = instruction.operation
    if not isinstance(operation, Load | Position):
        return evolve(instruction, operands=tuple(numbers[each] for each in instruction.operands))
    index = moved_index(operation.index, axes, numbers)
    return Instruction(evolve(operation, index=index), registers_in(index), instruction.dtype)


def moved_index(index: Index, axes: Mapping[Axis, Index], numbers: Mapping[int, int]) -> Index:
    renumbered: dict[Axis | Computed, Index] = {
        leaf: Index.of(Computed(numbers[leaf.register], leaf.extent))
        for leaf in index.leaves
        if isinstance(leaf, Computed)
    }
    return index.substituted(renumbered | dict(axes.items()))


def _axes_of(index: Index) -> set[Source]:
    return {leaf for leaf in index.leaves if isinstance(leaf, Axis)}


def identity_bits(fold: p.Pointwise, dtype: DType) -> int:
    number = constant(p.identity(fold, dtype), dtype).primitive
    assert isinstance(number, p.Constant)
    return number.bits
