"""Gather the stored values into kernels, and put the kernels in order."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import final

from attrs import Factory, define, frozen

from effects.graph import Equation
from effects.graph import primitives as p
from effects.graph.traversal import depth_first
from interpreters.compiler.dataflow import COMBINING, GIVEN, Dataflow, operands_in_step

_SMALL = 4096
"""Below this many elements a launch costs more than the work, so unrelated work is merged too."""
_SMALL_IF_REPEATED = 1 << 17
"""The same in a loop's body, whose launches are many and wait for each other."""
_MOST_BUFFERS = 48
_MOST_OPERATIONS = 1500
_MOST_AFTER_MATRIX_UNITS = 32
"""The few threads that drive matrix units are slow at other work. More goes to the next kernel."""


@final
@frozen
class Write:
    """Store `value`, or only its operand number `part`: a joined piece, or a scatter's base."""

    value: int
    part: int | None = None


@final
@define(eq=False)
class Group:
    """What one kernel does. `reads` tells, for each stored value, if it is read only in step."""

    count: int
    head: int | None
    writes: list[Write] = Factory(list)
    reads: dict[int, bool] = Factory(dict)
    operations: int = 0

    def absorb(self, other: Group) -> None:
        self.writes += other.writes
        self.operations += other.operations
        for value, in_step in other.reads.items():
            self.reads[value] = self.reads.get(value, True) and in_step


def fuse(flow: Dataflow, overwrites: dict[int, int], *, repeats: bool) -> list[Group]:
    """`overwrites` maps an output to the input whose memory it should take, if it can."""
    schedule = _Schedule(flow.equations, overwrites, _SMALL_IF_REPEATED if repeats else _SMALL)
    for stage in _order(flow, overwrites):
        schedule.seal()
        for position in stage:
            for group in _own_groups(flow, position):
                schedule.add(group)
    return schedule.groups


def _order(flow: Dataflow, overwrites: dict[int, int]) -> list[list[int]]:
    """Small early values, then each output from the shallowest; and apart, the state's updates.

    That frees a backward pass's memory layer by layer, and lets an update follow its last reader.
    """
    equations, depths = flow.equations, flow.depths
    early = [
        at for at in sorted(flow.stored) if not depths[at] and equations[at].type.count <= _SMALL
    ]
    roots = early + sorted([*_shrinking(equations), *flow.outputs.values()], key=depths.__getitem__)
    order = depth_first(
        roots, lambda at: sorted(equations[at].operands, key=depths.__getitem__)[::-1]
    )
    urgent: set[int] = set()
    must_run = {at for at in flow.outputs.values() if at not in overwrites}
    for position in reversed(order):
        is_heavy = isinstance(equations[position].primitive, (*COMBINING, p.Loop))
        if position in urgent or position in must_run or is_heavy:
            urgent.add(position)
            urgent.update(equations[position].operands)
    stored = _with_loops_together(equations, [at for at in order if at in flow.stored])
    return [[at for at in stored if at in urgent], [at for at in stored if at not in urgent]]


def _shrinking(equations: Sequence[Equation]) -> list[int]:
    """Work that should not wait until it is wanted, since its operands would stay in memory.

    These are products that are no larger than an operand, and the folds that come after the last
    product on their path: the gradients of weights and of biases.
    """
    products = {at for at, each in enumerate(equations) if isinstance(each.primitive, p.PRODUCTS)}
    after, before = set(products), set(products)
    for position, equation in enumerate(equations):
        if not after.isdisjoint(equation.operands):
            after.add(position)
    for position in reversed(range(len(equations))):
        if position in before:
            before.update(equations[position].operands)

    def shrinks(position: int) -> bool:
        equation = equations[position]
        if position in products:
            return equation.type.count <= max(equations[at].type.count for at in equation.operands)
        return isinstance(equation.primitive, p.Reduce) and position not in before

    return [position for position in sorted(after) if shrinks(position)]


def _with_loops_together(equations: Sequence[Equation], order: list[int]) -> list[int]:
    """Keep only the first result of each loop, since it brings the others with it."""
    firsts = {
        equations[at].operands[0]: at
        for at in reversed(order)
        if isinstance(equations[at].primitive, p.Loop)
    }
    kept = set(firsts.values())
    return [at for at in order if at in kept or not isinstance(equations[at].primitive, p.Loop)]


def _own_groups(flow: Dataflow, position: int) -> Iterator[Group]:
    """The kernels that would compute a stored value if nothing were merged."""
    equations = flow.equations
    equation = equations[position]
    primitive, operands = equation.primitive, equation.operands
    if isinstance(primitive, GIVEN):
        return
    if isinstance(primitive, p.Concatenate | p.Scatter):
        for part, operand in enumerate(operands[: 1 if isinstance(primitive, p.Scatter) else None]):
            group = Group(equations[operand].type.count, None, [Write(position, part)])
            yield _traced(flow, group, [(operand, True)])
    if isinstance(primitive, COMBINING):
        group = Group(equation.type.count, position, [Write(position)])
        if isinstance(primitive, p.Scatter):
            operands = (position, *operands[1:])
        yield _traced(flow, group, [(operand, False) for operand in operands])
    elif not isinstance(primitive, p.Concatenate):
        values = [position]
        if isinstance(primitive, p.Loop):
            values = flow.loop_results[operands[0]]
        group = Group(equation.type.count, None, [Write(value) for value in values])
        yield _traced(flow, group, list(operands_in_step(equations, position)))


def _traced(flow: Dataflow, group: Group, pending: list[tuple[int, bool]]) -> Group:
    """Fill in what `group` reads, by following its expressions back to stored values."""
    seen = set(pending)
    while pending:
        position, in_step = pending.pop()
        if position in flow.stored:
            group.reads[position] = group.reads.get(position, True) and in_step
            continue
        group.operations += 1
        for operand, aligned in operands_in_step(flow.equations, position):
            if (visit := (operand, in_step and aligned)) not in seen:
                seen.add(visit)
                pending.append(visit)
    return group


@final
class _Schedule:
    """Groups in running order. New work joins one only if all it needs is ready by then."""

    def __init__(
        self, equations: Sequence[Equation], overwrites: dict[int, int], small: int
    ) -> None:
        self._small = small
        self.groups: list[Group] = []
        self._equations = equations
        self._overwrites = overwrites
        self._last_writer: dict[int, int] = {}
        self._last_reader: dict[int, int] = {}
        self._by_count: dict[int, list[int]] = defaultdict(list)

    def seal(self) -> None:
        """Keep later work out of the groups so far, where it would be parted from its readers."""
        self._by_count.clear()

    def add(self, new: Group) -> None:
        number = None if new.head is not None else self._host_for(new)
        if number is None:
            number = len(self.groups)
            self.groups.append(new)
            self._by_count[new.count].append(number)
        else:
            self.groups[number].absorb(new)
        for write in new.writes:
            self._last_writer[write.value] = max(number, self._last_writer.get(write.value, -1))
        for value in new.reads:
            self._last_reader[value] = max(number, self._last_reader.get(value, -1))

    def _host_for(self, new: Group) -> int | None:
        replaced = [self._overwrites[w.value] for w in new.writes if w.value in self._overwrites]
        earliest = max(
            [self._last_writer.get(value, -1) for value in new.reads]
            + [self._last_reader.get(value, -1) for value in replaced],
            default=-1,
        )
        alike = self._by_count[new.count]
        for number in alike[bisect.bisect_left(alike, earliest) :]:
            if self._accepts(self.groups[number], new, replaced):
                return number
        return None

    def _accepts(self, host: Group, new: Group, replaced: list[int]) -> bool:
        inner = [write for write in host.writes if write.value in new.reads]
        if not all(write.part is None and new.reads[write.value] for write in inner):
            return False
        if not all(host.reads.get(value, True) for value in replaced):
            return False
        buffers = len(host.reads.keys() | new.reads.keys()) + len(host.writes) + len(new.writes)
        # Splitting a chain of intermediates would send each of them through memory.
        if not inner and (
            buffers > _MOST_BUFFERS or host.operations + new.operations > _MOST_OPERATIONS
        ):
            return False
        if buffers > 4 * _MOST_BUFFERS:
            return False
        if host.head is not None:
            loops = isinstance(self._equations[new.writes[0].value].primitive, p.Loop)
            primitive = self._equations[host.head].primitive
            stores_itself = isinstance(primitive, p.Scatter | p.ExactAttention)
            is_exact = isinstance(primitive, p.ExactProduct)
            stalls = is_exact and new.operations > _MOST_AFTER_MATRIX_UNITS
            return bool(inner) and not (loops or stores_itself or stalls)
        shares = any(in_step and host.reads.get(value) for value, in_step in new.reads.items())
        return bool(inner) or shares or new.count <= self._small
