"""The inside of a GPU function, in which `block` is the number of the block of threads."""

from __future__ import annotations

from typing import final

from attrs import frozen

from effects.graph import DType
from interpreters.render.writer import Writer, c_type


@final
@frozen
class Body:
    """The fields that `GpuKernel` shares mean the same as there."""

    text: str
    variant: str
    blocks: int
    threads: int
    resident: int = 1
    """How many blocks a processor should be able to hold, which limits their registers."""
    partial_bytes: int = 0
    adding_blocks: int = 0


def write_finishing_function(writer: Writer, dtype: DType) -> None:
    """The last argument of a fold or a product: what to do with each combined element."""
    axes = writer.kernel.axes
    parameters = ", ".join(f"idx {axis.name}" for axis in axes)
    with writer.scope(f"[&]({parameters}, {c_type(dtype)} combined)", *axes, closing="});"):
        writer.store()
