"""Split a kernel's axes where its indices divide them, so that the divisions disappear."""

from __future__ import annotations

from interpreters.compiler import kernel as k
from interpreters.compiler.index import Axis, Quotient, Remainder, flattened


def refined(kernel: k.Kernel) -> k.Kernel:
    while (found := _next_split(kernel)) is not None:
        axis, inner_extent = found
        halves = (
            Axis(f"{axis.name}0", axis.extent // inner_extent),
            Axis(f"{axis.name}1", inner_extent),
        )
        at = kernel.axes.index(axis)
        axes = (*kernel.axes[:at], *halves, *kernel.axes[at + 1 :])
        kernel = kernel.with_axes(axes, {axis: flattened(halves)})
    return kernel


def _next_split(kernel: k.Kernel) -> tuple[Axis, int] | None:
    for index in kernel.indices():
        for atom in index.atoms():
            if isinstance(atom, Quotient | Remainder):
                for axis, factor in atom.of.terms:
                    if isinstance(axis, Axis) and axis in kernel.axes and atom.by % factor == 0:
                        extent = atom.by // abs(factor)
                        if 1 < extent < axis.extent and axis.extent % extent == 0:
                            return axis, extent
    return None
