"""PyTorch's process-wide settings, held at fixed values during a capture and then restored."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def fixed_settings() -> Iterator[None]:
    """Each of these changes which operations PyTorch asks for."""
    with _ONE_AT_A_TIME, ExitStack() as undo:
        backends = torch.backends
        undo.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        # Its own `flags` has no effect once a user has assigned to `enabled`.
        undo.enter_context(patch.object(backends.opt_einsum, "enabled", False))
        undo.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        backends.mha.set_fastpath_enabled(False)
        if torch.are_deterministic_algorithms_enabled():
            warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
            undo.callback(torch.use_deterministic_algorithms, True, warn_only=warn_only)
            torch.use_deterministic_algorithms(False)
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        undo.enter_context(torch.autocast("cpu", enabled=False))
        undo.enter_context(torch.autograd.set_detect_anomaly(False))
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(0)
        # It prints a traceback for each mistake of shape, which we report ourselves.
        log = logging.getLogger("torch._subclasses.fake_tensor")
        undo.enter_context(patch.object(log, "disabled", True))
        yield


def next_stream() -> int:
    """The number of the next random operation.

    The count is kept as the seed of torch's generator. Code that saves and restores that generator
    to repeat a draw, as activation checkpointing does, so gets the same numbers again.
    """
    stream = torch.default_generator.initial_seed()
    torch.default_generator.manual_seed((stream + 1) % (1 << 64))
    return stream
