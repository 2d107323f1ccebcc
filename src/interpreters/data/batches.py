"""From what a user's data holds to a `Batch`: named arrays, a signature and a digest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from returns.result import Failure

from effects.arrays import digest
from effects.capture import Bound
from effects.data import Batch, chained
from effects.errors import InvalidInput
from interpreters.capture.interface import TorchInterface
from interpreters.refusal import Refusal

_INTERFACE = TorchInterface(None, {})


def as_pair(given: Any, step: int) -> tuple[object, object]:
    """A dict alone is the inputs of a model that finds its targets among them."""
    if isinstance(given, tuple | list) and len(given) == 2:
        inputs, targets = given
    elif isinstance(given, Mapping):
        inputs, targets = given, None
    else:
        size = f" of {len(given)}" if isinstance(given, tuple | list) else ""
        reason = f"expected a pair (inputs, targets) or a dict, received a {type(given).__name__}"
        raise Refusal(InvalidInput(f"batch {step}", reason + size))
    # A tokenizer's own mapping carries objects that would give each batch a new signature.
    if isinstance(inputs, Mapping) and not isinstance(inputs, dict):
        inputs = dict(inputs)
    return inputs, targets


def bound(pair: tuple[object, object], step: int) -> Bound:
    outcome = _INTERFACE.bind(pair, {})
    if isinstance(outcome, Failure):
        error = outcome.failure()
        raise Refusal(InvalidInput(f"batch {step}, {error.subject}", error.reason))
    return outcome.unwrap()


def digested(pair: tuple[object, object], parts: Bound) -> Batch:
    assert isinstance(parts.signature, tuple)
    # The signature spells out the Python numbers and strings, which are data too.
    literals = [part for part in parts.signature if isinstance(part, str)]
    tensors = digest(parts.arrays)
    whole = chained(tensors, " ".join(literals)) if literals else tensors
    return Batch(pair, parts.arrays, parts.signature, whole)


def batch_of(given: object, step: int) -> Batch:
    pair = as_pair(given, step)
    return digested(pair, bound(pair, step))


def size_bytes(batch: Batch | Bound) -> int:
    return sum(array.data.nbytes for array in batch.arrays.values())
