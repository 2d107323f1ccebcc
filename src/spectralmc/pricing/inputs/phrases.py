"""Headings and cells of free text, reduced to plain words that a pattern can be matched against."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import final

from attrs import frozen

from spectralmc.tables.numbers import MISSING, readings

_LONGEST = 200
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_TICK = re.compile("[✓✔☑✅]")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_DENIAL = re.compile(r"n|f|false|off|nein|non|(no|not|none)( (?!eur)[a-z]+)*")
_DATE = re.compile(r"(\d{4} \d\d? \d\d?|\d\d? (\d\d?|[a-z]{3,9}) \d{4})( 00 00 00)?")
_CODE = re.compile(r"\b[^\W_]*\d[^\W_]*")
_NOTHING = re.compile(
    r"0+|none|false|nil|null|nan?|inf|infinity|usd|eur|gbp|vanilla|plain|standard"
)


def words_of(text: str) -> str:
    """`knock out level` for `KnockOutLevel`, `knock-out level` and `KNOCK_OUT_LEVEL`."""
    spaced = _CAPITAL.sub(" ", _TICK.sub(" yes ", text[:_LONGEST]))
    return " ".join(_WORD.findall(unicodedata.normalize("NFKC", spaced).casefold()))


def without_codes(text: str) -> str:
    """Less the words with digits in them, by which a million symbols or identifiers differ."""
    return _CODE.sub("", text[:_LONGEST].replace("_", " "))


@final
@frozen
class Phrase:
    """A cell."""

    words: str
    number: float
    """NaN unless the cell is one number."""

    @staticmethod
    def of(text: str) -> Phrase:
        if text.strip().lower() in MISSING | {"nat"}:
            return Phrase("", math.nan)
        return Phrase(words_of(text), float(next(iter(readings(text).values()), math.nan)))

    def has(self, pattern: str) -> bool:
        """As whole words."""
        return re.search(rf"\b(?:{pattern})\b", self.words) is not None

    @property
    def denies(self) -> bool:
        """As `no`, `false`, `0` and `no barrier` do."""
        return self.number == 0 or _DENIAL.fullmatch(self.words) is not None

    @property
    def states(self) -> bool:
        """Whether it says more than that there is nothing to say."""
        return not (self.denies or all(map(_NOTHING.fullmatch, self.words.split())))

    @property
    def is_date(self) -> bool:
        return _DATE.fullmatch(self.words) is not None

    @property
    def counts(self) -> bool:
        """Whether it holds a number other than 0."""
        return self.states and re.search("[1-9]", self.words) is not None
