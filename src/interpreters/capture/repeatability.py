"""One graph serves for every training step, so all that changes between steps must be its input."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from effects.errors import InvalidInput
from effects.graph import Graph, Value, ops
from effects.layers.complex import packed
from interpreters.capture.conversion import part_type
from interpreters.capture.data_dependence import constant_elements
from interpreters.capture.lowering import fitted
from interpreters.capture.modules import TracedModule
from interpreters.capture.recorder import Recorder
from interpreters.refusal import Refusal

_ADVICE = "it changes from step to step, so keep it in a buffer of fixed shape in the model"


def check_repeatable(
    module: TracedModule,
    recorder: Recorder,
    graph: Graph,
    replaced_elsewhere: Sequence[str],
    next_loss: Callable[[], Value],
) -> None:
    _check_distinct(module)
    changing = [f"the attribute {name}" for name in module.changed_numbers()]
    changing += [f"{name}, outside the model" for name in replaced_elsewhere]
    changing += [
        n for n, read in graph.input_types.items() if graph.output_types.get(n, read) != read
    ]
    changing += [
        f"a {array.type} tensor outside the model"
        for array, stand_in in recorder.constants.values()
        if stand_in._version
    ]
    changing = changing or _remembered(module, recorder, next_loss)
    if changing:
        raise Refusal(InvalidInput(changing[0], _ADVICE))


def _check_distinct(module: TracedModule) -> None:
    """Two parameters on one memory would be updated apart here, and together in PyTorch."""
    owners: dict[int, str] = {}
    for name, (_, real) in module.trainable.items():
        if real.numel() and owners.setdefault(real.data_ptr(), name) != name:
            reason = "they share memory: tie them by using one Parameter in both places"
            raise Refusal(InvalidInput(f"{owners[real.data_ptr()]} and {name}", reason))


def _remembered(
    module: TracedModule, recorder: Recorder, next_loss: Callable[[], Value]
) -> list[str]:
    """The attributes that the module has set and that its next loss would depend on."""
    marks = set()
    for name, tensor in module.left_behind():
        if constant_elements(packed(recorder.read(tensor))) is None:
            marks.add(f"the attribute {name}")
            mark = ops.placeholder(f"the attribute {name}", part_type(tensor).dtype)
            with torch.inference_mode(False):
                recorder.rebind(tensor, recorder.tensor(fitted(mark, tensor), tensor.dtype))
    return sorted(marks & set(Graph.of({"loss": next_loss()}).input_types)) if marks else []
