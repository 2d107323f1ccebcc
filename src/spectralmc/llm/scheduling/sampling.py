"""Choosing each row's next token from its logits. A row never depends on the others."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import final

import numpy as np
from attrs import frozen

from effects.arrays import Array
from effects.compute import ComputeError, Fetch, Infer, Place, Resident, TransferError
from effects.graph import DType, Graph, Value, ops
from effects.numerics import functions
from effects.numerics.philox import Key, open_unit, random_words
from effects.program import Steps, program
from spectralmc.llm.readers import Unusable, shown

MOST_TEMPERATURE = 1000


@final
@frozen(kw_only=True)
class Sampling:
    """How a request is continued."""

    max_tokens: int = 512
    temperature: float = 0.0
    """0 takes the likeliest token, and the lowest id in a tie."""
    top_k: int = 0
    """Keep this many of the likeliest tokens, and any that tie with the last. 0 keeps all."""
    top_p: float = 1.0
    """Then keep the fewest that hold this share of the probability, again with any ties."""
    seed: int = 0


GREEDY = Sampling()


def plain_sampling(sampling: Sampling) -> Sampling:
    """The same settings as Python's own numbers. May raise `Unusable`."""

    def whole(name: str, least: int, bits: int) -> int:
        value = getattr(sampling, name)
        if isinstance(value, float) and value.is_integer() and abs(value) < 1 << 53:
            value = int(value)  # as a data frame writes a column with gaps
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            raise Unusable(f"{name} is {shown(value)}, and must be a whole number")
        if not least <= value < 1 << bits:
            raise Unusable(f"{name} is {shown(value)}, and must be from {least} to 2^{bits} - 1")
        return int(value)

    def real(name: str, most: float) -> float:
        value = getattr(sampling, name)
        is_number = isinstance(value, int | float | np.integer | np.floating)
        if isinstance(value, bool) or not is_number or not 0 <= value <= most:
            raise Unusable(f"{name} is {shown(value)}, and must be a number from 0 to {most}")
        return float(value)

    return Sampling(
        max_tokens=whole("max_tokens", 1, 31),
        temperature=real("temperature", MOST_TEMPERATURE),
        top_k=whole("top_k", 0, 31),
        top_p=real("top_p", 1),
        seed=whole("seed", 0, 64),
    )


def stream_of(prompt: Sequence[int]) -> int:
    """Which of a seed's random streams belongs to a prompt."""
    hashed = hashlib.sha256(np.array(prompt, "<i4").tobytes()).digest()
    return int.from_bytes(hashed[:8], "little")


@final
@frozen
class Draw:
    """What one row of logits is for."""

    sampling: Sampling
    stream: int
    position: int
    """Of the token to be chosen, in its sequence."""
    given: int | None = None
    """A token to score, in place of choosing one."""


@final
@frozen
class Choice:
    token: int
    log_probability: float
    """Under the model itself, before temperature, top-k and top-p."""
    finite: bool


@program
def choose(
    logits: Resident, draws: Sequence[Draw]
) -> Steps[list[Choice], TransferError | ComputeError]:
    """`logits` may have rows of padding after those of `draws`."""
    rows, vocabulary = logits.types["logits"].shape
    sampled = [draw.sampling for draw in draws if draw.sampling.temperature]
    scoring = any(draw.given is not None for draw in draws)
    graph = _graph(
        rows,
        vocabulary,
        scoring=scoring,
        sampling=bool(sampled),
        top_k=any(each.top_k for each in sampled),
        top_p=any(each.top_p < 1 for each in sampled),
    )
    inputs = [logits]
    if sampled or scoring:
        inputs.append((yield from Place(_columns(draws, rows, vocabulary))))
    chosen = yield from Fetch((yield from Infer(graph, tuple(inputs))))
    columns = (chosen[name].data[: len(draws)].tolist() for name in ("token", "score", "broken"))
    return [Choice(token, score, not bad) for token, score, bad in zip(*columns, strict=True)]


def _columns(draws: Sequence[Draw], rows: int, vocabulary: int) -> dict[str, Array]:
    padded = [*draws, *[Draw(GREEDY, 0, 0)] * (rows - len(draws))]
    settings = [draw.sampling for draw in padded]
    return {
        "given": Array.of([-1 if each.given is None else each.given for each in padded], DType.I32),
        "stream": Array.of([each.stream for each in padded], DType.U64),
        "position": Array.of([each.position for each in padded], DType.U64),
        "seed": Array.of([each.seed for each in settings], DType.U64),
        "temperature": Array.of([each.temperature for each in settings], DType.F32),
        "top_k": Array.of([min(s.top_k or vocabulary, vocabulary) for s in settings], DType.F32),
        "top_p": Array.of([each.top_p for each in settings], DType.F32),
    }


@functools.lru_cache(maxsize=64)
def _graph(
    rows: int, vocabulary: int, *, scoring: bool, sampling: bool, top_k: bool, top_p: bool
) -> Graph:
    """The flags leave out work that no row needs. A row's answer is the same under all of them."""
    logits = ops.placeholder("logits", DType.F32, (rows, vocabulary))
    largest = ops.reduce_max(logits, -1, keepdims=True)
    token = ops.argmax(logits, -1, keepdims=True).astype(DType.I32)
    if sampling:
        temperature = _column("temperature", DType.F32, rows)
        drawn = _drawn(logits, functions.exp((logits - largest) / temperature), top_k, top_p)
        token = ops.select(temperature > 0, drawn, token)
    if scoring:
        given = _column("given", DType.I32, rows)
        token = ops.select(given < 0, token, given)
    total = ops.reduce_sum(functions.exp(logits - largest), -1, keepdims=True)
    outputs = {
        "token": token,
        "score": (ops.take_along(logits, token, -1) - largest) - functions.log(total),
        "broken": ~(
            ops.is_finite(largest) & ops.is_finite(ops.reduce_min(logits, -1, keepdims=True))
        ),
    }
    return Graph.of({name: ops.reshape(value, (rows,)) for name, value in outputs.items()})


def _column(name: str, dtype: DType, rows: int) -> Value:
    return ops.unsqueeze(ops.placeholder(name, dtype, (rows,)), -1)


def _drawn(logits: Value, weights: Value, top_k: bool, top_p: bool) -> Value:
    """The likeliest token has a weight of 1."""
    rows, vocabulary = logits.shape
    bits = logits.bitcast(DType.I32)
    ranks = ops.select(bits < 0, -(bits & 0x7FFF_FFFF), bits)  # ordered as the logits are
    lowest, highest = (fold(ranks, -1, keepdims=True) for fold in (ops.reduce_min, ops.reduce_max))
    if top_k:
        ones = ops.constant(1, DType.F32)
        cut = _highest_cut(ranks, ones, _column("top_k", DType.F32, rows), lowest, highest, 32)
        weights = ops.select(ranks >= cut, weights, 0)
    if top_p:
        share = _column("top_p", DType.F32, rows)
        needed = share * ops.reduce_sum(weights, -1, keepdims=True)
        cut = _highest_cut(ranks, weights, needed, lowest, highest, 32)
        weights = ops.select((ranks >= cut) | (share >= 1), weights, 0)
    key = Key(*(_column(name, DType.U64, rows) for name in ("seed", "position", "stream")))
    fraction = open_unit(random_words(key, ops.constant(0, DType.U32), 0)[0], DType.F32)
    needed = fraction * ops.reduce_sum(weights, -1, keepdims=True)
    first, last = (ops.full((rows, 1), end, DType.I32) for end in (0, vocabulary - 1))
    tokens = ops.coordinate(logits.shape, -1)
    return _highest_cut(tokens, weights, needed, first, last, vocabulary.bit_length())


def _highest_cut(
    ranks: Value, weights: Value, needed: Value, low: Value, high: Value, halvings: int
) -> Value:
    """The highest rank from `low` to `high` that has `needed` weight at or above it.

    Bisection needs no sort. It is exact, since a sum in a fixed order never falls as a term grows.
    """
    for _ in range(halvings):
        middle = (low | high) - ((low ^ high) >> 1)  # rounded up, without overflow
        held = ops.reduce_sum(ops.select(ranks >= middle, weights, 0), -1, keepdims=True)
        enough = held >= needed
        low, high = ops.select(enough, middle, low), ops.select(enough, high, middle - 1)
    return low
