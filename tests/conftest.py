import os

import pytest
from attrs import evolve
from hypothesis import HealthCheck, settings
from returns.result import Failure

import spectralmc as smc
from effects.devices import parse_device
from effects.program import pure
from interpreters.cpu import engine as cpu_engine
from interpreters.gpu import engine as gpu_engine

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DEVICE = pytest.StashKey()
POLICY = pytest.StashKey()

SPECIALISED = (
    "benchmarks/",
    "core/",
    "matrix/",
    "numerics/",
    "proof/",
    "toolchains/",
    "capture/test_same_bits",
    "llm/test_same_bits",
    "training/test_scenarios",
    "pricing/test_direct.py::test_memory",
    "streams/test_aligning.py::test_a_long",
)
"""These test generated kernels or count bytes. All others meet the tiers as a user does."""


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="cpu, cuda[:N], rocm[:N] or reference")
    parser.addoption("--require-gpu", action="store_true", help="run under GpuRequired")


def pytest_configure(config):
    device = parse_device(config.getoption("--device"))
    if device is None:
        raise pytest.UsageError("--device takes cpu, cuda[:N], rocm[:N] or reference")
    policy = smc.GpuRequired() if config.getoption("--require-gpu") else smc.AnyDevice()
    if config.getoption("--require-gpu") and not isinstance(device, smc.Cuda | smc.Rocm):
        raise pytest.UsageError(f"--require-gpu needs a GPU, and --device is {device}")
    opened = smc.run(pure(None), device)
    if isinstance(opened, Failure):
        raise pytest.UsageError(str(opened.failure()))
    config.stash[DEVICE] = device
    config.stash[POLICY] = policy
    os.environ.setdefault("NO_COLOR", "1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    def specialised(opening):
        return lambda device: opening(evolve(device, tier=device.tier or "specialised"))

    with pytest.MonkeyPatch.context() as patch:
        if item.nodeid.removeprefix("tests/").startswith(SPECIALISED):
            patch.setattr(cpu_engine, "open_cpu", specialised(cpu_engine.open_cpu))
            patch.setattr(gpu_engine, "open_gpu", specialised(gpu_engine.open_gpu))
        return (yield)


@pytest.fixture(scope="session")
def device(request):
    """The device that --device names. Tests never choose one by what is available."""
    return request.config.stash[DEVICE]


@pytest.fixture(scope="session")
def run(request, device):
    """Run a program on the device under test, and give its value."""
    policy = request.config.stash[POLICY]
    return lambda program, **options: smc.unwrap(smc.run(program, device, policy=policy, **options))
