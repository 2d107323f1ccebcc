"""Named operations that the compiled back ends compute in another way than their expansion.

Each gives the expansion's bytes, which `tests/core/test_named_operations.py` holds it to.
"""

from __future__ import annotations

import math

from effects.contracts.ieee_1 import IEEE_1
from effects.contracts.ieee_1.attention import normalised, softmax_terms
from effects.graph import Value, ops
from effects.graph.expansion import Replacements
from effects.graph.operations import PagedAttention
from effects.layers.paging import PAGE, PagedOperands


def _attention_by_page(operation: PagedAttention, *tensors: Value) -> list[Value]:
    """A product for each page, which reads the cache where it lies and skips what is not in use.

    The axes are tile, key head, page, row and slot.
    """
    operands = PagedOperands.of(operation, tensors)
    tiles, cache, sinks = operands.tiles, operands.cache, operands.row_sinks()
    rows = ops.unsqueeze(operands.rows(), 2)
    sharing = rows.shape[3] // tiles.span
    is_held = ops.unsqueeze(tiles.pages, 1) >= 0
    used_rows = ops.select(is_held, ops.reshape(tiles.counts, (-1, 1, 1)) * sharing, 0)

    scores = ops.matmul(rows, ops.transpose(operands.paged(cache.keys)), used_rows) * operands.scale
    page, row, slot = (ops.coordinate(scores.shape, axis) for axis in (2, 3, 4))
    start = ops.reshape(tiles.starts - tiles.first_pages * PAGE, (-1, 1, 1, 1, 1))
    visible = operands.sees(start + row / sharing - page * PAGE - slot)
    weights, _, total = softmax_terms(
        ops.select(visible, scores, -math.inf),
        [2, 4],
        None if sinks is None else ops.unsqueeze(sinks, 1),
    )
    weighted = _added_in_order(ops.matmul(weights, operands.paged(cache.values), used_rows))
    return [operands.by_token(normalised(weighted, total))]


def _added_in_order(chunks: Value) -> Value:
    shape = (*chunks.shape[:2], 1, *chunks.shape[3:])
    tile, group, _, row, column = (ops.coordinate(shape, axis) for axis in range(5))

    def add(page: Value, total: Value) -> list[Value]:
        return [total + ops.gather(chunks, tile, group, page, row, column)]

    return ops.loop(chunks.shape[2], [ops.full(shape, 0, chunks.dtype)], add)[0]


REPLACEMENTS: Replacements = {(IEEE_1.name, PagedAttention): _attention_by_page}
