"""Averages other than the one that a row's payoff and fixings give."""

from __future__ import annotations

from spectralmc.pricing.terms.headings import AVERAGE, DESCRIPTION, KIND, flag, product
from spectralmc.pricing.terms.term import Term

_OTHER_AVERAGE = "states an average other than the one that payoff and fixings give"

AVERAGES = (
    Term(_OTHER_AVERAGE, flag("asian"), matters=lambda rows: rows["asian"] == 0),
    Term(
        _OTHER_AVERAGE,
        rf"({AVERAGE}) ?({KIND}|method)|averaging",
        lambda cell: cell.has(r"^(y|yes|true|1)$|arith\w*|geo\w*|harmonic"),
        lambda rows: rows["no_payoff"] > 0,
    ),
    Term(
        _OTHER_AVERAGE,
        DESCRIPTION,
        lambda cell: cell.has(rf"{product('asian')}|average (price|rate)|arithmetic"),
        lambda rows: rows["asian"] == 0,
    ),
    Term(
        _OTHER_AVERAGE,
        rf"{DESCRIPTION}|({AVERAGE}|mean)( ?({KIND}|method))?",
        lambda cell: cell.has(r"geo|geom|geometric|harmonic"),
        lambda rows: (rows["asian"] > 0) & (rows["fixings"] != 1),
        moves_underlying=True,
    ),
    Term(
        _OTHER_AVERAGE,
        rf"((n|num|number|no) (of )?)?(fixings|({AVERAGE}) (points|dates))|fixings? count",
        lambda cell: cell.number > 0,
        lambda rows: (rows["asian"] > 0) & (rows["cell"] != rows["fixings"]),
        moves_underlying=True,
    ),
    Term(
        _OTHER_AVERAGE,
        rf"(fixings?|{AVERAGE}) (dates|times|schedule|freq|frequency)",
        lambda cell: cell.states and not cell.has("continuous"),
        lambda rows: (rows["asian"] > 0) & (rows["fixings"] == 0),
        moves_underlying=True,
    ),
    Term(
        _OTHER_AVERAGE,
        rf"(past|running|accrued|reali[sz]ed) (fixings|sum|{AVERAGE})|"
        rf"({AVERAGE}) (so far|to date)",
        lambda cell: cell.counts,
        lambda rows: rows["asian"] > 0,
        moves_underlying=True,
    ),
)
