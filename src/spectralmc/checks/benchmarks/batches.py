"""Random batches on the host, and how each side gets them to the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias, final

import numpy as np
import torch
from attrs import frozen
from torch import Tensor

from effects.data import Loader, Source
from effects.graph import Shape
from spectralmc.checks.benchmarks.data import integers, uniform

Batch: TypeAlias = tuple[Tensor, Tensor]


def labelled(shape: Shape, classes: int, number: int = 0) -> Batch:
    return uniform(2 * number, shape), integers(2 * number + 1, shape[:1], classes)


def text(shape: tuple[int, int], vocabulary: int, number: int = 0) -> Batch:
    tokens = integers(number, (shape[0], shape[1] + 1), vocabulary)
    return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def _uploaded(inputs: Tensor, targets: Tensor, where: torch.device) -> Batch:
    return inputs.to(where, non_blocking=True), targets.to(where, non_blocking=True)


@final
@frozen(eq=False)
class Listed:
    """A list of `count` batches, epoch after epoch."""

    make: Callable[[int], Batch]
    count: int

    @functools.cached_property
    def _batches(self) -> list[Batch]:
        return [self.make(number) for number in range(self.count)]

    def source(self, steps: int) -> Source:
        return [self._batches[step % self.count] for step in range(steps)]

    def uploader(self, where: torch.device) -> Callable[[int], Batch]:
        """The peer's batches are pinned beforehand, as a DataLoader's thread would have done."""
        batches = self._batches
        if where.type == "cuda":
            batches = [(inputs.pin_memory(), targets.pin_memory()) for inputs, targets in batches]
        return lambda step: _uploaded(*batches[step % self.count], where)


@final
@frozen(eq=False)
class Shuffled:
    """Each batch is gathered from all the samples, in a random order."""

    make: Callable[[], Batch]
    size: int

    def source(self, steps: int) -> Source:
        samples = self.make()
        epochs = -(-steps // (len(samples[0]) // self.size))
        return Loader(samples, self.size, epochs=epochs, drop_last=True)

    def uploader(self, where: torch.device) -> Callable[[int], Batch]:
        """The peer indexes with NumPy, which is far quicker than a DataLoader."""
        inputs, targets = (each.numpy() for each in self.make())
        order, count = np.random.default_rng(0).permutation(len(inputs)), len(inputs) // self.size

        def uploaded(step: int) -> Batch:
            rows = order[step % count * self.size :][: self.size]
            return _uploaded(torch.from_numpy(inputs[rows]), torch.from_numpy(targets[rows]), where)

        return uploaded
