"""The hand-written C++ that generated kernels start with."""

from __future__ import annotations

import functools
from importlib import resources


@functools.cache
def headers(*names: str) -> str:
    """Their text is joined, not included, so that the kernel cache's key covers it."""
    folder = resources.files("interpreters.render") / "include"
    return "".join((folder / f"{name}.h").read_text(encoding="utf-8") for name in names)
