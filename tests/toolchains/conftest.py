import os

import pytest
from toolchains import installed


@pytest.fixture
def gpu_compilers(monkeypatch):
    """Point at the installed NVRTC and hipRTC, unless the environment names others."""
    for variable, root in ("CUDA_HOME", installed.CUDA_ROOT), ("ROCM_PATH", installed.ROCM_ROOT):
        if variable not in os.environ:
            monkeypatch.setenv(variable, str(installed.path(root)))
