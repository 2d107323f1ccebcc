"""The contracts to be priced, from columns of numbers or from a table, and their checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias, final

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike, NDArray
from returns.result import Failure, Success

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.pricing.box import axes
from spectralmc.pricing.models import MODELS
from spectralmc.pricing.settings import Settings
from spectralmc.tables.table import Column, Table, column_key

Fault: TypeAlias = Callable[[int, str, str], InvalidInput]
"""The error for a row, a column and a reason, in the words that suit where the row came from."""

MARKET_COLUMNS = ("spot", "strike", "rate", "dividend")
SIGNS = {"call": 1.0, "c": 1.0, "put": -1.0, "p": -1.0}
ROUNDING = 1e-12
"""A value this close to a face of the box, relative to the face, lies on it: 0.1 * 0.1 > 0.01."""


class Columns(Protocol):
    """A dictionary of columns, or a data frame."""

    def __contains__(self, name: str, /) -> bool: ...

    def __getitem__(self, name: str, /) -> ArrayLike: ...


@final
@frozen(eq=False)
class Contracts:
    """Equally long columns that a pricer can price. `sign` is 1 for a call and -1 for a put."""

    columns: Mapping[str, Column]

    def __len__(self) -> int:
        return len(self.columns["sign"])


def number_columns(settings: Settings) -> Sequence[str]:
    return (*MARKET_COLUMNS, *(axis.name for axis in axes(MODELS[settings.model])))


def from_columns(settings: Settings, given: Columns) -> Outcome[Contracts, InvalidInput]:
    """A single value stands for every row."""
    names = ("type", *number_columns(settings))
    if missing := [name for name in names if name not in given]:
        return Failure(InvalidInput("contracts", f"there is no column {', '.join(missing)}"))
    arrays = {}
    for name in names:
        try:
            arrays[name] = np.asarray(given[name], str if name == "type" else np.float64)
        except (TypeError, ValueError) as error:
            return Failure(InvalidInput(f"contracts, column {name}", str(error)))
    shapes = {name: array.shape for name, array in arrays.items() if array.ndim}
    if len(set(shapes.values())) > 1 or any(len(shape) > 1 for shape in shapes.values()):
        reason = f"columns must be flat and equally long, and their shapes are {shapes}"
        return Failure(InvalidInput("contracts", reason))
    shape = max(shapes.values(), default=(1,))
    columns = {name: np.broadcast_to(array, shape) for name, array in arrays.items()}

    def fault(row: int, column: str, reason: str) -> InvalidInput:
        return InvalidInput(f"contracts, index {row}, column {column}", reason)

    return _checked(settings, columns.pop("type"), columns, fault)


def from_table(settings: Settings, table: Table) -> Outcome[tuple[Contracts, str], InvalidInput]:
    """The contracts, and the decimal mark that they were written with."""
    models = table.texts("model") if table.has("model") else []
    for name in dict.fromkeys(models):
        if name and column_key(name) != settings.model:
            reason = f"the row is for {name!r}, and this run prices {settings.model}"
            return Failure(table.fault(models.index(name), "model", reason))
    read = table.numbers(number_columns(settings))
    if isinstance(read, Failure):
        return read
    numbers = read.unwrap()
    checked = _checked(
        settings, np.array(table.texts("type"), object), numbers.columns, table.fault
    )
    if isinstance(checked, Failure):
        return checked
    return Success((checked.unwrap(), numbers.decimal_mark))


def _checked(
    settings: Settings, types: NDArray[np.generic], columns: Mapping[str, Column], fault: Fault
) -> Outcome[Contracts, InvalidInput]:
    spelled = types.tolist()
    known = {text: SIGNS.get(text.strip().casefold(), 0.0) for text in set(spelled)}
    signs = np.array([known[text] for text in spelled], np.float64)
    cells = {"type": types, **columns}
    for name, acceptable, reason in _rules(settings, signs, columns):
        if (wrong := np.flatnonzero(~acceptable)).size:
            row, others = int(wrong[0]), wrong.size - 1
            also = f" (and {others:,} more in this column)" * (others > 0)
            return Failure(fault(row, name, f"{cells[name].item(row)!r} {reason}{also}"))
    return Success(Contracts({"sign": signs, **columns}))


def _rules(
    settings: Settings, signs: Column, columns: Mapping[str, Column]
) -> Iterator[tuple[str, NDArray[np.bool_], str]]:
    yield "type", signs != 0, "is neither call nor put"
    for name, column in columns.items():
        yield name, np.isfinite(column), "is not a finite number"
    for name in ("spot", "strike"):
        yield name, columns[name] > 0, "is not positive"
        yield name, (columns[name] >= 1e-100) & (columns[name] <= 1e100), "is out of range"
    for name in ("rate", "dividend"):
        yield name, abs(columns[name]) <= 1, "is beyond 100% a year: write 5% as 0.05"
    for name, (low, high) in settings.box.items():
        column = columns[name]
        inside = (column >= low - abs(low) * ROUNDING) & (column <= high + abs(high) * ROUNDING)
        yield name, inside, f"is outside the trained box, [{low}, {high}]"
