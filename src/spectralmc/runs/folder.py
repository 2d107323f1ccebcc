"""The format of a run folder: JSON and safetensors under a manifest of checksums.

This module knows no workload. Nothing in a folder depends on the device or the time, so equal
runs give equal folders.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TypeAlias, final

import safetensors.numpy
from attrs import frozen
from returns.result import Failure
from safetensors import SafetensorError

from effects import CONTRACT
from effects.arrays import Array, Arrays
from effects.errors import InvalidInput, StorageFailed
from effects.program import Steps, attempt, fail, program
from effects.storage import ReadFile, WriteFolder

FORMAT_VERSION = 1

MANIFEST = "manifest.json"
RECORD = "run.json"
MOST_JSON_BYTES = 16 << 20
MOST_TENSOR_BYTES = 64 << 30

ReadError: TypeAlias = InvalidInput | StorageFailed


@final
@frozen(eq=False)
class RunContents:
    record: Mapping[str, object]
    """What the workload has to say about the run, as JSON values."""

    tensors: Mapping[str, Arrays]
    """Each group is the file `NAME.safetensors`."""


def write_run(path: PurePath, workload: str, contents: RunContents) -> WriteFolder:
    files = {RECORD: _json_bytes(contents.record)}
    for group, arrays in contents.tensors.items():
        plain = {name: array.data.copy(order="C") for name, array in arrays.items()}
        files[f"{group}.safetensors"] = safetensors.numpy.save(plain)
    manifest = {
        "format_version": FORMAT_VERSION,
        "contract": CONTRACT,
        "workload": workload,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    return WriteFolder(path, {MANIFEST: _json_bytes(manifest), **files})


@program
def read_run(path: PurePath, workload: str, groups: Sequence[str]) -> Steps[RunContents, ReadError]:
    """The record and the named groups. File names come from the caller, never from the folder."""
    opened = yield from attempt(ReadFile(path / MANIFEST, MOST_JSON_BYTES))
    if isinstance(opened, Failure):
        reason = f"this is not a run folder ({opened.failure()})"
        return (yield from fail(InvalidInput(str(path), reason)))
    manifest = yield from _json_object(path / MANIFEST, opened.unwrap())
    expected = {"format_version": FORMAT_VERSION, "contract": CONTRACT, "workload": workload}
    for key, wanted in expected.items():
        if manifest.get(key) != wanted:
            reason = f"{key} is {manifest.get(key)!r}, and this release reads {wanted!r} here"
            yield from fail(InvalidInput(str(path / MANIFEST), reason))
    checksums = manifest.get("sha256")
    if not isinstance(checksums, dict):
        return (yield from fail(damaged(path / MANIFEST, "it lists no checksums")))
    data = yield from _checked(path / RECORD, checksums, MOST_JSON_BYTES)
    record = yield from _json_object(path / RECORD, data)
    tensors = {}
    for group in groups:
        file = path / f"{group}.safetensors"
        data = yield from _checked(file, checksums, MOST_TENSOR_BYTES)
        try:
            tensors[group] = {n: Array.of(a) for n, a in safetensors.numpy.load(data).items()}
        except (SafetensorError, KeyError, ValueError) as error:
            yield from fail(damaged(file, f"its tensors cannot be read ({error})"))
    return RunContents(record, tensors)


def damaged(path: PurePath, sign: str) -> InvalidInput:
    return InvalidInput(str(path), f"the file is damaged: {sign}")


@program
def _checked(
    path: PurePath, checksums: Mapping[str, object], limit_bytes: int
) -> Steps[bytes, ReadError]:
    data = yield from ReadFile(path, limit_bytes)
    if hashlib.sha256(data).hexdigest() != checksums.get(path.name):
        yield from fail(damaged(path, f"its checksum is not the one in {MANIFEST}"))
    return data


@program
def _json_object(path: PurePath, data: bytes) -> Steps[Mapping[str, object], InvalidInput]:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        return (yield from fail(damaged(path, f"it is not JSON ({error})")))
    if not isinstance(parsed, dict):
        return (yield from fail(damaged(path, "it is not a JSON object")))
    return parsed


def _json_bytes(document: Mapping[str, object]) -> bytes:
    return (json.dumps(document, indent=2, sort_keys=True, allow_nan=False) + "\n").encode()
