import os

import pytest
from hypothesis import HealthCheck, settings
from returns.result import Failure

import spectralmc as smc
from effects.devices import parse_device
from effects.program import pure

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


@pytest.fixture(scope="session")
def device(request):
    """The device that --device names. Tests never choose one by what is available."""
    return request.config.stash[DEVICE]


@pytest.fixture(scope="session")
def run(request, device):
    """Run a program on the device under test, and give its value."""
    policy = request.config.stash[POLICY]
    return lambda program, **options: smc.unwrap(smc.run(program, device, policy=policy, **options))
