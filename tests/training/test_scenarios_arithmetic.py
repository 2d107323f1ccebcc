"""Corners of arithmetic where stock torch differs between machines, as a torch user meets them."""

import math

import numpy as np
import torch
from support import assert_same_bytes
from training.fitting_support import on_reference

import spectralmc as smc


def test_every_square_root_in_two_binades_is_correctly_rounded(run):
    one, four = np.array([1, 4], np.float32).view(np.uint32)
    squares = np.arange(one, four, dtype=np.uint32).view(np.float32)
    roots = run(smc.call(torch.sqrt, squares)).numpy()
    for x, root in zip(
        np.split(squares, 256), np.split(roots.astype("f8", copy=False), 256), strict=True
    ):
        # A midpoint between two results has 25 bits, so binary64 holds its square exactly.
        assert (np.square(root - 2**-24) < x).all()
        assert (x < np.square(root + 2**-24)).all()


def test_nan_bits(run):
    patterns = [0x7FC0_0000, 0xFFC0_0000, 0x7F80_0001, 0xFFA5_5A5A, 0x7FFF_FFFF] * 7
    nans = np.array(patterns, np.uint32).view(np.float32)

    def function(x):
        ones = torch.ones_like(x)
        arithmetic = [x + ones, x * x.flip(0), ones / x, x.sqrt(), x.exp(), x.maximum(ones)]
        casts = [x.to(dtype).float() for dtype in (torch.float64, torch.float16, torch.bfloat16)]
        made = [(ones - x.isnan().float()) * math.inf, (-x.isnan().float()).sqrt()]
        computed = torch.stack(arithmetic + casts + made)
        return (
            computed,
            computed.view(torch.int32),
            ones.copysign(computed),
            ones.copysign(x),
            x.clone(),
        )

    results = [y.numpy() for y in run(smc.call(function, nans))]
    for ours, expected in zip(results, on_reference(smc.call(function, nans)), strict=True):
        assert_same_bytes(ours, expected.numpy())
    computed, as_integers, signs, _, copy = results
    assert set(computed.view(np.int32).flat) == set(as_integers.flat) == {0x7FC0_0000}
    assert (signs == 1).all()
    assert_same_bytes(copy, nans)


def test_float_to_integer_truncates_saturates_and_takes_nan_to_zero(run):
    edges = [2.0**power for power in (7, 8, 15, 16, 31, 32, 63, 64)]
    magnitudes = [math.nan, math.inf, 0.0, 0.75, 1.5, 127.5, *edges]
    numbers = magnitudes + [-x for x in magnitudes]
    types = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]

    def rule(x, limits):
        return 0 if math.isnan(x) else int(min(max(x, limits.min), limits.max))

    def function(*sources):
        return [[x.to(dtype) for dtype in types] for x in sources]

    sources = [torch.tensor(numbers, dtype=dtype) for dtype in (torch.float32, torch.float64)]
    expected = [[rule(x, torch.iinfo(dtype)) for x in numbers] for dtype in types]
    for converted in run(smc.call(function, *sources)):
        assert [each.tolist() for each in converted] == expected
