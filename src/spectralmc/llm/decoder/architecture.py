"""The shape of a decoder. Biases, sinks and storage types are known from its weights alone."""

from __future__ import annotations

from typing import final

from attrs import frozen


@final
@frozen(kw_only=True)
class Experts:
    count: int
    active: int
    limit: float
    """Where the gate and the linear term are clamped."""


@final
@frozen(kw_only=True)
class Architecture:
    vocabulary: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    head_width: int
    epsilon: float
    windows: tuple[int | None, ...]
    """For each layer, how many keys a query sees, its own included. None is all of them."""
    experts: Experts | None
