"""A mixture of experts: choosing them, and gathering each one's tokens into tiles of a product."""

from __future__ import annotations

from typing import final

from attrs import frozen

from effects.graph import DType, Value, ops
from effects.graph.primitives import Pointwise


def best(scores: Value, count: int) -> Value:
    """Where each row's `count` highest scores are, from the highest. The lowest wins a tie."""
    experts = scores.shape[-1]
    own, other = ops.unsqueeze(scores, -1), ops.unsqueeze(scores, -2)
    is_earlier = ops.iota(experts) < ops.unsqueeze(ops.iota(experts), -1)
    beaten = ops.select(is_earlier, other >= own, other > own)
    ranks = ops.unsqueeze(ops.reduce_sum(beaten.astype(DType.I32), -1), -2)
    has_rank = ops.equal(ranks, ops.unsqueeze(ops.iota(count), -1))
    return ops.reduce_min(ops.select(has_rank, ops.iota(experts), experts - 1), -1)


@final
@frozen(eq=False)
class Dispatch:
    """Tiles of rows, each for one expert. A row's result does not depend on where it is put."""

    experts: Value
    """[tiles]"""
    used_rows: Value
    """[tiles]"""
    tokens: Value
    """[tiles, rows]: the token in each row."""
    places: Value | None
    """[tokens, choices]: the row of each choice, counted through all tiles. None is in order."""

    def spread(self, x: Value) -> Value:
        """From [tokens, width] to [tiles, rows, width]."""
        if x.shape[0] == 1:
            return ops.broadcast(x, (*self.tokens.shape, x.shape[1]))
        return ops.take(x, self.tokens)

    def collected(self, y: Value, choices: int) -> Value:
        """From [tiles, rows, width] to [tokens, choices, width]."""
        if self.places is None:
            return ops.reshape(y, (-1, choices, y.shape[-1]))
        return ops.take(ops.reshape(y, (-1, y.shape[-1])), self.places)


def dispatch(chosen: Value, is_real: Value, experts: int, *, for_matrix_units: bool) -> Dispatch:
    """`chosen` is [tokens, choices]. A token that is not real goes to no expert."""
    count, choices = chosen.type.count, chosen.shape[1]
    is_wanted = ops.reshape(ops.broadcast(ops.unsqueeze(is_real, -1), chosen.shape), (count,))
    expert, token = ops.reshape(chosen, (count,)), ops.iota(count) / choices
    rows = _tile_rows(count, experts)
    if for_matrix_units and rows == 32:
        rows = 64  # they take no fewer at a time, and would read the weights twice
    if rows == 1:
        return Dispatch(expert, is_wanted.astype(DType.I32), ops.unsqueeze(token, -1), None)
    tiles = (count + min(experts, count) * (rows - 1)) // rows

    is_own = ops.equal(ops.unsqueeze(expert, -1), ops.iota(experts)) & ops.unsqueeze(is_wanted, -1)
    so_far = ops.scan(Pointwise.ADD, is_own.astype(DType.I32), 0)
    loads = ops.reshape(ops.narrow(so_far, 0, count - 1, 1), (experts,))
    needed = (loads + (rows - 1)) / rows
    ends = ops.scan(Pointwise.ADD, needed, 0)
    first_rows = (ends - needed) * rows
    places = ops.take(first_rows, expert) + ops.gather(so_far, ops.iota(count), expert) - 1

    owners = ops.reduce_sum((ends <= ops.unsqueeze(ops.iota(tiles), -1)).astype(DType.I32), -1)
    remaining = ops.take(first_rows + loads, owners) - ops.iota(tiles) * rows
    tokens = ops.scatter(
        ops.full((1, tiles * rows, 1), 0, DType.I32),
        ops.reshape(ops.select(is_wanted, places, -1), (1, count)),
        ops.reshape(token, (1, count, 1)),
        Pointwise.ADD,  # no two choices share a row, and a sum of integers needs no order
    )
    return Dispatch(
        owners,
        ops.clamp(remaining, 0, rows),
        ops.reshape(tokens, (tiles, rows)),
        ops.reshape(places, chosen.shape),
    )


def _tile_rows(choices: int, experts: int) -> int:
    """A tall tile reads its expert's weights for many rows, but leaves more of them unused."""
    for rows, most_load in (1, 0.5), (4, 4), (16, 16), (32, 96):
        if choices <= most_load * experts:
            return rows
    return 64
