"""The unit of time that a column's name, a row of units or a title states."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import final

from attrs import frozen

_SECOND = "s|secs?|seconds?|sek|sekunden?|secondes?|seg|segundos?|secondi|seconden"
_SPELLINGS = {
    "s": f"{_SECOND}|秒|초|\u0441|\u0441\u0435\u043a",
    "ms": f"(m|mill?i)({_SECOND})|milli|毫秒|ミリ秒|\u043c\u0441",
    "us": f"(u|mu|mi[ck]ro)({_SECOND})|micro|微秒|\u043c\u043a\u0441",
    "ns": f"(n|nano)({_SECOND})|nano|纳秒|\u043d\u0441",
    "min": "mins?|minut(e|es|en|os?|i)|分|分钟|분|\u043c\u0438\u043d",
    "h": "h|hrs?|hours?|std|stunden?|heures?|horas|小时|\u0447",
    "d": "d|days?|tage|jours|d[ií]as|doy|m?jd",
    "unsupported": f"(p|pico|f|femto|c|centi|deci|k|kilo)({_SECOND})|(ten|hundred|thousand)ths"
    "|weeks?|wks?|months?|years?|yrs?",
    "unclear": "m|ds|ticks?|frames?|samples?|cycles?|counts?|steps?",
}
_ANY = "|".join(_SPELLINGS.values())
_ORDINARY = re.compile(
    "[shdm]|second|milli|micro|nano|min|std|day|week|month|year|[pfcdk]s|tick|frame|sample|cycle"
    "|count|step"
)
"""These have other meanings too, as in `min_time` and `frame_time`, unless they end the name."""
_ONLY_IN_BRACKETS = re.compile("tick|frame|sample|cycle|count|step|std|[fcdk]s")
_GLUED = re.compile(
    rf"\b(\w*time|\w*stamp|ts?|elapsed|epoch|unix|utc|gps|total|clock)(?:in)?(?=\w\w)({_ANY})\b"
)
_PREFIX = re.compile(rf"\b(milli|micro|nano|pico|centi|[mun])[ -](?=({_SECOND})\b)")
_ORIGIN = re.compile(r"\b(of|since|from|after)( the| start| of)* (day|week|month|year|hour)\b")
_BRACKETED = re.compile(r"[\[({<]([^\])}>]*)[\])}>]?")
_SCALED = re.compile(
    rf"(?<![\w.])(10+|0?[.,][0-9]+) ?({_ANY})\b|(\bx|[*/\u00d7]) ?10+\b|\b1(0\^|0 ?-|e[+-]?)[0-9]"
)
_PACKED = re.compile(r"\bh+[: .]?m+[: .]?s+\b|hh[: .]?mm|mm[: .]?ss|min[:.]s|yymmdd")
_NO_UNIT = re.compile(
    r"gps|tai|utc|gmt|unix|posix|epoch|ros|sys|abs|rel|absolute|relative|elapsed|local|time|ts"
    r"|timestamp|float|double|int|uint|real|na|n|a|none|units?|sensors|xsens|ins|ahrs|os|windows"
)
_PLURAL = re.compile(r".?s|.*[^isu]s")
"""Unlike `gnss`, `bus` and `axis`."""
_IN_A_TITLE = re.compile(
    rf"\b(time|(time ?)?stamps?)( (is |are )?(given )?in| units?( is)?\W*) ?\b(?P<unit>{_ANY})\b"
    r"(?! ?\w| ?[:=] ?[-+.0-9])"
)
"""One with a figure after it, as in `sampling time in ms: 10`, is about that figure."""
_OTHER_TIME = re.compile(r"\b(exposure|integration|settling|dead|rise|response|delay|total) time\b")
_LISTED_FIRST = re.compile(
    r"^\W*((columns?|format|fields)\W*)?(ts?|time|(time ?)?stamp|elapsed) ?(?=[\[(]|[mun]s\b)"
    rf"[\[(]?(?P<unit>{_ANY})\b(?!\W*[0-9])"
)
"""A comment that lists the columns, with too many words to be their header."""


@final
@frozen
class StatedUnit:
    text: str
    unit: str
    """A key of `NANOSECONDS_IN`, `unsupported` as weeks are, or `unclear` as ticks are."""


def words_of(name: str) -> str:
    """In lower case, with spaces for the joints of `timeMs`, `time_ms` and `timems`."""
    text = unicodedata.normalize("NFKC", name).replace("\u03bc", "u").replace("\u2212", "-")
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\s_]+", " ", text).lower()
    return _GLUED.sub(r"\1 \2", _PREFIX.sub(r"\1", text)).strip()


def is_time_unit(cell: str) -> bool:
    """Whether it is no more than a unit, as `msec` and `[h]` are."""
    return _unit_of(words_of(cell).strip("[]()<>{}. ")) not in (None, "unclear")


def without_unit(name: str) -> str:
    """The other words: `time` for `Time in ms`, `time (UTC)` and `timeMs`."""
    words = _split(_BRACKETED.sub(" ", words_of(name)))
    return " ".join(word for word in words if word != "in" and not _unit_of(word))


def unit_in_name(name: str) -> StatedUnit | None:
    text = _ORIGIN.sub("of", words_of(name))
    measure = text.partition("since")[0]
    if _SCALED.search(measure) or _PACKED.search(text):
        return StatedUnit(name, "unsupported")
    units = {_in_brackets(each) for each in _BRACKETED.findall(text)} - {None}
    outside = _among_words(_split(_BRACKETED.sub(" ", text)))
    # Brackets outrank a word such as `day`, and are at odds with another unit such as `ms`.
    units |= outside & {"s", "ms", "us", "ns"} if units - {"unclear"} else outside
    return _only(name, units)


def unit_in_cell(cell: str) -> StatedUnit | None:
    """Of a row of units, in which even an unknown word is one."""
    inner = cell.strip("[]()<>{} ")
    known = unit_in_name(f"[{inner}]")
    is_blank = all(map(_NO_UNIT.fullmatch, _split(words_of(inner))))
    return StatedUnit(cell, known.unit if known else "unclear") if known or not is_blank else None


def unit_in_titles(titles: Iterable[str]) -> StatedUnit | None:
    """As in `timestamps are in microseconds`, `Time unit: ms` and `time [ms] x [m]`."""
    texts = [_OTHER_TIME.sub("", words_of(title)) for title in titles]
    patterns = _IN_A_TITLE, _LISTED_FIRST
    found = [match for text in texts for pattern in patterns for match in pattern.finditer(text)]
    return _only("; ".join(each[0] for each in found), {_unit_of(each["unit"]) for each in found})


def _only(text: str, units: set[str | None]) -> StatedUnit | None:
    known = {unit for unit in units if unit not in (None, "unclear")}
    if len(known) == 1:
        return StatedUnit(text, str(known.pop()))
    return StatedUnit(text, "unclear") if units else None


def _split(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def _unit_of(word: str) -> str | None:
    return next((unit for unit, each in _SPELLINGS.items() if re.fullmatch(each, word)), None)


def _in_brackets(text: str) -> str | None:
    if re.match(rf" *(?!1 ?[a-z])[0-9][0-9.,/]* ?({_ANY})\b", text):
        return "unsupported"
    words = _split(text)
    if len(words) > 1:
        stated = _only(text, _among_words(words) or {_unit_of(words[0])} - {None})
        return stated.unit if stated else None
    word = "".join(words)
    may_be_one = (_PLURAL.fullmatch(word) or not word.isascii()) and not _NO_UNIT.fullmatch(word)
    return _unit_of(word) or ("unclear" if may_be_one else None)


def _among_words(words: list[str]) -> set[str | None]:
    """The last word, or the one before `since`, outranks the rest: `gps_week_ms`."""
    for word, following in reversed(list(zip(words, [*words, "of"][1:], strict=True))):
        ends = following in ("of", "since", "from", "after", "elapsed")
        if ends and (unit := _unit_of(word)) and not _ONLY_IN_BRACKETS.fullmatch(word):
            return {"unclear" if word == "d" else unit}
    units = {_unit_of(word) for word in words if not _ORDINARY.fullmatch(word)}
    if words[1:2] in (["s"], ["min"], ["h"]) and words[0] in ("t", "time"):
        units = units - {None} or {_unit_of(words[1])}
    return units - {None}
