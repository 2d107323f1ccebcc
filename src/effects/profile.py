"""What a profile holds: where the time and the memory of some runs went."""

from __future__ import annotations

from typing import final

from attrs import frozen


@final
@frozen
class EffectCost:
    """All effects of one kind and subject. Compiling is listed as one, and left out of others."""

    name: str
    count: int
    seconds: float
    moved_bytes: int
    peak_bytes: int


@final
@frozen
class KernelCost:
    """One call in a compiled graph, over all the launches of that graph."""

    name: str
    variant: str
    shape: tuple[int, ...]
    """The extents that it runs over, with that of a sum or a product last."""
    origins: tuple[str, ...]
    """The operations that were fused into it, the principal one first."""
    launches: int
    seconds_each: float
    """The median of the launches that were timed."""
    moved_bytes: int
    """The size of the tensors that one launch reads and writes."""
    peak_bytes: int

    @property
    def seconds(self) -> float:
        return self.launches * self.seconds_each


@final
@frozen
class Span:
    track: str
    name: str
    start_seconds: float
    seconds: float
    detail: str = ""
