"""The calling thread's floating-point mode, which another library may have left flushing."""

from __future__ import annotations

import ctypes
from typing import final

_libm = ctypes.CDLL("libm.so.6")
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # FE_DFL_ENV
_Environment = ctypes.c_char * 64  # more than any fenv_t needs


@final
class ieee_mode:
    """Round to nearest and keep subnormals, then give the caller its own mode back.

    Every program enters it, and a class is quicker to enter than a generator.
    """

    def __enter__(self) -> None:
        self._saved = _Environment()
        _libm.fegetenv(self._saved)
        _libm.fesetenv(_DEFAULT_ENVIRONMENT)

    def __exit__(self, *_: object) -> None:
        _libm.fesetenv(self._saved)
