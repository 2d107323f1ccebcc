"""The arithmetic from measurements to PASS or FAIL, and the commands that print it."""

import json

import pytest
import record_benchmarks
from attrs import evolve
from typer.testing import CliRunner

import spectralmc as smc
from effects.arrays import digest
from effects.program import pure
from spectralmc.checks.benchmarks import suite, tables
from spectralmc.checks.benchmarks.results import (
    Benchmark,
    Items,
    Limits,
    Measurement,
    Result,
    Targets,
    Timing,
    Work,
)
from spectralmc.checks.proof import checking
from spectralmc.checks.proof import suite as proof_suite
from spectralmc.checks.validation import environment, nvidia
from spectralmc.cli import app

TARGETS = Targets(speed=0.5, memory=1.25, seconds=2, cold_ready_seconds=60, warm_ready_seconds=10)
AT_THE_TARGETS = Measurement(
    ours=Timing(2.0, 0.1),
    peer=Timing(1.0, 0.1),
    our_bytes=125,
    peer_bytes=100,
    ready_seconds=10.0,
    work=Work(operations=50, moved_bytes=1),
    digest="right",
)


def test_a_timing_is_the_median_and_the_interquartile_range():
    assert Timing.of([100, 4, 1, 3, 5]) == Timing(4, 0.5)


def test_the_limit_is_whichever_of_arithmetic_and_bandwidth_binds():
    limits = Limits(operations=100, moved_bytes=10)
    assert limits.least_seconds(Work(300, 10)) == 3
    assert limits.least_seconds(Work(300, 50)) == 5


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({}, []),
        ({"peer": Timing(0.99, 0)}, ["missed speed"]),
        ({"peer": None}, ["missed speed"]),
        ({"ours": Timing(2.01, 0)}, ["missed speed", "missed time"]),
        ({"our_bytes": 126}, ["missed memory"]),
        ({"our_bytes": 0}, ["missed memory"]),
        ({"ready_seconds": 11}, ["missed ready"]),
        ({"ready_seconds": 59, "compiled": True}, []),
        ({"ready_seconds": 61, "compiled": True}, ["missed ready"]),
        ({"digest": "wrong"}, ["digest differs"]),
        ({"digest": None}, ["digest differs"]),
    ],
)
def test_each_target_can_be_missed(change, faults):
    assert Result("row", TARGETS, evolve(AT_THE_TARGETS, **change), "right").faults == faults


ABSOLUTE = Targets(rate=4, most_bytes=125, copy_share=0.25)
WITH_RATES = evolve(AT_THE_TARGETS, peer=None, items=Items(8, "tokens"), copy_bandwidth=2)


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"items": Items(7, "tokens")}, ["rate"]),
        ({"items": None}, ["rate"]),
        ({"our_bytes": 126}, ["bytes"]),
        ({"our_bytes": 0}, ["bytes"]),
        ({"copy_bandwidth": 2.1}, ["bandwidth"]),
        ({"copy_bandwidth": None}, ["bandwidth"]),
    ],
)
def test_each_target_without_a_peer_can_be_missed(change, missed):
    assert Result("row", ABSOLUTE, evolve(WITH_RATES, **change)).missed == missed


def test_rates_are_told_beside_their_targets():
    results = suite.Results(Limits(100, 10), (Result("row", ABSOLUTE, WITH_RATES),))
    assert tables.notes(results)[1:] == [
        "row gives 4.0 tokens/s (target 4), where its limit allows 16.0.",
        "row moves its bytes at 25% of a copy's 0 GB/s (target 25%).",
    ]


def test_an_unrecorded_digest_is_not_a_pass():
    assert Result("row", TARGETS, AT_THE_TARGETS).faults == ["digest unrecorded"]


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Runs a command on made-up rows and one proof case. A row that is an exception raises it."""
    outputs = {"x": smc.Array.of([1.0])}
    monkeypatch.setattr(proof_suite, "CASES", {"case": pure(outputs)})
    monkeypatch.setattr(checking, "CASES", proof_suite.CASES)
    monkeypatch.setattr(checking, "DIGESTS", tmp_path / "proof.json")
    monkeypatch.setattr(suite, "DIGESTS", tmp_path / "bench.json")
    monkeypatch.setattr(suite, "measured_limits", lambda device: Limits(100, 10))
    monkeypatch.setattr(environment, "survey", tuple)

    def invoke(*arguments, proof=None, **rows):
        case = {"source": "cpu", "digests": {"x": proof or digest(outputs)}}
        checking.DIGESTS.write_text(json.dumps({"case": case}))
        suite.DIGESTS.write_text(json.dumps({name: {"digest": "right"} for name in rows}))

        def measure(name):
            if isinstance(rows[name], Exception):
                raise rows[name]
            return rows[name]

        made = [Benchmark(name, TARGETS, lambda *_, name=name: measure(name)) for name in rows]
        monkeypatch.setattr(suite, "FAMILIES", [lambda device: made])
        return CliRunner().invoke(app, [*map(str, arguments), "--device", "cpu"])

    return invoke


def test_bench_names_a_failing_row_and_keeps_the_others(command):
    done = command("bench", "--json", first=ValueError("no header"), second=AT_THE_TARGETS)
    first, second = json.loads(done.stdout)["benchmarks"]
    assert done.exit_code == 1
    assert first["error"] == "ValueError: no header"
    assert (second["speed"], second["memory"], second["share_of_limit"]) == (0.5, 1.25, 0.25)
    assert second["digest_status"] == "ok"


def test_bench_fails_on_wrong_bits_but_not_on_slowness(command):
    slow = command("bench", row=evolve(AT_THE_TARGETS, peer=Timing(0.1, 0)))
    assert slow.exit_code == 0 and "MISSED speed" in slow.stdout
    wrong = command("bench", row=evolve(AT_THE_TARGETS, digest="wrong"))
    assert wrong.exit_code == 1 and "DIFFERS" in wrong.stdout


def test_bench_refuses_an_unknown_name(command):
    done = command("bench", "other", row=AT_THE_TARGETS)
    assert done.exit_code == 2 and "the benchmarks on cpu are row" in done.stderr


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({}, None),
        ({"proof": "other"}, "proof case case: DIFFERS in x"),
        ({"row": evolve(AT_THE_TARGETS, our_bytes=200)}, "row: missed memory"),
        ({"row": OSError("cannot open /home/me/x.so")}, "row: failed: OSError: cannot open x.so"),
    ],
)
def test_validate_computes_its_verdict(command, tmp_path, given, fault):
    out = tmp_path / "report.md"
    done = command("validate", "--out", out, "--json", **{"row": AT_THE_TARGETS, **given})
    verdict, report = "FAIL" if fault else "PASS", out.read_text()
    assert done.exit_code == bool(fault)
    assert report.endswith(f"- {fault}\n\nFAIL\n" if fault else "## Verdict\n\nPASS\n")
    fields = json.loads(done.stdout)
    assert (fields["verdict"], fields["faults"]) == (verdict, [fault] if fault else [])
    assert "/home" not in report + done.stdout


def test_validate_refuses_a_report_it_could_not_write_before_any_work(command, tmp_path):
    done = command("validate", "--out", tmp_path, row=AT_THE_TARGETS)
    assert done.exit_code == 2 and "proof " not in done.stderr


@pytest.fixture
def tools(monkeypatch, tmp_path):
    """The results when a shell script stands in for both of NVIDIA's tools."""

    def results(script):
        path = tmp_path / "tool"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o700)
        monkeypatch.setattr(nvidia, "cuda_tool", lambda name: script and str(path))
        return nvidia.tool_results(smc.Cuda(0))

    return results


RAN = """echo '{"kernels": {"kernel_1": "product"}}'\n"""


@pytest.mark.parametrize(
    ("script", "passed", "outcome"),
    [
        (None, None, "not installed"),
        (RAN + "echo '========= ERROR SUMMARY: 0 errors'", True, "0 errors"),
        (RAN + "echo '========= ERROR SUMMARY: 10 errors'", False, "10 errors"),
        (RAN + "echo '========= ERROR SUMMARY: 0 errors'; exit 3", False, "exit status 3"),
        ("echo '========= ERROR SUMMARY: 0 errors'", False, "exit status 0"),
    ],
)
def test_the_sanitizer_passes_only_a_whole_clean_run(tools, script, passed, outcome):
    _, memcheck, _ = tools(script)
    assert memcheck.passed is passed and outcome in memcheck.outcome


def test_a_tool_that_hangs_is_ended(tools, monkeypatch):
    monkeypatch.setattr(nvidia, "LIMIT_SECONDS", 0.1)
    assert all("did not end" in each.outcome for each in tools("sleep 600"))


def test_counters_are_read_for_the_workloads_own_kernels(tools):
    rows = [
        '"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"',
        '"0","kernel_0","gpu__time_duration.sum","ns","5"',
        '"1","kernel_1","gpu__time_duration.sum","ns","2,500"',
        '"1","kernel_1","launch__registers_per_thread","register/thread","128"',
    ]
    counters, *_ = tools(RAN + "".join(f"echo '{row}'\n" for row in rows))
    assert counters.kernels == ({"kernel": "product", "time": "2,500 ns", "registers": "128"},)


def test_a_recorded_digest_changes_only_on_request():
    def report(found):
        return {"device": "cpu", "benchmarks": [{"name": "row", "digest": found}, {"name": "help"}]}

    recorded = record_benchmarks.merged({}, [report("a")], replace=False)
    assert recorded == {"row": {"digest": "a", "source": "cpu"}}
    assert record_benchmarks.merged(recorded, [report("b")], replace=True)["row"]["digest"] == "b"
    for reports, replace in ([report("b")], False), ([report("b"), report("c")], True):
        with pytest.raises(SystemExit, match="row: cpu differs"):
            record_benchmarks.merged(recorded, reports, replace)
