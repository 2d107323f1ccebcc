"""Payoffs other than a call's or a put's, and digitals other than ours."""

from __future__ import annotations

from spectralmc.pricing.models.interface import Mask
from spectralmc.pricing.terms.headings import AVERAGE, DESCRIPTION, KIND, flag, product
from spectralmc.pricing.terms.term import Facts, Term

_EXOTIC = r"cliquet|ratchet|auto ?call\w*|chooser|quanto|f(orwar|w)d ?start\w*"
_SELDOM = r"rainbow|(best|worst) ?of|shout|parisian|callable|exotic|path dependent"
_OTHER_KIND = "states a kind of option that is not priced"
_DIGITAL = "states a digital, and the column payoff does not"


def _is_capped(rows: Facts) -> Mask:
    """A number far above the strike is a company's size."""
    return rows["cell"] < 1000 * rows["strike"]


PAYOFFS = (
    Term(
        _OTHER_KIND,
        rf"{flag(f'{_EXOTIC}|{_SELDOM}')}"
        rf"|is (basket|compound)|basket weights|strike reset|reset strike"
        rf"|({_EXOTIC}) ({KIND}|time|date|level|barrier|corr\w*|rho|adj\w*)",
    ),
    Term(  # a number is the window of a historical volatility
        _OTHER_KIND,
        rf"{flag('look ?back')}|look ?back ({KIND})",
        lambda cell: cell.states and (cell.number == 1 or not cell.counts),
    ),
    Term(
        _OTHER_KIND,
        DESCRIPTION,
        lambda cell: (
            cell.states
            and cell.has(f"look ?back|{_EXOTIC}|{product(f'basket|compound|{_SELDOM}')}")
        ),
    ),
    Term(
        _OTHER_KIND,
        rf"{DESCRIPTION}|(strike|digital|binary|payout|{AVERAGE}) ({KIND})",
        lambda cell: cell.has(r"^floating$|(floating|average) strike|asset or nothing"),
    ),
    Term(
        "states a limit on the payoff, which is not priced",
        r"(payoff|payout) (cap|floor)|cap( (level|strike|price))?|floor (level|strike)"
        r"|max(imum)? (payoff|payout)",
        lambda cell: cell.number > 0,
        _is_capped,
    ),
    Term(_DIGITAL, flag("digital|binary"), matters=lambda rows: rows["digital"] == 0),
    Term(
        _DIGITAL,
        DESCRIPTION,
        lambda cell: cell.has(rf"{product('digital|binary')}|cash or nothing"),
        lambda rows: rows["digital"] == 0,
    ),
    Term(
        "states what a digital pays, and the price is for a payment of 1: multiply it yourself",
        r"((cash|digital|binary|fixed) )?(payout|pay out)( amount)?|(cash|digital) (amount|payoff)",
        lambda cell: cell.is_amount and cell.number != 1,
        lambda rows: rows["digital"] > 0,
    ),
)
