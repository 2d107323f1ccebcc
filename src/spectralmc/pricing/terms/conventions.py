"""Costs of carry, and other conventions for the rate and the expiry than ours."""

from __future__ import annotations

from collections.abc import Callable

from spectralmc.pricing.models.interface import Mask
from spectralmc.pricing.terms.term import Facts, Term

_CARRY = "states a cost of carry, which is not priced: include it in dividend"


def _differs_from(column: str) -> Callable[[Facts], Mask]:
    return lambda rows: (rows["expiry"] > 0) & (rows["cell"] != rows[column])


RATES = (
    Term(
        _CARRY,
        r"(stock )?(borrow(ing)?|repo(?! rate))( ?(rate|cost|fee|spread|margin))?( bps?| pct)?"
        r"|cost (of|to) borrow|(stock loan|lending) (fee|rate)|storage cost|convenience yield",
        lambda cell: cell.is_amount,
        lambda rows: rows["expiry"] > 0,
        moves_underlying=True,
    ),
    Term(
        _CARRY,
        "repo rate",
        lambda cell: cell.is_amount,
        _differs_from("rate"),
        moves_underlying=True,
    ),
    Term(
        _CARRY,
        r"(foreign|fgn) (interest )?rate|rate foreign",
        lambda cell: cell.is_amount,
        _differs_from("dividend"),
        moves_underlying=True,
    ),
    Term(
        "states how the rate is compounded, and only a continuous rate is priced",
        r"(rate )?(compounding|convention)( (type|frequency|freq))?|rate type",
        lambda cell: cell.has(r"simple|(semi ?)?annual(ly)?|quarterly|monthly|discrete"),
        lambda rows: (rows["expiry"] > 0) & (rows["rate"] != 0),
        moves_underlying=True,
    ),
)

EXPIRY_UNIT = Term(
    "states a unit of time, and expiry must be in years",
    r"(expiry|maturity|tenor|time) units?",
    lambda cell: cell.has(r"d|w|m|days?|weeks?|months?|hours?"),
    lambda rows: rows["expiry"] > 0,
    moves_underlying=True,
)
