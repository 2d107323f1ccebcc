"""Run files: TOML that holds a run's settings and, apart from them, where it is to run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import PurePath
from typing import TypeVar, final

import cattrs
import numpy as np
from attrs import fields_dict, frozen, resolve_types
from returns.result import Failure, Success

from effects.devices import MOST_THREADS, parse_device
from effects.errors import InvalidInput, StorageFailed
from effects.program import Action, Outcome, Steps, program, require
from effects.storage import ReadFile
from spectralmc.hints import hint
from spectralmc.pricing.models.formulas import Unsound
from spectralmc.pricing.models.sde import Sde, restored
from spectralmc.pricing.settings.fields import out_of_range, ranged
from spectralmc.pricing.settings.run import Settings, objections
from spectralmc.toml_files import MOST_BYTES, toml_document

T = TypeVar("T")


@final
@frozen(kw_only=True)
class Execution:
    """The keys that change no result, and that a run folder therefore leaves out."""

    device: str | None = None
    threads: int | None = ranged(None, 1, MOST_THREADS)
    require_gpu: bool = False
    host_cap_bytes: int | None = ranged(None, 0, 1 << 62)


@final
@frozen
class RunFile:
    settings: Settings
    execution: Execution


@program
def read_run_file(path: str | PathLike[str]) -> Steps[RunFile, InvalidInput | StorageFailed]:
    data = yield from ReadFile(PurePath(path), MOST_BYTES)
    return (yield from require(parse_run_file(data, str(path))))


def read_settings(path: str | PathLike[str]) -> Action[Settings, InvalidInput | StorageFailed]:
    """The settings in a run file. In Python, the device and policies are arguments of `run`."""
    return read_run_file(path).map(lambda run_file: run_file.settings)


def parse_run_file(data: bytes, source: str) -> Outcome[RunFile, InvalidInput]:
    """Every fault is reported at once."""
    parsed = toml_document(data, source)
    if isinstance(parsed, Failure):
        return parsed
    document = parsed.unwrap()
    faults: list[str] = []
    own = {key: document.pop(key) for key in fields_dict(Execution) if key in document}
    settings = _settings(document, faults)
    execution = _structured(own, Execution, faults)
    if execution is not None:
        faults += out_of_range(execution)
        if execution.device is not None and parse_device(execution.device) is None:
            faults.append(f"device is {execution.device!r}, which names no device")
    if faults or settings is None or execution is None:
        return Failure(InvalidInput(source, "; ".join(faults)))
    return Success(RunFile(settings, execution))


def parse_settings(document: object, source: str) -> Outcome[Settings, InvalidInput]:
    """Checked settings from plain values, such as a run folder holds."""
    faults: list[str] = []
    settings = _settings(document, faults)
    if faults or settings is None:
        return Failure(InvalidInput(source, "; ".join(faults)))
    return Success(settings)


def _settings(document: object, faults: list[str]) -> Settings | None:
    settings = _structured(document, Settings, faults)
    faults += [] if settings is None else objections(settings)
    return settings


def _structured(document: object, record: type[T], faults: list[str]) -> T | None:
    try:
        return _converter().structure(document, record)
    except (cattrs.BaseValidationError, _WrongType) as error:
        faults += _described(error, "")
        return None


class _WrongType(Exception):
    def __init__(self, value: object, wanted: str) -> None:
        super().__init__(f"is {value!r}, and must be {wanted}")


def _converter() -> cattrs.Converter:
    """Unlike the default one, it never makes 1 of `true`, 2 of 2.5, or 3 of `"3"`."""
    converter = cattrs.Converter(forbid_extra_keys=True)
    for kind in _SCALARS:
        converter.register_structure_hook(kind, _scalar)
    converter.register_structure_hook_func(lambda kind: kind == tuple[float, float], _interval)
    converter.register_structure_hook_func(lambda kind: kind == str | Sde, _model)
    sections = [each.type for each in fields_dict(resolve_types(Settings)).values()]
    for kind in (*(each for each in sections if each not in (*_SCALARS, str | Sde)), Settings):
        _require_table(converter, kind)
    return converter


_SCALARS: Mapping[object, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotation marks",
}


def _scalar(value: object, kind: type) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    if kind is float and type(value) is int and abs(value) < 1 << 64:
        return float(value)
    if type(value) is not kind:
        raise _WrongType(value, _SCALARS[kind])
    return value


def _interval(value: object, _: object) -> tuple[object, ...]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise _WrongType(value, "[lowest, highest]")
    return tuple(_scalar(end, float) for end in value)


def _model(value: object, _: object) -> object:
    """A name, or the table in which a run folder keeps a user's own equations."""
    if not isinstance(value, dict):
        return _scalar(value, str)
    try:
        return restored(value)
    except Unsound as error:
        raise ValueError(f"is no model that `pricing.sde` made: {error}") from error


def _require_table(converter: cattrs.Converter, kind: object) -> None:
    structure = converter.get_structure_hook(kind, cache_result=False)

    def checked(value: object, _: object) -> object:
        if not isinstance(value, dict):
            raise _WrongType(value, "a table")
        return structure(value, kind)

    converter.register_structure_hook_func(lambda other: other == kind, checked)


def _described(error: BaseException, key: str) -> Iterator[str]:
    if isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        located, others = error.group_exceptions()
        for inner, note in located:
            name = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
            yield from _described(inner, f"{key}.{name}".lstrip("."))
        for inner in others:
            yield from _described(inner, key)
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        known = [*fields_dict(error.cl), *(() if key else fields_dict(Execution))]
        for name in sorted(error.extra_fields):
            yield f"{key}.{name} is unknown ({hint(name.lower(), known)})".lstrip(".")
    elif isinstance(error, KeyError):
        yield f"{key} is missing"
    else:
        yield f"{key or 'settings'} {error}"
