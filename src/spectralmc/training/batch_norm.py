"""Batch normalisation under shards: each shard has statistics of its own."""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch.nn import functional

from effects.capture import Definitions


def by_shard(shards: int) -> Definitions:
    return {functional.batch_norm: functools.partial(_batch_norm, shards)}


def _batch_norm(
    shards: int,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """The shards become more channels. A running statistic becomes the mean of theirs."""
    if not training or len(x) % shards:
        return functional.batch_norm(
            x, running_mean, running_var, weight, bias, training, momentum, eps
        )
    wide = torch.unflatten(x, 0, (shards, -1)).transpose(0, 1).flatten(1, 2)
    mean, variance, scale, shift = (
        None if each is None else each.repeat(shards)
        for each in (running_mean, running_var, weight, bias)
    )
    normalised = functional.batch_norm(wide, mean, variance, scale, shift, True, momentum, eps)
    with torch.no_grad():
        for running, each in (running_mean, mean), (running_var, variance):
            if running is not None and each is not None:
                running.copy_(each.view(shards, -1).mean(0))
    return torch.unflatten(normalised, 1, (shards, -1)).transpose(0, 1).flatten(0, 1)
