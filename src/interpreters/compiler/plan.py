"""A whole graph as a list of kernel calls, with a place in memory for every value."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from enum import Enum, auto
from typing import final

from attrs import field, frozen

from effects.graph import DType, Graph, TensorType
from effects.graph import primitives as p
from interpreters.compiler import kernel as k
from interpreters.compiler.arena import Stay, fitted, packed
from interpreters.compiler.attention import has_few_scores, without_sweeps
from interpreters.compiler.chaining import Step, chain
from interpreters.compiler.dataflow import Dataflow, analyse, behind_reshapes
from interpreters.compiler.footprint import Footprint, footprints
from interpreters.compiler.fusion import Group, Write, fuse
from interpreters.compiler.index import Axis, Index
from interpreters.compiler.legalise import legalise
from interpreters.compiler.lowering import lower
from interpreters.compiler.replacements import REPLACEMENTS
from interpreters.compiler.rowwise import join_roundings
from interpreters.compiler.sharing import share_launches
from interpreters.runtime.engine import Location
from interpreters.runtime.memory import aligned

_WORTH_LODGING = 1 << 20


class Region(Enum):
    CONSTANTS = auto()
    SCRATCH = auto()


@final
@frozen
class Address:
    """An offset in one of the launch's blocks, or in memory that the plan itself needs."""

    base: int | Region
    offset: int


@final
@frozen
class Call:
    kernel: k.Kernel
    arguments: tuple[Address, ...]


@final
@frozen
class Plan:
    calls: tuple[Call, ...]
    constants: bytes
    scratch_bytes: int
    footprints: Callable[[], Iterator[Footprint]] = field(eq=False, repr=False)
    """One for each call, worked out only for a profile."""


def plan(
    graph: Graph,
    inputs: Mapping[str, Location],
    outputs: Mapping[str, Location],
    *,
    specialised: bool = True,
    repeats: bool = False,
) -> Plan:
    """Unless `specialised` it is for the general tier, where no kernel is made of others."""
    in_place = frozenset(name for name, at in outputs.items() if inputs.get(name) == at)
    graph = graph.expanded(REPLACEMENTS)
    flow = analyse(
        legalise(graph if specialised else without_sweeps(graph, has_few_scores)), in_place
    )
    equations = flow.equations
    given = {
        e.primitive.name: at for at, e in enumerate(equations) if isinstance(e.primitive, p.Input)
    }
    overwrites = {
        at: given[name] for name, at in flow.outputs.items() if name in in_place & given.keys()
    }
    groups = fuse(flow, overwrites, repeats=repeats)
    readers, writers = _readers_and_writers(groups)

    addresses = {at: Address(inputs[n].block, inputs[n].offset) for n, at in given.items()}
    copied_last: dict[int, Address] = {}
    for name, at in flow.outputs.items():
        safe = at not in overwrites or _can_overwrite(
            flow, groups, at, writers[at][0], readers[overwrites[at]], overwrites[at]
        )
        (addresses if safe else copied_last)[at] = Address(
            outputs[name].block, outputs[name].offset
        )

    constants = bytearray()
    for at, equation in enumerate(equations):
        if isinstance(equation.primitive, p.Table):
            addresses[at] = Address(Region.CONSTANTS, len(constants))
            constants += equation.primitive.data.ljust(aligned(equation.type.size_bytes), b"\0")

    def memory_of(value: int) -> Hashable:
        return addresses.get(value, value)

    # A value that only its own kernel reads never leaves the registers.
    temporary = frozenset[Hashable](
        at
        for at, numbers in writers.items()
        if at not in addresses and (at in copied_last or max(readers[at], default=-1) > numbers[0])
    )
    steps = []
    for group in groups:
        needed = (w for w in group.writes if w.value in addresses or w.value in temporary)
        if kept := [write for write in needed if not _idle(flow, addresses, write)]:
            kernel, values = lower(flow, group, kept, memory_of)
            written = tuple(write.value for write in group.writes)
            steps.append(Step(kernel, tuple(map(memory_of, values)), written))
    steps += [Step(_copy(equations[at].type), (at, to), (at,)) for at, to in copied_last.items()]
    if specialised:
        steps = share_launches(chain(join_roundings(steps, temporary), temporary))
    read = {at.block for at in inputs.values()}
    fresh = {
        Address(to.block, to.offset): equations[flow.outputs[name]].type.size_bytes
        for name, to in outputs.items()
        if to.block not in read and name in flow.outputs
    }
    calls, scratch_bytes = _placed(flow, steps, fresh)
    described = functools.partial(footprints, flow, steps, addresses | copied_last)
    return Plan(calls, bytes(constants), scratch_bytes, described)


def _placed(
    flow: Dataflow, steps: list[Step], fresh: Mapping[Address, int]
) -> tuple[tuple[Call, ...], int]:
    """The calls, once each temporary value has an address, and the size of the scratch memory.

    `fresh` has the sizes of the outputs whose memory holds nothing until they are written.
    """
    spans: dict[Hashable, tuple[int, int]] = {}
    for number, step in enumerate(steps):
        for memory in step.memories:
            spans[memory] = spans.get(memory, (number,))[0], number
    lifetimes = {value: span for value, span in spans.items() if isinstance(value, int)}
    sizes = {value: aligned(flow.equations[value].type.size_bytes) for value in lifetimes}
    lodged: dict[int, Address] = {}
    for block in dict.fromkeys(at.base for at in fresh if fresh[at] >= _WORTH_LODGING):
        outputs = [
            Stay(at.offset, at.offset + size, spans.get(at, (0,))[0])
            for at, size in fresh.items()
            if at.base == block
        ]
        large = {v: span for v, span in lifetimes.items() if sizes[v] >= _WORTH_LODGING}
        for value, offset in fitted(large, sizes, *_with_gaps_taken(outputs)).items():
            lodged[value] = Address(block, offset)
            del lifetimes[value]
    offsets, scratch_bytes = packed(lifetimes, sizes)

    def address(memory: Hashable) -> Address:
        if isinstance(memory, int):
            return lodged.get(memory) or Address(Region.SCRATCH, offsets[memory])
        assert isinstance(memory, Address)
        return memory

    return tuple(Call(s.kernel, tuple(map(address, s.memories))) for s in steps), scratch_bytes


def _with_gaps_taken(outputs: list[Stay]) -> tuple[list[Stay], int]:
    """Also the end of the last. What lies between outputs, beyond their padding, is not ours."""
    padded = sorted(each._replace(end=aligned(each.end)) for each in outputs)
    ends = [0, *(each.end for each in padded)]
    gaps = [Stay(end, each.start) for end, each in zip(ends, padded, strict=False)]
    return padded + [gap for gap in gaps if gap.start < gap.end], max(x.end for x in outputs)


def _readers_and_writers(groups: list[Group]) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
    readers: dict[int, list[int]] = defaultdict(list)
    writers: dict[int, list[int]] = defaultdict(list)
    for number, group in enumerate(groups):
        for value in group.reads:
            readers[value].append(number)
        for write in group.writes:
            writers[write.value].append(number)
    return readers, writers


def _can_overwrite(
    flow: Dataflow, groups: list[Group], new: int, writer: int, readers: list[int], old: int
) -> bool:
    """Whether every element of `old` has been read for the last time when `new` replaces it."""
    last_reader = max(readers, default=-1)
    if last_reader != writer:
        return last_reader < writer
    return groups[writer].reads[old] and not isinstance(
        flow.equations[new].primitive, p.Concatenate
    )


def _idle(flow: Dataflow, addresses: Mapping[int, Address], write: Write) -> bool:
    """Whether this would copy a scatter's base onto itself."""
    equation = flow.equations[write.value]
    if write.part is None or not isinstance(equation.primitive, p.Scatter):
        return False
    base = behind_reshapes(flow.equations, equation.operands[0])
    is_input = isinstance(flow.equations[base].primitive, p.Input)
    return is_input and addresses[base] == addresses.get(write.value)


def _copy(tensor_type: TensorType) -> k.Kernel:
    dtype: DType = tensor_type.dtype
    axis = Axis("i", tensor_type.count)
    load = k.Instruction(k.Load(0, Index.of(axis)), (), dtype)
    store = k.Store(1, Index.of(axis), 0)
    return k.Kernel((axis,), k.Independent(), (dtype, dtype), (load,), (store,))
