"""Terms that a desk's file may state, and that no model here prices.

A column that is not read passes through, unless its heading and its cell together plainly state
such a term, in a row whose price that would change. Headings and cells are matched as `words_of`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias, final

import numpy as np
from attrs import frozen

from spectralmc.pricing.inputs.cells import Cells, Words
from spectralmc.pricing.inputs.phrases import Phrase, without_codes, words_of
from spectralmc.pricing.models import MODELS
from spectralmc.pricing.models.average import Averaged
from spectralmc.pricing.models.interface import Mask, Model
from spectralmc.tables.table import Column

Facts: TypeAlias = Mapping[str, Column]
"""The columns that are read, those that `unpriced_terms` adds, and the `cell`'s own number."""


@final
@frozen
class Term:
    reason: str
    heading: str
    """A pattern for the whole of it."""
    is_stated: Callable[[Phrase], bool] = lambda cell: cell.states
    matters: Callable[[Facts], Mask | bool] = lambda rows: True
    moves_underlying: bool = False
    """Whether it changes the law of the underlying or its average, and not just the payoff."""


def _with(*patterns: str, but: str = "") -> str:
    """A heading that has each of these among its words, and nothing of `but` or of a remark."""
    present = "".join(rf"(?=.*\b(?:{pattern})\b)" for pattern in patterns)
    return rf"{present}(?!.*\b(?:{_REMARK}{'|' * bool(but)}{but})\b).*"


def _flag(pattern: str) -> str:
    return rf"((is|has) ?)?({pattern})( (option|style|exercise|feature|flag|ind|indicator|y n))?"


def _product(pattern: str) -> str:
    """A cell that names this kind of option. `American Airlines` does not."""
    option = r"options?|opt|calls?|puts?|style|exercise|vanilla"
    alone = rf"^((fx|eq|equity|index|stock) )?({pattern})$"
    return rf"{alone}|({pattern}) ?({option})|({option}) ({pattern})$"


_REMARK = r"notes?|comments?|remarks?|id|ref|desk|book|trader|source|count?ry|currency|ccy|url"
_KIND = r"style|type?|kind"
_OWNER = r"opt|option|contract|product|instrument|security|trade|deal|derivative|payoff|exotic"
_DESCRIPTION = (
    rf"(({_OWNER}) ?)+(sub ?)?({_KIND}|class|category|family|name|code|structure)?"
    rf"|(sub ?|ex )?({_KIND})|structure|features?|flavou?r|variant"
)
"""The heading of a column that says what kind of option a row is."""

_EXERCISE = r"exercise|exercisable|exerc?|excercise"
_EARLY = r"americ\w*|amerik\w*|amer|bermud\w*"
_AT_EXPIRY = r"^e$|eu|eur\w*|expiry|expiration|maturity"
_PROCEDURE = r"auto\w*|manual|cash|physical|delivery|call|put"
_BARRIER = (
    r"barriers?(level|type|kind|price)?|knock\w*|k[io]|kick ?(in|out)"
    r"|(up|down) ?(and ?|n )?(in|out)|(one|no|double) ?touch"
)
_MONITORING = r"^(continuous|discrete|daily|weekly|monthly|close|european|american)$"
_EXOTIC = r"cliquet|ratchet|auto ?call\w*|chooser|quanto|f(orwar|w)d ?start\w*"
_SELDOM = r"rainbow|(best|worst) ?of|shout|parisian|callable|exotic"
_DIVIDEND = r"dividends?|divs?|dvds?"
_IN_CASH = r"cash|discrete|fixed|absolute|amounts?|amt|lump\w*"
_WHEN = r"dates?|dt|times?|t|years?|days|freq|frequency"
_AVERAGE = r"average|averaging|avg|asian"
_DIVIDEND_TIME = re.compile(_with(_DIVIDEND, r"times?|years", but=r"dates?|days"))


def _is_early(cell: Phrase) -> bool:
    """In a column of exercise styles. FIX has 1 for American and 2 for Bermudan."""
    if cell.denies or cell.has(f"{_EARLY}|no[nt] eur\\w*"):
        return cell.states
    if cell.counts:  # else a strike or a date
        return cell.number in (1, 2)
    return cell.states and not cell.has(f"{_AT_EXPIRY}|{_PROCEDURE}")


def _is_amount(cell: Phrase) -> bool:
    return abs(cell.number) > 0


def _differs_from(column: str) -> Callable[[Facts], Mask]:
    return lambda rows: (rows["expiry"] > 0) & (rows["cell"] != rows[column])


def _early_exercise_pays(rows: Facts) -> Mask:
    """It never does if what the holder gets yields nothing, and no more than what is given up."""
    call = rows["sign"] > 0
    gained = np.where(call, rows["dividend"], rows["rate"])
    lost = np.where(call, rows["rate"], rows["dividend"])
    vanilla = (rows["digital"] == 0) & (rows["asian"] == 0)
    pays: Mask = (rows["expiry"] > 0) & ~(vanilla & (gained <= np.minimum(lost, 0)))
    return pays


def _dividend_falls_due(rows: Facts) -> Mask:
    return (rows["expiry"] > 0) & ~(rows["dividend_time"] > rows["expiry"])


def _is_capped(rows: Facts) -> Mask:
    """A number far above the strike is a company's size."""
    return rows["cell"] < 1000 * rows["strike"]


_EARLY_EXERCISE = "states early exercise, which is not priced and could change this row's price"
_HAS_BARRIER = "states a barrier, which is not priced"
_CASH_DIVIDEND = (
    "states a cash dividend, which is not priced: give a yield as dividend, or take the "
    "dividends' present value off the spot"
)
_OTHER_KIND = "states a kind of option that is not priced"
_OTHER_AVERAGE = "states an average other than the one that payoff and fixings give"
_DIGITAL = "states a digital, and the column payoff does not"
_CARRY = "states a cost of carry, which is not priced: include it in dividend"

_EXERCISE_STYLES = (
    Term(
        _EARLY_EXERCISE,
        rf"(.* )?(({_EXERCISE}) ?({_KIND}|right|mode|method)|ex ?style|early ?exerc\w*)"
        r"( code| flag| allowed| a e)?"
        rf"|opt(ion)? ({_EXERCISE})|({_EXERCISE}) (early|a e)"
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
        _flag(_EARLY),
        lambda cell: cell.states and not cell.has(_AT_EXPIRY),
        _early_exercise_pays,
    ),
    Term(
        _EARLY_EXERCISE,
        f"{_DESCRIPTION}|{_with(_EXERCISE)}",
        lambda cell: cell.states and cell.has(_product(_EARLY)),
        _early_exercise_pays,
    ),
    Term(
        _EARLY_EXERCISE,
        rf"(({_OWNER}) ?)?style",
        lambda cell: cell.words in ("a", "am"),
        _early_exercise_pays,
    ),
    Term(_EARLY_EXERCISE, _flag("european"), lambda cell: cell.denies, _early_exercise_pays),
    Term(
        _EARLY_EXERCISE,
        _with(f"{_EXERCISE}|{_EARLY}", r"dates|times|schedule|freq|frequency|window"),
        lambda cell: cell.states and not (cell.is_date or cell.has(f"{_AT_EXPIRY}|once|single")),
        lambda rows: (
            _early_exercise_pays(rows) & (rows["cell"] != 1) & (rows["cell"] != rows["expiry"])
        ),
    ),
)

_BARRIERS = (
    Term(
        _HAS_BARRIER,
        _with(_BARRIER, but=rf"{_WHEN}|monitor\w*|observ\w*|shift|rebate|information"),
        lambda cell: cell.states and not cell.has(_MONITORING),
    ),
    Term(_HAS_BARRIER, r"((upper|lower|up|down) )?trigger( level)?", lambda cell: cell.number > 0),
    Term(
        _HAS_BARRIER,
        _DESCRIPTION,
        lambda cell: (
            cell.has(rf"{_product('barrier|k[io]')}|(?!barrier|k[io]\b)({_BARRIER})")
            and not cell.has(r"^no barrier|^ko (call|put)")
        ),
    ),
)

_MARKETS = (
    Term(
        _CASH_DIVIDEND,
        _with(
            _DIVIDEND,
            rf"{_IN_CASH}|schedule|special|next|pv|value|size|payments?|share|usd|eur|gbp|points|\d",
            but=rf"{_WHEN}|{_KIND}|yield|yld|rate|pct|last|previous|trailing|annual",
        )
        + rf"|({_IN_CASH})({_DIVIDEND})|({_DIVIDEND})({_IN_CASH})|dps",
        lambda cell: cell.states and not (cell.is_date or cell.has(r"^[a-z]+ly$")),
        _dividend_falls_due,
        moves_underlying=True,
    ),
    Term(
        _CASH_DIVIDEND,
        _DIVIDEND,
        lambda cell: cell.counts,
        lambda rows: _dividend_falls_due(rows) & (rows["cell"] != rows["dividend"]),
        moves_underlying=True,
    ),
    Term(
        _CASH_DIVIDEND,
        _with(_DIVIDEND, rf"{_KIND}|model|mode|units?"),
        lambda cell: cell.has(rf"{_IN_CASH}|escrowed|usd|eur|gbp"),
        lambda rows: (rows["expiry"] > 0) & (rows["dividend"] != 0),
        moves_underlying=True,
    ),
    Term(
        _CASH_DIVIDEND,
        _DIVIDEND_TIME.pattern,
        lambda cell: cell.counts,
        lambda rows: (
            (rows["expiry"] > 0) & (rows["dividend"] != 0) & ~(rows["cell"] > rows["expiry"])
        ),
        moves_underlying=True,
    ),
    Term(
        _CARRY,
        r"(stock )?(borrow(ing)?|repo(?! rate))( ?(rate|cost|fee|spread|margin))?( bps?| pct)?"
        r"|cost (of|to) borrow|(stock loan|lending) (fee|rate)|storage cost|convenience yield",
        _is_amount,
        lambda rows: rows["expiry"] > 0,
        moves_underlying=True,
    ),
    Term(_CARRY, "repo rate", _is_amount, _differs_from("rate"), moves_underlying=True),
    Term(
        _CARRY,
        r"(foreign|fgn) (interest )?rate|rate foreign",
        _is_amount,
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
    Term(
        "states a unit of time, and expiry must be in years",
        r"(expiry|maturity|tenor|time) units?",
        lambda cell: cell.has(r"d|w|m|days?|weeks?|months?|hours?"),
        lambda rows: rows["expiry"] > 0,
        moves_underlying=True,
    ),
)

_PAYOFFS = (
    Term(
        _OTHER_KIND,
        rf"{_flag(f'{_EXOTIC}|{_SELDOM}')}"
        rf"|is (basket|compound)|basket weights|strike reset|reset strike"
        rf"|({_EXOTIC}) ({_KIND}|time|date|level|barrier|corr\w*|rho|adj\w*)",
    ),
    Term(  # a number is the window of a historical volatility
        _OTHER_KIND,
        rf"{_flag('look ?back')}|look ?back ({_KIND})",
        lambda cell: cell.states and (cell.number == 1 or not cell.counts),
    ),
    Term(
        _OTHER_KIND,
        _DESCRIPTION,
        lambda cell: (
            cell.states
            and cell.has(f"look ?back|{_EXOTIC}|{_product(f'basket|compound|{_SELDOM}')}")
        ),
    ),
    Term(
        _OTHER_KIND,
        rf"{_DESCRIPTION}|(strike|digital|binary|payout|{_AVERAGE}) ({_KIND})",
        lambda cell: cell.has(r"^floating$|(floating|average) strike|asset or nothing"),
    ),
    Term(
        "states a limit on the payoff, which is not priced",
        r"(payoff|payout) (cap|floor)|cap( (level|strike|price))?|floor (level|strike)"
        r"|max(imum)? (payoff|payout)",
        lambda cell: cell.number > 0,
        _is_capped,
    ),
    Term(_DIGITAL, _flag("digital|binary"), matters=lambda rows: rows["digital"] == 0),
    Term(
        _DIGITAL,
        _DESCRIPTION,
        lambda cell: cell.has(rf"{_product('digital|binary')}|cash or nothing"),
        lambda rows: rows["digital"] == 0,
    ),
    Term(
        "states what a digital pays, and the price is for a payment of 1: multiply it yourself",
        r"((cash|digital|binary|fixed) )?(payout|pay out)( amount)?|(cash|digital) (amount|payoff)",
        lambda cell: _is_amount(cell) and cell.number != 1,
        lambda rows: rows["digital"] > 0,
    ),
)

_AVERAGES = (
    Term(_OTHER_AVERAGE, _flag("asian"), matters=lambda rows: rows["asian"] == 0),
    Term(
        _OTHER_AVERAGE,
        rf"({_AVERAGE}) ?({_KIND}|method)|averaging",
        lambda cell: cell.has(r"^(y|yes|true|1)$|arith\w*|geo\w*|harmonic"),
        lambda rows: rows["no_payoff"] > 0,
    ),
    Term(
        _OTHER_AVERAGE,
        _DESCRIPTION,
        lambda cell: cell.has(rf"{_product('asian')}|average (price|rate)|arithmetic"),
        lambda rows: rows["asian"] == 0,
    ),
    Term(
        _OTHER_AVERAGE,
        rf"{_DESCRIPTION}|({_AVERAGE}|mean)( ?({_KIND}|method))?",
        lambda cell: cell.has(r"geo|geom|geometric|harmonic"),
        lambda rows: (rows["asian"] > 0) & (rows["fixings"] != 1),
        moves_underlying=True,
    ),
    Term(
        _OTHER_AVERAGE,
        rf"((n|num|number|no) (of )?)?(fixings|({_AVERAGE}) (points|dates))|fixings? count",
        lambda cell: cell.number > 0,
        lambda rows: (rows["asian"] > 0) & (rows["cell"] != rows["fixings"]),
        moves_underlying=True,
    ),
    Term(
        _OTHER_AVERAGE,
        rf"(fixings?|{_AVERAGE}) (dates|times|schedule|freq|frequency)",
        lambda cell: cell.states and not cell.has("continuous"),
        lambda rows: (rows["asian"] > 0) & (rows["fixings"] == 0),
        moves_underlying=True,
    ),
    Term(
        _OTHER_AVERAGE,
        rf"(past|running|accrued|reali[sz]ed) (fixings|sum|{_AVERAGE})|"
        rf"({_AVERAGE}) (so far|to date)",
        lambda cell: cell.counts,
        lambda rows: rows["asian"] > 0,
        moves_underlying=True,
    ),
)


def unpriced_terms(
    model: Model, cells: Cells, columns: Facts
) -> Iterator[tuple[str, Words, Mask, str]]:
    """Each column that states one: its name and cells, the rows that are acceptable, and why not.

    Without a `strike` among the `columns`, only the law of the underlying is being asked for.
    """
    headings = [(other, words_of(other.name.replace("$", " usd"))) for other in cells.others]
    times = [_numbers(other.read()) for other, words in headings if _DIVIDEND_TIME.fullmatch(words)]
    facts = {
        **columns,
        "asian": np.array(float(isinstance(model, Averaged))),
        "fixings": np.array(model.fixings if isinstance(model, Averaged) else 0.0),
        "no_payoff": cells.meanings("payoff", {"": 1.0}),
        "dividend_time": np.min(times, 0) if times else np.array(np.nan),
    }
    other_model = Term(
        f"is not the model that is being priced, {model.name}",
        "model",
        lambda cell: cell.words.replace(" ", "_") in MODELS.keys() - {model.name},
        moves_underlying=True,
    )
    every = (*_EXERCISE_STYLES, *_BARRIERS, *_MARKETS, *_PAYOFFS, *_AVERAGES, other_model)
    terms = [term for term in every if term.moves_underlying or "strike" in columns]
    for other, heading in headings:
        if not (named := [term for term in terms if re.fullmatch(term.heading, heading)]):
            continue
        words = other.read()
        describes = re.fullmatch(_DESCRIPTION, heading)
        said = Words.of(list(map(without_codes, words.distinct)) if describes else words.distinct)
        phrases, codes = [Phrase.of(text) for text in said.distinct], said.codes[words.codes]
        for term in named:
            if (stated := np.array([term.is_stated(each) for each in phrases], np.bool_)).any():
                numbers = np.array([each.number for each in phrases])[codes]
                matters = term.matters({**facts, "cell": numbers})
                yield other.name, words, ~(stated[codes] & matters), term.reason


def _numbers(words: Words) -> Column:
    return np.array([Phrase.of(text).number for text in words.distinct])[words.codes]
