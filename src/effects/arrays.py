"""Tensors on the host, as plain values, and their digest."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any, TypeAlias, final

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike, NDArray

from effects.graph.types import DType, TensorType


@final
@frozen(eq=False)
class Array:
    """A NumPy array with its element type, since NumPy has no bfloat16 (held as uint16)."""

    dtype: DType
    data: NDArray[Any]

    def __attrs_post_init__(self) -> None:
        if self.data.dtype != self.dtype.numpy:
            raise TypeError(f"{self.dtype} is held as {self.dtype.numpy}, not {self.data.dtype}")

    @staticmethod
    def of(values: ArrayLike, dtype: DType | None = None) -> Array:
        """Wrap a NumPy array, or convert numbers to `dtype`."""
        if dtype is DType.BF16:
            raise TypeError("NumPy cannot round to bfloat16: convert in a graph")
        data = np.asarray(values, dtype=None if dtype is None else dtype.numpy)
        return Array(DType(data.dtype.name), data)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.data.shape)

    def bytes_view(self) -> NDArray[np.uint8]:
        """The elements' bytes in row-major order; a copy only if the layout differs."""
        return np.ascontiguousarray(self.data).reshape(-1).view(np.uint8)


Arrays: TypeAlias = Mapping[str, Array]


def digest(arrays: Arrays) -> str:
    """SHA-256 over the sorted names, with their types, shapes and little-endian bytes."""
    hasher = hashlib.sha256()
    for name in sorted(arrays):
        array = arrays[name]
        hasher.update(json.dumps([name, array.dtype.value, array.data.shape]).encode() + b"\n")
        hasher.update(array.bytes_view().data)
    return hasher.hexdigest()


def digest_of_digests(digests: Mapping[str, str]) -> str:
    """One digest for several named results."""
    return hashlib.sha256(json.dumps(dict(digests), sort_keys=True).encode()).hexdigest()
