import hashlib
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import spectralmc as smc
from spectralmc.checks.proof import checking
from spectralmc.checks.proof.checking import check, committed
from spectralmc.checks.proof.suite import CASES, LATER_CASES, SUITES
from spectralmc.cli import app

SLOW_TO_COMPILE = {"products-float32", "products-float64", "distributions", "heston"}
SLOW_TO_COMPILE |= {"simulation", "pricer-figures", "gpt-oss", "products-exact", "roundings"}
SLOW_TO_COMPILE |= {"products-rounded", "training-exact", "book", "long-sequences"}
SLOW_TO_COMPILE |= {"gpt-oss-rounded", "products-large"}
SLOW_ON_REFERENCE = {"products-float32", "products-float64", "mlp", "heston"}


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.slow] * (c in SLOW_TO_COMPILE)) for c in CASES]
)
def test_the_device_gives_the_committed_bits(run, case):
    assert run(check(case)).differing == []


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if case not in SLOW_ON_REFERENCE])
def test_the_reference_gives_the_committed_bits(case):
    assert smc.unwrap(smc.run(check(case), smc.Reference())).differing == []


def test_every_case_has_digests_from_the_reference(run):
    recorded = run(committed())
    assert {case: each.source for case, each in recorded.items()} == dict.fromkeys(
        CASES, "reference"
    )
    assert all(each.digests for each in recorded.values())


def test_each_digest_names_its_contract_and_ieee_1_has_the_released_suite():
    entries = json.loads(Path(checking.DIGESTS).read_text())
    contracts = {case: name for name, suite in SUITES.items() for case in suite}
    assert {case: each["contract"] for case, each in entries.items()} == contracts
    cases = SUITES["ieee-1"].keys() - LATER_CASES
    released = json.dumps({c: entries[c]["digests"] for c in cases}, sort_keys=True)
    assert hashlib.sha256(released.encode()).hexdigest().startswith("6fdcc295fc8c64de")


def prove(*arguments):
    return CliRunner().invoke(app, ["prove", *arguments], catch_exceptions=False)


@pytest.fixture
def replace_digests(tmp_path, monkeypatch):
    """Gives the committed digests, and a function that puts other text in their place."""
    entries = json.loads(Path(checking.DIGESTS).read_text())
    monkeypatch.setattr(checking, "DIGESTS", tmp_path / "digests.json")
    return entries, checking.DIGESTS.write_text


def test_the_command_reports_one_digest_for_every_device(device):
    results = [
        prove("--device", str(d), "--case", "loops", "--json") for d in (device, "reference")
    ]
    ours, references = (json.loads(result.stdout) for result in results)
    assert [result.exit_code for result in results] == [0, 0]
    assert (ours["passed"], ours["cases"], ours["differences"]) == (True, ["loops"], [])
    assert ours["digest"] == references["digest"]


def test_a_later_case_can_fail_but_moves_no_released_digest(replace_digests):
    entries, write = replace_digests
    write(json.dumps(entries | {"narrow-division": {"source": "reference", "digests": {}}}))
    options = "--device", "reference", "--json", "--case", "loops"
    without, with_it = prove(*options), prove(*options, "--case", "narrow-division")
    assert (without.exit_code, with_it.exit_code) == (0, 1)
    assert json.loads(without.stdout)["digest"] == json.loads(with_it.stdout)["digest"]


def test_the_command_names_the_first_difference(replace_digests):
    entries, write = replace_digests
    right = entries["loops"]["digests"]["steps taken"]
    entries["loops"]["digests"]["steps taken"] = "0" * 64
    del entries["scans"]["digests"]["float32 add"]
    entries["scans"]["digests"]["gone"] = right
    write(json.dumps(entries))
    options = "--device", "reference", "--case", "scans", "--case", "loops"

    result = prove(*options)
    assert result.exit_code == 1
    assert 'case loops, output "steps taken"' in result.stdout
    assert right in result.stdout
    report = json.loads(prove(*options, "--json").stdout)
    assert not report["passed"]
    assert [each["output"] for each in report["differences"]] == [
        "steps taken",
        "float32 add",
        "gone",
    ]


def test_a_case_with_no_digests_does_not_pass(replace_digests):
    replace_digests[1]("{}")
    assert prove("--device", "reference", "--case", "loops").exit_code == 1


@pytest.mark.parametrize("text", ["", "[]", '{"loops": 3}', '{"loops": {"source": "cpu"}}'])
def test_damaged_digests_are_refused(replace_digests, text):
    replace_digests[1](text)
    result = prove("--device", "reference", "--case", "loops")
    assert result.exit_code == 2
    assert "damaged" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no device is named"),
        ("--device rocm:99", "rocm:99 is not available"),
        ("--device cpu --case loop", "there is no 'loop'"),
        ("--device cpu --case loops --require-gpu", "requires a GPU"),
        ("--device cpu --numerics matrix-2", "there is no contract 'matrix-2'"),
        ("--compile-for h100", "'h100' is not a name such as sm_90"),
        ("--compile-for sm_90 --device cpu", "it runs nothing"),
    ],
)
def test_the_command_refuses_by_name(arguments, cause):
    result = prove(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
