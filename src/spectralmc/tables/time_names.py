"""What a column's name says of whether it holds the time."""

from __future__ import annotations

import re
from collections.abc import Sequence

from spectralmc.tables.table import column_key
from spectralmc.tables.time_units import is_time_unit, unit_in_name, without_unit

_SECONDS = (
    "s|secs?|seconds?|ms|msec|millis|milliseconds?|us|\u03bcs|usec|micros|microseconds?"
    "|ns|nsec|nanos|nanoseconds?"
)
_PLAINLY = re.compile(rf"(ts?|(date)?time|(time_?)?stamp)(_?[\[(]?({_SECONDS})[\])]?)?")
_PERHAPS = re.compile(rf".*(time|stamp|date|clock).*|ts?(_.*)?|{_SECONDS}")
_PROBABLY = re.compile(
    "ts?|(date ?|elapsed |local |utc )?time( of| utc| gmt| local)?|(time ?|(.* )?header )?stamp"
    "|elapsed|date|(uhr)?zeit|datum|temps|tiempo|fecha|hora|tijd"
)
"""Once the unit is taken off."""


def is_probably_time(name: str) -> bool:
    return bool(_PLAINLY.fullmatch(column_key(name)) or _PROBABLY.fullmatch(without_unit(name)))


def may_be_time(name: str) -> bool:
    is_vague = _PERHAPS.fullmatch(column_key(name)) or re.search("epoch|unix|utc", name.lower())
    return bool(is_vague or is_probably_time(name) or is_time_unit(name) or unit_in_name(name))


def time_position(names: Sequence[str]) -> int | None:
    """The first, unless its name says nothing of time and another's does."""
    named = {at: name for at, name in enumerate(names) if name}
    first = min(named, default=None)
    if first is None or _PERHAPS.fullmatch(column_key(named[first])):
        return first
    found = [at for at, name in named.items() if _PLAINLY.fullmatch(column_key(name))]
    if not found and not may_be_time(named[first]):
        found = [at for at, name in named.items() if is_probably_time(name)]
    return found[0] if found else first
