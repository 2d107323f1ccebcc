"""Interpreters: everything that touches a device, a compiler, a file or torch."""

import sys

if sys.platform != "linux":
    raise ImportError(
        f"SpectralMC runs only on Linux, and this system is {sys.platform}: "
        "use a Linux container or virtual machine, or WSL on Windows",
        name=__name__,
    )
