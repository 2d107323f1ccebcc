"""Processes with a full or closed stream, no home, a rival module or another system."""

import json
import os
import subprocess
import sys

import pytest

ALIGN = "align", "in.csv", "--rate", "4", "--out", "out.csv", "--device", "reference"
MAIN = "from spectralmc.cli import main; main()"
NO_ACCOUNT = """
import os, pwd
def unknown(uid): raise KeyError(uid)
pwd.getpwuid = unknown
for name in "HOME LOGNAME USER LNAME USERNAME XDG_CACHE_HOME SPECTRALMC_CACHE".split():
    os.environ.pop(name, None)
"""
ANOTHER_SYSTEM = """
import os, sys, sysconfig
sysconfig.get_config_vars()  # it finds its data by the real platform
sys.platform, sys.modules["fcntl"] = "darwin", None
del os.sched_getaffinity
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "in.csv").write_text("time,x\n0.0,1\n0.5,2\n")

    def run(*words, redirection="", stdout=subprocess.PIPE):
        line = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, *words]
        return subprocess.run(line, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, text=True)

    return run


def assert_refused(done, cause):
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("spectralmc: ") and cause in done.stderr


@pytest.mark.parametrize(
    ("words", "redirection", "cause"),
    [
        (["--help"], ">/dev/full", "No space left"),
        ([*ALIGN, "--json"], ">/dev/full", "No space left"),
        (ALIGN, ">&-", "it is closed"),
    ],
)
def test_output_that_cannot_be_written(python, words, redirection, cause):
    done = python("-m", "spectralmc", *words, redirection=redirection)
    assert_refused(done, f"standard output cannot be written: {cause}")


def test_a_reader_that_has_gone(python):
    reading, writing = os.pipe()
    os.close(reading)
    assert_refused(python("-m", "spectralmc", "--help", stdout=writing), "Broken pipe")
    os.close(writing)


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&- <&-"])
def test_lost_messages_stop_no_work(python, redirection):
    done = python("-m", "spectralmc", *ALIGN, "--profile", "p", "--json", redirection=redirection)
    assert (done.returncode, json.loads(done.stdout)["rows"]) == (0, 3)
    assert python("-m", "spectralmc", "align", redirection=redirection).returncode == 2


def test_without_a_home_the_kernel_cache_is_asked_for(python, tmp_path):
    done = python("-c", NO_ACCOUNT + MAIN, *ALIGN, "--device", "cpu", "--profile", "p")
    assert_refused(done, "no home folder; set SPECTRALMC_CACHE")
    assert [each.name for each in tmp_path.iterdir()] == ["in.csv"]


def test_a_user_without_an_account_gets_the_name_that_torch_asks_for(python):
    done = python("-c", NO_ACCOUNT + "import getpass, spectralmc; print(getpass.getuser())")
    assert done.stdout == f"uid_{os.getuid()}\n"


@pytest.mark.parametrize("rival", ["effects.py", "interpreters/__init__.py"])
def test_a_module_that_hides_ours(python, tmp_path, rival, monkeypatch):
    (tmp_path / rival).parent.mkdir(exist_ok=True)
    (tmp_path / rival).write_text("raise SystemExit(7)")
    said = f"{tmp_path / rival} hides SpectralMC's own package"
    assert f"ImportError: {said}" in python("-c", "import spectralmc").stderr
    assert python("-m", "spectralmc", "--help").returncode == 0
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert_refused(python("-m", "spectralmc", "--help"), said)


def test_a_folder_that_is_no_package_hides_nothing(python, tmp_path):
    (tmp_path / "effects").mkdir()
    assert python("-c", "import spectralmc; spectralmc.Cpu()").returncode == 0


def test_another_system(python):
    done = python("-c", ANOTHER_SYSTEM + MAIN, "doctor", "--json")
    assert_refused(done, "runs only on Linux")
    assert "darwin" in json.loads(done.stdout)["error"]
    assert python("-c", ANOTHER_SYSTEM + MAIN, "--help").returncode == 0
    used = python("-c", ANOTHER_SYSTEM + "import spectralmc; spectralmc.run")
    assert "ImportError: SpectralMC runs only on Linux" in used.stderr
