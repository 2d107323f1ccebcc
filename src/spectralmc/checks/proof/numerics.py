"""Every function in both widths, Philox, Sobol and the distributions."""

from __future__ import annotations

import inspect

from effects.arrays import Array
from effects.graph import DType, Value, ops
from effects.numerics import distributions as laws
from effects.numerics import functions, philox
from effects.numerics.sobol import sobol
from spectralmc.checks.proof.case import Given
from spectralmc.checks.proof.inputs import FLOATS, corner_pairs, floats, from_bits, joined, patterns

_SAMPLES = 203


def _arguments(dtype: DType, label: str, rare: Array) -> Array:
    return joined(
        [
            rare,
            patterns(label, dtype, (256,)),
            floats(label, dtype, (1501,), -3, 3),
            floats(f"{label}, wide", dtype, (1024,), -30, 30),
            floats(f"{label}, near overflow", dtype, (256,), 4, 10),
            # Just inside and outside the domains that end at 1.
            Array(dtype, 1 + floats(f"{label}, near one", dtype, (256,), -24, -3).data),
        ]
    )


def every_function(dtype: DType, given: Given) -> dict[str, Value]:
    x, y = (given(_arguments(dtype, *each)) for each in zip("xy", corner_pairs(dtype), strict=True))
    results = {f"integer_power {n}": functions.integer_power(x, n) for n in (-3, 2, 13)}
    for name in set(functions.__all__) - {"integer_power"}:
        function = getattr(functions, name)
        parameters = inspect.signature(function).parameters.values()
        result = function(*(x, y)[: sum(each.default is each.empty for each in parameters)])
        if isinstance(result, Value):
            results[name] = result
        else:
            results |= {f"{name} {position}": part for position, part in enumerate(result)}
    return results


def _key(given: Given) -> philox.Key:
    seed, step = (given(patterns(name, DType.U64, ())) for name in ("seed", "step"))
    return philox.Key(seed, step, 3)


def generators(given: Given) -> dict[str, Value]:
    key, shape = _key(given), (7, 143)
    words = [given(patterns(f"word {n}", DType.U32, shape)) for n in range(6)]
    past_a_carry = ops.reshape(given(from_bits([(1 << 34) - 101], DType.U64)), ())
    extremes = given(joined([from_bits(range(-8, 8), DType.U32), patterns("u", DType.U32, (85,))]))
    results = {
        "philox": ops.stack(philox.philox(words[:4], words[4:]), 0),
        "words from an offset": philox.random_bits(key.substream(5), shape, past_a_carry),
        "normal from extreme words": philox.normal_from_bits(extremes),
        "normal pairs": ops.stack(philox.normal_pair_from_bits(extremes, ops.flip(extremes, 0)), 0),
        "sobol float32": sobol(key, 257, 70, DType.F32),
        "sobol float64, late": sobol(key, 33, 5, DType.F64, (1 << 31) - 9),
    }
    for dtype in (*FLOATS, DType.BF16, DType.F16):
        results[f"uniform {dtype}"] = philox.uniform(key, shape, dtype)
        results[f"normal {dtype}"] = philox.normal(key, shape, dtype)
    return results


def distributions(given: Given) -> dict[str, Value]:
    """The parameters differ from sample to sample, so that each sampler takes all its branches."""
    draws = laws.Draws(_key(given), (_SAMPLES,), DType.F64)
    size, other = (abs(given(floats(name, DType.F64, draws.shape, -3, 9))) for name in "ab")
    chance = abs(given(floats("chance", DType.F64, draws.shape, -5, -1)))
    count = ops.ceil(size)
    return {
        "bernoulli": laws.bernoulli(draws, chance),
        "beta": laws.beta(draws, size, other),
        "binomial": laws.binomial(draws, count, chance),
        "cauchy": laws.cauchy(draws, other, size),
        "chi_squared": laws.chi_squared(draws, size),
        "dirichlet": laws.dirichlet(draws, ops.narrow(size, 0, 0, 3)),
        "exponential": laws.exponential(draws, size),
        "fisher_f": laws.fisher_f(draws, size, other),
        "gamma": laws.gamma(draws, size, other),
        "geometric": laws.geometric(draws, chance),
        "hypergeometric": laws.hypergeometric(draws, 3 * count, count, ops.ceil(chance * count)),
        "inverse_gaussian": laws.inverse_gaussian(draws, size, other),
        "log_normal": laws.log_normal(draws, 0.5, chance),
        "normal": laws.normal(draws, other, size),
        "pareto": laws.pareto(draws, size, other),
        "pert": laws.pert(draws, 0.0, chance, 1.0),
        "poisson": laws.poisson(draws, size),
        "sobol": laws.sobol(draws, 3),
        "student_t": laws.student_t(draws, size),
        "triangular": laws.triangular(draws, 0.0, chance, 1.0),
        "uniform": laws.uniform(draws, -other, size),
        "unit_ball": laws.unit_ball(draws),
        "unit_circle": laws.unit_circle(draws),
        "unit_disc": laws.unit_disc(draws),
        "unit_sphere": laws.unit_sphere(draws),
        "weibull": laws.weibull(draws, size, other),
        "zeta": laws.zeta(draws, 1.5 + chance),
        "zipf": laws.zipf(draws, count, 2 * chance),
    }
