"""The contracts to be priced, and their checks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import final

import numpy as np
from attrs import field, frozen
from returns.result import Failure, Success

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.pricing.inputs.cells import (
    Cells,
    Fault,
    Rule,
    among,
    cells_of_columns,
    cells_of_table,
    first_broken,
)
from spectralmc.pricing.inputs.cells import Columns as Columns
from spectralmc.pricing.inputs.unpriced import first_unpriced
from spectralmc.pricing.models.average import CARRY, Averaged
from spectralmc.pricing.models.interface import Box, Mask, Model, Rows
from spectralmc.pricing.settings.box import axes
from spectralmc.pricing.settings.run import Settings, model_of
from spectralmc.tables.table import Column, Table

MARKET_COLUMNS = ("spot", "strike", "rate", "dividend")
OPTIONAL_COLUMNS = ("model", "payoff", "fixings")
SIGNS = {"call": 1.0, "c": 1.0, "put": -1.0, "p": -1.0}
EUROPEAN, DIGITAL, ASIAN = 0.0, 1.0, 2.0
PAYOFFS = {"": EUROPEAN, "european": EUROPEAN, "digital": DIGITAL, "asian": ASIAN}
ROUNDING = 1e-7
"""A value this close to a face of the box, relative to the face, lies on it, as float32's 0.01."""


@final
@frozen(eq=False)
class Contracts:
    """Checked columns. `sign` is 1 for a call and -1 for a put, and `digital` is 1 or 0."""

    columns: Mapping[str, Column]
    fault: Fault = field(repr=False)

    def __len__(self) -> int:
        return len(self.columns["sign"])

    def rows(self, wanted: Mask) -> Contracts:
        columns = {name: column[wanted] for name, column in self.columns.items()}
        return Contracts(columns, among(self.fault, np.flatnonzero(wanted)))


def model_columns(model: Model) -> Sequence[str]:
    return (*MARKET_COLUMNS, *(axis.name for axis in axes(model) if axis is not CARRY))


def number_columns(settings: Settings) -> Sequence[str]:
    return model_columns(model_of(settings))


def from_columns(
    settings: Settings, given: Columns, *, anywhere: bool = False
) -> Outcome[Contracts, InvalidInput]:
    """With `anywhere`, a row need only be within the model's own limits, and not in the box."""
    cells = cells_of_columns(given, ("type", *number_columns(settings)), OPTIONAL_COLUMNS)
    if isinstance(cells, Failure):
        return cells
    return checked(model_of(settings), cells.unwrap(), None if anywhere else settings.box)


def from_table(
    settings: Settings, table: Table, *, anywhere: bool = False
) -> Outcome[tuple[Contracts, str], InvalidInput]:
    """The contracts, and the decimal mark that they were written with."""
    cells = cells_of_table(table, ("type", *number_columns(settings), *OPTIONAL_COLUMNS))
    if isinstance(cells, Failure):
        return cells
    contracts = checked(model_of(settings), cells.unwrap(), None if anywhere else settings.box)
    if isinstance(contracts, Failure):
        return contracts
    return Success((contracts.unwrap(), cells.unwrap().decimal_mark))


def checked(model: Model, cells: Cells, box: Box | None) -> Outcome[Contracts, InvalidInput]:
    """Rows that are all for this model. Those that need a network are in the box, if given."""
    numbers = {name: cells.numbers[name] for name in model_columns(model)}
    signs, payoffs = cells.meanings("type", SIGNS), cells.meanings("payoff", PAYOFFS)
    for rules in (
        _kind_rules(model, cells, signs, payoffs),
        number_rules(model, numbers, box, anywhere=certain_rows(model, numbers)),
    ):
        if (error := first_broken(cells, rules)) is not None:
            return Failure(error)
    columns = {"sign": signs, "digital": (payoffs == DIGITAL).astype(np.float64), **numbers}
    if (error := first_unpriced(model, cells, columns)) is not None:
        return Failure(error)
    return Success(Contracts(columns, cells.fault))


def certain_rows(model: Model, columns: Rows) -> Mask:
    """Those that leave nothing to chance, and so need neither paths nor a network."""
    return np.equal(columns["expiry"], 0) | model.is_certain(columns)


def inside_box(settings: Settings, contracts: Contracts) -> Mask:
    inside = np.ones(len(contracts), np.bool_)
    for _, acceptable, _ in _range_rules(contracts.columns, settings.box, "the box"):
        inside &= acceptable
    return inside


def fixings_of(cells: Cells) -> Column:
    """An empty cell, like 0, asks for the continuous average."""
    given = cells.numbers.get("fixings", np.zeros(1))
    return np.broadcast_to(np.where(np.isnan(given), 0.0, given), cells.count)


def _kind_rules(model: Model, cells: Cells, signs: Column, payoffs: Column) -> Iterator[Rule]:
    own = cells.meanings("model", {"": 1.0, model.name: 1.0}) == 1
    yield "model", own, f"is not the model that is being priced, {model.name}"
    yield "type", ~np.isnan(signs), "is neither call nor put"
    yield "payoff", ~np.isnan(payoffs), "is not european, digital or asian"
    if isinstance(model, Averaged):
        yield "payoff", payoffs == ASIAN, "is not asian, and this run has learnt an average"
        averaged = f"{model.fixings} fixings" if model.fixings else "continuously"
        yield "fixings", fixings_of(cells) == model.fixings, f"differs: the run averages {averaged}"
    else:
        yield "payoff", payoffs != ASIAN, 'needs a run that was trained with payoff = "asian"'
        yield "fixings", fixings_of(cells) == 0, "is for an asian payoff, and this row has another"


def number_rules(
    model: Model, numbers: Mapping[str, Column], box: Box | None, anywhere: Mask | None = None
) -> Iterator[Rule]:
    """The rows of `anywhere` may lie outside the box."""
    for name, column in numbers.items():
        yield name, np.isfinite(column), "is not a finite number"
        if name in ("spot", "strike"):
            yield name, column > 0, "is not positive"
            yield name, (column >= 1e-100) & (column <= 1e100), "is out of range"
        elif name in ("rate", "dividend"):
            yield name, abs(column) <= 1, "is beyond 100% a year: write 5% as 0.05"
    limits = {a.name: (0.0 if a.may_vanish else a.lowest, a.highest) for a in axes(model)}
    if box is None:
        yield from _range_rules(numbers, limits, "what can be simulated")
    elif anywhere is None or not anywhere.any():
        yield from _range_rules(numbers, box, "the trained box")
    else:
        for name, inside, reason in _range_rules(numbers, box, "the trained box"):
            yield name, inside | anywhere, reason
        yield from _range_rules(numbers, limits, "the model's limits")


def _range_rules(numbers: Mapping[str, Column], box: Box, what: str) -> Iterator[Rule]:
    for name, (low, high) in box.items():
        reason = f"is outside {what}, [{low}, {high}]"
        if name == CARRY.name:
            # A difference is rounded relative to its terms, and the face may be zero.
            carry, slack = numbers["rate"] - numbers["dividend"], ROUNDING
            inside = (carry >= low - slack) & (carry <= high + slack)
            yield "rate", inside, f"less the dividend {reason}"
        else:
            lowest, highest = low - abs(low) * ROUNDING, high + abs(high) * ROUNDING
            yield name, (numbers[name] >= lowest) & (numbers[name] <= highest), reason
