"""Headings and cells of free text, reduced to plain words that a pattern can be matched against."""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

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

    text: str
    words: str
    number: float
    """NaN unless the cell is one number."""

    @staticmethod
    def of(text: str) -> Phrase:
        if text.strip().lower() in MISSING | {"nat"}:
            return Phrase(text, "", math.nan)
        return Phrase(text, words_of(text), float(next(iter(readings(text).values()), math.nan)))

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

    @property
    def is_amount(self) -> bool:
        return abs(self.number) > 0


@final
@frozen(eq=False)
class PhraseColumn:
    """Its cells are read only once its heading has given cause."""

    heading: str
    read: Callable[[], tuple[Sequence[str], NDArray[np.intp]]]
    """The distinct cells, and which of them each row has."""

    @functools.cached_property
    def _cells(self) -> tuple[Sequence[Phrase], NDArray[np.intp]]:
        texts, codes = self.read()
        return list(map(Phrase.of, texts)), codes

    @property
    def phrases(self) -> Sequence[Phrase]:
        return self._cells[0]

    @property
    def numbers(self) -> NDArray[np.float64]:
        return self.each(lambda cell: cell.number)

    def each(self, meaning: Callable[[Phrase], float]) -> NDArray[Any]:
        """For every row."""
        phrases, codes = self._cells
        return np.array(list(map(meaning, phrases)) or [False])[codes]


def headed(columns: Sequence[PhraseColumn], pattern: str) -> list[PhraseColumn]:
    return [column for column in columns if re.fullmatch(pattern, column.heading)]
