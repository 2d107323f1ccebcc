"""One graph serves for every step, so each tensor that changes between steps must be its input."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import torch

from effects.errors import InvalidInput
from effects.graph import Graph
from interpreters.capture.recording.recorder import Recorder
from interpreters.refusal import Refusal

_ADVICE = "it changes from step to step, so keep it in a buffer of fixed shape in the model"


def check_carried(graph: Graph, recorder: Recorder, changing: Collection[str]) -> None:
    """`changing` names the module's tensors that a step, or its optimiser, overwrites."""
    for name, read in graph.input_types.items():
        if graph.output_types.get(name, read) != read:
            raise Refusal(InvalidInput(name, _ADVICE))
    outside = {name for name in graph.input_types if name.startswith(("argument/", "constant/"))}
    for name, owner in recorder.inputs.on_memory_of(changing, outside):
        subject = name if name.startswith("argument/") else "a tensor outside the model"
        reason = f"it shares memory with {owner}, which changes: use that itself, or a clone"
        raise Refusal(InvalidInput(subject, reason))


def check_nothing_else_changes(recorder: Recorder, others: Sequence[str]) -> None:
    """Training gives back only the model's tensors. `others` is what else is known to change."""
    changing = [*others] + [
        f"a {array.type} tensor outside the model"
        for array, stand_in in recorder.constants.values()
        if stand_in._version
    ]
    if changing:
        raise Refusal(InvalidInput(changing[0], _ADVICE))


def check_distinct(trainable: Mapping[str, tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Two parameters on one memory would be updated apart here, and together in PyTorch."""
    owners: dict[int, str] = {}
    for name, (_, real) in trainable.items():
        if real.numel() and owners.setdefault(real.data_ptr(), name) != name:
            reason = "they share memory: tie them by using one Parameter in both places"
            raise Refusal(InvalidInput(f"{owners[real.data_ptr()]} and {name}", reason))
