"""One plan for a graph that holds loops: the plans of its stages, end to end.

The stages are each loop's body, with its calls repeated at each turn's addresses, and the plain
graphs between the loops. So a device runs it as any other plan.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, final

from attrs import Factory, evolve, frozen

from effects.graph import Graph, TensorType, Value
from effects.graph import primitives as p
from effects.graph.traversal import depth_first
from interpreters.compiler.arena import packed
from interpreters.compiler.footprint import Footprint
from interpreters.compiler.plan import Address, Call, Plan, Region, plan
from interpreters.loops import repetition as r
from interpreters.loops.attention import AttentionLoops, is_long_attention
from interpreters.loops.families import families
from interpreters.loops.recurrence import RecurrenceLoops, is_long_recurrence
from interpreters.runtime.engine import Location
from interpreters.runtime.memory import aligned

_EARLY = "<output>"


class Unrolled(NamedTuple):
    """The longest that are not made loops."""

    steps: int
    queries: int


GENERAL, SPECIALISED = Unrolled(12, 2048), Unrolled(64, 4096)
"""Unrolled kernels are about a tenth faster, which a graph that repeats is worth compiling for."""


@final
@frozen(eq=False)
class _Stage:
    graph: Graph
    read: Mapping[str, str] = Factory(dict)
    """The tensor that each input is, or is a row of. By default it has the input's name."""
    written: Mapping[str, str] = Factory(dict)
    """The same for the outputs. What is carried swaps its two tensors after each turn."""
    turns: range | None = None


@final
class _Blocks:
    """The tensors between the stages. They stand for blocks until they have places in scratch."""

    def __init__(self, first: int) -> None:
        self._first = first
        self._numbers: dict[str, int] = {}
        self.lifetimes: dict[int, tuple[int, int]] = {}
        self.sizes: dict[int, int] = {}

    def used(self, name: str, size: int, stage: int) -> Location:
        block = self._numbers.setdefault(name, self._first + len(self._numbers))
        self.lifetimes[block] = self.lifetimes.get(block, (stage,))[0], stage
        self.sizes.setdefault(block, size)
        return Location(block, 0)

    def bytes_at(self, stage: int) -> int:
        alive = (block for block, (first, last) in self.lifetimes.items() if first <= stage <= last)
        return sum(self.sizes[block] for block in alive)


class _Planned(NamedTuple):
    plan: Plan
    turns: range
    strides: Mapping[int, int]
    """Of the blocks that have a row for each turn."""
    twins: Mapping[int, int]
    """The block that each carried one swaps with."""

    def calls(self, starts: Mapping[Region, int], offsets: Mapping[int, int]) -> Iterator[Call]:
        def moved(at: Address, turn: int, is_swapped: bool) -> Address:
            if isinstance(at.base, Region):
                return Address(at.base, starts[at.base] + at.offset)
            if at.base not in offsets:
                return at
            start = offsets[self.twins.get(at.base, at.base) if is_swapped else at.base]
            return Address(Region.SCRATCH, start + turn * self.strides.get(at.base, 0) + at.offset)

        for taken, turn in enumerate(self.turns):
            for call in self.plan.calls:
                arguments = (moved(at, turn, taken % 2 == 1) for at in call.arguments)
                yield Call(call.kernel, tuple(arguments))


def plan_with_loops(
    graph: Graph,
    inputs: Mapping[str, Location],
    outputs: Mapping[str, Location],
    *,
    specialised: bool = True,
) -> Plan:
    if (rolled := _rolled(graph, SPECIALISED if specialised else GENERAL)) is None:
        return plan(graph, inputs, outputs, specialised=specialised)
    read_blocks = {each.block for each in inputs.values()}
    fresh = {name: at for name, at in outputs.items() if at.block not in read_blocks}
    early = {_EARLY + name: at for name, at in fresh.items()}
    stages = list(_stages(*rolled, fresh.keys()))
    blocks = _Blocks(1 + max(each.block for each in (*inputs.values(), *outputs.values())))

    def planned(number: int, stage: _Stage) -> _Planned:
        strides: dict[int, int] = {}

        def placed(
            types: Mapping[str, TensorType],
            memories: Mapping[str, str],
            outside: Mapping[str, Location],
        ) -> Iterator[tuple[str, Location]]:
            for name, each in types.items():
                memory, size = memories.get(name, name), aligned(each.size_bytes)
                if stage.turns and name.startswith((r.SLICED, r.STACKED)):
                    rows = blocks.used(memory, size * len(stage.turns), number)
                    strides[rows.block] = size
                    yield name, rows
                else:
                    yield name, outside.get(memory) or blocks.used(memory, size, number)

        own = evolve(stage.graph, contract=graph.contract)
        read = dict(placed(own.input_types, stage.read, {**inputs, **early}))
        last = outputs if stage is stages[-1] else early
        written = dict(placed(own.output_types, stage.written, last))
        carried = read.keys() & written.keys() if stage.turns else ()
        twins = {read[name].block: written[name].block for name in carried}
        twins |= {second: first for first, second in twins.items()}
        made = plan(own, read, written, specialised=specialised, repeats=bool(stage.turns))
        return _Planned(made, stage.turns or range(1), strides, twins)

    return _end_to_end([planned(*each) for each in enumerate(stages)], blocks)


def _end_to_end(stages: Sequence[_Planned], blocks: _Blocks) -> Plan:
    """A stage's own scratch memory is packed beside the blocks, under a negative number."""
    offsets, scratch_bytes = packed(
        blocks.lifetimes | {~number: (number, number) for number in range(len(stages))},
        blocks.sizes | {~number: each.plan.scratch_bytes for number, each in enumerate(stages)},
    )
    calls: list[Call] = []
    constants = bytearray()
    for number, stage in enumerate(stages):
        starts = {Region.SCRATCH: offsets[~number], Region.CONSTANTS: len(constants)}
        constants += stage.plan.constants
        calls += stage.calls(starts, offsets)

    def footprints() -> Iterator[Footprint]:
        for number, stage in enumerate(stages):
            held, own = blocks.bytes_at(number), stage.plan.footprints()
            once = [evolve(each, scratch_bytes=each.scratch_bytes + held) for each in own]
            yield from once * len(stage.turns)

    return Plan(tuple(calls), bytes(constants), scratch_bytes, footprints)


def _rolled(graph: Graph, most: Unrolled) -> tuple[list[r.Repetition], r.Tensors] | None:
    """The loops in an order in which they can run, and the outputs in terms of their results."""
    repetitions: list[r.Repetition] = []
    substitutes: dict[int, r.Substitute] = {}
    for family in families(graph):
        if is_long_recurrence(graph, family, most.steps):
            substitutes |= RecurrenceLoops(graph, family, repetitions).substitutes()
        elif is_long_attention(graph, family, most.queries):
            substitutes |= AttentionLoops(family, repetitions).substitutes()
    if not substitutes:
        return None

    def needs(at: int) -> Sequence[int]:
        return substitutes[at].needs if at in substitutes else graph.equations[at].operands

    values: dict[int, Value] = {}
    for at in depth_first([at for _, at in graph.outputs], needs):
        if not all(each in values for each in needs(at)):
            return None  # a weight's sum starts from something that its own loop gives
        each = graph.equations[at]
        if at in substitutes:
            values[at] = substitutes[at].made(values)
        else:
            operands = tuple(values[operand] for operand in each.operands)
            values[at] = Value(each.primitive, operands, each.type, each.origin)
    return repetitions, {name: values[at] for name, at in graph.outputs}


def _memories(number: int, repetition: r.Repetition) -> tuple[dict[str, str], dict[str, str]]:
    """What its first turn reads and writes. The last turn writes the results.

    Nothing is updated in place, since such an update could not join the kernel that it follows.
    """
    read, written = (
        {name: r.memory_name(number, name) for name in names}
        for names in (repetition.given, repetition.results)
    )
    for name in read.keys() & written.keys():
        (read if len(repetition.turns) % 2 else written)[name] += " (spare)"
    return read, written


def _stages(
    repetitions: Sequence[r.Repetition], outputs: r.Tensors, fresh: Iterable[str]
) -> Iterator[_Stage]:
    """A value is computed in the first stage that needs it.

    Outputs may overwrite inputs, so any that is not `fresh` waits for the last stage.
    """
    loops = [_memories(*each) for each in enumerate(repetitions)]
    stacked = {x for each in repetitions for x in each.results.values()}
    wanted: list[dict[str, Value]] = []
    for (own, _), repetition in zip(loops, repetitions, strict=True):
        wanted.append({})
        for name, x in repetition.given.items():
            if x in stacked and name.startswith(r.SLICED):
                assert isinstance(x.primitive, p.Input)
                own[name] = x.primitive.name  # it is read where another loop has left it
            else:
                wanted[-1][own[name]] = x
    wanted.append(dict(outputs))
    whole = Graph.of({name: x for tensors in wanted for name, x in tensors.items()})
    equations, positions, can_cut = whole.equations, dict(whole.outputs), r.cuttable(whole)
    made = [{name: positions[name] for name in tensors} for tensors in wanted]
    homes = {positions[name]: _EARLY + name for name in fresh}
    taken: list[dict[int, str]] = []
    owners: dict[int, int] = {}
    for number, roots in enumerate(made):
        reached = depth_first(
            list(roots.values()), lambda at: () if at in owners else equations[at].operands
        )
        taken.append({at: homes.get(at, f"<value {at}>") for at in reached if at in owners})
        for at in reached:
            if at in taken[-1]:
                made[owners[at]][taken[-1][at]] = at
            elif can_cut[at] and not isinstance(equations[at].primitive, p.Input):
                owners[at] = number
    written = {name for roots in made[:-1] for name in roots}
    made[-1] = {name: at for name, at in made[-1].items() if _EARLY + name not in written}
    for number, (roots, inputs) in enumerate(zip(made, taken, strict=True)):
        yield _Stage(Graph.of(r.part(whole, roots, inputs)))
        if number < len(repetitions):
            yield _Stage(repetitions[number].body, *loops[number], repetitions[number].turns)
