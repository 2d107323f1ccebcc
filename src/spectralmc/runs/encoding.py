"""The two kinds of file in a run folder: sealed JSON, and safetensors."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any, final

import numpy as np
import safetensors
from attrs import frozen

from effects.arrays import Array, Arrays
from effects.errors import Error
from effects.graph import DType

_CODES = {dtype: dtype.name for dtype in DType}
_TYPES = {code: dtype for dtype, code in _CODES.items()}
_COMPLEX = "C64"
_TOO_DEEP = b"\n" + b" " * 64
"""Sealed JSON is indented by one space a level."""


@final
@frozen
class Damaged(Error):
    path: str
    sign: str

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.sign}"


class Unreadable(Exception):
    """A file's bytes make no sense. Whoever knows its name turns this into `Damaged`."""


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of_json(document: object) -> str:
    return checksum(json.dumps(document, sort_keys=True).encode())


def as_json(document: Mapping[str, object], default: Any = None) -> dict[str, Any]:
    """What reading it back would give. `default` is that of `json.dumps`."""
    plain: dict[str, Any] = json.loads(json.dumps(document, default=default))
    return plain


def sealed(document: Mapping[str, object]) -> bytes:
    """JSON that holds its own checksum."""
    whole = {**document, "sha256": digest_of_json(document)}
    return (json.dumps(whole, indent=1, sort_keys=True) + "\n").encode()


def unsealed(data: bytes) -> dict[str, Any]:
    document = parsed(data)
    if not isinstance(document, dict) or document.pop("sha256", None) is None:
        raise Unreadable("it has no checksum")
    try:
        if sealed(document) != data:
            raise Unreadable("it does not match its own checksum")
    except RecursionError as error:
        raise Unreadable("it is nested too deeply") from error
    if _TOO_DEEP in data:
        raise Unreadable("it is nested too deeply")
    return document


def parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not JSON ({error})") from error


def tensor_bytes(arrays: Arrays, complex_names: Collection[str] = ()) -> bytes:
    """The library's own writers need torch for bfloat16, and the format is only a header."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    names, end = sorted(arrays, key=lambda name: (-arrays[name].dtype.size, name)), 0
    for name in names:
        held = arrays[name].type
        code, shape = _CODES[held.dtype], held.shape
        if name in complex_names and held.dtype is DType.F32:
            code, shape = _COMPLEX, shape[:-1]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [end, end + held.size_bytes]}
        end += held.size_bytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return b"".join(
        [len(text).to_bytes(8, "little"), text, *(arrays[name].bytes_view().data for name in names)]
    )


def tensors_in(data: bytes) -> dict[str, Array]:
    arrays = {}
    try:
        for name, entry in safetensors.deserialize(data):  # type: ignore[no-untyped-call]
            is_complex = entry["dtype"] == _COMPLEX
            dtype = DType.F32 if is_complex else _TYPES[entry["dtype"]]
            elements = np.frombuffer(entry["data"], dtype.numpy)
            arrays[name] = Array(dtype, elements.reshape([*entry["shape"], *[2] * is_complex]))
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise Unreadable(f"its tensors cannot be read ({error})") from error
    return dict(sorted(arrays.items()))


def bytes_array(data: bytes) -> Array:
    return Array.of(np.frombuffer(data, np.uint8))
