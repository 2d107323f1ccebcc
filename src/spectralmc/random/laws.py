"""The laws, as frozen values. `sample` checks their parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import final

from attrs import frozen

from effects.graph import Value
from effects.numerics import distributions
from spectralmc.random.domains import (
    AboveOne,
    Chance,
    Count,
    Dimensions,
    NotNegative,
    Positive,
    PositiveCount,
    Probability,
    Rate,
    Real,
    SobolDimensions,
)


class Law:
    """A probability law. Parameters are numbers, or arrays that broadcast to the sample's shape."""

    __slots__ = ()


@final
@frozen
class Uniform(Law):
    """On [low, high)."""

    low: Real = 0.0
    high: Real = 1.0


@final
@frozen
class Normal(Law):
    mean: Real = 0.0
    deviation: NotNegative = 1.0


@final
@frozen
class LogNormal(Law):
    """The parameters are those of the logarithm."""

    mean: Real = 0.0
    deviation: NotNegative = 1.0


@final
@frozen
class Exponential(Law):
    rate: Positive = 1.0


@final
@frozen
class Gamma(Law):
    concentration: Positive
    scale: Positive = 1.0


@final
@frozen
class Beta(Law):
    alpha: Positive
    beta: Positive


@final
@frozen
class Cauchy(Law):
    median: Real = 0.0
    scale: Positive = 1.0


@final
@frozen
class ChiSquared(Law):
    degrees: Positive


@final
@frozen
class FisherF(Law):
    numerator_degrees: Positive
    denominator_degrees: Positive


@final
@frozen
class StudentT(Law):
    degrees: Positive


@final
@frozen
class Weibull(Law):
    concentration: Positive
    scale: Positive = 1.0


@final
@frozen
class InverseGaussian(Law):
    """The variance is mean^3 / concentration."""

    mean: Positive
    concentration: Positive


@final
@frozen
class Pareto(Law):
    """From `scale` upwards."""

    exponent: Positive
    scale: Positive = 1.0


@final
@frozen
class Pert(Law):
    low: Real
    mode: Real
    high: Real
    sharpness: NotNegative = 4.0


@final
@frozen
class Triangular(Law):
    low: Real
    mode: Real
    high: Real


@final
@frozen
class Bernoulli(Law):
    probability: Probability


@final
@frozen
class Binomial(Law):
    trials: Count
    probability: Probability


@final
@frozen
class Poisson(Law):
    rate: Rate


@final
@frozen
class Geometric(Law):
    """The number of trials up to and including the first success."""

    probability: Chance


@final
@frozen
class Hypergeometric(Law):
    """How many of the marked items are among those drawn without replacement."""

    population: Count
    marked: Count
    drawn: Count


@final
@frozen
class Zipf(Law):
    """k^-exponent on 1 to `count`."""

    count: PositiveCount
    exponent: NotNegative


@final
@frozen
class Zeta(Law):
    """k^-exponent on the positive integers, given that k is at most 2^62."""

    exponent: AboveOne


@final
@frozen
class Dirichlet(Law):
    """The last axis of `concentration` runs over the components."""

    concentration: Positive


@final
@frozen
class UnitCircle(Law):
    """Uniform, as (x, y) pairs."""


@final
@frozen
class UnitDisc(Law):
    """Uniform, as (x, y) pairs."""


@final
@frozen
class UnitSphere(Law):
    dimensions: Dimensions = 3


@final
@frozen
class UnitBall(Law):
    dimensions: Dimensions = 3


@final
@frozen
class Sobol(Law):
    """Successive scrambled points of the unit cube."""

    dimensions: SobolDimensions


SAMPLERS: Mapping[type[Law], Callable[..., Value]] = {
    Uniform: distributions.uniform,
    Normal: distributions.normal,
    LogNormal: distributions.log_normal,
    Exponential: distributions.exponential,
    Gamma: distributions.gamma,
    Beta: distributions.beta,
    Cauchy: distributions.cauchy,
    ChiSquared: distributions.chi_squared,
    FisherF: distributions.fisher_f,
    StudentT: distributions.student_t,
    Weibull: distributions.weibull,
    InverseGaussian: distributions.inverse_gaussian,
    Pareto: distributions.pareto,
    Pert: distributions.pert,
    Triangular: distributions.triangular,
    Bernoulli: distributions.bernoulli,
    Binomial: distributions.binomial,
    Poisson: distributions.poisson,
    Geometric: distributions.geometric,
    Hypergeometric: distributions.hypergeometric,
    Zipf: distributions.zipf,
    Zeta: distributions.zeta,
    Dirichlet: distributions.dirichlet,
    UnitCircle: distributions.unit_circle,
    UnitDisc: distributions.unit_disc,
    UnitSphere: distributions.unit_sphere,
    UnitBall: distributions.unit_ball,
    Sobol: distributions.sobol,
}
