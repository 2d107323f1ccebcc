import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc
from support import assert_same_bytes, computed

import spectralmc as smc
from effects.graph import DType, GraphError, ops
from effects.numerics.philox import Key
from effects.numerics.sobol import MAX_DIMENSIONS, scrambled, sobol, sobol_bits

REFERENCE = smc.Reference()


def unscrambled(device, index, dimensions, index_bits):
    return computed(
        device,
        lambda index: sobol_bits(index, ops.iota(dimensions), dimensions, index_bits),
        np.uint32(index)[:, None],
    )


def test_points_are_scipys(device):
    expected = qmc.Sobol(50, scramble=False).random(1024)
    np.testing.assert_array_equal(unscrambled(device, range(1024), 50, 10) / 2**32, expected)


def test_every_direction_number_is_scipys():
    # In Gray code order, point 2^(b+1) - 1 is direction number b alone.
    index = [(2 << bit) - 1 for bit in range(32)]
    expected = qmc.Sobol(MAX_DIMENSIONS, scramble=False, bits=32)._sv.T
    np.testing.assert_array_equal(unscrambled(REFERENCE, index, MAX_DIMENSIONS, 32), expected)


def test_scrambling_keeps_the_net(device):
    points = computed(device, lambda: sobol(Key.of(1), 1024, 8, DType.F32))
    assert (np.arange(1024) == np.sort(np.floor(points * 1024), axis=0).T).all()
    for across in (2, 8, 32, 256):
        cells, _, _ = np.histogram2d(*points.T[:2], (across, 1024 // across), [(0, 1), (0, 1)])
        assert (cells == 1).all()


def test_scrambling_is_nested_and_uniform():
    seeds = np.random.default_rng(0).integers(0, 1 << 32, 4000, np.uint32)
    first, second = computed(REFERENCE, scrambled, np.uint32([[0x1234_5678], [0x12B4_5678]]), seeds)
    assert stats.kstest(first / 2**32, "uniform").pvalue > 1e-3
    # Shared leading bits stay shared. Below the first difference, a digital shift changes none.
    assert ((first ^ second) >> 23 == 1).all()
    assert stats.kstest(((first ^ second) & 0x7F_FFFF) / 2**23, "uniform").pvalue > 1e-3


def test_integration_error_is_like_that_of_scipys_scrambling():
    def error(sets):
        return np.sqrt(np.mean([(np.prod(x + 0.5, axis=1).mean() - 1) ** 2 for x in sets]))

    ours = computed(REFERENCE, lambda: [sobol(Key.of(n), 1024, 5, DType.F64) for n in range(30)])
    assert error(ours) < 2 * error(qmc.Sobol(5, seed=n).random(1024) for n in range(30))


def test_start_continues_the_sequence():
    whole, by_number, by_value = computed(
        REFERENCE,
        lambda at: [
            sobol(Key.of(1), count, 3, DType.F32, start)
            for count, start in ((65, 0), (28, 37), (28, at))
        ],
        np.int64(37),
    )
    assert_same_bytes(by_number, whole[37:])
    assert_same_bytes(by_value, whole[37:])


def test_limits_are_refused():
    with pytest.raises(GraphError, match="4096 dimensions"):
        sobol(Key.of(1), 4, MAX_DIMENSIONS + 1, DType.F32)
    with pytest.raises(GraphError, match="32 bits"):
        sobol(Key.of(1), 2, 1, DType.F32, (1 << 32) - 1)
