"""A module's tensors as graph inputs, and a copy of the module that runs on their stand-ins."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, final

import torch
from torch._subclasses.fake_tensor import FakeTensor

from effects.arrays import Array
from effects.errors import InvalidInput
from effects.graph import Value
from effects.layers.complex import packed
from interpreters.capture.interface import Slot
from interpreters.capture.recorder import Recorder
from interpreters.capture.structure import Replacement, leaves_in
from interpreters.refusal import Refusal


@final
class TracedModule:
    """A tensor that has several names is one input, under the first."""

    def __init__(self, module: torch.nn.Module, recorder: Recorder) -> None:
        if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
            reason = "TorchScript hides its tensors: give the module that it was made from"
            raise Refusal(InvalidInput("the module", reason))
        self._original = module
        self._recorder = recorder
        self._names: dict[int, str] = {}
        self.state: dict[str, Array] = {}
        self.trainable: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        """By the module's own name: the stand-in, and the real parameter."""
        for name, tensor in _named_tensors(module):
            if id(tensor) not in self._names:
                self._names[id(tensor)] = name
                self.state[name], stand_in = recorder.adopt(tensor, name)
                if tensor.requires_grad and name.startswith("parameter/"):
                    own_name = name.removeprefix("parameter/")
                    self.trainable[own_name] = stand_in, tensor
        self.copy: torch.nn.Module = Replacement((torch.Tensor,), self._stand_in)(module)
        self._before = {name: recorder.read(tensor) for name, tensor in _named_tensors(self.copy)}

    def _stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._recorder.stand_in(tensor) if id(tensor) in self._names else tensor

    def changes(self) -> dict[str, Value]:
        """The tensors that the copy has overwritten or replaced."""
        after = {n: self._recorder.read(t) for n, t in _named_tensors(self.copy) if n in self.state}
        return {name: packed(now) for name, now in after.items() if now is not self._before[name]}

    def changed_numbers(self) -> list[str]:
        """The Python numbers that the copy has changed, such as a count of calls."""
        copies = dict(self.copy.named_modules())
        return [
            f"{path}.{name}".lstrip(".")
            for path, module in self._original.named_modules()
            for name, value in vars(module).items()
            if isinstance(value, int | float) and path in copies
            if repr(vars(copies[path]).get(name)) != repr(value)
            if name != "training"
        ]

    def left_behind(self) -> list[tuple[str, torch.Tensor]]:
        """The stand-ins that the copy now holds in attributes that are not among its inputs."""
        carried = {id(tensor) for name, tensor in _named_tensors(self.copy) if name in self.state}
        found: list[tuple[str, torch.Tensor]] = []
        for path, module in self.copy.named_modules():
            for name, attribute in (vars(module) | module._buffers).items():
                held = (
                    []
                    if name == "_buffers"
                    else leaves_in(attribute, (torch.Tensor, torch.nn.Module))
                )
                found += [
                    (f"{path}.{name}".lstrip("."), each)
                    for each in held
                    if isinstance(each, FakeTensor) and id(each) not in carried
                ]
        return found

    def saved(self) -> dict[str, Any]:
        """The `state_dict`, with a slot in the place of each tensor."""
        saved = self._original.state_dict(keep_vars=True)
        for key, entry in saved.items():
            if id(entry) in self._names:
                saved[key] = Slot(self._names[id(entry)], entry.dtype)
            elif isinstance(entry, torch.Tensor):
                saved[key] = entry.detach().clone()
            else:
                saved[key] = copy.deepcopy(entry)
        return saved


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
