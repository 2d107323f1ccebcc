"""The function mode, which sees torch's Python functions before autograd and ATen do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, final

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from effects.capture import Definitions
from interpreters.capture.gradients import is_reentrant
from interpreters.capture.recording.recorder import Abandoned, Recorder
from interpreters.capture.recording.structure import map_arguments, tensors_in

_SET_DATA = torch.Tensor.data.__set__  # type: ignore[attr-defined]
_BACKWARD = (torch.Tensor.backward, torch.autograd.backward)
_EXPORTS = (torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.__dlpack__)


@final
class Interceptor(TorchFunctionMode):
    """Puts stand-ins in the place of real tensors, and definitions in the place of functions."""

    def __init__(self, recorder: Recorder, definitions: Definitions) -> None:
        super().__init__()
        self._recorder = recorder
        self._definitions = dict(definitions)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        given = args
        args, keywords = map_arguments(self._recorder.stand_in, (args, kwargs or {}))
        if func in _EXPORTS:
            self._recorder.refuse("conversion to NumPy", "only torch's operations are captured")
            raise Abandoned
        if func in self._definitions:
            return self._defined(func, args, keywords)
        if func in _BACKWARD and (starts := _reentrant_starts(args[0])):
            # Given edges, autograd leaves this mode on for the layers that it runs again.
            with self:
                return _backward_from(starts, *args, **keywords)
        result = func(*args, **keywords)
        if func == _SET_DATA:
            self._recorder.rebind(*args)
        # `real += 1` must not leave a stand-in where the real tensor was.
        return given[0] if args and result is args[0] else result

    def _defined(self, func: object, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        # Set aside meanwhile, so that a definition may use the original for the cases it leaves.
        definition = self._definitions.pop(func)
        try:
            with self:
                return definition(*args, **keywords)
        finally:
            self._definitions[func] = definition


def _reentrant_starts(roots: object) -> list[GradientEdge]:
    """The edges of `roots`, if this backward pass runs within another or will start one."""
    starts = [get_gradient_edge(root) for root in tensors_in(roots)]
    within = torch._C._current_autograd_node() is not None
    return starts if within or is_reentrant(starts) else []


def _backward_from(starts: list[GradientEdge], roots: object, **settings: Any) -> None:
    given = settings.pop("gradient", None), settings.pop("grad_tensors", None)
    seeds = given[0] if given[1] is None else given[1]
    seeds = seeds if isinstance(seeds, list | tuple) else [seeds] * len(starts)
    pairs = zip(tensors_in(roots), seeds, strict=True)
    filled = [root.new_ones(()).view_as(root) if seed is None else seed for root, seed in pairs]
    settings["inputs"] = settings.get("inputs") or None
    torch.autograd.backward(starts, filled, **settings)
