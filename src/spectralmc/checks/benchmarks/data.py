"""Random inputs that are the same on every machine, so that a benchmark's digest is too."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from effects.graph import Shape


def _words(stream: int, shape: Shape) -> NDArray[np.int32]:
    """NumPy keeps a bit generator's raw stream fixed, though not its distributions."""
    count = math.prod(shape)
    return np.random.PCG64(stream).random_raw(-(-count // 2)).view(np.int32)[:count].reshape(shape)


def uniform(stream: int, shape: Shape, bound: float = 1.0) -> torch.Tensor:
    """Between -bound and bound."""
    values = _words(stream, shape).astype(np.float32)
    values *= np.float32(bound / (1 << 31))
    return torch.from_numpy(values)


def integers(stream: int, shape: Shape, end: int) -> torch.Tensor:
    return torch.from_numpy(_words(stream, shape).astype(np.int64) % end)


def built(factory: Callable[[], nn.Module]) -> nn.Module:
    """A module with random matrices, unit scales and zero biases."""
    with torch.device("meta"):
        model = factory()
    state = {}
    for stream, (name, blank) in enumerate(model.state_dict().items()):
        if blank.ndim > 1:
            fan_in = math.prod(blank.shape[1:])
            state[name] = uniform(stream, tuple(blank.shape), 1 / math.sqrt(fan_in))
        else:
            is_scale = name.endswith(("weight", "running_var"))
            state[name] = torch.full(blank.shape, int(is_scale), dtype=blank.dtype)
    model.load_state_dict(state, assign=True)
    return model
