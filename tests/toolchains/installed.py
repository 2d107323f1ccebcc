"""Where `tools/install_toolchains.sh` puts things. A missing one fails the test that needs it."""

import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
CUDA_ROOT = TOOLS / "cuda/nvidia/cu13"
ROCM_ROOT = TOOLS / "rocm"


def _missing(what):
    pytest.fail(f"{what} is missing: run tools/install_toolchains.sh", pytrace=False)


def program(name):
    return shutil.which(name) or _missing(name)


def path(wanted):
    return wanted if wanted.exists() else _missing(wanted)
