"""Each method against an independent implementation, on random non-zero data."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp
from support import assert_same_bytes

from spectralmc.streams import Stream, align, grid

EPOCH = 1_403_636_579_763_555_584
"""No float holds times this large, so the oracles get them less this."""
examples = settings(max_examples=40)


@st.composite
def recordings(draw, columns=3, duplicates=True):
    """Stamps, values and targets. A coarse tick makes hits, ties and duplicates common."""
    random = np.random.default_rng(draw(st.integers(0, 1 << 32)))
    count, tick = draw(st.integers(2, 60)), draw(st.sampled_from([1, 1000, 33_366_667]))
    spread = draw(st.sampled_from([4, 1000]))
    stamps = tick * np.cumsum(random.integers(0 if duplicates else 1, spread, count))
    reach = stamps[-1] // tick + spread
    targets = tick * np.sort(random.integers(-spread, reach, draw(st.integers(1, 64))))
    signs = random.choice([-1, 1], (count, columns))
    return stamps, signs * random.uniform(0.1, 10, (count, columns)), targets


def inside(stamps, targets):
    return (stamps[0] <= targets) & (targets <= stamps[-1])


def interp(targets, stamps, values):
    return np.column_stack([np.interp(targets, stamps, column) for column in values.T])


@examples
@given(recordings(), st.integers(-(10**12), 10**12))
def test_linear_is_numpys_interp(run, recording, offset):
    stamps, values, targets = recording
    streams = [
        Stream(EPOCH + stamps - offset, values, offset_ns=offset, edge=edge)
        for edge in ("hold", "invalid")
    ]
    found = run(align(streams, EPOCH + targets))
    expected, within = interp(targets, stamps, values), inside(stamps, targets)
    np.testing.assert_allclose(found.values[:, :3], expected, rtol=0, atol=1e-14)
    assert_same_bytes(found.values[:, 3:], np.where(within[:, None], found.values[:, :3], 0.0))
    assert found.valid.tolist() == [[True, each] for each in within]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@examples
@given(recordings())
def test_narrow_types_are_one_fma_in_float32_rounded_once(run, dtype, recording):
    stamps, values, targets = recording
    values = torch.from_numpy(values).to(dtype)
    found = run(align(Stream(stamps, values, edge="hold"), targets)).values
    wide = values.float().numpy()
    following = np.searchsorted(stamps, targets, "right")
    left, right = np.maximum(following - 1, 0), np.minimum(following, len(stamps) - 1)
    weight = np.float32((targets - stamps[left]) / np.maximum(stamps[right] - stamps[left], 1))
    exact = np.vectorize(lambda w, step, x: float(Fraction(w) * Fraction(step) + Fraction(x)))
    terms = weight[:, None], wide[right] - wide[left], wide[left]
    expected = torch.from_numpy(exact(*(term.astype(object) for term in terms))).float().to(dtype)
    assert found.dtype == dtype
    assert torch.equal(found, expected)
    oracle = interp(targets, stamps, wide)
    np.testing.assert_allclose(found.float(), oracle, rtol=torch.finfo(dtype).eps, atol=3e-6)


@examples
@given(recordings(), st.none() | st.integers(0, 3000), st.sampled_from(["first", "last"]))
def test_previous_next_and_nearest_are_pandas_merge_asof(run, recording, tolerance, duplicates):
    stamps, values, targets = recording
    directions = {"previous": "backward", "next": "forward", "nearest": "nearest"}
    rule = {"tolerance_ns": tolerance, "duplicates": duplicates, "edge": "hold"}
    streams = [Stream(EPOCH + stamps, values, method, **rule) for method in directions]
    found = run(align(streams, EPOCH + targets))
    samples = pd.DataFrame(values).assign(t=EPOCH + stamps).drop_duplicates("t", keep=duplicates)
    wanted = pd.DataFrame({"t": EPOCH + targets})
    # Where it has no sample on the right side, pandas holds no edge.
    compared = [targets >= stamps[0], targets <= stamps[-1], slice(None)]
    for number, (direction, rows) in enumerate(zip(directions.values(), compared, strict=True)):
        merged = pd.merge_asof(wanted, samples, on="t", direction=direction, tolerance=tolerance)
        expected = merged[[0, 1, 2]].to_numpy()[rows]
        assert_same_bytes(found.values[rows, 3 * number : 3 * number + 3], np.nan_to_num(expected))
        assert found.valid[rows, number].tolist() == (~np.isnan(expected[:, 0])).tolist()


@pytest.mark.parametrize(("dtype", "radians"), [(np.float64, 1e-14), (np.float32, 2e-6)])
@examples
@given(recordings(columns=4, duplicates=False), st.sampled_from([1, 1e-3, 1e-7, 1e-12, 0]))
def test_slerp_is_scipys(run, dtype, radians, recording, movement):
    stamps, values, targets = recording
    flips = np.sign(values[:, :1])
    quaternions = (flips * (values[0] + movement * values)).astype(dtype)
    found = run(align(Stream(EPOCH + stamps, quaternions, "slerp"), EPOCH + targets))
    within = inside(stamps, targets)
    assert found.valid[:, 0].tolist() == within.tolist()
    if within.any():
        expected = Slerp(stamps, Rotation.from_quat(np.float64(quaternions)))(targets[within])
        ours = np.float64(found.values[within])
        assert (Rotation.from_quat(ours) * expected.inv()).magnitude().max() < radians
        between = ~np.isin(targets[within], stamps)
        np.testing.assert_allclose(np.linalg.norm(ours[between], axis=1), 1, atol=radians)


@examples
@given(recordings(duplicates=False), st.integers(0, 3000), st.integers(0, 3000))
def test_extrapolation_within_a_tolerance_and_a_largest_gap(run, recording, tolerance, gap):
    stamps, values, targets = recording
    stream = Stream(stamps, values, edge="extrapolate", tolerance_ns=tolerance, max_gap_ns=gap)
    found = run(align(stream, targets))
    distance = abs(targets[:, None] - stamps).min(axis=1)
    interval = np.clip(np.searchsorted(stamps, targets) - 1, 0, len(stamps) - 2)
    valid = (distance <= tolerance) & ((np.diff(stamps)[interval] <= gap) | (distance == 0))
    expected = make_interp_spline(stamps, values, k=1)(targets) * valid[:, None]
    assert found.valid[:, 0].tolist() == valid.tolist()
    np.testing.assert_allclose(found.values, expected, rtol=1e-12, atol=1e-12)


@given(
    st.sampled_from([333, 29.97, 29.97002997002997, "30000/1001", Fraction(1, 3), 4e8, 1e9]),
    st.integers(0, 300),
    st.integers(-EPOCH, EPOCH),
)
def test_a_grid_is_the_nearest_nanoseconds_to_exact_times(rate, count, start):
    period = 10**9 / Fraction(str(rate))
    expected = [start + (k * period + Fraction(1, 2)) // 1 for k in range(count)]
    assert grid(rate, count, start).tolist() == expected


def test_a_grid_does_not_drift_in_ten_hours():
    times = grid(333, 333 * 36_000 + 1, EPOCH)
    assert (times[::333] == EPOCH + 10**9 * np.arange(36_001)).all()
