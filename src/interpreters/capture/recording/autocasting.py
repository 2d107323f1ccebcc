"""An `autocast` for a GPU does nothing in a capture, on any machine, and the user is told so."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from interpreters.isolation.routing import overridden


@contextmanager
def ignoring_gpu_autocast(warn: Callable[[str], None]) -> Iterator[None]:
    def construct(
        original: Callable[..., None],
        region: Any,
        device_type: str,
        dtype: torch.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        # Enabled, it would look at the machine's GPU, and warn or raise.
        original(region, device_type, dtype, enabled and device_type == "cpu", cache_enabled)
        region.asked_for = enabled

    def enter(original: Callable[[object], object], region: Any) -> object:
        entered = original(region)
        if region.device != "cpu":
            torch.set_autocast_enabled(region.device, False)
            if _was_asked_for(region):
                warn(
                    f'autocast("{region.device}") has no effect, since every tensor appears to be '
                    'on the CPU: write autocast("cpu"), whichever device the model will run on'
                )
        return entered

    with (
        overridden(torch.autocast, "__init__", construct),
        overridden(torch.autocast, "__enter__", enter),
    ):
        yield


def _was_asked_for(region: Any) -> bool:
    """One made before the capture, as a decorator is, forgets this on a machine with no GPU."""
    if hasattr(region, "asked_for") or region._enabled or torch.cuda.is_available():
        return bool(getattr(region, "asked_for", region._enabled))
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals["__name__"].startswith("interpreters."):
        frame = frame.f_back
    if frame.f_code.co_name == "decorate_autocast":
        with suppress(OSError, TypeError):
            return "False" not in inspect.getsource(frame.f_locals["func"]).partition("def ")[0]
    return True
