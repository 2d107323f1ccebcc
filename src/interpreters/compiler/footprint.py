"""What a profile says of a call beside its time. Nothing here changes what is computed."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import final

from attrs import frozen

from interpreters.compiler.chaining import Step
from interpreters.compiler.dataflow import Dataflow


@final
@frozen
class Footprint:
    moved_bytes: int
    scratch_bytes: int
    """How much of the plan's working memory is in use while the call runs."""
    origins: tuple[str, ...]


def footprints(
    flow: Dataflow, steps: Sequence[Step], addresses: Mapping[int, Hashable]
) -> Iterator[Footprint]:
    """A step's memory is a value in working memory, or the address of one in `addresses`."""
    equations = flow.equations
    sizes: dict[Hashable, int] = {at: each.type.size_bytes for at, each in enumerate(equations)}
    sizes |= {address: sizes[at] for at, address in addresses.items()}
    uses = [(m, n) for n, step in enumerate(steps) for m in step.memories if isinstance(m, int)]
    changes = [0] * (len(steps) + 1)
    for value, first in dict(reversed(uses)).items():
        changes[first] += sizes[value]
    for value, last in dict(uses).items():
        changes[last + 1] -= sizes[value]
    outputs = {at: f"output {name}" for name, at in flow.outputs.items()}
    for step, in_use in zip(steps, itertools.accumulate(changes), strict=False):
        # What no capture made, such as an optimiser's update, is known by the output it writes.
        stored = [equations[at].origin or outputs.get(at, "") for at in step.values]
        fused = [equations[at].origin for at in _computed(flow, step.values)]
        origins = tuple(dict.fromkeys(filter(None, stored + fused)))
        yield Footprint(sum(sizes[memory] for memory in step.memories), in_use, origins)


def _computed(flow: Dataflow, written: Sequence[int]) -> list[int]:
    """The values that a kernel works out, from its stores backwards."""
    computed, seen = list(written), set(written)
    for at in computed:
        for operand in flow.equations[at].operands:
            if operand not in seen and operand not in flow.stored:
                seen.add(operand)
                computed.append(operand)
    return computed
