"""MXFP4 weights that stay packed round to the integers of the same weights in float32."""

import numpy as np
import pytest
from matrix.matrix_support import computed
from support import assert_same_bytes

from effects.contracts.matrix_1 import inference, rounding
from effects.graph import DType, ops
from effects.layers import mxfp4

EXPONENTS = {
    "alike": (125, 128),
    "far apart, so that many are dithered": (112, 128),
    "subnormal": (0, 14),
    "huge, and not finite": (243, 256),
    "any": (0, 256),
}


def weights(exponents):
    draw = np.random.default_rng(exponents)
    blocks = draw.integers(0, 256, (2, 24, 35, 16), np.uint8)
    blocks[:, 0], blocks[:, 1, ::3], blocks[:, 2, 1:] = 0x80, 0, 0
    return blocks, draw.integers(*exponents, (2, 35, 24), np.uint8)


def packed(blocks, scales):
    words, factors, units = inference.settled(mxfp4.words(blocks), scales)
    return inference.packed_integers(words, scales, factors).astype(DType.F32), units


def packed_for_a_gpu(blocks, scales):
    words, factors, units = inference.settled(mxfp4.words(blocks), scales)
    whole = inference.untraded_integers(mxfp4.traded(words), scales, factors)
    return whole.astype(DType.F32), units


def unpacked(blocks, scales):
    rows = rounding.rounded(ops.transpose(mxfp4.widened(mxfp4.words(blocks), scales)))
    return ops.transpose(rows.integers).astype(DType.F32), ops.transpose(rows.scales)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", EXPONENTS)
@pytest.mark.parametrize("packing", [packed, packed_for_a_gpu])
def test_the_integers_and_scales_are_the_contracts(device, kind, packing):
    given = weights(EXPONENTS[kind])
    expected, units = computed(unpacked, *given)
    found, found_units = computed(packing, *given, device=device)
    assert_same_bytes(found_units, units)
    counts = ~np.isnan(units).repeat(rounding.CHUNK, 1)[:, : found.shape[1]]
    assert counts.any() and np.array_equal(found, np.where(counts, expected, 0))


def test_the_dither_goes_both_ways_in_these_weights():
    given = weights((112, 128))
    whole, units = computed(unpacked, *given)
    weight = computed(lambda blocks, scales: mxfp4.widened(mxfp4.words(blocks), scales), *given)
    small = (weight != 0) & (abs(weight) < 0.4 * units.repeat(rounding.CHUNK, 1)[:, :1120])
    assert set(np.unique(whole[small])) == {-1, 0, 1}
