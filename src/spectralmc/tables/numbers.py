"""Numbers as people write them: decimal commas, grouped digits, percentages, currency signs."""

from __future__ import annotations

import math
import re
from decimal import Decimal

_SPELLING = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
)
_CURRENCY = re.compile(r"^([+-]?)[$€£¥] *| *[$€£¥]$")


def _pattern(mark: str, separator: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{separator} '])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    return re.compile(
        rf"(?P<sign>[+-]?)(?=[{mark}]?[0-9])(?P<whole>{grouped}|[0-9]*)"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?(?P<exponent>[eE][+-]?[0-9]{{1,4}})?(?P<percent> *%)?"
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def readings(cell: str) -> dict[str, float]:
    """The finite number that `cell` is under each decimal mark that fits it.

    `1,234` has two different readings, `12` two equal ones, `0,5` one and `n/a` none.
    """
    text = cell.translate(_SPELLING).strip()
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    text = _CURRENCY.sub(r"\1", text)
    matches = {mark: pattern.fullmatch(text) for mark, pattern in _PATTERNS.items()}
    numbers = {mark: _number(match) for mark, match in matches.items() if match}
    return {mark: number for mark, number in numbers.items() if math.isfinite(number)}


def _number(match: re.Match[str]) -> float:
    whole = re.sub("[^0-9]", "", match["whole"])
    written = f"{match['sign']}0{whole}.{match['fraction'] or 0}{match['exponent'] or ''}"
    sign, digits, exponent = Decimal(written).as_tuple()
    # Moving the point before rounding makes 5.1% the very number that 0.051 is.
    return float(Decimal((sign, digits, int(exponent) - 2 * bool(match["percent"]))))
