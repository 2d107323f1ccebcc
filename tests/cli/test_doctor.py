import json

from typer.testing import CliRunner

from spectralmc.cli import app


def findings():
    result = CliRunner().invoke(app, ["doctor", "--json"])
    assert result.exit_code == 0
    return {each["subject"]: each for each in json.loads(result.stdout)["findings"]}


def test_the_device_under_test_is_listed_as_usable(device):
    listed = findings()
    assert {"kernel cache", "C++ compiler", "NVRTC", "hipRTC", "cuda:0", "rocm:0"} <= set(listed)
    assert listed["cpu" if str(device) == "reference" else str(device)]["usable"]


def test_what_is_missing_comes_with_its_remedy(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    listed = findings()
    for subject in "C++ compiler", "cpu":
        assert not listed[subject]["usable"]
        assert "install g++ or clang++" in listed[subject]["detail"]
