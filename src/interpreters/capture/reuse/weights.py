"""The tensors that a captured function reads: telling when they change, and checking new ones."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Mapping, Sequence
from typing import final

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from effects.arrays import Array
from effects.compute import GpuArray
from effects.devices import Placement
from effects.errors import InvalidInput
from effects.graph import TensorType
from interpreters.capture.interface import argument_array, argument_type
from interpreters.capture.modules import module_of
from interpreters.capture.recording.conversion import array_of, gpu_array_of, gpu_of, source_of
from interpreters.refusal import Refusal

_MOST_NAMED = 5


@final
class Weights:
    """Some of the caller's tensors, under their names as inputs.

    A write to one of the `counters` is taken for a write to them.
    """

    def __init__(
        self, tensors: Mapping[str, torch.Tensor], counters: Sequence[torch.Tensor] = ()
    ) -> None:
        self.tensors = tensors
        self.types = self._current_types()
        self._all = list(tensors.values())
        self._counted = [each for each in (*self._all, *counters) if not each.is_inference()]
        self._steps = 0
        self.mark()
        followed = _followed()
        followed.add(weakref.ref(self, followed.discard))

    def note_step(self, optimised: set[int]) -> None:
        """An optimiser has stepped the parameters of these identities."""
        self._steps += not optimised.isdisjoint(map(id, self._all))

    def are(self, tensors: Mapping[str, torch.Tensor]) -> bool:
        return list(tensors) == list(self.tensors) and all(
            map(operator.is_, tensors.values(), self._all)
        )

    def changed(self) -> bool:
        """Since the last `mark`. PyTorch counts each write, but for those through `.data`."""
        return self._stamp() != self._marked

    def retyped(self) -> bool:
        return self._current_types() != self.types

    def read(self, home: Placement) -> dict[str, Array | GpuArray]:
        return {name: _array(each, name, home) for name, each in self.tensors.items()}

    def mark(self) -> None:
        self._marked = self._stamp()
        # Held, so that no later tensor can come to lie at a stamped address.
        self._storages = [each.untyped_storage() for each in self._all]

    def _stamp(self) -> list[int]:
        versions = [each._version for each in self._counted]
        return [self._steps, *versions, *map(torch.Tensor.data_ptr, self._all)]

    def _current_types(self) -> dict[str, tuple[TensorType, torch.dtype]]:
        return {name: argument_type(each, name) for name, each in self.tensors.items()}


@functools.cache
def _followed() -> set[weakref.ref[Weights]]:
    """Those that hear of each optimiser's step, since PyTorch counts no write of a fused one."""
    followed: set[weakref.ref[Weights]] = set()

    def stepped(optimiser: torch.optim.Optimizer, *_: object) -> None:
        if followed:
            optimised = {id(each) for group in optimiser.param_groups for each in group["params"]}
            for weights in filter(None, map(operator.call, list(followed))):
                weights.note_step(optimised)

    register_optimizer_step_post_hook(stepped)
    return followed


def _array(leaf: object, name: str, home: Placement) -> Array | GpuArray:
    if not isinstance(leaf, torch.Tensor):
        return argument_array(leaf, name)[0]
    gpu = gpu_of(leaf)
    return gpu_array_of(leaf, gpu, name) if gpu and gpu == home else array_of(leaf, name)


def _keys_by_tensor(module: torch.nn.Module) -> dict[torch.Tensor, list[str]]:
    """The module's own tensors in its `state_dict`. A tied one has several keys."""
    own = {*module.parameters(), *module.buffers()}
    keys: dict[torch.Tensor, list[str]] = {}
    for key, entry in module.state_dict(keep_vars=True).items():
        if isinstance(entry, torch.Tensor) and entry in own:
            keys.setdefault(entry, []).append(key)
    return keys


def tensor_behind(function: object, name: str, elements: Array) -> torch.Tensor | None:
    """The caller's tensor that a capture read as its input `name`, unless the function made it."""
    kind, _, path = name.partition("/")
    if kind == "constant":
        return source_of(elements)
    tensor: torch.Tensor = operator.attrgetter(path)(module_of(function))
    return tensor


def saved_tensors(function: object) -> dict[str, torch.Tensor]:
    """Those of the module that `function` is, or is a method of, under their names as inputs."""
    module = module_of(function)
    keys = {} if module is None else _keys_by_tensor(module)
    return {f"weight/{first}": tensor for tensor, (first, *_) in keys.items()}


def replacements(function: object, given: object, home: Placement) -> dict[str, Array | GpuArray]:
    """A `state_dict` under the names of `saved_tensors`. A tied tensor needs one of its keys."""
    module = module_of(function)
    if module is None:
        raise _refusal("only a compiled module, or a method of one, has a state_dict")
    if not isinstance(given, Mapping):
        raise _refusal(f"expected a mapping of names to tensors, received {type(given).__name__}")
    keys, saved = _keys_by_tensor(module), module.state_dict(keep_vars=True)
    missing = [each[0] for each in keys.values() if not any(key in given for key in each)]
    unknown = [key for key in given if key not in saved]
    faults = [f"it lacks {_listed(missing)}"] * bool(missing)
    faults += [f"the module has no {_listed(unknown)}"] * bool(unknown)
    if faults:
        raise _refusal(", and ".join(faults))
    for key in saved.keys() - {key for each in keys.values() for key in each}:
        if isinstance(saved[key], torch.Tensor) or repr(given.get(key)) != repr(saved[key]):
            raise _refusal(f"{key} is no parameter or buffer: load it into the module itself")
    arrays = {}
    for tensor, each in keys.items():
        key, *others = (key for key in each if key in given)
        for name in key, *others:
            _require_like(tensor, given[name], name)
        for other in others:
            if not _same(given[key], given[other], other):
                raise _refusal(f"{key} and {other} differ, and are one tensor in the module")
        arrays[f"weight/{each[0]}"] = _array(given[key], key, home)
    return arrays


def _require_like(own: torch.Tensor, given: object, key: str) -> None:
    if not isinstance(given, torch.Tensor | np.ndarray | Array):
        raise Refusal(InvalidInput(key, f"expected a tensor, received {type(given).__name__}"))
    held, dtype = argument_type(given, key)
    if (held, dtype) != argument_type(own, key):
        shape = held.shape[: len(held.shape) - dtype.is_complex]
        reason = f"expected {own.dtype}{list(own.shape)}, received {dtype}{list(shape)}"
        raise Refusal(InvalidInput(key, reason))


def _same(first: object, second: object, key: str) -> bool:
    if (
        isinstance(first, torch.Tensor)
        and isinstance(second, torch.Tensor)
        and first.device == second.device
        and first.is_set_to(second)
    ):
        return True
    left, right = (argument_array(each, key)[0].bytes_view() for each in (first, second))
    return np.array_equal(left, right)


def _listed(keys: list[str]) -> str:
    more = len(keys) - _MOST_NAMED
    return ", ".join(map(str, keys[:_MOST_NAMED])) + f" and {more} more" * (more > 0)


def _refusal(reason: str) -> Refusal:
    return Refusal(InvalidInput("the state_dict", reason))
