"""A large elementwise kernel that transposes, pools or unpacks. A thread takes a patch of it."""

from __future__ import annotations

import math

from effects.graph import DType
from interpreters.compiler import kernel as k
from interpreters.compiler.axes import refined
from interpreters.compiler.index import Axis, flattened, point_count
from interpreters.render.gpu_body import THREADS, Body, declare_axes
from interpreters.render.run_writer import RUN, WIDEST_BYTES, RunWriter, reads_in_runs
from interpreters.render.unrolling import unrolled

VARIANTS = {f"independent/{form}" for form in ("transposing", "overlapping", "unpacking")}

_FEWEST_POINTS = 1 << 19
_MOST_INSTRUCTIONS = 400
_FIELDS = 8
_SIDE_BY_SIDE = 4
"""This many threads store neighbouring runs, and the rest of a warp lies along the loads."""


def in_patches(kernel: k.Kernel) -> Body | None:
    """None unless that takes fewer accesses than a point at a time."""
    (axis,) = kernel.axes
    if kernel.outer or kernel.has_loop or axis.extent < _FEWEST_POINTS or axis.extent % RUN:
        return None
    if len(kernel.instructions) > _MOST_INSTRUCTIONS:
        return None
    loads = _of_images(kernel, axis.extent)
    if any(k.registers_in(load.index) for load in loads):
        return None
    is_of_words = len(loads) == 1 and kernel.buffers[loads[0].buffer] is DType.U32
    if is_of_words and (unpacking := _unpacking(refined(kernel), axis.extent)):
        return _body(unpacking, "unpacking")
    if not any(load.index.bends(axis, RUN) or load.index.slope(axis) != 1 for load in loads):
        return None
    if transposing := _transposing(refined(kernel), axis.extent):
        return _body(transposing, "transposing")
    if len({load.buffer for load in loads}) == len(loads):
        return None
    wide, _ = unrolled(kernel, {axis: RUN})
    shares_loads = 4 * len(_of_images(wide, axis.extent)) <= 3 * RUN * len(loads)
    return _body(wide, "overlapping") if shares_loads else None


def _of_images(kernel: k.Kernel, points: int) -> list[k.Load]:
    """The loads that range over about as many elements as there are points."""
    loads = kernel.loads_for(kernel.stored_registers)
    return [load for load in loads if 16 * load.index.highest >= points]


def _unpacking(kernel: k.Kernel, points: int) -> k.Kernel | None:
    """A thread's patch, if each word that is loaded holds several rows' elements."""
    *others, last = kernel.axes
    words = [load.index for load in _of_images(kernel, points)]
    within = [
        x for x in others if all(x not in each.leaves for each in words) and x.extent == _FIELDS
    ]
    if not within or not reads_in_runs(kernel, kernel.stored_registers, last, RUN):
        return None
    return unrolled(kernel, {within[0]: _FIELDS, last: RUN})[0]


def _transposing(kernel: k.Kernel, points: int) -> k.Kernel | None:
    """A thread's patch, if the stores are dense along the last axis and the loads are not.

    They are then dense along another axis, or do not start where a wide load can.
    """
    *others, last = kernel.axes
    run = WIDEST_BYTES // max(kernel.buffers[buffer].size for buffer in kernel.written)
    loads = _of_images(kernel, points)
    widest = max((load.index for load in loads), key=lambda index: index.highest, default=None)
    if widest is None or last not in widest.leaves or last.extent % run or run > 2 * RUN:
        return None
    if any(store.index.slope(last) != 1 for store in kernel.stores):
        return None
    if widest.bends(last):
        return None
    if widest.slope(last) == 1:
        is_narrow = run > RUN and not reads_in_runs(kernel, kernel.stored_registers, last, RUN)
        return unrolled(kernel, {last: run})[0] if is_narrow else None
    dense = next((axis for axis in others if widest.slope(axis) == 1), None)
    if dense is None or abs(widest.slope(last)) < 2 * RUN:
        return None
    wide, _ = unrolled(kernel, {dense: math.gcd(dense.extent, RUN), last: run})
    *outer, runs = wide.axes
    near = Axis("near", math.gcd(runs.extent, _SIDE_BY_SIDE))
    far, along = Axis("far", runs.extent // near.extent), outer.pop(others.index(dense))
    return wide.with_axes((*outer, far, along, near), {runs: flattened([far, near])})


def _body(wide: k.Kernel, form: str) -> Body:
    writer, points = RunWriter(wide), point_count(wide.axes)
    writer.line(f"const idx point = block * {THREADS} + idx(threadIdx.x);")
    writer.line(f"if (point >= {points}) return;")
    declare_axes(writer, wide.axes)
    writer.store()
    return Body(writer.text(), f"independent/{form}", -(-points // THREADS), THREADS)
