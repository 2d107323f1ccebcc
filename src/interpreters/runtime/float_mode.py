"""The calling thread's floating-point mode, which another library may have left flushing."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_libm = ctypes.CDLL("libm.so.6")
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # FE_DFL_ENV
_ENVIRONMENT_BYTES = 64  # more than any fenv_t needs


@contextmanager
def ieee_mode() -> Iterator[None]:
    """Round to nearest and keep subnormals, then give the caller its own mode back."""
    saved = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    _libm.fegetenv(saved)
    _libm.fesetenv(_DEFAULT_ENVIRONMENT)
    try:
        yield
    finally:
        _libm.fesetenv(saved)
