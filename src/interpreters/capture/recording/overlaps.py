"""Inputs that share memory. Each stays an input of its own, and sees the others' writes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import final

import numpy as np
import torch
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import DType, Value, ops
from effects.layers.complex import Number, partwise
from interpreters.capture.rules.rule import NotSupported


@final
@frozen
class Layout:
    """Where a tensor's or an array's elements lie. All is in bytes."""

    device: str
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int
    kind: tuple[str, bool, bool]
    """Its type, and whether it is read conjugated and negated."""

    @staticmethod
    def of(leaf: object) -> Layout | None:
        if isinstance(leaf, np.ndarray) and leaf.size:
            kind = leaf.dtype.name, False, False
            return Layout("cpu", leaf.ctypes.data, leaf.shape, leaf.strides, leaf.itemsize, kind)
        if isinstance(leaf, torch.Tensor) and leaf.numel():
            kind = str(leaf.dtype).removeprefix("torch."), leaf.is_conj(), leaf.is_neg()
            strides = tuple(stride * leaf.itemsize for stride in leaf.stride())
            shape = tuple(leaf.shape)
            return Layout(str(leaf.device), leaf.data_ptr(), shape, strides, leaf.itemsize, kind)
        return None

    @functools.cached_property
    def span(self) -> range:
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
        return range(self.address + below, self.address + above + self.width)

    def is_near(self, other: Layout) -> bool:
        """Whether their spans meet. Two columns of a matrix are near, and share nothing."""
        meet = self.span.start < other.span.stop and other.span.start < self.span.stop
        return meet and self.device == other.device

    def positions_in(self, other: Layout) -> NDArray[np.int64]:
        """For each element: the row-major position of one of `other` that it touches, or -1."""
        ours, theirs = self._addresses(), other._addresses().ravel()
        order = np.argsort(theirs, kind="stable")
        found = order[np.maximum(np.searchsorted(theirs[order], ours + self.width) - 1, 0)]
        touches = (theirs[found] < ours + self.width) & (ours < theirs[found] + other.width)
        return np.where(touches, found, -1)

    def overlaps(self, other: Layout) -> bool:
        return self.is_near(other) and (self == other or (self.positions_in(other) >= 0).any())  # type: ignore[return-value]

    def repeats_elements(self) -> bool:
        addresses = self._addresses()
        return np.unique(addresses).size < addresses.size

    def _addresses(self) -> NDArray[np.int64]:
        axes = zip(np.indices(self.shape, sparse=True), self.strides, strict=True)
        return np.asarray(sum((index * stride for index, stride in axes), self.address))


def after_write(layout: Layout, old: Number, written: Layout, new: Number) -> Number:
    """The elements of `layout`, which were `old`, once those of `written` have become `new`."""
    if written.kind != layout.kind:
        raise NotSupported("it writes to an input whose memory another input has in another type")
    if written.repeats_elements():
        raise NotSupported("it writes to an input that overlaps both itself and another input")
    if written == layout:
        return new
    positions = ops.table(layout.positions_in(written), DType.I64)

    def merged(before: Value, source: Value) -> Value:
        taken = ops.gather(ops.reshape(source, (-1,)), ops.select(positions < 0, 0, positions))
        return ops.select(positions < 0, before, taken)

    return partwise(merged, old, new)


def sharing(leaves: Sequence[object]) -> tuple[Hashable, ...]:
    """Equal for two lists of arguments whose tensors lie alike on one another. () if none do."""
    return tuple(_shared([Layout.of(leaf) for leaf in leaves]))


def _shared(layouts: Sequence[Layout | None]) -> Iterator[Hashable]:
    for (first, one), (second, other) in itertools.combinations(enumerate(layouts), 2):
        if one and other and one.is_near(other):
            yield first, second, other.address - one.address, one.strides, other.strides
