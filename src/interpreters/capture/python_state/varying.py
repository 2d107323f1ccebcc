"""Numbers that know what they would be in later calls, and note when that would matter.

A counter or a draw goes through the user's arithmetic beside all its later values. A comparison
that comes out otherwise in some later call, or any other use, asks for that call to be traced too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from interpreters.capture.recording.locations import here

_IN_A_ROW = 1 << 17
LATER = np.concatenate([np.arange(_IN_A_ROW), 1 << np.arange(17, 32)])
"""How many calls lie between the second and each one that is considered."""

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_MOST_KEYS = 12
_SPREAD = 1, 2, 3, 4, 100, _IN_A_ROW - 1


@final
class Plan:
    """The calls to trace, as positions in `LATER`, each with the state that asked for it."""

    def __init__(self, keys: Collection[int]) -> None:
        self.keys = sorted(keys)
        """Those by which the code may look a counter up."""
        self.calls: dict[int, str | None] = {0: None}

    def include_one_of(self, wanted: NDArray[np.bool_], cause: str) -> None:
        if wanted.any() and not wanted[list(self.calls)].any():
            self.calls[int(wanted.argmax())] = cause

    def include_a_spread(self, cause: str | None) -> None:
        """For state that cannot be followed."""
        for position in _SPREAD:
            self.calls.setdefault(position, cause)


@final
class Trial:
    """One trace of a later call. Unless `following`, its numbers are plain ones."""

    def __init__(self, plan: Plan, position: int, *, following: bool) -> None:
        self.plan = plan
        self.position = position
        self.following = following
        self.causes: list[str] = []
        """The state that has been put to some use."""
        self._same_path = np.ones(len(LATER), bool)

    def number(self, now: Any, later: NDArray[Any], cause: str) -> Any:
        return Varying(self, now, later, cause) if self.following else now

    def counter(self, second: Any, step: Any, cause: str) -> Any:
        """One that is `second` in the second call, and grows by `step` in each."""
        calls = int(LATER[self.position])
        now = second + calls * step if calls else second
        fits = abs(second) + abs(step) * int(LATER[-1]) < 1 << 62
        return self.number(now, second + (LATER if fits else LATER * 1.0) * step, cause)

    def branch(self, now: bool, later: NDArray[np.bool_], cause: str) -> None:
        if self.following and (otherwise := self._same_path & (later != now)).any():
            self.causes.append(f"{cause}, tested at {here()}")
            self.plan.include_one_of(otherwise, self.causes[-1])
            self._same_path &= ~otherwise

    def use(self, later: NDArray[Any], cause: str) -> None:
        if not self.following or (later == later[0]).all():
            return
        self.causes.append(cause)
        if self.position == 0:
            self.plan.include_one_of(later != later[0], cause)
            self.plan.include_a_spread(cause)


@final
class Varying:
    """It is not a subclass, since C code would read one of those without a word."""

    def __init__(self, trial: Trial, now: Any, later: NDArray[Any], cause: str) -> None:
        self.trial, self.now, self.later, self.cause = trial, now, later, cause

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.now)

    def used(self) -> Any:
        self.trial.use(self.later, self.cause)
        return self.now

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __int__(self) -> int:
        self.trial.use(np.trunc(self.later), self.cause)
        return int(self.now)

    def __hash__(self) -> int:
        plan = self.trial.plan
        if self.trial.following and self.trial.position == 0:
            for key in np.intersect1d(self.later[_SPREAD[3] :], plan.keys)[:_MOST_KEYS]:
                plan.include_one_of(self.later == key, self.cause)
        return hash(self.used())

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.array(self.used(), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.now, name)
        self.used()
        return found

    # Text is for logs.
    def __repr__(self) -> str:
        return repr(self.now)

    def __format__(self, specification: str) -> str:
        return format(self.now, specification)


def plain(value: Any) -> Any:
    return value.now if type(value) is Varying else value


def is_number(value: object) -> bool:
    kind = type(plain(value))
    return issubclass(kind, int | float | np.integer | np.floating) and kind is not bool


def _following(operation: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Varying, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        if not all(is_number(each) or type(each) is bool for each in operands):
            return operation(*(x.used() if type(x) is Varying else x for x in operands))
        now = operation(*map(plain, operands))
        with np.errstate(all="ignore"):
            later = operation(*(x.later if type(x) is Varying else x for x in operands))
        if isinstance(now, bool | np.bool_):
            self.trial.branch(bool(now), later, self.cause)
            return now
        return self.trial.number(now, later, self.cause)

    return method


def _using(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: operation(self.used(), *others)


for _name in _ARITHMETIC.split():
    _operation = getattr(operator, f"__{_name}__")
    setattr(Varying, f"__{_name}__", _following(_operation))
    setattr(Varying, f"__r{_name}__", _following(_operation, reflected=True))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs"]:
    setattr(Varying, f"__{_name}__", _following(getattr(operator, _name)))
for _operation in float, round, divmod, operator.index:
    setattr(Varying, f"__{_operation.__name__}__", _using(_operation))
