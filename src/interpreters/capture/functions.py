"""Capturing a function or a module's forward pass, and its gradients."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import torch
from torch.autograd.graph import get_gradient_edge

from effects.capture import Capture, Captured
from effects.errors import InvalidInput
from effects.graph import Graph, TensorType, Value
from effects.layers.complex import packed
from interpreters.capture.closures import restoring_other_modules
from interpreters.capture.conversion import TORCH_TYPES
from interpreters.capture.interface import ARGUMENT_LEAVES, Slot, TorchInterface, argument_array
from interpreters.capture.modules import TracedModule
from interpreters.capture.origins import Origins
from interpreters.capture.recorder import Recorder
from interpreters.capture.repeatability import check_repeatable
from interpreters.capture.structure import Replacement
from interpreters.capture.tracing import recording
from interpreters.refusal import Refusal


def capture(effect: Capture, *, with_origins: bool) -> Captured:
    if not callable(effect.function):
        kind = type(effect.function).__name__
        raise Refusal(InvalidInput("the function", f"a {kind} cannot be called"))
    recorder = Recorder(effect.definitions)
    with torch.inference_mode(False):
        module = TracedModule(_owner(effect.function), recorder)
        arguments, keywords = _stand_ins(effect, recorder)
    if with_origins:
        recorder.origins = Origins(module.copy)
    function = _on_copy(effect.function, module.copy)
    if effect.through is not None:
        function = functools.partial(effect.through, function)

    def forward() -> tuple[object, list[torch.Tensor]]:
        results: list[torch.Tensor] = []

        def slot(tensor: torch.Tensor) -> Slot:
            results.append(recorder.stand_in(tensor))
            return Slot(f"result/{len(results) - 1}", tensor.dtype)

        return Replacement((torch.Tensor,), slot)(function(*arguments, **keywords)), results

    def next_loss() -> Value:
        with restoring_other_modules(module.copy), recording(recorder, effect.definitions):
            return packed(recorder.read(forward()[1][0]))

    with restoring_other_modules(module.copy) as replaced, recording(recorder, effect.definitions):
        returned, results = forward()
        outputs = {f"result/{n}": packed(recorder.read(each)) for n, each in enumerate(results)}
        if effect.gradients:
            gradients = _gradients(results, module)
            outputs |= {f"gradient/{n}": packed(recorder.read(g)) for n, g in gradients.items()}
    outputs |= recorder.fault_output()
    changes = module.changes()
    origins = recorder.origins.of if recorder.origins else None
    graph = Graph.of(outputs | changes, origins)
    lasting = {name: new for name, new in changes.items() if new.type == module.state[name].type}
    captured = Captured(
        graph if len(lasting) == len(changes) else Graph.of(outputs | lasting, origins),
        module.state | {name: array for name, (array, _) in recorder.constants.items()},
        tuple(fault for _, fault in recorder.checks),
        TorchInterface(returned, module.saved()),
    )
    if effect.gradients:
        check_repeatable(module, recorder, graph, replaced, next_loss)
    return captured


def _owner(function: object) -> torch.nn.Module:
    """The module that `function` is, or is a method of; failing that, an empty one."""
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()


def _on_copy(function: Callable[..., object], copy: torch.nn.Module) -> Callable[..., object]:
    if isinstance(function, torch.nn.Module):
        return copy
    if isinstance(getattr(function, "__self__", None), torch.nn.Module):
        return functools.partial(function.__func__, copy)  # type: ignore[attr-defined]
    return function


def _stand_ins(effect: Capture, recorder: Recorder) -> tuple[tuple[object, ...], dict[str, object]]:
    names = (f"argument/{position}" for position in itertools.count())

    def stand_in(leaf: object) -> torch.Tensor:
        name = next(names)
        if isinstance(leaf, TensorType):
            return recorder.input(name, leaf, TORCH_TYPES[leaf.dtype])
        array, dtype = argument_array(leaf, name)
        differentiable = isinstance(leaf, torch.Tensor) and leaf.requires_grad and leaf.is_leaf
        return recorder.input(name, array.type, dtype).requires_grad_(differentiable)

    arguments, keywords = Replacement(ARGUMENT_LEAVES, stand_in)(
        (effect.arguments, dict(effect.keywords))
    )
    return arguments, keywords


def _gradients(results: list[torch.Tensor], module: TracedModule) -> dict[str, torch.Tensor]:
    if not results or results[0].numel() != 1 or not results[0].is_floating_point():
        received = f"{results[0].dtype}{list(results[0].shape)}" if results else "no tensor"
        raise Refusal(InvalidInput("the loss", f"expected one real number, received {received}"))
    loss = results[0]
    gradients: dict[str, torch.Tensor] = {}
    if loss.requires_grad and module.trainable:
        # A real parameter gets a gradient of its own if a closure hands it to a custom Function.
        with torch._C.DisableTorchFunction():
            leaves = [(name, leaf) for name, pair in module.trainable.items() for leaf in pair]
            edges = [get_gradient_edge(leaf) for _, leaf in leaves]
            start = get_gradient_edge(loss)
        # Given edges in place of tensors, autograd leaves the function mode on for what it calls.
        found = torch.autograd.grad([start], edges, [torch.ones_like(loss)], allow_unused=True)
        for (name, _), gradient in zip(leaves, found, strict=True):
            if gradient is not None:
                gradients[name] = gradients[name] + gradient if name in gradients else gradient
    if not gradients:
        reason = "it depends on no parameter of the module that requires a gradient"
        raise Refusal(InvalidInput("the loss", reason))
    return gradients
