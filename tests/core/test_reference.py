"""The reference interpreter against the contract's own words, worked out independently."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from support import assert_same_bytes, computed

import spectralmc as smc
from effects.arrays import Array
from effects.graph import DType, ops
from effects.graph.primitives import Pointwise
from interpreters.reference.fma import fma

WIDTHS = [np.float32, np.float64]


def rounded(exact, dtype):
    """A rational to the nearest float, ties to even."""
    info = np.finfo(dtype)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    nearest = round(abs(exact) / unit) * unit
    size = math.inf if nearest > Fraction(float(info.max)) else float(nearest)
    return dtype(-size if exact < 0 else size)


def exact_fma(a, b, c, dtype):
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    if exact == 0:
        both_negative = np.signbit(c) and np.signbit(a) != np.signbit(b)
        return dtype(-0.0 if both_negative else 0.0)
    return rounded(exact, dtype)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_fma_rounds_once(dtype):
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    count, half = 3000, (info.nmant + 1) // 2
    anything = np.frombuffer(generator.bytes(3 * count * info.bits // 8), dtype).reshape(3, count)
    # Products that lie on a midpoint, with an addend too small for a double rounding to notice.
    odd = (2 * generator.integers(1 << half - 1, 1 << half, (2, count)) + 1).astype(dtype)
    nudges = np.ldexp(generator.choice([-1, 1], count), -generator.integers(1, 90, count))
    a, b = generator.standard_normal((2, count)).astype(dtype)
    root = np.sqrt(info.smallest_normal)
    zeros = np.array(np.meshgrid(*[[0.0, -0.0, 1.0, -1.0]] * 3), dtype).reshape(3, -1)
    cases = [
        anything,
        [*odd, nudges],
        [a, b, -(a * b)],
        [a * root, b * root / 64, a * info.tiny / 9],
    ]
    a, b, c = np.concatenate([*(np.array(case, dtype) for case in cases), zeros], axis=1)
    finite = np.isfinite(a) & np.isfinite(b) & np.isfinite(c)
    a, b, c = a[finite], b[finite], c[finite]
    expected = np.array([exact_fma(*triple, dtype) for triple in zip(a, b, c, strict=True)])
    with np.errstate(all="ignore"):
        assert_same_bytes(fma(a, b, c), expected)
        assert ((a.astype(float) * b + c).astype(dtype) != expected).any()


@pytest.mark.parametrize("dtype", WIDTHS)
def test_fma_does_not_overflow_in_its_product(dtype):
    huge, inf = np.finfo(dtype).max, np.inf
    a, b, c = np.array([[huge, huge, inf, 0], [2, 2, 1, inf], [-huge, -inf, -inf, 1]], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(fma(a, b, c), np.array([huge, -inf, np.nan, np.nan], dtype))


def tree_sum(terms):
    sums = []
    for start in range(0, len(terms), 1024):
        lanes = [np.float32(0)] * 32
        for position, term in enumerate(terms[start : start + 1024]):
            lanes[position % 32] += term
        for half in (16, 8, 4, 2, 1):
            lanes = [lanes[at] + lanes[at + half] for at in range(half)]
        sums += lanes
    return sums[0] if len(sums) == 1 else tree_sum(sums)


def test_a_sum_follows_the_tree_on_any_axis_and_ignores_trailing_zeros(device):
    terms = np.random.default_rng(1).standard_normal((3, 40_000)).astype(np.float32)
    expected = np.array([tree_sum(row) for row in terms])

    def sums(rows, columns):
        padded = ops.pad(rows, [(0, 0), (0, 3000)])
        return ops.reduce_sum(rows, 1), ops.reduce_sum(columns, 0), ops.reduce_sum(padded, 1)

    for each in smc.Reference(), device:
        for found in computed(each, sums, terms, terms.T):
            assert_same_bytes(found, expected)
    np.testing.assert_allclose(expected, terms.sum(1, dtype=float), rtol=1e-5)


def test_a_product_adds_chains_of_256(device):
    left, right = np.random.default_rng(2).standard_normal((2, 2, 600)).astype(np.float32)
    expected = np.zeros((2, 2), np.float32)
    for i, j, start in np.ndindex(2, 2, 3):
        chain = np.float32(0)
        for k in range(256 * start, min(256 * start + 256, 600)):
            chain = exact_fma(left[i, k], right[j, k], chain, np.float32)
        expected[i, j] += chain
    for each in smc.Reference(), device:
        assert_same_bytes(computed(each, ops.matmul, left, right.T), expected)


def test_the_stated_corner_rules(device):
    low = -(1 << 31)
    inputs = [
        np.array([7, -7, 7, low, 5], np.int32),
        np.array([2, 2, 0, -1, 32], np.int32),
        np.array([np.nan, np.inf, -3e9, -1.9, 300.5], np.float32),
        np.array([0.0, -0.0, np.nan, 1, -0.0], np.float32),
    ]

    def corners(m, n, x, y):
        rows = ops.reshape(m, (1, 5, 1))
        return [
            *(m / n, ops.remainder(m, n), m << n, -m >> n, x.astype(DType.I32), x.astype(DType.U8)),
            *(ops.minimum(y, -y), ops.maximum(y, -y), ops.maximum(y, 0.0), ops.gather(m, n)),
            ops.reshape(ops.scatter(rows, ops.reshape(n, (1, 5)), rows, Pointwise.ADD), (5,)),
            *(ops.argsort(y), ops.argsort(y, descending=True), ops.argmax(n, 0), ops.argmin(y, 0)),
        ]

    expected = [
        *([3, -3, 0, low, 0], [1, -1, 7, 0, 5], [28, -28, 7, 0, 0], [-2, 1, -7, -1, -1]),
        *([0, ~low, low, -1, 300], [0, 255, 0, 0, 255]),
        *([-0.0, -0.0, np.nan, -1, -0.0], [0.0, 0.0, np.nan, 1, 0.0], [0.0, 0.0, np.nan, 1, 0.0]),
        *([7, 7, 7, 7, 5], [14, -7, 7, low, 5], [0, 1, 4, 3, 2], [2, 3, 0, 1, 4], 4, 2),
    ]
    for each in smc.Reference(), device:
        for found, wanted in zip(computed(each, corners, *inputs), expected, strict=True):
            assert_same_bytes(found, np.array(wanted, found.dtype), str(wanted))


def test_arithmetic_gives_one_nan_and_copies_keep_theirs(device):
    nans = np.array([0xFFC0_0001, 0x7F80_0001, 0x7FFF_FFFF], np.uint32).view(np.float32)

    def uses(x):
        copies = ops.flip(ops.flip(x, 0), 0), ops.select(ops.is_nan(x), x, x + 1)
        return *copies, x * 1, -x, abs(x), (x + 1).bitcast(DType.U32).bitcast(DType.F32)

    for each in smc.Reference(), device:
        first, second, *arithmetic = computed(each, uses, nans)
        assert first.tobytes() == second.tobytes() == nans.tobytes()
        assert {int(bits) for found in arithmetic for bits in found.view(np.uint32)} == {
            0x7FC0_0000
        }


@pytest.mark.parametrize(("dtype", "peer"), [(DType.F16, torch.half), (DType.BF16, torch.bfloat16)])
def test_every_16_bit_float_and_midpoint_converts_as_in_torch(dtype, peer, device):
    bits = np.arange(1 << 16, dtype=np.uint16)
    wide = torch.from_numpy(bits).view(peer).float().numpy()
    ordered = np.sort(wide[np.isfinite(wide)]).astype(float)
    ordered = np.append(ordered, 2 * ordered[-1] - ordered[-2])
    midpoints = ((ordered[1:] + ordered[:-1]) / 2).astype(np.float32)
    near = [np.nextafter(midpoints, np.float32(towards)) for towards in (-np.inf, np.inf)]
    numbers = np.concatenate([wide[~np.isnan(wide)], midpoints, *near])
    narrow = torch.from_numpy(numbers).to(peer).view(torch.uint16).numpy()

    def both_ways(x, y):
        return x.astype(DType.F32), y.astype(dtype).bitcast(DType.U16)

    for each in smc.Reference(), device:
        widened, narrowed = computed(each, both_ways, Array(dtype, bits.view(dtype.numpy)), numbers)
        assert_same_bytes(widened, np.where(np.isnan(wide), np.float32("nan"), wide))
        assert_same_bytes(narrowed, narrow)
