"""Early exercise: American and Bermudan options."""

from __future__ import annotations

import numpy as np

from spectralmc.pricing.models.interface import Mask
from spectralmc.pricing.terms.headings import DESCRIPTION, KIND, OWNER, flag, heading_with, product
from spectralmc.pricing.terms.phrases import Phrase, PhraseColumn
from spectralmc.pricing.terms.term import Facts, Term

_EXERCISE = r"exercise|exercisable|exerc?|excercise"
_EARLY = r"(?!americas?\b)americ\w*|amerik\w*|amer|bermud\w*"
_AT_EXPIRY = r"^e$|eu|eur\w*|expiry|expiration|maturity"
_PROCEDURE = r"auto\w*|manual|cash|physical|delivery|call|put"
_EARLY_EXERCISE = "states early exercise, which is not priced and could change this row's price"


def is_time_of_settlement(column: PhraseColumn) -> bool:
    """Beside `PM`, a style of `AM` is the morning."""
    return {cell.words for cell in column.phrases} - {"", "am"} == {"pm"}


def _is_early(cell: Phrase) -> bool:
    """In a column of exercise styles. FIX has 1 for American and 2 for Bermudan."""
    if cell.denies or cell.has(f"{_EARLY}|no[nt] eur\\w*"):
        return cell.states
    if cell.counts:  # else a strike or a date
        return cell.number in (1, 2)
    return cell.states and not cell.has(f"{_AT_EXPIRY}|{_PROCEDURE}")


def _early_exercise_pays(rows: Facts) -> Mask:
    """It never does if what the holder gets yields nothing, and no more than what is given up."""
    call = rows["sign"] > 0
    gained = np.where(call, rows["dividend"], rows["rate"])
    lost = np.where(call, rows["rate"], rows["dividend"])
    vanilla = (rows["digital"] == 0) & (rows["asian"] == 0)
    pays: Mask = (rows["expiry"] > 0) & ~(vanilla & (gained <= np.minimum(lost, 0)))
    return pays


EXERCISE_STYLES = (
    Term(
        _EARLY_EXERCISE,
        rf"(.* )?(({_EXERCISE}) ?({KIND}|right|mode|method|rule)|ex ?style|early ?exerc\w*)"
        r"( code| flag| allowed| a e)?"
        rf"|opt(ion)? ({_EXERCISE})|(can )?({_EXERCISE}) (early|a e)"
        rf"|({_EARLY}|a|am) (or )?(eur\w*|eu?)|(eur\w*|eu?) (or )?({_EARLY}|a|am)",
        _is_early,
        _early_exercise_pays,
    ),
    Term(  # which may be a name for the strike
        _EARLY_EXERCISE,
        _EXERCISE,
        _is_early,
        lambda rows: _early_exercise_pays(rows) & (rows["cell"] != rows["strike"]),
    ),
    Term(
        _EARLY_EXERCISE,
        flag(_EARLY),
        lambda cell: cell.states and not cell.has(_AT_EXPIRY),
        _early_exercise_pays,
    ),
    Term(
        _EARLY_EXERCISE,
        f"{DESCRIPTION}|{heading_with(_EXERCISE)}",
        lambda cell: cell.states and cell.has(product(_EARLY)),
        _early_exercise_pays,
    ),
    Term(
        _EARLY_EXERCISE,
        rf"(({OWNER}) ?)?style|ex type",
        lambda cell: cell.words in ("a", "am"),
        _early_exercise_pays,
    ),
    Term(_EARLY_EXERCISE, flag("european"), lambda cell: cell.denies, _early_exercise_pays),
    Term(
        _EARLY_EXERCISE,
        heading_with(f"{_EXERCISE}|{_EARLY}", r"dates|times|schedule|freq|frequency|window"),
        lambda cell: cell.states and not (cell.is_date or cell.has(f"{_AT_EXPIRY}|once|single")),
        lambda rows: (
            _early_exercise_pays(rows) & (rows["cell"] != 1) & (rows["cell"] != rows["expiry"])
        ),
    ),
)
