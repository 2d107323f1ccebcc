"""Cash dividends, and when the first of them falls due."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from spectralmc.pricing.models.interface import Mask
from spectralmc.pricing.terms.headings import KIND, WHEN, heading_with
from spectralmc.pricing.terms.phrases import Phrase, PhraseColumn, headed
from spectralmc.pricing.terms.term import Facts, Term
from spectralmc.tables.dates import orders_shown
from spectralmc.tables.moments import day_of, moment_of
from spectralmc.tables.table import Column

_DIVIDEND = r"dividends?|divs?|dvds?"
_IN_CASH = r"cash|discrete|fixed|absolute|amounts?|amt|lump\w*"
_CASH_DIVIDEND = (
    "states a cash dividend, which is not priced: give a yield as dividend, or take the "
    "dividends' present value off the spot"
)
_NOT_THE_NEXT_EX = r"pay\w*|paid|record|declar\w*|announce\w*|last|previous|prior|since"
_IN_YEARS = heading_with(_DIVIDEND, r"times?|years|t", but=r"dates?|days|yield|growth")
_IN_DAYS = r"days (to|until) (next )?(ex ?)?(dividend|div)|(ex ?)?(dividend|div) (time )?days"
_EX_DATE = rf"{heading_with(f'{_DIVIDEND}|exdiv', 'dates?|dt')}|ex ?(date|dt)|ex (dividend|div)"
_EXPIRY_DATE = r"(expiry|expiration|maturity)( date| dt)?"
_TODAY = r"(valuation|pricing|quote) (date|dt)|as ?of( date)?|today"


def first_dividend_time(others: Sequence[PhraseColumn], expiry: Column) -> Column:
    """In years. NaN if that is not stated, and infinite if its date is after that of the expiry."""
    timings = [each for each in others if not re.search(_NOT_THE_NEXT_EX, each.heading)]
    times = [each.numbers for each in headed(timings, _IN_YEARS)]
    times += [each.numbers / 365 for each in headed(timings, _IN_DAYS)]
    for ex in map(_days, headed(timings, _EX_DATE)):
        todays, ends = (list(map(_days, headed(others, each))) for each in (_TODAY, _EXPIRY_DATE))
        # Half a day keeps a dividend on the day of expiry clear of that figure's rounding.
        ahead = (ex - np.max(todays, 0) - 0.5) / 365 if todays else np.full_like(expiry, np.nan)
        if ends:
            end = np.max(ends, 0)
            ahead = np.select([ex > end, ex <= end], [np.inf, 0.0], ahead)
        if times and np.isnan(ahead).all():  # it adds nothing to the time that is stated
            continue
        times.append(ahead)
    first: Column = np.min(times, 0) if times else np.array(np.nan)
    return first


def _days(column: PhraseColumn) -> Column:
    """NaN for a cell that is not one clear date."""
    orders = orders_shown(moment_of(cell.text.strip()).day for cell in column.phrases)

    def ordinal(cell: Phrase) -> float:
        try:
            return day_of(cell.text.strip(), orders).toordinal()
        except ValueError:
            return math.nan

    return column.each(ordinal)


def _dividend_falls_due(rows: Facts) -> Mask:
    return (rows["expiry"] > 0) & ~(rows["dividend_time"] > rows["expiry"])


CASH_DIVIDENDS = (
    Term(
        _CASH_DIVIDEND,
        heading_with(
            _DIVIDEND,
            rf"{_IN_CASH}|schedule|special|next|pv|value|size|payments?|share|usd|eur|gbp|points|\d",
            but=rf"{WHEN}|{KIND}|yield|yld|rate|pct|last|previous|trailing|annual",
        )
        + rf"|({_IN_CASH})({_DIVIDEND})|({_DIVIDEND})({_IN_CASH})|dps",
        lambda cell: cell.states and not (cell.is_date or cell.has(r"^[a-z]+ly$")),
        _dividend_falls_due,
        moves_underlying=True,
    ),
    Term(
        _CASH_DIVIDEND,
        rf"((expected|forecast|projected|upcoming) )?({_DIVIDEND})( dollars)?",
        lambda cell: cell.counts,
        lambda rows: _dividend_falls_due(rows) & (rows["cell"] != rows["dividend"]),
        moves_underlying=True,
    ),
    Term(  # beside a yield, this is what that was worked out from
        _CASH_DIVIDEND,
        rf"(annual|quarterly|monthly) ({_DIVIDEND})( amount)?",
        lambda cell: cell.counts,
        lambda rows: _dividend_falls_due(rows) & (rows["dividend"] == 0),
        moves_underlying=True,
    ),
    Term(
        _CASH_DIVIDEND,
        heading_with(_DIVIDEND, rf"{KIND}|model|mode|units?"),
        lambda cell: cell.has(rf"{_IN_CASH}|escrowed|usd|eur|gbp"),
        lambda rows: _dividend_falls_due(rows) & (rows["dividend"] != 0),
        moves_underlying=True,
    ),
    Term(
        _CASH_DIVIDEND,
        _IN_YEARS,
        lambda cell: cell.counts,
        lambda rows: (
            (rows["expiry"] > 0) & (rows["dividend"] != 0) & ~(rows["cell"] > rows["expiry"])
        ),
        moves_underlying=True,
    ),
)
