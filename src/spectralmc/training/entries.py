"""The names of what a loss returns beside itself."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Set
from types import SimpleNamespace
from typing import Any, final

import attrs
import numpy as np

from effects.arrays import Array
from effects.capture import Captured
from effects.graph import DType, Value, ops

LOSS = "result/0"
GRAD_NORM = "grad_norm"
VALIDATED = "val_"
"""Before the name of each metric of validation."""


@final
@attrs.frozen
class Entry:
    source: str | float
    """The graph's output, or the Python number that was returned."""
    is_real: bool = True

    def value(self, outputs: Mapping[str, Value]) -> Value:
        if isinstance(self.source, str):
            return outputs[self.source].astype(DType.F64)
        return ops.constant(self.source, DType.F64)


def returned_by(captured: Captured) -> Any:
    """What the function returns, with a tensor of length N in the place of `result/N`."""
    markers = {
        name: Array(each.dtype, np.zeros((int(name.removeprefix("result/")), 2), each.dtype.numpy))
        for name, each in captured.graph.output_types.items()
        if name.startswith("result/")
    }
    return captured.interface.results(markers)


def entries_in(returned: Any, name: str = "") -> Iterator[tuple[str, Entry]]:
    """Nested keys are joined by dots. `returned` is a part of what `returned_by` gives."""
    if hasattr(returned, "is_complex") and hasattr(returned, "shape"):
        yield name, Entry(f"result/{len(returned)}", not returned.is_complex())
    elif isinstance(returned, int | float | np.integer | np.floating):
        yield name, Entry(float(returned))
    elif (members := _members(returned)) is not None:
        for key, member in members.items():
            yield from entries_in(member, f"{name}.{key}" if name else str(key))
    elif isinstance(returned, tuple | list):
        for position, member in enumerate(returned):
            # In `(loss, {"error": ...})`, the position says nothing that the keys do not.
            own = "" if not name and _members(member) is not None else str(position)
            yield from entries_in(member, f"{name}.{own}" if name else own)


def _members(returned: Any) -> Mapping[Any, object] | None:
    if isinstance(returned, Mapping):
        return returned
    if isinstance(returned, tuple) and hasattr(returned, "_fields"):
        return dict(zip(returned._fields, returned, strict=True))
    if isinstance(returned, SimpleNamespace):
        return vars(returned)
    if dataclasses.is_dataclass(type(returned)):
        return {
            each.name: getattr(returned, each.name, None) for each in dataclasses.fields(returned)
        }
    return attrs.asdict(returned, recurse=False) if attrs.has(type(returned)) else None


def not_single(returned: Any, captured: Captured) -> set[str]:
    """The entries that hold many numbers. In a batch of one sample they could pass for metrics."""
    types = captured.graph.output_types
    return {
        name
        for name, entry in entries_in(returned)
        if isinstance(entry.source, str) and types[entry.source].count != 1
    }


def further_scalars(
    returned: Any, outputs: Mapping[str, Value], left_out: Set[str], taken: Set[str]
) -> dict[str, Value]:
    """The single real numbers beside the loss, in binary64. One whose name is taken is renamed."""
    scalars: dict[str, Value] = {}
    for name, entry in entries_in(returned):
        value = entry.value(outputs)
        if entry.source != LOSS and name not in left_out and value.type.count == 1:
            while name in taken or name in scalars:
                name = f"loss_fn.{name}"
            scalars[name] = ops.reshape(value, ())
    return scalars


def mistakable_for_loss(captured: Captured) -> str | None:
    """The name of the entry that is minimised, if another tensor is named `loss`."""
    sources = {name: entry.source for name, entry in entries_in(returned_by(captured))}
    positions = dict(captured.graph.outputs)
    if positions.get(str(sources.get("loss")), positions[LOSS]) == positions[LOSS]:
        return None
    return next((name for name, source in sources.items() if source == LOSS), None)
