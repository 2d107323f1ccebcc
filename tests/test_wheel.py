"""The built wheel, installed and used far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.manual

ROOT = Path(__file__).parents[1]

USERS_SCRIPT = """
import numpy as np
import torch
from returns.result import Failure, Success

import spectralmc as smc
from spectralmc import llm, pricing, random, streams


@smc.program
def trained_digest(steps: int) -> smc.Steps[str, smc.errors.Error]:
    model = yield from smc.initialise(lambda: torch.nn.Linear(2, 1))
    x = yield from random.sample(random.Normal(), (8, 2), seed=1)
    trained = yield from smc.fit(model, torch.nn.MSELoss(), [(x, x[:, :1])] * steps, smc.Adam())
    return trained.digest


@smc.program
def others() -> smc.Steps[tuple[float, int, str], smc.errors.Error]:
    pricer = yield from pricing.load("run")
    prices = yield from pricing.price(pricer, {"strike": [90.0, 100.0]})
    aligned = yield from streams.align({"a": streams.Stream(np.arange(9), np.ones(9))}, rate=50)
    model = yield from llm.load("model")
    answer = yield from llm.generate(model, "Hello")
    return float(prices[0]), len(aligned.digest), answer.text


match smc.run(trained_digest(3), smc.Reference()):
    case Success(digest):
        print(digest)
    case Failure(error):
        raise SystemExit(str(error))
"""


def output_of(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_is_whole_typed_and_runs_the_main_job(tmp_path):
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "src", source / "src", ignore=litter)
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    files = {str(p.relative_to(source / "src")) for p in source.glob("src/**/*") if p.is_file()}
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    packed = set(zipfile.ZipFile(wheel).namelist())
    assert files <= packed
    assert {f"{each}/py.typed" for each in ("spectralmc", "effects", "interpreters")} <= packed
    assert any(name.endswith("licenses/LICENSE") for name in packed)
    shutil.rmtree(source)

    # The new environment borrows this one's packages, but not its link to the checkout.
    output_of(sys.executable, "-m", "venv", "--without-pip", elsewhere, cwd=tmp_path)
    python, (site,) = elsewhere / "bin/python", elsewhere.glob("lib/*/site-packages")
    output_of(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel, cwd=tmp_path
    )
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = output_of(python, "-c", "import effects; print(effects.__file__)", cwd=elsewhere)
    assert found.startswith(str(site))

    demo = "demo", "--device", "cpu", "--stop-after", "50", "--json"
    installed = json.loads(output_of(elsewhere / "bin/spectralmc", *demo, cwd=elsewhere))
    assert installed == json.loads(output_of(sys.executable, "-m", "spectralmc", *demo, cwd=ROOT))

    (elsewhere / "script.py").write_text(USERS_SCRIPT)
    output_of(python, "-m", "mypy", "--strict", "script.py", cwd=elsewhere)
    assert len(output_of(python, "script.py", cwd=elsewhere).strip()) == 64
