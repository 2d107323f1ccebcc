"""The graphs by which workers take one split step, and the tree in which the shards meet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar, final

from attrs import frozen

from effects.graph import DType, Graph, GraphError, TensorType, Value, ops
from effects.graph.primitives import FOLDS, PRODUCTS, Pointwise
from effects.graph.value import pointwise
from effects.sharding.slicing import Window, sliced
from effects.sharding.splitting import PART, TOTAL

T = TypeVar("T")

MOST_SHARDS = 1 << 16
FIRST_SHARD = "shard"
"""The input that tells a block which shards are its own."""
OTHER = "other/"
"""Before the names of the second operand of a merge."""

_FOLDS = {fold.value: fold for fold in FOLDS}


def is_shard_count(number: object) -> bool:
    return type(number) is int and 1 <= number <= MOST_SHARDS and number.bit_count() == 1


def tree(fold: Pointwise, leaves: Sequence[Value]) -> Value:
    """Neighbours first. Unless there are a power of two, the last ones are a level deeper."""
    whole = _unpaired(len(leaves))
    level = list(leaves)
    while len(level) > 1:
        whole %= len(level)
        pairs = zip(level[whole::2], level[whole + 1 :: 2], strict=True)
        level, whole = level[:whole] + [pointwise(fold, *pair) for pair in pairs], 0
    return level[0]


def share(shards: int, rank: int, workers: int) -> range:
    """A worker's shards: the subtree that is leaf `rank` of `tree` over the workers."""
    whole, size = _unpaired(workers), shards >> (workers.bit_length() - 1)
    if rank < whole:
        return range(rank * size, (rank + 1) * size)
    first = (whole + rank) * size // 2
    return range(first, first + size // 2)


def _unpaired(leaves: int) -> int:
    return (1 << leaves.bit_length()) - leaves


def shards_of(graph: Graph) -> int:
    """Raises `GraphError` unless the graph's parts and totals belong together."""
    parts = _without(PART, graph.output_types)
    counts = {each.shape[0] if each.shape else 0 for each in parts.values()} or {1}
    if len(counts) > 1 or not is_shard_count(min(counts)):
        raise GraphError("the parts do not have one power of two as their number of shards")
    for name, each in parts.items():
        if name.partition("/")[0] not in _FOLDS or each.dtype.is_half or each.dtype is DType.BOOL:
            raise GraphError(f"{PART}{name} cannot be folded")
    for name, total in _without(TOTAL, graph.input_types).items():
        if name not in parts or total != TensorType(parts[name].dtype, parts[name].shape[1:]):
            raise GraphError(f"{TOTAL}{name} has no parts")
    return counts.pop()


def in_one_graph(graph: Graph) -> Graph:
    """The whole step, with all shards side by side."""
    if shards_of(graph) == 1:
        return graph
    return _finished(graph, _totals(_without(PART, graph.apply({}))))


@final
@frozen(eq=False)
class Stages:
    """Between these graphs the totals go packed: a [workers, n] tensor for each fold and type."""

    block: Graph
    """The tree over some shards, from `FIRST_SHARD` on."""
    merge: Graph
    """Two neighbouring subtrees as one."""
    across: Graph
    """The tree over the rows, each from one worker."""
    finish: Graph
    """The rest of the step, from the totals."""


def swaps_whole(workers: int) -> bool:
    """Two workers swap whole subtrees: that moves no more bytes than slices do, in one exchange."""
    return workers == 2


def staged(graph: Graph, block_shards: int, workers: int) -> Stages:
    window = Window(shards_of(graph), ops.placeholder(FIRST_SHARD, DType.I32), block_shards)
    subtotals = _totals(sliced(_without(PART, graph.expanded().apply({})), window))
    groups: dict[tuple[Pointwise, DType], dict[str, Value]] = defaultdict(dict)
    for name, value in subtotals.items():
        groups[_fold(name), value.dtype][name] = value
    swaps = swaps_whole(workers)
    block, merge, across, totals = {}, {}, {}, {}
    for (fold, dtype), members in groups.items():
        packed = f"packed/{fold.value}/{dtype}"
        pieces = [ops.reshape(value, (value.type.count,)) for value in members.values()]
        if spare := -sum(piece.type.count for piece in pieces) % workers:
            pieces.append(ops.full((spare,), 0, dtype))
        block[packed] = ops.reshape(ops.concatenate(pieces, 0), (workers, -1))
        given, other = (
            ops.placeholder(n + packed, dtype, block[packed].shape) for n in ("", OTHER)
        )
        merge[packed] = pointwise(fold, given, other)
        arrived = ops.placeholder(packed, dtype, (workers, *given.shape)) if swaps else given
        across[packed] = tree(fold, ops.unstack(arrived, 0))
        start = 0
        for name, value in members.items():
            own = ops.narrow(ops.reshape(given, (-1,)), 0, start, value.type.count)
            totals[name] = ops.reshape(own, value.shape)
            start += value.type.count
    return Stages(Graph.of(block), Graph.of(merge), Graph.of(across), _finished(graph, totals))


def multiplications(graph: Graph) -> int:
    """In its matrix products: a measure of its work."""
    graph = graph.expanded()
    products = (each for each in graph.equations if isinstance(each.primitive, PRODUCTS))
    return sum(e.type.count * graph.equations[e.operands[0]].type.shape[2] for e in products)


def _fold(name: str) -> Pointwise:
    return _FOLDS[name.partition("/")[0]]


def _totals(parts: Mapping[str, Value]) -> dict[str, Value]:
    return {name: tree(_fold(name), ops.unstack(each, 0)) for name, each in parts.items()}


def _finished(graph: Graph, totals: Mapping[str, Value]) -> Graph:
    outputs = graph.apply({TOTAL + name: total for name, total in totals.items()})
    return Graph.of({name: each for name, each in outputs.items() if not name.startswith(PART)})


def _without(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    return {n.removeprefix(prefix): each for n, each in named.items() if n.startswith(prefix)}
