"""A decoder's weights on the device, put there one part at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import final

from attrs import frozen

from effects.compute import Place, Resident
from effects.errors import InvalidInput
from effects.process import MeasureRoom
from effects.program import Action, Steps, fail, program
from spectralmc.llm.decoder.step import StepError
from spectralmc.llm.loading.config import Config
from spectralmc.llm.loading.layout import arranged_ends, arranged_layer
from spectralmc.llm.loading.parts import part_sizes
from spectralmc.llm.loading.random_weights import seeded_part
from spectralmc.llm.loading.shards import Stored
from spectralmc.units import size


@final
@frozen(eq=False)
class Weights:
    config: Config
    ends: Resident
    layers: tuple[Resident, ...]


@program
def require_room(name: str, sizes: Sequence[int]) -> Steps[None, InvalidInput]:
    """`sizes` are the parts' bytes. While a part is arranged, it is held twice."""
    room = yield from MeasureRoom()
    needed = max(2 * sizes[0], sum(sizes) + max(sizes[1:]))
    if room.free_bytes is not None and needed > room.free_bytes:
        reason = (
            f"the model is too large for the device: loading it needs {size(needed)} of memory, "
            f"and {size(room.free_bytes)} is free on {room.placement}"
        )
        yield from fail(InvalidInput(name, reason))


@program
def stored_weights(name: str, config: Config, stored: Stored) -> Steps[Weights, StepError]:
    parts = stored.parts
    yield from require_room(name, [sum(a.data.nbytes for a in part.values()) for part in parts])
    return (yield from _arranged(config, lambda part: Place(parts[part])))


@program
def seeded_weights(config: Config, seed: int) -> Steps[Weights, StepError]:
    yield from require_room("the seeded weights", part_sizes(config))
    return (yield from _arranged(config, lambda part: seeded_part(config, seed, part)))


@program
def _arranged(
    config: Config, part: Callable[[int], Action[Resident, StepError]]
) -> Steps[Weights, StepError]:
    architecture = config.architecture
    ends = yield from arranged_ends(architecture, (yield from part(0)))
    layers = []
    for layer in range(len(architecture.windows)):
        layers.append((yield from arranged_layer(architecture, (yield from part(1 + layer)))))
    return Weights(config, ends, tuple(layers))
