"""The way between a captured function's own arguments and results and the graph's named arrays."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Any, final

import numpy as np
import torch
from attrs import frozen

from effects.arrays import Array, Arrays
from effects.capture import Bound
from effects.errors import InvalidInput
from effects.graph import TensorType
from effects.program import Outcome
from interpreters.capture.conversion import TORCH_TYPES, array_of, held_type, tensor_of
from interpreters.capture.structure import Replacement
from interpreters.refusal import Refusal, answered

ARGUMENT_LEAVES = (torch.Tensor, np.ndarray, Array, TensorType)


@final
@frozen
class Slot:
    """Where a named array goes in a nest of results or in a `state_dict`."""

    name: str
    dtype: torch.dtype


def argument_array(leaf: object, name: str) -> tuple[Array, torch.dtype]:
    """An argument's elements, and the type that the function sees."""
    if isinstance(leaf, np.ndarray):
        try:
            leaf = torch.from_numpy(np.array(leaf, order="C"))
        except (TypeError, ValueError) as error:
            raise Refusal(InvalidInput(name, str(error))) from error
    if isinstance(leaf, torch.Tensor):
        return array_of(leaf, name), leaf.dtype
    if not isinstance(leaf, Array):
        raise Refusal(InvalidInput(name, f"{leaf} is a type, and holds no data"))
    return leaf, TORCH_TYPES[leaf.dtype]


def argument_type(leaf: object, name: str) -> tuple[TensorType, torch.dtype]:
    """As `argument_array`, but a tensor on a GPU is not copied to the host."""
    if isinstance(leaf, torch.Tensor):
        return held_type(leaf, name), leaf.dtype
    array, dtype = argument_array(leaf, name)
    return array.type, dtype


@final
@frozen(eq=False)
class TorchInterface:
    returned: object
    saved: dict[str, object]

    def bind(
        self, arguments: tuple[object, ...], keywords: Mapping[str, object]
    ) -> Outcome[Bound, InvalidInput]:
        return answered(lambda: _bound(arguments, keywords), InvalidInput)

    def results(self, outputs: Arrays) -> Any:
        return _filled(self.returned, outputs)

    def state_dict(self, state: Arrays) -> dict[str, Any]:
        filled: dict[str, Any] = _filled(copy.copy(self.saved), state)
        return filled

    def saved_names(self) -> dict[str, tuple[str, bool]]:
        slots = {key: each for key, each in self.saved.items() if isinstance(each, Slot)}
        return {key: (slot.name, slot.dtype.is_complex) for key, slot in slots.items()}


def _bound(arguments: tuple[object, ...], keywords: Mapping[str, object]) -> Bound:
    arrays: dict[str, Array] = {}

    def note(leaf: object) -> None:
        name = f"argument/{len(arrays)}"
        arrays[name], dtype = argument_array(leaf, name)
        walk.outline.append((dtype, arrays[name].data.shape))

    walk = Replacement(ARGUMENT_LEAVES, note)
    walk((arguments, dict(keywords)))
    return Bound(tuple(walk.outline), arrays)


def _filled(template: object, arrays: Arrays) -> Any:
    @functools.cache  # so that tied weights come back tied
    def tensor(slot: Slot) -> torch.Tensor:
        return tensor_of(arrays[slot.name], slot.dtype)

    return Replacement((Slot,), tensor)(template)
