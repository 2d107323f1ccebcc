"""Causal attention over a cache that is kept in pages. It has the bits of `attention`.

A page is one chunk of a product, and keys keep their absolute positions in every sum. So a query's
result does not depend on where its tile starts, on the other tiles, or on which pages are used.
"""

from __future__ import annotations

import math
from typing import final

from attrs import frozen

from effects.graph import DType, Value, ops
from effects.graph.primitives import PRODUCT_CHUNK, REDUCE_BLOCK
from effects.numerics.functions import exp

PAGE = PRODUCT_CHUNK


def first_page(start: int, window: int | None) -> int:
    """Where the table of a tile from `start` begins: at a block of the sum over its keys.

    Leaving whole blocks out only rotates the lanes of the sum's next level, which changes no bit.
    """
    earliest = 0 if window is None else max(start - window + 1, 0)
    return earliest // REDUCE_BLOCK * (REDUCE_BLOCK // PAGE)


def most_pages(window: int, span: int) -> int:
    """The longest table that a tile can need."""
    return (REDUCE_BLOCK + window + span - 3) // PAGE + 1


@final
@frozen(eq=False)
class Tiles:
    """Runs of up to `span` tokens, each from one sequence. All values are int32."""

    span: int
    starts: Value
    """[tiles]: the position of the first token."""
    counts: Value
    """[tiles]: how many of the tokens are real."""
    first_pages: Value
    """[tiles]: the `first_page`."""
    pages: Value
    """[tiles, n]: the cache's page for each page from there on, or -1 if no query sees it."""
    window: int | None

    @property
    def positions(self) -> Value:
        return ops.unsqueeze(self.starts, -1) + ops.iota(self.span)


@final
@frozen(eq=False)
class Cache:
    """Each is [key heads, pages * PAGE, width]. Every value is finite."""

    keys: Value
    values: Value


def stored(cache: Cache, tiles: Tiles, key: Value, value: Value) -> Cache:
    """`key` and `value` are [tiles, span, key heads, width].

    A masked value meets a weight of zero, so it must be finite. One that is not is stored as zero,
    with a key of NaN: that reaches the queries which see it, and no others.
    """
    heads, _, width = cache.keys.shape
    positions = tiles.positions
    page = ops.take_along(tiles.pages, positions / PAGE - ops.unsqueeze(tiles.first_pages, -1), 1)
    is_real = ops.iota(tiles.span) < ops.unsqueeze(tiles.counts, -1)
    slots = ops.select(is_real, page * PAGE + ops.remainder(positions, PAGE), -1)
    index = ops.broadcast(ops.reshape(slots, (-1,)), (heads, slots.type.count))

    def written(base: Value, new: Value, fill: float) -> Value:
        kept = ops.select(ops.is_finite(value), new, fill)
        return ops.scatter(base, index, ops.move_axis(ops.reshape(kept, (-1, heads, width)), 1, 0))

    return Cache(written(cache.keys, key, math.nan), written(cache.values, value, 0))


def attended(cache: Cache, tiles: Tiles, query: Value, scale: float, sinks: Value | None) -> Value:
    """`query` and the result are [tiles, span, heads, width]. The tiles' own keys are in `cache`.

    Each head's sink is a score that counts in the total alone, and is added to it last.
    """
    count, span, heads, width = query.shape
    groups, pages = cache.keys.shape[0], tiles.pages.shape[1]
    sharing = heads // groups
    # The axes from here on are tile, key head, page, row and key. A row is a token and a head.
    grouped = ops.transpose(ops.reshape(query, (count, span, groups, -1)), (0, 2, 1, 3))
    rows = ops.reshape(grouped, (count, groups, 1, span * sharing, width))
    page = ops.reshape(tiles.pages, (count, 1, pages))
    used_rows = ops.select(page >= 0, ops.reshape(tiles.counts, (count, 1, 1)) * sharing, 0)

    def paged(held: Value) -> Value:
        source = ops.reshape(held, (groups, -1, PAGE, width))
        shape = (count, groups, pages, PAGE, width)
        group, slot, column = (ops.coordinate(shape, axis) for axis in (1, 3, 4))
        return ops.gather(source, group, ops.reshape(page, (*page.shape, 1, 1)), slot, column)

    scores = ops.matmul(rows, ops.transpose(paged(cache.keys)), used_rows) * scale
    scores = ops.select(_visible(tiles, scores), scores, -math.inf)
    largest = ops.reduce_max(ops.reduce_max(scores, 4, keepdims=True), 2, keepdims=True)
    if sinks is not None:
        by_row = ops.broadcast(ops.reshape(sinks, (groups, 1, sharing)), (groups, span, sharing))
        sinks = ops.reshape(by_row, (groups, 1, span * sharing, 1))
        largest = ops.maximum(largest, sinks)
    largest = ops.select(ops.equal(largest, -math.inf), 0, largest)
    weights = exp(scores - largest)
    total = ops.reduce_sum(weights, (2, 4), keepdims=True)
    if sinks is not None:
        total = total + exp(sinks - largest)
    weighted = _added_in_order(ops.matmul(weights, paged(cache.values), used_rows))
    result = ops.select(ops.equal(total, 0), 0, weighted / total)
    by_token = ops.transpose(ops.reshape(result, (count, groups, span, -1)), (0, 2, 1, 3))
    return ops.reshape(by_token, query.shape)


def _visible(tiles: Tiles, scores: Value) -> Value:
    page, row, slot = (ops.coordinate(scores.shape, axis) for axis in (2, 3, 4))
    start = ops.reshape(tiles.starts - tiles.first_pages * PAGE, (-1, 1, 1, 1, 1))
    query = start + row / (scores.shape[3] // tiles.span)
    distance = query - page * PAGE - slot
    # As an unsigned number, the distance to a later key is beyond every window.
    return distance.bitcast(DType.U32) < (tiles.window or 1 << 31)


def _added_in_order(chunks: Value) -> Value:
    shape = (*chunks.shape[:2], 1, *chunks.shape[3:])
    tile, group, _, row, column = (ops.coordinate(shape, axis) for axis in range(5))

    def add(page: Value, total: Value) -> list[Value]:
        return [total + ops.gather(chunks, tile, group, page, row, column)]

    return ops.loop(chunks.shape[2], [ops.full(shape, 0, chunks.dtype)], add)[0]
