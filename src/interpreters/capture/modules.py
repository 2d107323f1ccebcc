"""A module's tensors as graph inputs, and a copy of the module that runs on their stand-ins."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, final

import torch

from effects.arrays import Array
from effects.errors import InvalidInput
from effects.graph import Value
from effects.layers.complex import packed
from interpreters.capture.interface import Slot
from interpreters.capture.recording.conversion import part_type
from interpreters.capture.recording.recorder import Recorder
from interpreters.capture.recording.structure import Replacement
from interpreters.refusal import Refusal


def module_of(function: object) -> torch.nn.Module | None:
    """The module that `function` is, or is a method of."""
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, torch.nn.Module) else None


@final
class TracedModule:
    """A tensor that has several names is one input, under the first."""

    def __init__(
        self, module: torch.nn.Module, recorder: Recorder, types: Mapping[str, torch.dtype]
    ) -> None:
        """`types` has the tensors that are to begin in another type than their own."""
        if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
            reason = "TorchScript hides its tensors: give the module that it was made from"
            raise Refusal(InvalidInput("the module", reason))
        self._original = module
        self._types = types
        self._recorder = recorder
        self._names: dict[int, str] = {}
        self.state: dict[str, Array] = {}
        self.trainable: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        """By the module's own name: the stand-in, and the real parameter."""
        for name, tensor in _named_tensors(module):
            if id(tensor) not in self._names:
                self._names[id(tensor)] = name
                self.state[name], stand_in = recorder.adopt(tensor, name, types.get(name))
                if tensor.requires_grad and name.startswith("parameter/"):
                    own_name = name.removeprefix("parameter/")
                    self.trainable[own_name] = stand_in, tensor
        walk = Replacement((torch.Tensor,), self._stand_in, in_keys=True)
        self.copy: torch.nn.Module = walk(module)
        for each in walk.copies():
            if isinstance(each, torch.optim.Optimizer) and "step" in vars(each):
                _step_on_its_own(each)
        self._before = {name: recorder.read(tensor) for name, tensor in _named_tensors(self.copy)}
        self._holders = [
            (holder, name, tensor)
            for each in self.copy.modules()
            for holder in (vars(each), each._parameters, each._buffers)
            for name, tensor in holder.items()
            if isinstance(tensor, torch.Tensor)
        ]

    def owns(self, tensor: object) -> bool:
        return id(tensor) in self._names

    def _stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._recorder.stand_in(tensor) if self.owns(tensor) else tensor

    def changes(self) -> dict[str, Value]:
        """The tensors that the copy has overwritten or replaced."""
        after = {n: self._recorder.read(t) for n, t in _named_tensors(self.copy) if n in self.state}
        return {name: packed(now) for name, now in after.items() if now is not self._before[name]}

    def rewind(self) -> None:
        """Put the stand-ins back where the copy has replaced them."""
        for holder, name, stand_in in self._holders:
            holder[name] = stand_in

    def conversions(self) -> dict[str, torch.dtype]:
        """The tensors that the copy now holds in another floating-point type."""
        return {
            name: tensor.dtype
            for name, tensor in _named_tensors(self.copy)
            if name in self.state and tensor.is_floating_point()
            if (old := self.state[name].type).dtype.is_float
            if (new := part_type(tensor)) != old and new.shape == old.shape
        }

    def changed_extra_state(self) -> list[str]:
        """The numbers that the copy has changed in modules that may save them."""
        copies = dict(self.copy.named_modules())
        return [
            f"{path}.{name}".lstrip(".")
            for path, module in self._original.named_modules()
            if type(module).get_extra_state is not torch.nn.Module.get_extra_state
            and path in copies
            for name, value in vars(copies[path]).items()
            if isinstance(value, int | float) and name != "training"
            if repr(vars(module).get(name)) != repr(value)
        ]

    def saved(self) -> dict[str, Any]:
        """The `state_dict`, with a slot in the place of each tensor."""
        saved = self._original.state_dict(keep_vars=True)
        for key, entry in saved.items():
            if id(entry) in self._names:
                saved[key] = Slot(
                    name := self._names[id(entry)], self._types.get(name, entry.dtype)
                )
            elif isinstance(entry, torch.Tensor):
                saved[key] = entry.detach().clone()
            else:
                saved[key] = copy.deepcopy(entry)
        return saved


def convert_in_place(
    _original: object,
    module: torch.nn.Module,
    convert: Callable[[torch.Tensor], torch.Tensor],
    recurse: bool = True,
) -> torch.nn.Module:
    """For `Module._apply`, which lies behind `to` and `float`, and cannot swap stand-ins."""
    for child in module.children() if recurse else ():
        child._apply(convert)  # type: ignore[no-untyped-call]
    parameters = list(module.parameters(recurse=False))
    gradients = [each.grad for each in parameters if each.grad is not None]
    with torch.no_grad():
        for tensor in *parameters, *gradients, *module.buffers(recurse=False):
            if (converted := convert(tensor)) is not tensor:
                tensor.data = converted
    return module


def _step_on_its_own(optimiser: torch.optim.Optimizer) -> None:
    """A scheduler wraps `step` in a function that is tied to the optimiser before its copying."""
    step = functools.partial(type(optimiser).step, optimiser)
    vars(step).update(vars(optimiser.step))
    vars(optimiser).update(step=step, _opt_called=True)


def _named_tensors(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """A tensor that is a plain attribute counts as a buffer."""
    for name, parameter in module.named_parameters(remove_duplicate=False):
        yield f"parameter/{name}", parameter
    for name, buffer in module.named_buffers(remove_duplicate=False):
        yield f"buffer/{name}", buffer
    for path, owner in module.named_modules():
        for name, attribute in vars(owner).items():
            if isinstance(attribute, torch.Tensor):
                yield "buffer/" + f"{path}.{name}".lstrip("."), attribute
