"""What the host's renderers are told about the processor, and what they give back."""

from __future__ import annotations

from typing import final

from attrs import frozen


@final
@frozen
class InstructionSet:
    name: str
    vector_bytes: int
    vector_registers: int
    flags: tuple[str, ...]


@final
@frozen
class ProductShape:
    batch: int
    rows: int
    columns: int
    inner: int
    tile_rows: int
    tile_columns: int
    most_block_columns: int


@final
@frozen
class CpuKernel:
    body: str
    variant: str
    work: int | ProductShape
    """The number of units; a product's units are cut when the thread count is known."""
    cost: float
    """About how many vector instructions all of it takes."""
