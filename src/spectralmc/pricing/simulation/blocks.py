"""The graph that simulates blocks of paths.

A block is a stretch of one scrambled Sobol sequence, with its mirror image, for one contract. Its
sums depend on nothing else in the launch, so the size of a launch is free to suit the device.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import final

from attrs import frozen

from effects.graph import DType, Graph, Value, ops
from effects.numerics.functions import exp, expm1, log, normal_cdf
from effects.numerics.philox import Key, normal_from_bits, random_words
from effects.numerics.sobol import scrambled, sobol_bits
from spectralmc.pricing.inputs.contracts import model_columns
from spectralmc.pricing.inputs.market import asset_and_cash, discount_factor, point_of
from spectralmc.pricing.models.interface import Gaussian, Model
from spectralmc.pricing.models.noise import Layout, Noise, sobol_points
from spectralmc.pricing.paths.keys import Stream, run_key

BLOCK_POINTS = 64
BLOCK_PATHS = 2 * BLOCK_POINTS
INDEX_BITS = 30
"""Of a point's number within its sequence."""

MOST_SHIFTED = 12
SHIFTED_A_MOTION = 4
"""The coarsest terms of its bridge, which carry most of any rare event."""


@final
@frozen
class Scheme:
    model: Model
    time_steps: int
    dtype: DType = DType.F32
    """Of the paths."""

    @property
    def layout(self) -> Layout:
        return Layout(self.model.singles, self.model.motions, self.time_steps)

    @property
    def shifted(self) -> int:
        """How many of the leading dimensions importance sampling moves."""
        wanted = self.model.singles + SHIFTED_A_MOTION * self.model.motions
        return min(wanted, MOST_SHIFTED, self.layout.dimensions)


@functools.lru_cache(32)
def block_graph(scheme: Scheme, blocks: int) -> Graph:
    """From a row of each input to a row of each output, for every block.

    | Input | |
    | `column/NAME` | the contract |
    | `sequence`, `first` | which scramble of the Sobol points, and the first point to take |
    | `shift` | the mean of the leading normals on half of the contract's paths |
    | `moved` | 1 if this block is of that half, or 0 |
    | `blur` | a share of the total variance by which to smooth the payoff |

    `sums` are those of the weighted payoff and its two controls, which have the mean 0. `pilot`
    holds those of the payoff, its square, and its product with each leading normal. The price is
    `terms[0] + terms[1] * payoff`, and `terms[2]` is about the payoff's elasticity to the forward.
    """
    model, names = scheme.model, ("sign", "digital", *model_columns(scheme.model))
    columns = {name: ops.placeholder(f"column/{name}", DType.F64, (blocks, 1)) for name in names}
    shift = ops.placeholder("shift", DType.F32, (blocks, scheme.shifted))
    centre = shift * ops.placeholder("moved", DType.F32, (blocks, 1))
    normals = functools.partial(_normals, scheme.layout, run_key(Stream.SIMULATION), centre)
    noise = Noise.of(scheme.layout, normals).astype(scheme.dtype)
    leading = [each.astype(DType.F64) for each in ops.unstack(normals(0, scheme.shifted, 1), 1)]

    point = {name: each.astype(scheme.dtype) for name, each in point_of(model, columns).items()}
    law = model.log_return(point, noise, scheme.time_steps)
    if not model.motions:
        # Integrating all of the Gaussian would leave nothing to simulate.
        half = 0.5 * law.variance
        law = Gaussian(Gaussian(law.mean, half).at(noise.singles[0]), half)
    mean, variance = law.mean.astype(DType.F64), law.variance.astype(DType.F64)
    blur = ops.placeholder("blur", DType.F64, (blocks, 1))
    total_variance = model.total_variance(point).astype(DType.F64)
    blurred = ops.fma(blur, total_variance, variance)

    option = _Option.of(model, columns)
    weight = _weight(shift.astype(DType.F64), leading)
    payoff = weight * option.expected_payoff(Gaussian(mean, blurred))
    controls = weight * expm1(ops.fma(variance, 0.5, mean)), weight - 1.0
    return Graph.of(
        {
            "sums": _block_sums([payoff, *controls]),
            "pilot": _block_sums([payoff, *(payoff * each for each in (payoff, *leading))]),
            "terms": ops.concatenate([*option.terms, option.elasticity(total_variance)], 1),
        }
    )


def _normals(
    layout: Layout, key: Key, centre: Value, start: int, length: int, stride: int
) -> Value:
    """[blocks, length, paths], in which the second half of the paths mirrors the first."""
    blocks, shifted = centre.shape
    sequence, first = (ops.placeholder(n, DType.U32, (blocks, 1)) for n in ("sequence", "first"))
    dimension = ops.iota(length) * stride + start
    scramble, flips, _, _ = random_words(key, dimension, sequence)
    # A Sobol point is linear in the bits of its number, so every block is the first one, moved.
    offset = sobol_bits(first, dimension, layout.dimensions, INDEX_BITS)
    within = ops.narrow(sobol_points(layout.dimensions, BLOCK_POINTS), 0, start, length, stride)
    bits = scrambled(within ^ ops.unsqueeze(offset, 2), ops.unsqueeze(scramble, 2))
    normal = normal_from_bits(bits ^ ops.unsqueeze(flips, 2))
    padded = ops.pad(centre, [(0, 0), (0, layout.dimensions - shifted)])
    mean = ops.unsqueeze(ops.narrow(padded, 1, start, length, stride), 2)
    return ops.concatenate([mean + normal, mean - normal], 2)


def _weight(shift: Value, leading: Sequence[Value]) -> Value:
    """The true density over that of the two halves together. It is never above 2."""
    means = (ops.unsqueeze(each, 1) for each in ops.unstack(shift, 1))
    terms = (mean * ops.fma(mean, -0.5, x) for mean, x in zip(means, leading, strict=True))
    return 2.0 / (1.0 + exp(functools.reduce(operator.add, terms)))


def _block_sums(quantities: Sequence[Value]) -> Value:
    return ops.concatenate([ops.reduce_sum(each, 1, keepdims=True) for each in quantities], 1)


@final
@frozen(eq=False)
class _Option:
    """Of a call and a put, the one out of the money is simulated. Parity gives the other."""

    side: Value
    strike: Value
    """As a multiple of the forward."""
    digital: Value
    terms: tuple[Value, Value]

    @staticmethod
    def of(model: Model, columns: Mapping[str, Value]) -> _Option:
        (asset, cash), discount = asset_and_cash(model, columns), discount_factor(columns)
        sign, digital = columns["sign"], columns["digital"] > 0
        side = ops.select(cash >= asset, ops.constant(1.0, DType.F64), -1.0)
        parity = ops.select(digital, discount, sign * (asset - cash))
        known = ops.select(ops.equal(side, sign), 0.0, parity)
        scale = ops.select(digital, side * sign * discount, asset)
        return _Option(side, cash / asset, digital, (known, scale))

    def elasticity(self, variance: Value) -> Value:
        """A little above Black's. A strike that is very far is reached only by a heavier tail."""
        deviation = ops.sqrt(variance)
        return 1.0 + (2.0 + ops.minimum(abs(log(self.strike)) / deviation, 10.0)) / deviation

    def expected_payoff(self, law: Gaussian) -> Value:
        """Black's formula, which is the payoff itself where no variance is left."""
        deviation = ops.sqrt(ops.maximum(law.variance, 1e-40))
        distance = (law.mean - log(self.strike)) / deviation
        exercised = normal_cdf(self.side * distance)
        forward = exp(ops.fma(law.variance, 0.5, law.mean))
        received = forward * normal_cdf(self.side * (distance + deviation))
        plain = ops.maximum(self.side * (received - self.strike * exercised), 0.0)
        return ops.select(self.digital, exercised, plain)
