"""A sweep of attention on a GPU: the arguments of `gpu_attention.h`."""

from __future__ import annotations

from effects.contracts.matrix_1.rounding import BLOCK
from effects.graph.primitives import Sweep
from interpreters.compiler import kernel as k
from interpreters.render import attention
from interpreters.render.gpu_body import Body, BulkCopies
from interpreters.render.gpu_target import GpuTarget, MatrixInstructions
from interpreters.render.tilings import PROCESSORS
from interpreters.render.writer import template

_UNITS = {
    MatrixInstructions.NONE: "fma",
    MatrixInstructions.MFMA: "mfma",
    MatrixInstructions.WARP: "mma",
    MatrixInstructions.WARPGROUP: "wgmma",
}
_STAGED = "mma", "wgmma"
_HEADERS = {
    "fma": (),
    "mfma": ("gpu_attention_wavefronts",),
    "mma": ("gpu_matrix", "gpu_attention_units"),
    "wgmma": ("gpu_matrix", "gpu_warpgroups", "gpu_attention_units", "gpu_attention_warpgroups"),
}
_FEW_QUERIES, _MOST_FEW = "attention/few", 16
_FEWEST_TEAMS, _MOST_TEAMS = 4, 16
_SQUARE_BYTES = 2 * BLOCK * BLOCK
_NUMBERS_BYTES = 2 * 4 * 4 * BLOCK
_CACHED_BYTES = 16 << 20
"""The blocks in progress should read no more than this, so that it stays in the second cache."""


def variants(target: GpuTarget) -> set[str]:
    units = _UNITS[target.matrix_instructions]
    return {_FEW_QUERIES, *(f"attention/{units}/{sweep.value}" for sweep in Sweep)}


def _few_queries(kernel: k.Kernel, order: k.Attending) -> Body:
    (batch, own, _), blocks = kernel.axes, -(-order.inner.extent // BLOCK)
    teams = min(max(blocks + blocks % 2, _FEWEST_TEAMS), _MOST_TEAMS)
    name = template("FewQueries", "idx", attention.problem_type(kernel, order), teams)
    return Body(
        f"{name}::run({attention.arguments(kernel, order)});",
        _FEW_QUERIES,
        batch.extent * own.extent,
        32 * teams,
        headers=("attention", "gpu_attention", "gpu_few_queries"),
    )


def sweep(kernel: k.Kernel, order: k.Attending, target: GpuTarget) -> Body:
    (batch, own, _), units, kind = (
        kernel.axes,
        _UNITS[target.matrix_instructions],
        order.primitive.sweep,
    )
    is_decoding = kind is Sweep.RESULT and own.extent <= _MOST_FEW
    if is_decoding and batch.extent * own.extent <= 2 * PROCESSORS:
        return _few_queries(kernel, order)
    widths = attention.widths(order)
    squares = [-(-width // BLOCK) for width in widths]
    held = sum(squares) if kind.sums_scored_rows else squares[0]
    shared_bytes = (held + 2 * sum(squares)) * _SQUARE_BYTES + _NUMBERS_BYTES
    most = max(1, _CACHED_BYTES // (2 * order.inner.extent * sum(widths)))
    together = max(n for n in range(1, min(most, batch.extent) + 1) if batch.extent % n == 0)
    problem = attention.problem_type(kernel, order)
    name = template("GpuSweep", "idx", problem, f"By{units.capitalize()}", together)
    return Body(
        f"{name}::run({attention.arguments(kernel, order)});",
        f"attention/{units}/{kind.value}",
        batch.extent * -(-own.extent // BLOCK),
        2 * BLOCK,
        # One block's arithmetic hides another's wait for its products, if their registers fit.
        resident=4 - max(squares) if units in _STAGED else 1,
        headers=("attention", "gpu_attention", *_HEADERS[units]),
        bulk=BulkCopies((), shared_bytes, 1) if units in _STAGED else None,
    )
