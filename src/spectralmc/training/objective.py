"""What `fit` differentiates: augmentation, the model on a batch's inputs, and the loss."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, final

from attrs import frozen

Loss: TypeAlias = Callable[[Any, Any], object]
Augmentation: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]


@final
@frozen(eq=False)
class Objective:
    """For `Capture(through=...)`."""

    loss_fn: Loss
    augment: Augmentation | None = None

    def __call__(self, model: Callable[..., object], inputs: Any, targets: Any) -> object:
        inputs, targets = augmented(self.augment, inputs, targets)
        return self.loss_fn(applied(model, inputs), targets)


def augmented(augment: Augmentation | None, inputs: Any, targets: Any) -> tuple[Any, Any]:
    pair = (inputs, targets) if augment is None else augment(inputs, targets)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError("`augment` must return a pair (inputs, targets)")
    return pair[0], pair[1]


def applied(model: Callable[..., object], inputs: Any) -> object:
    """A dict or a tuple is spread over the arguments, unless the model can only take it whole."""
    if not isinstance(inputs, Mapping | tuple | list):
        return model(inputs)
    signature = inspect.signature(getattr(model, "forward", model))
    args, kwargs = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
    if _accepts(signature, (inputs,), {}) and not _accepts(signature, args, kwargs):
        # A dict that names some of several arguments is misspelt, and the call will say how.
        misspelt = len(signature.parameters) > 1 and not signature.parameters.keys().isdisjoint(
            kwargs
        )
        if not misspelt:
            return model(inputs)
    return model(*args, **kwargs)


def _accepts(signature: inspect.Signature, args: Any, kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
