"""The way between a captured function's own arguments and results and the graph's named arrays."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, final

import numpy as np
import torch
from attrs import define, frozen
from torch._subclasses.fake_tensor import FakeTensor

from effects.arrays import Array, Arrays
from effects.capture import Bound
from effects.compute import GpuArray
from effects.errors import InvalidInput
from effects.graph import TensorType
from effects.program import Outcome
from interpreters.capture.recording.conversion import (
    TORCH_TYPES,
    array_of,
    gpu_array_of,
    gpu_of,
    held_type,
    tensor_of,
)
from interpreters.capture.recording.overlaps import sharing
from interpreters.capture.recording.structure import Replacement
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

    def results(self, outputs: Mapping[str, Array | GpuArray], *, fresh: bool = False) -> Any:
        return _filled(self.returned, outputs, fresh=fresh)

    def state_dict(self, state: Arrays) -> dict[str, Any]:
        filled: dict[str, Any] = _filled(copy.copy(self.saved), state, fresh=False)
        return filled

    def saved_names(self) -> dict[str, tuple[str, bool]]:
        slots = {key: each for key, each in self.saved.items() if isinstance(each, Slot)}
        return {key: (slot.name, slot.dtype.is_complex) for key, slot in slots.items()}


def _taken_apart(
    arguments: tuple[object, ...], keywords: Mapping[str, object]
) -> tuple[Hashable, dict[str, object]]:
    """All that a graph depends on in the arguments but their types, and the leaves by name."""
    leaves = [*arguments, *keywords.values()]
    outline: list[object] = list(keywords)
    if any(type(each) is not torch.Tensor for each in leaves):  # a walk would slow a warm call
        leaves = []
        walk = Replacement(ARGUMENT_LEAVES, leaves.append)
        walk((arguments, dict(keywords)))
        outline = walk.outline
    return tuple(outline), {f"argument/{n}": leaf for n, leaf in enumerate(leaves)}


def _bound(arguments: tuple[object, ...], keywords: Mapping[str, object]) -> Bound:
    outline, leaves = _taken_apart(arguments, keywords)
    converted = {name: argument_array(leaf, name) for name, leaf in leaves.items()}
    types = [(dtype, array.data.shape) for array, dtype in converted.values()]
    signature = outline, *types, *sharing(list(leaves.values()))
    return Bound(signature, {name: array for name, (array, _) in converted.items()})


@final
@define(eq=False)
class Arguments:
    """As `Bound`, but a tensor on a GPU stays there."""

    signature: Hashable
    arrays: dict[str, Array | GpuArray]
    through: Callable[..., object] | None
    """For `Capture`, if an object is given twice: the function must see one object too."""


def bound_in_place(arguments: tuple[object, ...], keywords: Mapping[str, object]) -> Arguments:
    outline, leaves = _taken_apart(arguments, keywords)
    signature: list[object] = [outline, torch.get_default_dtype()]
    arrays: dict[str, Array | GpuArray] = {}
    for name, leaf in leaves.items():
        if isinstance(leaf, FakeTensor):
            reason = "it is being captured, and holds no data: call the model itself there"
            raise Refusal(InvalidInput(name, reason))
        if isinstance(leaf, torch.Tensor) and (gpu := gpu_of(leaf)):
            arrays[name], dtype = gpu_array_of(leaf, gpu, name), leaf.dtype
        else:
            arrays[name], dtype = argument_array(leaf, name)
        differentiable = isinstance(leaf, torch.Tensor) and leaf.requires_grad and leaf.is_leaf
        signature.append((dtype, arrays[name].type, differentiable))
    if len(leaves) < 2:
        return Arguments(tuple(signature), arrays, None)
    seen: dict[int, int] = {}
    firsts = tuple(seen.setdefault(id(leaf), at) for at, leaf in enumerate(leaves.values()))
    through = functools.partial(_with_repeats, firsts) if len(seen) < len(leaves) else None
    return Arguments((*signature, firsts, sharing(list(leaves.values()))), arrays, through)


def _with_repeats(
    firsts: Sequence[int],
    function: Callable[..., object],
    /,
    *arguments: object,
    **keywords: object,
) -> object:
    met: list[torch.Tensor] = []

    def first(tensor: torch.Tensor) -> torch.Tensor:
        met.append(tensor)
        return met[firsts[len(met) - 1]]

    arguments, keywords = Replacement((torch.Tensor,), first)((arguments, keywords))
    return function(*arguments, **keywords)


def _filled(template: object, arrays: Mapping[str, Array | GpuArray], *, fresh: bool) -> Any:
    made: dict[Slot, torch.Tensor] = {}  # so that tied weights come back tied

    def tensor(slot: Slot) -> torch.Tensor:
        if slot not in made:
            made[slot] = tensor_of(arrays[slot.name], slot.dtype, fresh=fresh)
        return made[slot]

    return tensor(template) if type(template) is Slot else Replacement((Slot,), tensor)(template)
