"""A kernel as launches of the general kernels, which hand results on through a workspace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

from effects.graph import DType
from effects.graph import primitives as p
from effects.graph.primitives import Pointwise
from interpreters.bytecode.programs import program_of
from interpreters.bytecode.routines import (
    Assembler,
    Function,
    NoBytecode,
    Register,
    Routine,
    Step,
    held_as,
)
from interpreters.bytecode.walks import linear_part, reading_cost, straightened
from interpreters.compiler import kernel as k
from interpreters.compiler.index import INT32_REACH, Axis, Index, flattened, point_count
from interpreters.gpu import assembly as a
from interpreters.gpu.assembly import Pass, Trees
from interpreters.gpu.general_kernels import MOST_BUFFERS, TILE
from interpreters.gpu.vendors import ROCM
from interpreters.render.gpu_body import THREADS
from interpreters.runtime.memory import aligned

MOST_WORKSPACE_BYTES = 1 << 30
_FEW_TILES = 128
"""A product with fewer would leave processors idle, so its chunks are computed side by side."""
_SCATTERING_THREADS = 1 << 16
_IN_ORDER = 0, 1, 1, 1
"""The walk on which each point's place is its number."""


@final
class Passes:
    """Raises `NoBytecode` for a kernel that needs code of its own."""

    def __init__(self, kernel: k.Kernel) -> None:
        self._kernel = kernel
        self.launches: list[Pass] = []
        self.pieces: list[int] = []
        """The offsets in the workspace of the buffers that follow the kernel's own."""
        self.workspace_bytes = 0
        self.operations = self.multiply_adds = self.serial_steps = 0.0
        """Rough counts: for all points, and the steps that one thread takes in turn."""
        match order := kernel.order:
            case k.Independent():
                self._each(point_count(kernel.axes), Assembler(kernel, kernel.axes).storing())
            case k.Running():
                self._scan(order)
            case k.Folded():
                self._fold(order)
            case k.Swept():
                self._scatter(order)
            case k.Multiplied():
                self._product(order)
            case _:
                raise NoBytecode
        buffers = len(kernel.buffers) + len(self.pieces)
        if buffers > MOST_BUFFERS or self.workspace_bytes > MOST_WORKSPACE_BYTES:
            raise NoBytecode
        if any(each.blocks * each.threads > ROCM.most_threads for each in self.launches):
            raise NoBytecode

    def _piece(self, count: int, dtype: DType) -> int:
        self.pieces.append(self.workspace_bytes)
        self.workspace_bytes += aligned(count * dtype.size)
        return len(self._kernel.buffers) + len(self.pieces) - 1

    def _each(self, points: int, routine: Routine, body: Sequence[Step] | None = None) -> None:
        self.launches.append(a.assembled(routine.prologue, body or routine.body, Trees(points)))
        self.operations += points * (routine.operations + 1)
        self.serial_steps += routine.operations

    def _scan(self, order: k.Running) -> None:
        (row,), length = self._kernel.axes, order.inner.extent
        routine = Assembler(self._kernel, (row, order.inner)).scanning(order)
        body = list(routine.body)
        at = next(n for n, step in enumerate(body) if step.function.name.startswith("scan_"))
        (_, dtype), running, (term, identity, _), _ = body[at]
        assert running is not None
        body[at] = Step(Function(order.fold.value, dtype), running, (running, term))
        starts = 1, 0, 1, row.extent, length, length, 1, 1, 0
        steps = [_copy(running, identity), *_over_terms(body, starts, length)]
        self._over_trees(routine.prologue, steps, Trees(row.extent), length, routine.operations)

    def _fold(self, order: k.Folded) -> None:
        program, length = program_of(self._kernel), order.inner.extent
        lanes = order.tree_width
        (row, block), (term, finish) = self._kernel.axes, program.routines
        trees = Trees(row.extent * block.extent, lanes, "columns" in program.driver.name)
        self._folded(order.fold, term, finish, trees, row.extent, length, p.REDUCE_BLOCK)

    def _folded(
        self,
        fold: Pointwise,
        term: Routine,
        finish: Routine,
        trees: Trees,
        rows: int,
        length: int,
        span: int,
    ) -> None:
        """Each lane of a tree folds its share of `span` terms in turn, and the lanes are halved."""
        assert term.result is not None
        value, dtype = term.result, self._combined_type()
        total, function = finish.given or Register(dtype, False), Function(fold.value, dtype)
        identity, bits = Register(dtype, True), k.identity_bits(fold, dtype)
        prologue = [Step(Function("constant", dtype), identity, (), (bits,))]
        body = list(term.body)
        if length % (span if length > span else trees.lanes):
            has_term, value = Register(DType.I32, False), Register(dtype, False)
            choices = has_term, term.result, identity
            body += Step(a.HAS_TERM, has_term), Step(_moving("select", dtype), value, choices)
        body.append(Step(function, total, (total, value)))

        row, block = Axis("i", rows), Axis("j", -(-length // span))
        axes, pitch = ((block, row), rows) if trees.by_columns else ((row, block), 1)
        skipped = Index.of(block) * span
        first = skipped * pitch + Index.of(row) * (1 if trees.by_columns else length)
        walks = (n for x in (first, skipped * -1 + length) for n in linear_part(x, axes).numbers)
        rounds = -(-min(length, span) // trees.lanes)
        steps = [_copy(total, identity), *_over_terms(body, (pitch, *walks), rounds)]
        for level in reversed(range(trees.lanes.bit_length() - 1)):
            other = Register(dtype, False)
            steps.append(Step(_moving("exchange", dtype), other, (total,), (1 << level,)))
            steps.append(Step(function, total, (total, other)))
        steps += Step(a.GO_TO_RESULTS, None), *finish.body
        prologue += *term.prologue, *finish.prologue
        self._over_trees(prologue, steps, trees, rounds, term.operations + 2)
        self.operations += trees.total * trees.lanes * (finish.operations + 10)

    def _over_trees(
        self, prologue: Sequence[Step], body: Sequence[Step], trees: Trees, rounds: int, each: float
    ) -> None:
        if (terms := trees.total * trees.lanes * rounds) >= INT32_REACH:
            raise NoBytecode
        self.launches.append(a.assembled(prologue, body, trees))
        self.operations += terms * each
        self.serial_steps += rounds * each

    def _combined_type(self) -> DType:
        instructions = self._kernel.instructions
        return next(each.dtype for each in instructions if isinstance(each.operation, k.Combined))

    def _scatter(self, order: k.Swept) -> None:
        """Unless integers are added, the updates and their places are worked out first."""
        (batch, column), (store,) = self._kernel.axes, self._kernel.stores
        axes = batch, order.inner, column
        routine, points = Assembler(self._kernel, axes).sweeping(), point_count(axes)
        if order.increment is not None:
            self._each(points, routine)
            return
        if store.index.highest >= INT32_REACH:
            raise NoBytecode
        *body, (function, _, (update, at, wanted), _) = routine.body
        dropped, place = Register(DType.I32, True), Register(DType.I32, False)
        minus_one = Step(Function("constant", DType.U32), dropped, (), (-1,))
        pieces = self._piece(points, DType.I32), self._piece(points, function.dtype)
        body.append(Step(_moving("select", DType.I32), place, (wanted, at, dropped)))
        body += _stored(place, pieces[0], DType.I32), _stored(update, pieces[1], function.dtype)
        prologue = [*routine.prologue, minus_one]
        self._each(points, Routine(prologue, body, None, None, routine.operations))

        lanes = batch.extent * column.extent
        wanted_owners = min(_SCATTERING_THREADS // lanes, order.row.extent, order.inner.extent)
        owner_bits = max(wanted_owners.bit_length() - 1, 0)
        words = [lanes << owner_bits, order.inner.extent, column.extent, owner_bits]
        words += store.buffer, *pieces, 0, *a.divisor(column.extent), 0, 0
        self.launches.append(Pass(function, -(-words[0] // THREADS), THREADS, 0, a.packed(words)))
        self.operations += points << owner_bits
        self.serial_steps += order.inner.extent

    def _product(self, order: k.Multiplied) -> None:
        """Rows that are not used are computed too, and the last pass ignores them."""
        kernel, scales, inner = self._kernel, order.scales, order.inner
        (batch, row, column), count, dtype = (
            kernel.axes,
            point_count(kernel.axes),
            self._combined_type(),
        )
        operands = [(order.left, row, inner), (order.right, column, inner)]
        if scales:
            operands += (scales.left, row, scales.chunks), (scales.right, column, scales.chunks)
        words = [0] * 4 * (3 + len(operands))
        for number, (register, outer, along) in enumerate(operands, 3):
            words[4 * number : 4 * number + 4] = self._operand(register, outer, along, words)

        down, across = (Axis(each.name, -(-each.extent // TILE)) for each in (row, column))
        chunk = scales.chunk if scales else p.PRODUCT_CHUNK
        chunks, tiles = -(-inner.extent // chunk), batch.extent * down.extent * across.extent
        fits = 2 * chunks * count * dtype.size <= MOST_WORKSPACE_BYTES
        part = Axis("part", chunks if tiles < _FEW_TILES and fits and not scales else 1)
        if max(count * part.extent, inner.extent) >= INT32_REACH:
            raise NoBytecode
        (store, *others), whole = kernel.stores, flattened(kernel.axes)
        is_bare = isinstance(kernel.instructions[store.register].operation, k.Combined)
        is_final = is_bare and not others and store.index == whole and part.extent == 1
        result = store.buffer if is_final else self._piece(count * part.extent, dtype)
        grid = part, batch, down, across
        for number, (axis, factor) in enumerate(zip(grid, (1, 1, TILE, TILE), strict=True), 4):
            words[number] = a.with_walk(words, linear_part(Index.of(axis) * factor, grid).numbers)
        words[:4] = row.extent, column.extent, inner.extent, chunk
        words[8:11] = result, batch.extent, chunk if part.extent > 1 else inner.extent
        function = Function("product", kernel.instructions[order.left].dtype)
        self.launches.append(Pass(function, point_count(grid), THREADS, 0, a.packed(words)))
        self.multiply_adds += tiles * TILE * TILE * inner.extent
        if is_final:
            return

        finish = Assembler(kernel, kernel.axes).storing()
        loaded = finish.given if finish.given and part.extent == 1 else Register(dtype, False)
        load = Step(_moving("load", dtype), loaded, (), (result, *_IN_ORDER))
        if part.extent == 1:
            self._each(count, finish, [load, *finish.body])
        else:
            term, trees = Routine([], [load], None, loaded, 1), Trees(count, by_columns=True)
            self._folded(Pointwise.ADD, term, finish, trees, count, chunks, chunks)

    def _operand(self, register: int, outer: Axis, inner: Axis, words: list[int]) -> Sequence[int]:
        """What `Strided` takes. Unless the operand lies in memory so, it is first written out."""
        kernel, batch = self._kernel, self._kernel.axes[0]
        load, dtype = kernel.instructions[register].operation, kernel.instructions[register].dtype
        is_strided = False
        if isinstance(load, k.Load):
            buffer, (index, axes) = load.buffer, straightened(load.index, (batch, outer, inner))
            is_strided = axes[-1] == inner and index.is_linear
        if not is_strided:
            loads, axes = kernel.loads_for([register]), (batch, outer, inner)
            best = min(axes, (batch, inner, outer), key=lambda each: reading_cost(loads, each))
            own = [axis for axis in best if axis in kernel.sources[register]]
            routine = Assembler(kernel, own).giving(register)
            assert routine.result is not None
            buffer, index = self._piece(point_count(own), dtype), flattened(own)
            stored = _stored(routine.result, buffer, held_as(dtype))
            self._each(point_count(own), routine, [*routine.body, stored])
        if index.highest >= INT32_REACH:
            raise NoBytecode
        stride, walk = dict(index.terms).get(inner, 0), linear_part(index, axes[:-1])
        is_along = inner.extent > 1 and (outer.extent == 1 or abs(stride) < abs(walk.levels[0][1]))
        return buffer, stride, a.with_walk(words, walk.numbers), is_along


def _moving(name: str, dtype: DType) -> Function:
    return Function(name, dtype.unsigned)


def _copy(to: Register, source: Register) -> Step:
    return Step(_moving("copy", to.dtype), to, (source,))


def _stored(value: Register, buffer: int, dtype: DType) -> Step:
    return Step(_moving("store", dtype), None, (value,), (buffer, *_IN_ORDER))


def _over_terms(body: Sequence[Step], starts: tuple[int, ...], rounds: int) -> list[Step]:
    """`starts` has the distance between a tree's terms, and the two walks of `go_to_terms`."""
    again = Step(a.NEXT_TERMS, None, (), (-len(body), rounds, starts[0]))
    return [Step(a.GO_TO_TERMS, None, (), starts), *body, again]
