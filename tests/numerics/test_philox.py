import numpy as np
import pytest
from scipy import special, stats
from support import assert_same_bytes, computed, graph_of

import spectralmc as smc
from effects.graph import DType, ops
from effects.graph import primitives as p
from effects.numerics import philox
from effects.numerics.philox import Key

REFERENCE = smc.Reference()
KEY = Key.of(7, 3, 1)
# From Random123: counter, key, output.
KNOWN_ANSWERS = """
00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1
"""


def test_known_answers(device):
    words = np.array([int(word, 16) for word in KNOWN_ANSWERS.split()], np.uint32).reshape(3, 10).T
    results = computed(device, lambda *w: philox.philox(w[:4], w[4:]), *words[:6].copy())
    assert_same_bytes(results, words[6:])


def test_words_are_laid_out_as_documented():
    def block(*words):
        return computed(REFERENCE, lambda *w: philox.philox(w[:4], w[4:]), *np.uint32(words))

    key = Key.of(2 << 32 | 1, 4 << 32 | 3, 6 << 32 | 5)
    a, b, c, d = block(3, 4, 5, 6, 1, 2)
    drawn = computed(REFERENCE, lambda: philox.random_bits(key, (4,), 4 * (8 << 32 | 7)))
    assert_same_bytes(drawn, block(7, 8, c, d, a, b))
    drawn = computed(REFERENCE, lambda: philox.random_words(key, ops.constant(7, DType.U32), 8))
    assert_same_bytes(drawn, block(7, 8, c, ~d, a, b))


@pytest.mark.parametrize("base", [0, (1 << 34) - 8])
@pytest.mark.parametrize("dtype", [DType.F32, DType.F64])
def test_a_shard_draws_its_slice(base, dtype):
    whole = computed(REFERENCE, lambda: philox.uniform(KEY, (5, 7), dtype, base)).ravel()
    for skip in range(11):
        shards = computed(
            REFERENCE,
            lambda at, skip=skip: [
                philox.uniform(KEY, (2, 3), dtype, o) for o in (at, base + skip)
            ],
            np.int64(base + skip),
        )
        for shard in shards:
            assert_same_bytes(shard.ravel(), whole[skip : skip + 6])


def test_every_part_of_a_key_matters():
    keys = [Key.of(0), KEY, KEY.substream(0), KEY.substream(1), KEY.substream(0).substream(1)]
    keys += [KEY.substream(1).substream(0)]
    keys += [Key.of(*np.roll([n, 0, 0], at).tolist()) for n in (1, 1 << 32) for at in range(3)]
    draws = computed(REFERENCE, lambda: [philox.uniform(key, (4000,), DType.F32) for key in keys])
    assert abs(np.corrcoef(draws) - np.eye(len(keys))).max() < 0.07
    by_value = computed(
        REFERENCE, lambda i: philox.uniform(KEY.substream(i), (4000,), DType.F32), np.int32(1)
    )
    assert_same_bytes(by_value, draws[3])


def test_words_inside_a_loop_are_those_outside(device):
    def build():
        element = ops.iota(100, DType.U32)
        (inside,) = ops.loop(
            3, [element], lambda step, x: [x ^ philox.random_words(KEY, element, step)[2]]
        )
        return [inside, *(philox.random_words(KEY, element, step)[2] for step in range(3))]

    inside, *outside = computed(device, build)
    assert_same_bytes(inside, np.bitwise_xor.reduce(outside) ^ np.arange(100, dtype=np.uint32))


@pytest.mark.parametrize("dtype", [DType.BF16, DType.F16, DType.F32, DType.F64])
def test_ranges(dtype):
    def build(bits):
        drawn = [f(KEY, (5000,), dtype) for f in (philox.uniform, philox.normal)]
        return [each.astype(DType.F64) for each in (philox.open_unit(bits, dtype), *drawn)]

    (least, most), uniform, normal = computed(REFERENCE, build, np.uint32([0, 0xFFFF_FFFF]))
    assert 0 < least == 1 - most
    assert 0 <= uniform.min() < uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm").pvalue > 1e-3


def test_normal_from_bits_is_accurate_symmetric_and_monotone(device):
    rng = np.random.default_rng(0)
    offsets = rng.integers(0, 1 << 31, 100_000) >> rng.integers(0, 31, 100_000)
    bits = np.unique([offsets, (1 << 31) - 1 - offsets]).astype(np.uint32)
    both = computed(device, philox.normal_from_bits, np.stack([bits, ~bits]))
    np.testing.assert_allclose(both[0], special.ndtri((bits | 1) / 2**32), rtol=1e-6)
    assert_same_bytes(both[1], -both[0])
    np.testing.assert_allclose(np.maximum.accumulate(both[0]), both[0], rtol=1e-6)
    few = bits[::100]
    wide = computed(REFERENCE, lambda bits: philox.normal_from_bits(bits, DType.F64), few)
    np.testing.assert_allclose(wide, special.ndtri((few + 0.5) / 2**32), rtol=2e-15)


def test_normal_pairs_follow_box_and_muller(device):
    words = np.random.default_rng(5).integers(0, 1 << 32, (2, 200_000), np.uint32)
    words[:, :4] = [[0, 0, (1 << 32) - 1, 1 << 31], [0, 1 << 31, 5, (1 << 31) - 1]]
    first, second = computed(device, philox.normal_pair_from_bits, *words)
    radius = np.sqrt(-2 * np.log((words[0] | 1).astype(np.float32).astype(float) / 2**32))
    angle = np.pi * ((words[1] | 1).view(np.int32) / 2**32 + (words[1] & 1))
    np.testing.assert_allclose(first, radius * np.cos(angle), rtol=0, atol=3e-6)
    np.testing.assert_allclose(second, radius * np.sin(angle), rtol=0, atol=3e-6)
    for direction in first, second, (first + second) / np.sqrt(2):
        assert stats.kstest(direction, "norm").pvalue > 0.01


def test_normal_from_bits_is_short_and_narrow():
    equations = graph_of(philox.normal_from_bits, np.uint32([0]))[0].equations
    assert sum(isinstance(each.primitive, p.Pointwise | p.Convert) for each in equations) < 40
    assert all(each.type.dtype.bits == 32 for each in equations)
