"""Each law against SciPy's. A row of parameters is a row of samples, so a law is one graph."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import assert_same_bytes

import spectralmc as smc
from effects.numerics.distributions.discrete import WIDTH_BASE, WIDTH_SLOPE
from spectralmc import random
from spectralmc.errors import InvalidInput
from spectralmc.random.laws import SAMPLERS

REFERENCE = smc.Reference()
LEAST_P_VALUE = 1e-4


def pert(low, mode, high, sharpness):
    width = high - low
    shapes = (1 + sharpness * side / width for side in (mode - low, high - mode))
    return stats.beta(*shapes, low, width)


CONTINUOUS = {
    random.Uniform: (lambda a, b: stats.uniform(a, b - a), [(0, 1), (-1e6, 3), (5, 5.001)]),
    random.Normal: (stats.norm, [(0, 1), (-3, 1e-3), (1e6, 1e4)]),
    random.LogNormal: (lambda m, s: stats.lognorm(s, 0, np.exp(m)), [(0, 1), (3, 0.01), (-2, 9)]),
    random.Exponential: (lambda rate: stats.expon(0, 1 / rate), [(1,), (1e-9,), (1e9,)]),
    random.Gamma: (lambda a, s: stats.gamma(a, 0, s), [(0.02, 1), (0.9, 3), (1, 1), (1e12, 2)]),
    random.Beta: (stats.beta, [(0.02, 0.5), (1, 1), (2, 5), (1e6, 3e6)]),
    random.Cauchy: (stats.cauchy, [(0, 1), (-5, 1e-4), (2, 1e8)]),
    random.ChiSquared: (stats.chi2, [(0.1,), (1,), (7,), (1e7,)]),
    random.FisherF: (stats.f, [(0.2, 0.3), (1, 1), (5, 2), (1e5, 1e6)]),
    random.StudentT: (stats.t, [(0.1,), (1,), (4,), (1e8,)]),
    random.Weibull: (lambda k, s: stats.weibull_min(k, 0, s), [(0.05, 1), (1.5, 2), (500, 9)]),
    random.InverseGaussian: (
        lambda mean, shape: stats.invgauss(mean / shape, 0, shape),
        [(1, 1), (1e4, 1e-4), (0.1, 1e3)],
    ),
    random.Pareto: (lambda b, s: stats.pareto(b, 0, s), [(0.1, 1), (3, 2), (1e4, 5)]),
    random.Pert: (pert, [(0, 1, 4, 4), (-1, -1, 1, 4), (0, 2, 2, 500), (3, 4, 5, 0)]),
    random.Triangular: (
        lambda a, m, b: stats.triang((m - a) / (b - a), a, b - a),
        [(0, 1, 4), (-1, -1, 1), (0, 1e9, 1e9)],
    ),
}
DISCRETE = {
    random.Bernoulli: (stats.bernoulli, [(0.01,), (0.5,), (0.97,)]),
    random.Binomial: (stats.binom, [(1, 0.3), (12, 0.95), (100, 0.4), (1e9, 2e-9), (1e12, 0.7)]),
    random.Poisson: (stats.poisson, [(0.02,), (1,), (9.7,), (300,), (1e10,)]),
    random.Geometric: (stats.geom, [(0.95,), (0.3,), (1e-12,)]),
    random.Hypergeometric: (
        stats.hypergeom,
        [(2, 1, 1), (20, 7, 12), (50, 45, 48), (10**5, 3, 10**4), (10**5, 40_000, 3000)],
    ),
    random.Zipf: (lambda n, s: stats.zipfian(s, n), [(2, 3), (10, 0), (1000, 1), (50_000, 0.7)]),
    random.Zeta: (stats.zipf, [(1.5,), (2,), (6,)]),
}
FROM_GAMMA = {random.Beta, random.ChiSquared, random.FisherF, random.Pert, random.StudentT}
VECTORS = [random.Dirichlet([1, 2]), random.UnitCircle(), random.UnitDisc(), random.UnitSphere()]
VECTORS += [random.UnitBall(), random.Sobol(3)]


def rows_of(law, cases):
    return law(*np.array(cases, float).T[:, :, None])


def assert_follows(samples, law, label=""):
    assert stats.kstest(samples, law.cdf).pvalue > LEAST_P_VALUE, label


def assert_counts_follow(samples, law, label):
    """A chi-squared test over cells that end at the sample's quantiles."""
    lowest, highest = law.support()
    assert lowest <= samples.min() <= samples.max() <= highest, label
    edges = np.unique(np.quantile(samples, np.linspace(0.005, 0.995, 30), method="lower"))
    edges = edges[edges < samples.max()]
    seen = np.diff([0, *np.searchsorted(np.sort(samples), edges, "right"), len(samples)])
    expected = len(samples) * np.diff([0, *law.cdf(edges), 1])
    assert stats.chisquare(seen, expected).pvalue > LEAST_P_VALUE, label


@pytest.mark.parametrize("law", CONTINUOUS | DISCRETE, ids=lambda law: law.__name__)
@pytest.mark.parametrize("count", [3000, pytest.param(300_000, marks=pytest.mark.slow)])
def test_law_is_scipys(run, law, count):
    oracle, cases = (CONTINUOUS | DISCRETE)[law]
    program = random.sample(rows_of(law, cases), (len(cases), count), seed=1, dtype=torch.float64)
    # The laws made of gamma variates take longer to compile than a small sample takes to interpret.
    interpreted = count < 10_000 and law in FROM_GAMMA
    rows = smc.unwrap(smc.run(program, REFERENCE)) if interpreted else run(program)
    assert rows.dtype == (torch.int64 if law in DISCRETE else torch.float64)
    check = assert_counts_follow if law in DISCRETE else assert_follows
    for case, samples in zip(cases, rows.numpy(), strict=True):
        check(samples, oracle(*case), str(case))


def test_every_law_is_tested():
    assert {*CONTINUOUS, *DISCRETE, *map(type, VECTORS)} == set(SAMPLERS)


def test_the_rectangle_covers_each_counting_law():
    """The condition under which the ratio of uniforms is exact, and its rate of acceptance."""
    laws = [stats.poisson(rate) for rate in [*np.geomspace(1e-4, 500, 40), 1, 2]]
    laws += [stats.binom(n, p) for n in (1, 2, 3, 9, 200) for p in (0.001, 0.1, 0.25, 0.5, 0.9)]
    laws += [stats.hypergeom(n, k, d) for n in (5, 9, 100) for k in (1, 4) for d in (1, 3, n - 1)]
    counts = np.arange(800)
    for law in laws:
        mass, width = law.pmf(counts), WIDTH_SLOPE * np.sqrt(law.var() + 0.5) + WIDTH_BASE
        reach = (abs(counts - law.mean()) + 0.5) * np.sqrt(mass / mass.max())
        assert reach.max() <= width / 2 + 1e-12
        assert 1 / (2 * width * mass.max()) > 0.23


def on_reference(law, shape, **options):
    return smc.unwrap(
        smc.run(random.sample(law, shape, **{"seed": 1} | options), REFERENCE)
    ).numpy()


@pytest.mark.parametrize(
    ("law", "only"),
    [
        (random.Bernoulli([0, 1]), [0, 1]),
        (random.Binomial([0, 9, 9], [0.5, 0, 1]), [0, 0, 9]),
        (random.Poisson([0]), [0]),
        (random.Geometric([1]), [1]),
        (random.Hypergeometric([0, 1, 9, 9], [0, 1, 9, 4], [0, 1, 5, 9]), [0, 1, 5, 4]),
        (random.Zipf([1, 9], [2, 1e6]), [1, 1]),
        (random.Normal([3], 0), [3]),
        (random.Uniform([1], 1 + 2**-23), [1]),
    ],
    ids=str,
)
def test_degenerate_laws(law, only):
    assert (on_reference(law, (20, len(only))) == only).all()


def test_dirichlet(run):
    concentration = np.array([[[0.5, 2, 30]], [[1e-4, 1e-4, 2e-4]]])
    program = random.sample(random.Dirichlet(concentration), (2, 2000), seed=1)
    ordinary, sparse = points = run(program).numpy()
    np.testing.assert_allclose(points.sum(-1), 1, rtol=1e-6)
    for component, alpha in zip(ordinary.T, concentration[0, 0], strict=True):
        assert_follows(component, stats.beta(alpha, 32.5 - alpha))
    np.testing.assert_allclose(sparse.mean(0), [0.25, 0.25, 0.5], atol=0.04)


@pytest.mark.parametrize(
    ("law", "dimensions", "solid"),
    [
        (random.UnitCircle(), 2, False),
        (random.UnitDisc(), 2, True),
        (random.UnitSphere(), 3, False),
        (random.UnitBall(7), 7, True),
    ],
    ids=str,
)
def test_round_laws(run, law, dimensions, solid):
    points = run(random.sample(law, 2000, seed=1)).numpy()
    assert (points.shape, points.dtype) == ((2000, dimensions), np.float32)
    radii = np.linalg.norm(points, axis=1)
    if solid:
        assert_follows(radii, stats.powerlaw(dimensions))
    else:
        np.testing.assert_allclose(radii, 1, rtol=1e-6)
    half = (dimensions - 1) / 2
    for direction in (np.eye(dimensions)[0], np.ones(dimensions) / np.sqrt(dimensions)):
        assert_follows(points @ direction / radii, stats.beta(half, half, -1, 2))


def test_sobol():
    points = on_reference(random.Sobol(3), (4, 64))
    assert (np.arange(256) == np.sort(np.floor(points.reshape(256, 3) * 256), axis=0).T).all()


@pytest.mark.parametrize("law", [random.Normal(), random.Gamma(0.5), *VECTORS], ids=str)
def test_a_sample_depends_on_its_key_and_number_alone(law):
    whole = on_reference(law, 12)
    assert_same_bytes(on_reference(law, 5, offset=7), whole[7:])
    for other in ({"seed": 2}, {"step": 1}, {"stream": 1}):
        assert (on_reference(law, 12, **other) != whole).all()


def test_far_samples_do_not_repeat_near_ones():
    law = random.Exponential()
    across = on_reference(law, 4, offset=(1 << 32) - 2)
    assert_same_bytes(across[2:], on_reference(law, 2, offset=1 << 32))
    assert (across[2:] != on_reference(law, 2)).all()


@pytest.mark.parametrize("law", [random.Normal(), random.Gamma(2), *VECTORS], ids=str)
def test_single_and_empty_samples(law):
    assert_same_bytes(on_reference(law, ()), on_reference(law, 1)[0])
    assert on_reference(law, (0, 2)).shape[:2] == (0, 2)


def test_parameters_may_be_tensors():
    rate = torch.tensor([0.5, 2.0], dtype=torch.bfloat16, requires_grad=True)
    assert_same_bytes(*(on_reference(random.Exponential(r), (3, 2)) for r in (rate, [0.5, 2])))


@pytest.mark.parametrize(
    ("law", "options", "message"),
    [
        (random.Gamma(0), {}, "Gamma.concentration: must be positive"),
        (random.Gamma(1, float("inf")), {}, "Gamma.scale"),
        (random.Normal(float("nan")), {}, "Normal.mean: must be finite"),
        (random.Normal(1e300), {}, "too large for float32"),
        (random.Normal("0"), {}, "real numbers"),
        (random.Normal([[1], [1, 2]]), {}, "unequal length"),
        (random.Normal([1, 2]), {}, "does not broadcast"),
        (random.Normal(torch.zeros(3, device="meta")), {}, "on the host"),
        (random.Uniform(1, 1 + 1e-9), {}, "low must be below high"),
        (random.Triangular(0, 2, 1), {}, "mode <= high"),
        (random.Pert(-1e308, 0, 1e308), {}, "overflows"),
        (random.Bernoulli([0.5, 1.5, 0]), {}, "received 1.5"),
        (random.Binomial(2.5, 0.5), {}, "whole number"),
        (random.Hypergeometric(5, 6, 1), {}, "marked cannot exceed"),
        (random.Zeta(1), {}, "above 1"),
        (random.Dirichlet(1), {}, "last axis"),
        (random.UnitBall([2, 3]), {}, "single number"),
        (random.Sobol(5000), {}, "1 to 4096"),
        (random.Sobol(2), {"offset": (1 << 32) - 2}, "offset"),
        (random.Normal(), {"seed": -1}, "seed"),
        (random.Normal(), {"step": 0.5}, "step"),
        (random.Normal(), {"shape": (-1,)}, "shape"),
        (random.Normal(), {"shape": 1 << 31}, "in parts"),
        (random.UnitBall(1000), {"shape": 1 << 29}, "in parts"),
        (random.Normal(), {"dtype": torch.int32}, "dtype"),
    ],
)
def test_bad_requests_are_refused(law, options, message):
    error = smc.run(random.sample(law, **{"shape": 3, "seed": 1} | options), REFERENCE).failure()
    assert isinstance(error, InvalidInput)
    assert message in str(error)
