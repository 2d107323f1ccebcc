"""What each torch tensor holds, as a graph value, with PyTorch's meaning of views and mutation.

A view is a function of its parent's logical elements. Strides play no part, except in
`as_strided`, so the graph does not depend on the layouts that one version of PyTorch picks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import final

import torch
from attrs import define, frozen

from effects.graph import Value, ops
from effects.layers.complex import Number, partwise
from effects.layers.overwriting import overwrite
from interpreters.capture.rules.rule import NotSupported


@final
@frozen
class Lens:
    get: Callable[[Number], Number]
    put: Callable[[Number, Number], Number]
    """Takes the parent and the view's new elements, and gives the new parent."""


def viewing(view: Callable[[Value], Value]) -> Lens:
    """The lens of a function that is made of graph views."""
    return Lens(
        lambda parent: partwise(view, parent),
        lambda parent, new: partwise(lambda old, part: overwrite(old, view, part), parent, new),
    )


@final
@define(eq=False)
class _Memory:
    content: Number
    strides: tuple[int, ...]


@final
@define(eq=False)
class Alias:
    """A tensor: a block of memory itself, or a view of another alias."""

    memory: _Memory
    origin: tuple[Alias, Lens] | None
    known: tuple[Number, Number]
    """The memory's content when last looked at, and this tensor's elements then."""

    @staticmethod
    def fresh(tensor: torch.Tensor, content: Number) -> Alias:
        return Alias(_Memory(content, tensor.stride()), None, (content, content))

    def view(self, lens: Lens, elements: Number) -> Alias:
        return Alias(self.memory, (self, lens), (self.memory.content, elements))

    def read(self) -> Number:
        if self.origin is None:
            return self.memory.content
        if self.known[0] is not self.memory.content:
            parent, lens = self.origin
            self.known = self.memory.content, lens.get(parent.read())
        return self.known[1]

    def write(self, elements: Number) -> None:
        if self.origin is None:
            self.memory.content = elements
        else:
            parent, lens = self.origin
            parent.write(lens.put(parent.read(), elements))
        self.known = self.memory.content, elements

    def strided(self, result: torch.Tensor) -> Alias:
        """The view of the whole memory that has the strides and offset of `result`."""
        content, strides = self.memory.content, self.memory.strides
        if (type(content), content.dtype) != (type(self.read()), self.read().dtype):
            raise NotSupported("the tensor is a view of another element type")
        order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
        count = 1
        for axis in reversed(order):
            if content.shape[axis] > 1 and strides[axis] != count and 0 not in content.shape:
                raise NotSupported("the tensor's memory has gaps or overlaps")
            count *= content.shape[axis]
        geometry = tuple(result.shape), result.stride(), int(result.storage_offset())
        lens = viewing(lambda x: ops.view(ops.transpose(x, order), *geometry))
        return Alias(self.memory, None, (content, content)).view(lens, lens.get(content))
