"""Signs of money and of percentages, in the columns where dropping one would change its meaning."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from spectralmc.pricing.models import MODELS
from spectralmc.tables.table import Column, Table

_NOT_MONEY = {
    "rate": "a continuous rate for a year, such as 0.05",
    "dividend": "a continuous yield for a year, such as 0.02, since cash dividends are not priced",
    **dict.fromkeys(("expiry", "fixings", "probability", "discount"), "a plain number"),
    **{each.name: "a plain number" for model in MODELS.values() for each in model.parameters},
}
_CURRENCY = re.compile("[$€£¥]")
_PERCENT = re.compile("%")


def misplaced_units(table: Table, numbers: Mapping[str, Column]) -> Iterator[tuple[int, str, str]]:
    """For each column, the first row that has one, and what is wrong with that cell."""
    for name, wrong, reason in _rules(table, numbers):
        if wrong.any():
            yield int(wrong.argmax()), name, reason


def _rules(
    table: Table, numbers: Mapping[str, Column]
) -> Iterator[tuple[str, NDArray[np.bool_], str]]:
    for name, column in numbers.items():
        if name in _NOT_MONEY:
            money = (_signs(table, name, _CURRENCY) != "") & (column != 0)
            yield name, money, f"is money, and must be {_NOT_MONEY[name]}"
        elif name in ("strike", "level") and "spot" in numbers:
            own, spots = (_signs(table, each, _PERCENT) != "" for each in (name, "spot"))
            share = own & ~spots & (numbers["spot"] != 1)
            yield name, share, "is a percentage, and must be an amount, as the spot is"
            mine, theirs = (_signs(table, each, _CURRENCY) for each in (name, "spot"))
            yield (
                name,
                (mine != theirs) & (mine != "") & (theirs != ""),
                "is not in the spot's currency",
            )


def _signs(table: Table, name: str, sign: re.Pattern[str]) -> NDArray[np.str_]:
    """Each cell's, or an empty string. Most columns have none, and are not split into cells."""
    if not any(sign.search(normalize("NFKC", chunk)) for chunk in table.chunks(name)):
        return np.array([""])
    return np.array(["".join(sign.findall(normalize("NFKC", cell))) for cell in table.texts(name)])
