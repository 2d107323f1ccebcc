"""A model in evaluation mode for the length of a capture, which leaves the user's own as it is."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook


@contextmanager
def evaluating(copy: object) -> Iterator[None]:
    """`copy` is what `Capture` hands to `through`: a copied module, or a method bound to one.

    A loss or a metric may call modules that were not copied, such as a head of the model that it
    reaches by closure. Each is in evaluation mode from its first call to the end.
    """
    owner = copy.args[0] if isinstance(copy, functools.partial) and copy.args else copy
    own: set[Module] = set()
    if isinstance(owner, Module):
        owner.eval()  # a model's own `train` may keep some parts training, and may return nothing
        own.update(owner.modules())
    thread, switched = threading.get_ident(), list[Module]()

    def switch(module: Module, _: object) -> None:
        if threading.get_ident() == thread and module.training and module not in own:
            module.training = False
            switched.append(module)

    hook = register_module_forward_pre_hook(switch)
    try:
        yield
    finally:
        hook.remove()
        for module in switched:
            module.training = True
