"""Batches, corner cases, refusals, and the way into a training step."""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_same_bytes

import spectralmc as smc
from spectralmc.checks.benchmarks import streams as benchmark
from spectralmc.checks.proof.suite import CASES
from spectralmc.streams import Stream, align, aligning, grid, stage

ROOT = Path(__file__).parents[2]
SECOND = 1_000_000_000
UNIX = 1_311_868_163


def on_reference(program):
    return smc.unwrap(smc.run(program, smc.Reference()))


def shown(stream, times):
    """One column's results, with None for an invalid one."""
    found = on_reference(align(stream, times))
    assert not found.values[~found.valid].any()
    return np.where(found.valid, found.values, None)[:, 0].tolist()


def ragged(seed, counts, columns=4):
    random = np.random.default_rng(seed)
    times = [np.cumsum(random.integers(0, 40, count)) for count in counts]
    return times, [random.normal(size=(count, columns)).astype(np.float32) for count in counts]


def fused(times, values, **options):
    return [
        Stream(times, values, "linear", edge="extrapolate", max_gap_ns=30, **options),
        Stream(times, values, "slerp", edge="hold", offset_ns=-7, duplicates="last", **options),
    ]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [None, 1, 2, 5, 7, 9, None]),
        ({"duplicates": "first"}, [None, 1, 2, 3, 6, 9, None]),
        ({"duplicates": "last"}, [None, 1, 3, 5, 7, 9, None]),
        ({"edge": "hold"}, [1, 1, 2, 5, 7, 9, 9]),
        ({"edge": "hold", "tolerance_ns": 5}, [1, 1, 2, 5, None, 9, None]),
        ({"edge": "extrapolate"}, [0, 1, 2, 5, 7, 9, 11]),
        ({"max_gap_ns": 10}, [None, 1, 2, 5, None, 9, None]),
        ({"method": "previous"}, [None, 1, 1, 5, 5, 9, None]),
        ({"method": "next"}, [None, 1, 3, 5, 9, 9, None]),
        ({"method": "nearest", "edge": "hold"}, [1, 1, 1, 5, 5, 9, 9]),
        ({"offset_ns": 5}, [None, None, 1, 2, 6, 8, None]),
        ({"valid": [True, False, False, True]}, [None, 1, 7 / 3, 11 / 3, 19 / 3, 9, None]),
        ({"lengths": 1, "edge": "extrapolate"}, [1] * 7),
        ({"lengths": 3, "edge": "extrapolate"}, [0, 1, 2, 5, 5, 5, 5]),
        ({"lengths": 0, "edge": "hold"}, [None] * 7),
    ],
)
def test_each_rule_by_hand(rule, expected):
    stream = Stream([0, 10, 10, 30], [1.0, 3.0, 5.0, 9.0], **rule)
    assert shown(stream, [-5, 0, 5, 10, 20, 30, 40]) == pytest.approx(expected)


def test_an_exact_hit_is_the_sample_whatever_its_neighbours(run):
    samples = np.array([[-0.0, np.inf, 5e-324], [np.nan, -np.inf, 1e308], [3.0, -0.0, -1e308]])
    assert_same_bytes(run(align(Stream([0, 1, 2], samples), [0, 1, 2])).values, samples)


def test_a_quaternion_of_no_length_makes_its_intervals_invalid():
    quaternions = np.array([[0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0]], float)
    found = on_reference(align(Stream([0, 2, 4, 6], quaternions, "slerp"), np.arange(7)))
    assert found.valid[:, 0].tolist() == [True, False, False, False, True, True, True]
    assert np.isfinite(found.values).all()


def test_an_episode_has_the_same_bytes_alone_listed_padded_and_in_windows(run, monkeypatch):
    counts = [9, 0, 1, 50]
    times, values = ragged(0, counts)
    together = run(align(fused(times, values), rate=5e7))
    assert together.digest == on_reference(align(fused(times, values), rate=5e7)).digest
    assert together.lengths[1] == 0 and together.lengths[3] > 40
    for episode, length in enumerate(together.lengths):
        alone = on_reference(align(fused(times[episode], values[episode]), rate=5e7))
        for field in "times", "values", "valid":
            assert_same_bytes(getattr(together, field)[episode, :length], getattr(alone, field))
            assert not getattr(together, field)[episode, length:].any()

    def padded(episodes, junk):
        return np.stack(
            [np.r_[e, np.full((50 - len(e), *e.shape[1:]), junk, e.dtype)] for e in episodes]
        )

    as_arrays = fused(padded(times, -1), padded(values, np.nan), lengths=counts)
    assert on_reference(align(as_arrays, rate=5e7)).digest == together.digest
    beyond = align(as_arrays, np.arange(-50, 1200, 9))
    whole = on_reference(beyond).digest
    monkeypatch.setattr(aligning, "WINDOW_ROWS", 3)
    assert on_reference(align(as_arrays, rate=5e7)).digest == together.digest
    assert on_reference(beyond).digest == whole


def test_every_method_and_type_has_the_references_bytes(run):
    assert smc.digest(run(CASES["streams"])) == smc.digest(on_reference(CASES["streams"]))


def test_new_lengths_and_limits_need_few_graphs():
    random, graphs = np.random.default_rng(0), set()
    for seed in range(60):
        stream = Stream(*ragged(seed, random.integers(1, 300, 16)), tolerance_ns=seed)
        effects = smc.dry_run(align(stream, np.arange(100 + seed // 3)), smc.Cuda(0)).effects
        graphs |= {each.subject for each in effects if each.effect == "Infer"}
    assert 1 <= len(graphs) <= 3


def test_a_long_recording_goes_in_equal_windows_and_linear_memory(monkeypatch):
    monkeypatch.setattr(aligning, "WINDOW_ROWS", 4096)

    def rehearsed(windows):
        stream = Stream(grid(1000, windows * 4096), np.ones(windows * 4096))
        tracemalloc.start()
        effects = smc.dry_run(align(stream, rate=1000), smc.Cuda(0)).effects
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return [each.size_bytes for each in effects if each.effect == "Place"], peak

    (short, short_peak), (long, long_peak) = rehearsed(10), rehearsed(100)
    assert long == 10 * short
    assert long_peak < 11 * short_peak


def test_mixed_types_widen_and_tensors_give_tensors():
    half, single = (torch.tensor([1, 2], dtype=each) for each in (torch.bfloat16, torch.float32))
    times = torch.tensor([0, 3])
    found = on_reference(align([Stream(times, half), Stream(times, single.requires_grad_())], [1]))
    assert torch.equal(found.values, torch.full((1, 2), 4 / 3))
    assert (found.valid.dtype, found.times.dtype) == (torch.bool, torch.int64)


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (np.array([0.0, 0.25, 0.5], np.float32), 0),
        (np.array([-1.25, -1.0, -0.75]), -1_250_000_000),
        (UNIX + np.array([0, 0.25, 0.5]), UNIX * SECOND),
        (np.array([0, 250, 500], "m8[ms]") + np.datetime64(UNIX, "s"), UNIX * SECOND),
        (np.array([0, 250_000_000, 500_000_000], np.uint32), 0),
    ],
)
def test_each_type_of_time(times, first):
    found = on_reference(align(Stream(times, [1.0, 2.0, 4.0]), rate=8))
    assert found.times.tolist() == [first + k * SECOND // 8 for k in range(5)]
    assert found.values[:, 0].tolist() == [1, 1.5, 2, 3, 4]


@pytest.mark.parametrize(("last", "rows"), [(333_333_332, 1), (333_333_333, 2), (666_666_666, 2)])
def test_a_rate_reaches_the_last_stamp_and_does_not_pass_it(last, rows):
    assert len(on_reference(align(Stream([0, last], [1.0, 2.0]), rate=3)).times) == rows


def ones(times, **rule):
    return Stream(times, np.ones(np.shape(times)), **rule)


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (ones([[0, 1, 2], [0, 2, 1]]), "stream imu, episode 1, row 2: the time 1 ns is before"),
        (ones([0, 9, 2, 1], valid=[True, False, True, True]), "episode 0, row 3: the time 1 ns"),
        (ones([0, np.nan]), "row 1: the time is nan"),
        (ones([-np.inf, 0]), "row 0: the time is -inf"),
        (ones(np.array([0, "NaT"], "M8[s]")), "row 1: the time is NaT"),
        (ones(np.array(["2400"], "M8[Y]")), "does not fit int64 nanoseconds"),
        (ones(np.float32(UNIX + np.arange(9) / 300)), "row 1: float32 cannot separate"),
        (ones(UNIX + np.arange(9) * 4e-7), "row 1: float64 cannot separate"),
        (ones([0, 1e-10]), "row 1: the time rounds to the same nanosecond"),
        (ones([0, 1.4e18]), "row 1: the time 1.4e+18 s is more than 146 years"),
        (ones([0, 1 << 61], offset_ns=1 << 61), "row 1: with the offset"),
        (ones([0, 1, 1], duplicates="refuse"), "row 2: the time repeats"),
        (ones([0], method="cubic"), "method is 'cubic', and must be one of linear"),
        (ones([0], method="slerp"), "4 columns of a quaternion, and there are 1"),
        (ones([0], method="next", edge="extrapolate"), "only linear and slerp can extrapolate"),
        (ones([0], tolerance_ns=0.5), "tolerance_ns is 0.5, and must be a whole number"),
        (ones([0], max_gap_ns=-1), "max_gap_ns is negative"),
        (ones([[0, 1]], lengths=[3]), "episode 0 has 2 rows, and its length is 3"),
        (ones([0, 1], valid=[1, 0]), "valid is int64"),
        (ones(["0"]), "give integer nanoseconds or float seconds"),
        (ones(np.zeros((1, 1, 1))), "times must be [samples]"),
        (Stream([0, 1], [1, 2]), "values are int64"),
        (Stream([0, 1], np.ones(3)), "times of shape (2,) have values of shape (3,)"),
        (
            Stream([[0], [0]], [np.ones((1, 2)), np.ones((1, 3))]),
            "differ in type or in their columns",
        ),
        (Stream([0], None), "the values have no columns"),
        (([0], [1.0]), "expected a Stream, received tuple"),
    ],
)
def test_a_bad_stream_is_refused_by_place_and_cause(stream, message):
    rehearsal = smc.dry_run(align({"imu": stream}, rate=1), smc.Cpu())
    assert message in str(rehearsal.failure)
    assert rehearsal.effects == ()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (align([], rate=1), "streams: there are 0"),
        (align(ones([0])), "give either times"),
        (align(ones([0]), [0], rate=1), "give either times"),
        (align(ones([0]), [2, 1]), "target, episode 0, row 1"),
        (align(ones([[0]]), [[0], [0]]), "it has 2 episodes, and the streams 1"),
        (align([ones([[0]]), ones([0])], rate=1), "stream 1: it has no axis of episodes"),
        (align(ones([0]), rate=0), "must be above 0"),
        (align(ones([0]), rate=float("nan")), "is not a rate"),
        (align(ones([0]), rate="1/0"), "is not a rate"),
        (align(ones([0, 1 << 60]), rate=1e9), "rows, and the limit is"),
        (stage(ones([0]), [0], names=("x", "x")), "two different names"),
    ],
)
def test_a_bad_target_is_refused(program, message):
    assert message in str(smc.dry_run(program, smc.Cpu()).failure)


def test_staged_results_are_those_of_align():
    streams = fused(*ragged(1, [20, 7, 12]))
    times, lengths = np.arange(15).reshape(3, 5) * 9, [5, 2, 0]

    @smc.program
    def fetched():
        staged = yield from stage(streams, times, lengths=lengths, names=("x", "mask"))
        return (yield from smc.Fetch((yield from smc.Infer(staged.graph, (staged.inputs,)))))

    found, expected = on_reference(fetched()), on_reference(align(streams, times, lengths=lengths))
    assert_same_bytes(found["x"].data, expected.values)
    assert_same_bytes(found["mask"].data, expected.valid)


@pytest.fixture
def train(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return runpy.run_path(str(ROOT / "examples" / "sensor_fusion.py"))["train"]


def test_the_result_reaches_a_training_step_without_leaving_the_device(train):
    effects = smc.dry_run(train(3), smc.Cuda(0), policy=smc.GpuRequired()).effects
    assert [(each.effect, str(each.placement)) for each in effects[2:]] == [
        *[("Place", "cuda:0"), ("Infer", "cuda:0"), ("TrainStep", "cuda:0")] * 3,
        ("Fetch", "host"),
    ]


@pytest.mark.slow
def test_the_example_learns_the_truth_with_the_references_bytes(run, train):
    state = run(train(100))
    np.testing.assert_allclose(state["buffer/weight"].data, [1, 0.25], atol=1e-3)
    assert smc.digest(state) == smc.digest(on_reference(train(100)))


@pytest.mark.parametrize("peer", benchmark.PEERS)
def test_the_benchmarks_peers_do_the_same_work(peer):
    streams = benchmark.sensors(benchmark.Size("tiny", 2, 1, 8, 1.0), 0)
    times = torch.from_numpy(grid(50, 50)).repeat(2, 1)
    theirs = benchmark.eager(benchmark.PEERS[peer], [(s.times, s.values) for s in streams], times)
    torch.testing.assert_close(
        on_reference(align(streams, times)).values, theirs, atol=0.01, rtol=0
    )


FRAMES = np.arange(300)


@pytest.mark.parametrize("method", ["previous", "next", "nearest"])
@pytest.mark.parametrize(
    "stamps",
    [
        np.float32(FRAMES / 30),
        np.float32(FRAMES) * np.float32(1 / 30),
        np.float32((FRAMES + 1000) / 30),
        (FRAMES + 1) / 30,
        UNIX + (FRAMES + 1) / 30,
    ],
    ids=["rounded", "multiplied", "late start", "float64", "unix"],
)
def test_rounded_stamps_pick_their_own_frame(method, stamps):
    stream = Stream([stamps, stamps[:7]], [FRAMES * 1.0, FRAMES[:7] * 1.0], method, tolerance_ns=0)
    found = on_reference(align(stream, rate=30))
    assert found.values[0, :, 0].tolist() == FRAMES.tolist()
    assert found.lengths.tolist() == found.valid.sum((1, 2)).tolist() == [300, 7]


@pytest.mark.parametrize("hertz", [10, 30, 50])
@pytest.mark.parametrize("stamps_are_rounded", [True, False])
def test_either_side_may_be_rounded_at_any_rates(hertz, stamps_are_rounded):
    rows = np.arange(9 * hertz)
    stamps = np.float32(FRAMES / 30) if stamps_are_rounded else grid(30, 300)
    times = grid(hertz, len(rows)) if stamps_are_rounded else np.float32(rows / hertz)
    assert shown(Stream(stamps, FRAMES * 1.0, "previous"), times) == list(rows * 30 // hertz)
    assert shown(Stream(stamps, FRAMES * 1.0, "next"), times) == list(-(-rows * 30 // hertz))


def test_a_stamp_that_is_truly_later_stays_later():
    step = np.spacing(np.float32(2))
    stamps = np.float32([0, 0.7, 2 + step, 2.6, 4.4])
    assert shown(Stream(stamps, np.arange(5.0), "previous"), grid(1, 5)) == [0, 1, 1, 3, 3]
    assert shown(Stream([0, SECOND + 1], [0.0, 1.0], "previous"), [SECOND]) == [0]
