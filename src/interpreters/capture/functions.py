"""Capturing a function or a module's forward pass, and its gradients."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import final

import torch

from effects.capture import Capture, Captured
from effects.errors import InvalidInput
from effects.graph import Graph, TensorType, ops
from effects.layers.complex import packed
from interpreters.capture.closures import restoring_other_modules
from interpreters.capture.gradients import gradients_of
from interpreters.capture.interface import ARGUMENT_LEAVES, Slot, TorchInterface, argument_type
from interpreters.capture.modules import TracedModule, convert_in_place, module_of
from interpreters.capture.python_state import repeatability
from interpreters.capture.python_state.later_calls import FirstCall
from interpreters.capture.python_state.traces import Trace
from interpreters.capture.recording.ambient import ONE_AT_A_TIME
from interpreters.capture.recording.conversion import TORCH_TYPES
from interpreters.capture.recording.origins import Origins
from interpreters.capture.recording.recorder import Recorder
from interpreters.capture.recording.structure import Replacement
from interpreters.capture.tracing import recording
from interpreters.isolation.routing import overridden
from interpreters.refusal import Refusal

_GIVEN_ONCE = "parameter/", "buffer/", "constant/"


def capture(effect: Capture, *, with_origins: bool) -> Captured:
    if not callable(effect.function):
        kind = type(effect.function).__name__
        raise Refusal(InvalidInput("the function", f"a {kind} cannot be called"))
    with ONE_AT_A_TIME, torch.inference_mode(False):
        return _captured(effect, {}, with_origins)


def _captured(effect: Capture, types: Mapping[str, torch.dtype], with_origins: bool) -> Captured:
    recorder = Recorder(effect.definitions)
    recorder.records_every_step = False
    try:
        captured = _Tracer(effect, types, with_origins, recorder).captured()
        if not recorder.lacks_steps:
            return captured
    except Refusal:
        if not recorder.lacks_steps:
            raise
    return _Tracer(effect, types, with_origins, Recorder(effect.definitions)).captured()


@final
class _Tracer:
    """`types` has the module's tensors that its first call converts, and that stay converted."""

    def __init__(
        self,
        effect: Capture,
        types: Mapping[str, torch.dtype],
        with_origins: bool,
        recorder: Recorder,
    ) -> None:
        self._effect = effect
        self._types = types
        self._recorder = recorder
        owner = module_of(effect.function)
        owner = torch.nn.Module() if owner is None else owner
        self._module = TracedModule(owner, self._recorder, types)
        self._function = _on_copy(effect.function, self._module.copy)
        if effect.through is not None:
            self._function = functools.partial(effect.through, self._function)
        if with_origins:
            self._recorder.origins = Origins(self._module.copy)
        self._changing: set[str] = set()
        """The inputs that have another value in each call."""

    def captured(self) -> Captured:
        effect, module, recorder = self._effect, self._module, self._recorder
        roots = self._function, effect.arguments, effect.keywords, effect.definitions
        state = None if effect.repeated is False else FirstCall(roots)
        with restoring_other_modules(module.copy) as replaced:
            with state.watched() if state else nullcontext():
                first = self._trace()
            captured = self._assembled(first)
            written = {n for n in recorder.inputs.names_written() if not n.startswith("argument/")}
            written |= first.outputs.keys() & module.state.keys()
            if state and (effect.repeated or effect.gradients or written):
                if not self._types and (types := module.conversions()):
                    return self._converted(first, types)
                self._check_repeatable(first, captured.graph, state, written)
        if state and effect.gradients:
            repeatability.check_nothing_else_changes(
                recorder, [f"{name}, outside the model" for name in replaced]
            )
        return captured

    def _trace(self, *, is_later: bool = False) -> Trace:
        recorder, results = self._recorder, list[torch.Tensor]()

        def slot(tensor: torch.Tensor) -> Slot:
            results.append(recorder.stand_in(tensor))
            return Slot(f"result/{len(results) - 1}", tensor.dtype)

        arguments, keywords = self._stand_ins()
        walk = Replacement((torch.Tensor,), slot)
        with (
            overridden(torch.nn.Module, "_apply", convert_in_place),
            recording(recorder, self._effect.definitions, forgiving=is_later),
        ):
            returned = walk(self._function(*arguments, **keywords))
            outputs = {f"result/{n}": packed(recorder.read(each)) for n, each in enumerate(results)}
            if self._effect.gradients:
                gradients = gradients_of(results, self._module.trainable)
                outputs |= {f"gradient/{n}": packed(recorder.read(g)) for n, g in gradients.items()}
        literals = [part for part in walk.outline if type(part) is str]
        return Trace(outputs | self._module.changes(), returned, literals, recorder.operations)

    def _stand_ins(self) -> tuple[tuple[object, ...], dict[str, object]]:
        effect, recorder = self._effect, self._recorder
        names = (f"argument/{position}" for position in itertools.count())
        made: dict[int, torch.Tensor] = {}

        def stand_in(leaf: object) -> torch.Tensor:
            name = next(names)
            if isinstance(leaf, TensorType):
                return recorder.input(name, leaf, TORCH_TYPES[leaf.dtype], None)
            # Arguments that are one object stay apart where others may come in their places.
            once = effect.repeated is False
            trained = effect.gradients and isinstance(leaf, torch.nn.Parameter)
            if isinstance(leaf, torch.Tensor) and (once or trained) and self._module.owns(leaf):
                return recorder.stand_in(leaf)
            if not once or id(leaf) not in made:
                needed = isinstance(leaf, torch.Tensor) and leaf.requires_grad and leaf.is_leaf
                tensor = recorder.input(name, *argument_type(leaf, name), leaf)
                made[id(leaf)] = tensor.requires_grad_(needed)
            return made[id(leaf)]

        arguments, keywords = Replacement(ARGUMENT_LEAVES, stand_in)(
            (effect.arguments, dict(effect.keywords))
        )
        return arguments, keywords

    def _assembled(self, trace: Trace) -> Captured:
        recorder, state = self._recorder, self._module.state
        lasting = {
            n: x for n, x in trace.outputs.items() if n not in state or x.type == state[n].type
        }
        origins = recorder.origins.of if recorder.origins else None
        return Captured(
            Graph.of(lasting | recorder.fault_output(), origins),
            state | {name: array for name, (array, _) in recorder.constants.items()},
            tuple(fault for _, fault in recorder.checks),
            TorchInterface(trace.returned, self._module.saved()),
        )

    def _converted(self, first: Trace, types: Mapping[str, torch.dtype]) -> Captured:
        """The capture that begins with converted tensors, if it serves for the first call too."""
        captured = _captured(self._effect, types, self._recorder.origins is not None)
        given = {name: self._module.state[name].type for name in types}
        converted = {
            name: ops.placeholder(name, each.dtype, each.shape).astype(captured.state[name].dtype)
            for name, each in given.items()
        }
        later = converted | captured.graph.apply(converted)
        later.pop("fault", None)
        ours, theirs = Graph.of(first.outputs), Graph.of(later)
        if ours.digest != theirs.digest:
            reason = "it is used, and then changes its type: convert the model beforehand"
            raise Refusal(InvalidInput(next(iter(types)), reason))
        return captured

    def _check_repeatable(
        self, first: Trace, graph: Graph, state: FirstCall, written: set[str]
    ) -> None:
        module, recorder = self._module, self._recorder
        trained = {f"parameter/{name}" for name in module.trainable if self._effect.gradients}
        if not first.outputs.keys() <= graph.output_types.keys():
            graph = Graph.of(first.outputs)
        if self._effect.gradients:
            repeatability.check_distinct(module.trainable)
            saved = [f"the attribute {name}" for name in module.changed_extra_state()]
            repeatability.check_nothing_else_changes(recorder, saved)
        repeatability.check_carried(graph, recorder, (written | trained) & module.state.keys())
        self._changing = written | trained
        self._end_call()
        left_tensors = recorder.inputs.have_gradients() or not written <= module.state.keys()
        state.check(self._again, first, left_tensors=left_tensors)

    def _end_call(self) -> None:
        def changes(name: str) -> bool:
            return name in self._changing or not name.startswith(_GIVEN_ONCE)

        self._module.rewind()
        self._recorder.end_call(changes)

    def _again(self, guess: float | None) -> tuple[Trace, bool]:
        recorder = self._recorder
        recorder.guess = guess
        recorder.refused.clear()
        try:
            return self._trace(is_later=True), bool(recorder.refused)
        finally:
            self._end_call()


def _on_copy(function: Callable[..., object], copy: torch.nn.Module) -> Callable[..., object]:
    if isinstance(function, torch.nn.Module):
        return copy
    if isinstance(getattr(function, "__self__", None), torch.nn.Module):
        return functools.partial(function.__func__, copy)  # type: ignore[attr-defined]
    return function
