"""PyTorch remembers the result's shape for each operation and shapes that a capture has met."""

from __future__ import annotations

from torch._subclasses.fake_tensor import FakeTensorMode

MOST_ENTRIES = 8192


def bound_shape_cache() -> None:
    """It has no limit of its own, and would grow with each new shape in a long session."""
    if len(FakeTensorMode.cache) > MOST_ENTRIES:
        FakeTensorMode.cache_clear()
