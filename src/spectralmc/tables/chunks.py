"""A column's text is held in chunks: many cells, joined by a zero character.

That takes as much memory as the file, and lets one string operation serve a whole chunk. The quick
conversions here give None for a chunk that has to be read cell by cell.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from spectralmc.tables.numbers import NO_NUMBER, readings

Column: TypeAlias = NDArray[np.float64]

BETWEEN = "\0"
CHUNK_CELLS = 1 << 12
"""About this many cells, over all columns, are separate strings at a time. They fit a cache."""

_PLAIN = b"0123456789.,eE+-% \0"
_NO_GROUPING = re.compile(r"[.,](?![0-9]{3}(?![0-9eE]))|(?<![0-9])(?:0[0-9]*|[0-9]{4,})?[.,]")
"""A mark in a plain number that cannot be a thousands separator."""
_TWO_MARKS = re.compile(r"[.,][0-9]{3}[.,]")
"""As in `1.234.567`, which shows that the decimal mark is the other one."""


def rows_in_chunk(columns: int) -> int:
    return max(CHUNK_CELLS // max(columns, 1), 64)


def holds_only(chunk: str, characters: bytes) -> bool:
    return chunk.isascii() and not chunk.encode().translate(None, characters)


def plain_numbers(chunk: str, mark: str, words: Mapping[str, float]) -> Column | None:
    """Finite numbers without grouping, written with that decimal mark, and any of `words`."""
    if {".": ",", ",": "."}[mark] in chunk:
        return None
    numbers = _floats(chunk, mark)
    if numbers is not None or not words:
        return numbers
    cells = chunk.split(BETWEEN)
    meanings = [words.get(cell.strip().lower()) for cell in cells]
    present = [meaning is None for meaning in meanings]
    numbers = np.array([meaning or 0.0 for meaning in meanings])
    if any(present):
        if (found := _floats(BETWEEN.join(compress(cells, present)), mark)) is None:
            return None
        numbers[present] = found
    return numbers


def _floats(chunk: str, mark: str) -> Column | None:
    if not holds_only(chunk, _PLAIN):
        return None
    cells = chunk.replace(mark, ".").replace("%", "e-2").split(BETWEEN)
    try:
        numbers = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def marks_shown(chunks: Sequence[str]) -> set[str]:
    """The decimal marks without which some cell would be no number."""
    shown: set[str] = set()
    for chunk in chunks:
        marks = {mark for mark in ".," if mark in chunk}
        if not marks or (marks <= shown and len(marks) == 1 and not _TWO_MARKS.search(chunk)):
            continue
        if len(marks) == 1 and plain_numbers(chunk, min(marks), NO_NUMBER) is not None:
            shown |= marks if _NO_GROUPING.search(chunk) else set()
        else:
            found = map(readings, set(chunk.split(BETWEEN)))
            shown.update(mark for each in found if len(each) == 1 for mark in each)
    return shown
