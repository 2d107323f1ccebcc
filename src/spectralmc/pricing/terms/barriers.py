"""Barriers, and the rows in which one leaves the option a plain one."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from spectralmc.pricing.models.interface import Mask
from spectralmc.pricing.terms.headings import DESCRIPTION, WHEN, heading_with, product
from spectralmc.pricing.terms.phrases import Phrase, PhraseColumn, headed
from spectralmc.pricing.terms.term import Facts, Term

_BARRIER = (
    r"barriers?(level|type|kind|price)?|knock\w*|k[io]|kick ?(in|out)"
    r"|(up|down) ?(and ?|n )?(in|out)|(one|no|double) ?touch"
)
_MONITORING = r"^(continuous|discrete|daily|weekly|monthly|close|european|american)$"
_HAS_BARRIER = "states a barrier, which is not priced"
_LEVEL = r"barrier ?(level|price)?"
_DIRECTION = r"barrier ?(type|kind)"
_FURTHEST_LEVEL = 5
"""A level further from the spot than this factor may be a moneyness or a percentage."""


def idle_barriers(others: Sequence[PhraseColumn], rows: Facts) -> Mask:
    """Where a row's one barrier is sure to knock in before any payment, or cannot knock out."""
    levels, kinds = headed(others, _LEVEL), headed(others, _DIRECTION)
    if len(levels) != 1 or len(kinds) != 1 or "strike" not in rows:
        return np.array(False)
    level, spot, strike = levels[0].each(_level), rows["spot"], rows["strike"]
    up_in, up_out, down_in, down_out = (
        kinds[0].each(_is_named(rf"{way} ?(and ?|n )?{knock}|{way[0]}{knock[0]}"))
        for way in ("up", "down")
        for knock in ("in", "out")
    )
    touched = up_in & (spot >= level) | down_in & (spot <= level)
    # Such an option cannot end in the money without passing its barrier.
    passed = np.where(rows["sign"] > 0, up_in & (level <= strike), down_in & (level >= strike))
    missed = (rows["expiry"] == 0) & (up_out & (spot < level) | down_out & (spot > level))
    is_price = (level < _FURTHEST_LEVEL * spot) & (spot < _FURTHEST_LEVEL * level)
    idle: Mask = is_price & (touched | passed & (rows["asian"] == 0) | missed)
    idle |= up_out & (level == math.inf) | down_out & (level == 0)
    for other in headed(others, heading_with(rf"{_BARRIER}|rebate|trigger|monitor\w*|observ\w*")):
        if other not in (*levels, *kinds):
            idle &= ~other.each(lambda cell: cell.states and cell.words != "continuous")
    return idle


def _level(cell: Phrase) -> float:
    if cell.text.strip().lower() in ("inf", "infinity"):
        return math.inf
    return math.nan if "%" in cell.text else cell.number


def _is_named(pattern: str) -> Callable[[Phrase], bool]:
    return lambda cell: re.fullmatch(pattern, cell.words) is not None


BARRIERS = (
    Term(
        _HAS_BARRIER,
        heading_with(_BARRIER, but=rf"{WHEN}|monitor\w*|observ\w*|shift|rebate|information|entry"),
        lambda cell: cell.states and not cell.has(_MONITORING),
        lambda rows: rows["idle_barrier"] == 0,
    ),
    Term(_HAS_BARRIER, r"((upper|lower|up|down) )?trigger( level)?", lambda cell: cell.number > 0),
    Term(
        _HAS_BARRIER,
        DESCRIPTION,
        lambda cell: (
            cell.has(rf"{product('barrier|k[io]')}|(?!barrier|k[io]\b)({_BARRIER})")
            and not cell.has(r"^no barrier|^ko (call|put)")
        ),
    ),
)
