"""Every function against an independent oracle, at the bound that the documents state."""

import functools
import math

import check_functions as checks
import mpmath as mp
import numpy as np
import pytest
from scipy import special
from support import assert_same_bytes, computed, graph_of

import spectralmc as smc
from effects.graph import DType, GraphError, ops
from effects.graph import primitives as p
from effects.numerics import functions

WIDTHS = pytest.mark.parametrize("dtype", [np.float32, np.float64])
BINARY = {"pow": np.power, "atan2": np.arctan2, "hypot": np.hypot, "fmod": np.fmod}
BINARY["copysign"] = np.copysign
JOINS = [0.25, 0.3466, 0.4142, 0.5, 0.6614, 0.7071, 1, 1.4142, 1.5, math.pi / 2, 2, math.pi, 3.9375]
JOINS += [4, 6, 9.01, 10.05, 14.1, 19.06, 27.2, 38.4, 87.33, 88.72, 89.41, 103.9, 128, 149.5]
JOINS += [708.4, 709.78, 710.47, 745.1, 1024, 1074.5, 2.0**24, 2.0**53]
# The numbers of each width that lie closest to a multiple of pi / 2.
HARDEST_TO_REDUCE = [math.ldexp(16367173, 72), math.ldexp(6381956970095103, 797)]


def corners(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 2.5, 3, limits.max, np.inf]
    return np.array([*sizes, *(-size for size in map(float, sizes)), np.nan, -np.nan], dtype)


def inputs(dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    scales = np.exp2(rng.uniform(-np.finfo(dtype).nmant - 1, -1, (3, count)))
    sizes = [
        rng.uniform(0, 1, count),
        rng.uniform(0, 8, count),
        np.exp(rng.uniform(-8, 7, count)),
        rng.choice(JOINS, count) * (1 + scales[0] * rng.choice([-1, 1], count)),
        1 - scales[1],
        np.finfo(dtype).tiny * 4 * scales[2],
    ]
    signed = np.concatenate(sizes) * rng.choice([-1, 1], len(sizes) * count)
    patterns = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    with np.errstate(over="ignore"):
        hard = np.array(HARDEST_TO_REDUCE).astype(dtype)
    return np.concatenate([corners(dtype), hard, signed.astype(dtype), patterns])


@functools.cache
def unary_results(device, dtype, count):
    """One graph for all the functions, since each graph costs a compilation."""
    x = inputs(dtype, count)
    results = computed(device, lambda x: [checks.ours(name)(x) for name in checks.ORACLES], x)
    return x, dict(zip(checks.ORACLES, results, strict=True))


@functools.cache
def binary_results(device, dtype):
    x, y = inputs(dtype, 150, 1), np.random.default_rng(2).permutation(inputs(dtype, 150, 3))
    grid = [each.ravel() for each in np.meshgrid(corners(dtype), corners(dtype))]
    # Powers that land anywhere between underflow and overflow.
    rng = np.random.default_rng(4)
    bases = rng.uniform(0.5, 2, 1000).astype(dtype)
    powers = (rng.uniform(-1.1, 1.1, 1000) * np.finfo(dtype).maxexp / np.log2(bases)).astype(dtype)
    x = np.concatenate([x, grid[0], bases, -bases])
    y = np.concatenate([y, grid[1], powers, powers.round()])
    results = computed(device, lambda *xy: [getattr(functions, n)(*xy) for n in BINARY], x, y)
    return x, y, dict(zip(BINARY, results, strict=True))


def _inverse(guess, function, slope):
    def refined(y):
        x = mp.mpf(guess(float(y)))
        for _ in range(2):
            x -= (function(x) - y) / slope(x)
        return x

    return refined


IN_MPMATH = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "normal_cdf": mp.ncdf,
    "normal_quantile": _inverse(special.ndtri, mp.ncdf, mp.npdf),
    "erfinv": _inverse(special.erfinv, mp.erf, lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi)),
    "lgamma": lambda x: mp.loggamma(x).real,
    "sin_pi": mp.sinpi,
    "cos_pi": mp.cospi,
}
SATURATING = {"exp", "exp2", "expm1", "sinh", "cosh", "tanh", "sigmoid", "softplus"}
SATURATING |= {"erf", "erfc", "normal_cdf"}


def _long_double(number):
    fraction, exponent = mp.frexp(number)
    high = float(fraction)
    return np.ldexp(np.longdouble(high) + float(fraction - high), max(exponent, -2000))


def exact_values(name, x):
    """mpmath where the function is finite and worth its time, and PyTorch elsewhere."""
    rough = checks.oracle(name, x)
    if x.dtype == np.float32:
        return rough
    exact = rough.astype(np.longdouble)
    # mpmath has no signed zero.
    regular = np.isfinite(x) & (x != 0) & (np.isfinite(rough) | (name in SATURATING))
    regular &= (abs(x) < 1100) | (name not in SATURATING)
    function = IN_MPMATH.get(name) or getattr(mp, name)
    with mp.workprec(128):
        exact[regular] = [_long_double(function(mp.mpf(v))) for v in x[regular]]
    return exact


def assert_within_bound(name, result, exact, arguments, least=0):
    errors = checks.ulp_errors(result, exact, least)
    worst = errors.argmax()
    where = [float(each[worst]) for each in arguments]
    assert errors[worst] <= checks.bound(name, result.dtype), f"{name}{where}"
    missing = result[np.isnan(result)]
    assert_same_bytes(missing, np.full_like(missing, np.nan), "NaN must be canonical")
    if not name.endswith("_pi"):
        zeros = (exact == 0) & (result == 0)
        assert_same_bytes(result[zeros], exact[zeros].astype(result.dtype), "the sign of zero")


@pytest.mark.parametrize("name", checks.ORACLES)
@pytest.mark.parametrize(
    ("dtype", "count"),
    [(np.float32, 5000), (np.float64, 80), pytest.param(np.float64, 1500, marks=pytest.mark.slow)],
)
def test_one_argument_functions_keep_their_bounds(device, name, dtype, count):
    x, results = unary_results(device, dtype, count)
    exact = exact_values(name, x)
    assert_within_bound(name, results[name], exact, [x], checks.least_size(name, x))


@pytest.mark.parametrize("name", BINARY)
@WIDTHS
def test_two_argument_functions_keep_their_bounds(device, name, dtype):
    x, y, results = binary_results(device, dtype)
    wider = np.float64 if dtype is np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        exact = BINARY[name](x.astype(wider), y.astype(wider))
    assert_within_bound(name, results[name], exact, [x, y])


@WIDTHS
def test_results_that_can_be_exact_are(dtype):
    def on(function, x):
        return computed(smc.Reference(), function, np.array(x, dtype))

    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    assert_same_bytes(on(functions.exp2, exponents), np.ldexp(dtype(1), exponents))
    assert_same_bytes(on(functions.log2, np.ldexp(1.0, exponents)), exponents.astype(dtype))
    assert on(functions.log10, [10**n for n in range(11)]).tolist() == list(range(11))
    assert on(lambda x: functions.pow(x, 2), range(200)).tolist() == [n * n for n in range(200)]
    assert on(functions.exp, [0, -np.inf, 1000]).tolist() == [1, 0, np.inf]
    for saturating in (functions.tanh, functions.erf):
        assert on(saturating, [-np.inf, -30, 30, np.inf]).tolist() == [-1, -1, 1, 1]
    sine, cosine = on(functions.sincos_pi, [-1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2, limits.max])
    assert_same_bytes(sine, np.array([-0.0, -1, -0.0, 0, 1, 0, -1, 0, 0], dtype))
    assert_same_bytes(cosine, np.array([-1, 0, 1, 1, 0, -1, 0, 1, 1], dtype))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "wider"), [(np.float32, np.float64), (np.float64, np.longdouble)]
)
def test_pow_where_its_logarithm_is_weakest_and_most_magnified(device, dtype, wider):
    rng = np.random.default_rng(0)
    x = rng.uniform(1.4, 1.43, 400_000).astype(dtype)
    y = (rng.uniform(0.9, 1, len(x)) * np.finfo(dtype).maxexp / np.log2(x)).astype(dtype)
    assert_within_bound("pow", computed(device, functions.pow, x, y), x.astype(wider) ** y, [x, y])


def test_integer_power():
    x, exponents = np.linspace(-3, 3, 200, dtype=np.float32), range(-12, 13)
    results = computed(
        smc.Reference(), lambda x: [functions.integer_power(x, n) for n in exponents], x
    )
    for n, result in zip(exponents, results, strict=True):
        assert checks.ulp_errors(result, x.astype(float) ** n).max() <= abs(n)
    whole = computed(smc.Reference(), lambda x: functions.integer_power(x, 11), np.arange(-5, 6))
    assert whole.tolist() == [n**11 for n in range(-5, 6)]


def test_binary32_functions_are_pointwise_and_narrow():
    def everything(x):
        unary = [checks.ours(name)(x) for name in checks.ORACLES]
        return unary + [getattr(functions, name)(x, x) for name in BINARY]

    for equation in graph_of(everything, np.zeros(3, np.float32))[0].expanded().equations:
        assert isinstance(
            equation.primitive, p.Input | p.Constant | p.Pointwise | p.Convert | p.Bitcast
        )
        assert equation.type.dtype.bits <= 32


@pytest.mark.parametrize("dtype", [DType.I32, DType.BF16])
def test_other_types_are_refused(dtype):
    x = ops.placeholder("x", dtype)
    for name in checks.ORACLES:
        with pytest.raises(GraphError, match=str(dtype)):
            checks.ours(name)(x)
    for name in BINARY:
        with pytest.raises(GraphError, match=str(dtype)):
            getattr(functions, name)(x, x)


def test_every_function_has_a_stated_bound():
    assert set(functions.__all__) - set(checks.stated_bounds()) == {"sincos", "integer_power"}
    assert all(
        checks.bound(name, np.float32) <= 2 for name in ["exp", "log", "sin", "cos", "tanh", "erf"]
    )
