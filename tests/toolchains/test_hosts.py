"""The whole suite with another compiler, other instruction sets, and another architecture."""

import pytest
from toolchains import emulated, installed

import spectralmc as smc
from interpreters import open_device
from interpreters.backend.compiled_engine import CompiledEngine
from spectralmc.checks.proof.checking import check
from spectralmc.checks.proof.suite import CASES

pytestmark = [pytest.mark.toolchains, pytest.mark.parametrize("case", CASES)]


def differing(case, device):
    return smc.unwrap(smc.run(check(case), device)).differing


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return emulated.build_server(tmp_path_factory.mktemp("aarch64"))


def test_clang(case, monkeypatch):
    monkeypatch.setenv("CXX", installed.program("clang++"))
    assert differing(case, smc.Cpu()) == []


@pytest.mark.parametrize("name", ["avx2", "portable"])
def test_instruction_set(case, name):
    assert differing(case, smc.Cpu(instruction_set=name)) == []


def test_aarch64(case, server, monkeypatch):
    engine = CompiledEngine(emulated.EmulatedBackend(server))
    monkeypatch.setattr(open_device, "open_engine", lambda _: engine)
    assert differing(case, smc.Cpu()) == []
