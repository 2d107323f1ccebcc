"""For a profile: the operation, submodule and line that each graph value came from."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable
from typing import final

import torch

from effects.graph import Value
from interpreters.capture.recording.locations import UNKNOWN


@final
class Origins:
    def __init__(self, root: torch.nn.Module) -> None:
        self.of: dict[Value, str] = {}
        self._names = {
            id(module): f"{path} ({type(module).__name__})" if path else type(module).__name__
            for path, module in root.named_modules()
        }
        self._by_autograd_node: dict[int, str] = {}

    def note(self, operation: str, location: str, results: Iterable[Value]) -> None:
        """All that `results` are computed from, and that has no origin yet, is this operation's."""
        place = self._innermost_module()
        if not location.endswith(UNKNOWN):
            place += f" at {location.removeprefix('the gradient of ').partition(': ')[0]}"
        node = torch._C._current_autograd_node()
        if node is None:
            self._by_autograd_node.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        else:
            place = f", backward{self._by_autograd_node.get(node._sequence_nr(), place)}"
        origin, pending = operation + place, list(results)
        while pending:
            value = pending.pop()
            if value.operands and value not in self.of:
                self.of[value] = origin
                pending += value.operands

    def _innermost_module(self) -> str:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "_call_impl":
                name = self._names.get(id(frame.f_locals.get("self")))
                if name is not None:
                    return f" in {name}"
        return ""
