"""Columns whose names say that they are the four parts of a quaternion."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

_PART = re.compile(r"[0-9]+|real|[wxyzijkr]")
_LETTERS = (set("wxyz"), set("wijk"), set("rijk"), {"real", *"ijk"}, {"0", *"xyz"})
_NUMBERS = (set("0123"), set("1234"))
_ROTATION = re.compile(r"(?<![a-z])(q|[de]q|att|rot|ori)(?![a-z])|^q|quat|orient|attitude|rotation")


def quaternions_among(names: Sequence[str]) -> Iterator[list[str]]:
    """Names that differ in one part: `orientation.x` to `orientation.w`, or `q[0]` to `q[3]`."""
    families: dict[tuple[str, str], dict[str, str]] = {}
    for name in names:
        key = name.lower()
        for part in _PART.finditer(key):
            families.setdefault((key[: part.start()], key[part.end() :]), {})[part[0]] = name
    for (before, after), members in families.items():
        is_numbered = set(members) in _NUMBERS and _ROTATION.search(f"{before} {after}")
        if is_numbered or any(letters <= set(members) for letters in _LETTERS):
            parts = next(each for each in (*_LETTERS, *_NUMBERS) if each <= set(members))
            yield [name for part, name in members.items() if part in parts]
