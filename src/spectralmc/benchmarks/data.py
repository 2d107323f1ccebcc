"""Random inputs that are the same on every machine, so that a benchmark's digest is too."""

from __future__ import annotations

import torch

from effects.arrays import Array, Arrays
from effects.compute import ComputeError, Initialise
from effects.graph import DType, Graph, Shape
from effects.numerics.philox import Key, normal
from effects.program import Action


def normals(**shapes: Shape) -> Action[Arrays, ComputeError]:
    draws = {
        name: normal(Key.of(0, stream=stream), shape, DType.F32)
        for stream, (name, shape) in enumerate(shapes.items())
    }
    return Initialise(Graph.of(draws))


def for_peer(array: Array, device: torch.device) -> torch.Tensor:
    return torch.tensor(array.data, device=device)
