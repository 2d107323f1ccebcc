import json
import re
import subprocess
from pathlib import Path

import pytest
from toolchains import installed

pytestmark = pytest.mark.toolchains


@pytest.fixture(scope="module")
def services():
    compose = installed.path(installed.TOOLS / "compose/bin/docker-compose")
    command = [compose, "-f", "docker/docker-compose.yml", "config", "--format", "json"]
    done = subprocess.run(command, cwd=installed.ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("name", ["cpu", "cuda", "rocm"])
def test_a_service_tests_its_own_device_as_a_plain_user(services, name):
    service = services[name]
    command, build = service["command"], service["build"]
    assert command[0] == "pytest"
    assert command[command.index("--device") + 1] == name
    assert ("--require-gpu" in command) == (name != "cpu")

    recipe = Path(build["context"], build["dockerfile"]).read_text()
    assert re.findall(r"^USER (.*)", recipe, re.MULTILINE) == ["spectralmc"]
    assert "user" not in service
    (volume,) = service["volumes"]
    assert volume["type"] == "volume"
    assert f"ENV SPECTRALMC_CACHE={volume['target']}\n" in recipe


def test_the_gpu_services_are_given_their_devices(services):
    (reserved,) = services["cuda"]["deploy"]["resources"]["reservations"]["devices"]
    assert reserved["driver"] == "nvidia"
    assert {each["source"] for each in services["rocm"]["devices"]} == {"/dev/kfd", "/dev/dri"}
