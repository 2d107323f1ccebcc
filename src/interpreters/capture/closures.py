"""Modules that a function reaches by closure, and so runs without our having copied them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook


@contextmanager
def restoring_other_modules(own: torch.nn.Module) -> Iterator[list[str]]:
    """Undo what modules outside `own`, which the function reached by closure, assign to themselves.

    At the end, the list names the buffers that they replaced.
    """
    thread = threading.get_ident()
    seen = set(own.modules())
    saved: list[tuple[torch.nn.Module, dict[str, Any], dict[str, Any]]] = []

    def save(module: torch.nn.Module, _: object) -> None:
        if threading.get_ident() == thread and module not in seen:
            seen.add(module)
            saved.append((module, dict(vars(module)), dict(module._buffers)))

    replaced: list[str] = []
    hook = register_module_forward_pre_hook(save)
    try:
        yield replaced
    finally:
        hook.remove()
        for module, attributes, buffers in saved:
            changed = [
                name for name, old in buffers.items() if module._buffers.get(name) is not old
            ]
            replaced += [f"{type(module).__name__}.{name}" for name in changed]
            for now, before in ((vars(module), attributes), (module._buffers, buffers)):
                # Never emptied, since another thread may be running the module.
                for name in now.keys() - before.keys():
                    del now[name]
                now.update(before)
