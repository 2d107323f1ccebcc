"""What each torch tensor holds, as a graph value, with PyTorch's meaning of views and mutation.

A view is a function of its parent's logical elements. Strides play no part, except in
`as_strided` and in long chains, so the graph does not depend on the layouts that PyTorch picks.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias, final

import torch
from attrs import define, frozen

from effects.graph import GraphError, Value, ops
from effects.layers.complex import Number, partwise
from effects.layers.overwriting import overwrite
from interpreters.capture.rules.rule import NotSupported

Geometry: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], int]
"""A shape, strides and an offset."""

_DEEP = 200
"""A write through a longer chain of views goes by strides, or it would take minutes to compile."""


def geometry_of(tensor: torch.Tensor) -> Geometry:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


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
class Memory:
    content: Number
    strides: tuple[int, ...]


@final
@define(eq=False)
class Alias:
    """A tensor: a block of memory itself, or a view of another alias."""

    memory: Memory
    origin: tuple[Alias, Lens] | None
    known: tuple[Number, Number]
    """The memory's content when last looked at, and this tensor's elements then."""
    depth: int = 0
    geometry: Geometry | None = None
    """Where its elements lie in the memory, unless a view on the way changes them."""

    @staticmethod
    def fresh(tensor: torch.Tensor, content: Number) -> Alias:
        return Alias(Memory(content, tensor.stride()), None, (content, content))

    def view(self, lens: Lens, elements: Number, geometry: Geometry | None = None) -> Alias:
        placed = geometry if self.geometry or not self.origin else None
        known = self.memory.content, elements
        return Alias(self.memory, (self, lens), known, self.depth + 1, placed)

    def read(self) -> Number:
        content, stale, alias = self.memory.content, [], self
        if self.known[0] is not content and (direct := self._short_cut()):
            self.known = direct.known
        while alias.origin is not None and alias.known[0] is not content:
            stale.append((alias, alias.origin[1]))
            alias = alias.origin[0]
        elements = content if alias.origin is None else alias.known[1]
        for alias, lens in reversed(stale):
            elements = lens.get(elements)
            alias.known = content, elements
        return elements

    def write(self, elements: Number) -> None:
        if direct := self._short_cut():
            with suppress(GraphError):  # its axes interleave
                direct.write(elements)
                return
        written, alias = [], self
        while alias.origin is not None:
            written.append((alias, elements))
            alias, lens = alias.origin
            elements = lens.put(alias.read(), elements)
        self.memory.content = elements
        for alias, own in written:
            alias.known = elements, own

    def _short_cut(self) -> Alias | None:
        with suppress(NotSupported):
            return self.strided(self.geometry) if self.geometry and self.depth > _DEEP else None
        return None

    def strided(self, geometry: Geometry) -> Alias:
        """A view of the whole memory."""
        content, strides, own = self.memory.content, self.memory.strides, self.known[1]
        if (type(content), content.dtype) != (type(own), own.dtype):
            raise NotSupported("the tensor is a view of another element type")
        order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
        count = 1
        for axis in reversed(order):
            if content.shape[axis] > 1 and strides[axis] != count and 0 not in content.shape:
                raise NotSupported("the tensor's memory has gaps or overlaps")
            count *= content.shape[axis]
        lens = viewing(lambda x: ops.view(ops.transpose(x, order), *geometry))
        return Alias(self.memory, None, (content, content)).view(lens, lens.get(content), geometry)
