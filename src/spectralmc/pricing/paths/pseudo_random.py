"""Plain pseudo-random Heston paths, for one set of parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from effects.graph import DType, Graph, Value, ops
from effects.numerics.philox import (
    Key,
    normal_from_bits,
    normal_pair_from_bits,
    open_unit,
    random_words,
)
from spectralmc.pricing.models.heston import QuadraticExponential
from spectralmc.pricing.models.interface import Point

WORDS_A_DRAW = 4
NEARLY_ZERO = 1e-18
"""Where Euler truncates the variance: a GPU takes a slow branch for the square root of zero."""


def heston_paths(
    parameters: Mapping[str, float], paths: int, time_steps: int, scheme: Literal["qe", "euler"]
) -> Graph:
    """From the uint64 input `seed` to `log_return`, each path's log(S / F) at expiry.

    `parameters` holds Heston's five and `expiry`. Euler's scheme, with full truncation, takes two
    normals a step. QE takes one, and one more for the price at the end.
    """
    point = {name: ops.constant(value, DType.F32) for name, value in parameters.items()}
    key = Key(ops.placeholder("seed", DType.U64), ops.constant(0, DType.U64))
    simulate = {"qe": _quadratic_exponential, "euler": _euler}[scheme]
    return Graph.of({"log_return": simulate(point, key, ops.iota(paths), time_steps)})


def _euler(point: Point, key: Key, path: Value, time_steps: int) -> Value:
    dt, rho = point["expiry"] / time_steps, point["rho"]
    pull, apart = point["kappa"] * dt, ops.sqrt(1.0 - rho * rho)

    def advance(carried: Sequence[Value], words: Sequence[Value]) -> Sequence[Value]:
        log_return, variance = carried
        positive = ops.maximum(variance, NEARLY_ZERO)
        own, other = normal_pair_from_bits(words[0], words[1], positive * dt)
        drifted = ops.fma(positive, -0.5 * dt, log_return)
        reverted = ops.fma(pull, point["theta"] - positive, variance)
        return ops.fma(rho, own, ops.fma(apart, other, drifted)), ops.fma(
            point["xi"], own, reverted
        )

    start = (ops.constant(0.0, DType.F32), point["v0"])
    return _walk(key, path, time_steps, 2, start, advance)[0]


def _quadratic_exponential(point: Point, key: Key, path: Value, time_steps: int) -> Value:
    scheme = QuadraticExponential.of(point, time_steps)

    def advance(carried: Sequence[Value], words: Sequence[Value]) -> Sequence[Value]:
        return scheme.advance(carried, normal_from_bits(words[0]), open_unit(~words[0], DType.F32))

    end = _walk(key, path, time_steps, 1, scheme.start(point["v0"]), advance)
    return scheme.log_return(end).at(normal_from_bits(random_words(key, path, time_steps)[0]))


def _walk(
    key: Key,
    path: Value,
    time_steps: int,
    words_a_step: int,
    start: Sequence[Value],
    advance: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]],
) -> Sequence[Value]:
    """Each turn of the loop takes as many time steps as one Philox draw pays for."""
    steps_a_draw = WORDS_A_DRAW // words_a_step

    def stride(draw: Value | int, carried: Sequence[Value], steps: int) -> Sequence[Value]:
        words = random_words(key, path, draw)
        for first in range(0, steps * words_a_step, words_a_step):
            carried = advance(carried, words[first : first + words_a_step])
        return carried

    draws, left_over = divmod(time_steps, steps_a_draw)
    initial = [ops.broadcast(value, path.shape) for value in start]
    looped = ops.loop(draws, initial, lambda draw, *carried: stride(draw, carried, steps_a_draw))
    return stride(draws, looped, left_over)
