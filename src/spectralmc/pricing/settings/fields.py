"""The fields of settings records, which carry their own limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from attrs import Attribute, AttrsInstance, asdict, field, fields


def ranged(default: float | None, lowest: float, highest: float) -> Any:
    """A numeric field that `out_of_range` checks."""
    return field(default=default, metadata={"range": (lowest, highest)})


def variant(
    default: object, choices: Sequence[str] = (), limits: tuple[float, float] | None = None
) -> Any:
    """A field that a run folder records only where it departs from its default.

    A run that was stored without the field therefore still resumes.
    """
    checked = {"choices": tuple(choices)} if limits is None else {"range": limits}
    return field(default=default, metadata={"variant": True, **checked})


def out_of_range(record: AttrsInstance, prefix: str = "") -> Iterator[str]:
    for each in fields(type(record)):
        value = getattr(record, each.name)
        if "range" in each.metadata and value is not None:
            lowest, highest = each.metadata["range"]
            if not lowest <= value <= highest:
                yield f"{prefix}{each.name} is {value}, and must be from {lowest} to {highest}"
        if (choices := each.metadata.get("choices")) and value not in choices:
            yield f"{prefix}{each.name} is {value!r}, and must be one of {', '.join(choices)}"


def recorded(record: AttrsInstance) -> dict[str, Any]:
    """The plain values that a run folder keeps."""

    def is_kept(each: Attribute[object], value: object) -> bool:
        return "variant" not in each.metadata or value != each.default

    return asdict(record, filter=is_kept)
