"""The inside of a GPU function, in which `block` is the number of the block of threads."""

from __future__ import annotations

import math
from typing import final

from attrs import frozen

from effects.graph import DType
from interpreters.compiler.index import Axis
from interpreters.render.writer import Writer, c_type

THREADS = 256


@final
@frozen
class TensorMap:
    """A buffer's float16 elements, as Hopper's copy engine sees them: the densest axis first."""

    buffer: int
    offset_bytes: int
    extents: tuple[int, int, int]
    stride_bytes: tuple[int, int]
    box: tuple[int, int, int]
    """The extents of one copy."""


@final
@frozen
class BulkCopies:
    """Dynamic shared memory, a cluster, and as last arguments any maps for Hopper's copy engine."""

    maps: tuple[TensorMap, ...]
    shared_bytes: int
    cluster: int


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
    phases: tuple[int, ...] = ()
    headers: tuple[str, ...] = ()
    bulk: BulkCopies | None = None


def declare_axes(writer: Writer, axes: tuple[Axis, ...]) -> None:
    """From `point`, their row-major position."""
    for number, axis in enumerate(axes):
        below = math.prod(later.extent for later in axes[number + 1 :])
        coordinate = f"quotient(point, {below})"
        if number:
            coordinate = f"modulo({coordinate}, {axis.extent})"
        writer.line(f"const idx {axis.name} = {coordinate};")
    writer.know(*axes)


def write_finishing_function(writer: Writer, dtype: DType) -> None:
    """The last argument of a fold or a product: what to do with each combined element."""
    axes = writer.kernel.axes
    parameters = ", ".join(f"idx {axis.name}" for axis in axes)
    with writer.scope(f"[&]({parameters}, {c_type(dtype)} combined)", *axes, closing="});"):
        writer.store()
