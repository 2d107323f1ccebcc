"""What a rule is told of an operation's results, whichever recorder has met it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from attrs import frozen

from effects.graph import DType, Shape, TensorType, Value
from effects.layers.complex import Number
from interpreters.capture.recording.conversion import part_type
from interpreters.capture.recording.lowering import fitted
from interpreters.capture.recording.structure import tensors_in
from interpreters.capture.rules.rule import Call, arithmetic_type


@frozen(eq=False)
class TensorCall(Call):
    """A call on stand-in tensors. A recorder adds where its draws, checks and writes go."""

    arguments: dict[str, Any]
    returned: list[torch.Tensor | None]

    @abstractmethod
    def write(self, tensor: torch.Tensor, elements: Number) -> None: ...

    @property
    def results(self) -> Sequence[TensorType | None]:
        return [None if tensor is None else part_type(tensor) for tensor in self.returned]

    @property
    def shape(self) -> Shape:
        return tuple(tensors_in(self.returned)[0].shape)

    @property
    def dtype(self) -> DType:
        return arithmetic_type(self.stored)

    @property
    def stored(self) -> DType:
        return part_type(tensors_in(self.returned)[0]).dtype

    def update(self, name: str, value: Value) -> None:
        tensor = self.arguments[name]
        self.write(tensor, fitted(value, tensor))
