"""From what a user's data holds to a `Batch`: named arrays, a signature and a digest."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from effects.arrays import Array
from effects.capture import Bound
from effects.data import Batch
from effects.errors import InvalidInput
from effects.graph import DType
from interpreters.capture.interface import ARGUMENT_LEAVES, argument_array
from interpreters.capture.recording.overlaps import sharing
from interpreters.capture.recording.structure import Replacement
from interpreters.refusal import Refusal

_REAL_TYPES = {dtype.numpy: dtype for dtype in DType if dtype is not DType.BF16}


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
    if not isinstance(inputs, torch.Tensor | dict) and isinstance(inputs, Mapping):
        inputs = dict(inputs)
    return inputs, targets


def bound(pair: tuple[object, object], step: int) -> Bound:
    if type(pair[0]) is torch.Tensor and type(pair[1]) is torch.Tensor:
        with suppress(TypeError, RuntimeError, KeyError):
            return _plain_pair(pair[0], pair[1])
    leaves: list[object] = []
    walk = Replacement(ARGUMENT_LEAVES, leaves.append)
    walk((pair, {}))
    arrays, types = {}, []
    for position, leaf in enumerate(leaves):
        name = f"argument/{position}"
        arrays[name], dtype = argument_array(leaf, f"batch {step}, {name}")
        types.append((dtype, arrays[name].data.shape))
    # A graph may depend on which tensors overlap, and on which are the model's parameters.
    parameters = [id(each) for each in leaves if isinstance(each, torch.nn.Parameter)]
    return Bound((*walk.outline, *types, *sharing(leaves), *parameters), arrays)


def _plain_pair(inputs: torch.Tensor, targets: torch.Tensor) -> Bound:
    """The commonest batch, without a general walk. Raises unless NumPy can share its memory."""
    first, second = inputs.numpy(), targets.numpy()
    arrays = {
        "argument/0": Array(_REAL_TYPES[first.dtype], first),
        "argument/1": Array(_REAL_TYPES[second.dtype], second),
    }
    shared = sharing([first, second]) if np.may_share_memory(first, second) else ()
    return Bound((first.dtype, first.shape, second.dtype, second.shape, *shared), arrays)


def digested(pair: tuple[object, object], parts: Bound) -> Batch:
    """SHA-256 of a line that describes the batch, and then of each tensor's bytes."""
    assert isinstance(parts.signature, tuple)
    # The signature spells out the Python numbers and strings, which are data too.
    literals = [part for part in parts.signature if type(part) is str]
    types = [(array.dtype.value, array.data.shape) for array in parts.arrays.values()]
    hasher = hashlib.sha256(_description(*types, *literals))
    for array in parts.arrays.values():
        hasher.update(np.ascontiguousarray(array.data).data)
    return Batch(pair, parts.arrays, parts.signature, hasher.hexdigest())


@functools.lru_cache(maxsize=64)
def _description(*parts: object) -> bytes:
    return json.dumps(parts).encode() + b"\n"


def batch_of(given: object, step: int) -> Batch:
    pair = as_pair(given, step)
    return digested(pair, bound(pair, step))


def size_bytes(batch: Batch | Bound) -> int:
    return sum(array.data.nbytes for array in batch.arrays.values())
