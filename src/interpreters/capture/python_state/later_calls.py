"""A graph is traced once. Would Python's state have made a later call compute something else?

Only if the first call changed or drew something is the code run again: as the second call, and as
each later one in which a counter or a draw would lead it another way. The state is then put back.
"""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NoReturn, TypeAlias, final

import numpy as np
import torch
from attrs import evolve, frozen

from effects.capture import NotCapturable
from effects.errors import InvalidInput
from interpreters.capture.python_state.draws import Watched, stand_in_for
from interpreters.capture.python_state.traces import Comparison, Trace
from interpreters.capture.python_state.varying import LATER, Plan, Trial, is_number, plain
from interpreters.isolation.places import Part, Place
from interpreters.isolation.reachability import Reach
from interpreters.isolation.routing import overridden, substituted
from interpreters.isolation.snapshot import Assigned, Change, Refilled, Snapshot, elements_of
from interpreters.isolation.sources import NUMPY, PYTHON, routed_sources, watch_globals
from interpreters.refusal import Refusal

_MOST_TRACES = 48
_OTHER_GUESSES = 0, 1e9
_LONGEST_PADDING = 10_007
_ADVICE = (
    "it makes one call differ from the next, but the function is captured once for all. Keep state "
    "in the model's buffers, draw with torch, and take an optimiser from spectralmc"
)


Again: TypeAlias = Callable[[float | None], tuple[Trace, bool]]
"""Traces the next call, given what to say if it reads a tensor. Also gives whether it did."""


@final
class FirstCall:
    """The state that can be reached from `roots`, and what the first call does to it."""

    def __init__(self, roots: Sequence[object]) -> None:
        self._roots = roots
        self._reach = Reach(*roots)
        self._before = Snapshot(self._reach)
        self._uses: list[str] = []
        self._moved = watch_globals()

    @contextmanager
    def watched(self) -> Iterator[None]:
        with _substituting(self._reach, lambda source, label: Watched(source, label, self._uses)):
            yield

    def check(self, again: Again, first: Trace, *, left_tensors: bool) -> None:
        """If a later call would differ, this undoes the first and raises `Refusal`."""
        changes = _relevant(self._before.changes())
        if changes or self._uses or left_tensors or self._reach.asks_the_system or self._moved():
            try:
                _LaterCalls(again, first, Reach(*self._roots), changes).check()
            except Refusal:
                self._before.restore()
                raise


@final
@frozen(eq=False)
class _Counter:
    label: str
    place: Place | Part
    second: Any
    step: Any


@final
class _LaterCalls:
    def __init__(self, again: Again, first: Trace, reach: Reach, changes: Sequence[Change]) -> None:
        self._again = again
        self._comparison = Comparison(first)
        self._reach = reach
        self._after_first = Snapshot(reach)
        self._changes = changes
        self._known = {change.identity for change in changes}
        self._counters = _counters(changes, attrgetter("new"))
        self._growing: list[tuple[Refilled, Any]] = []
        """Each with its elements after the second call."""
        self._has_seen_second = False
        self._has_guessed = False

    def check(self) -> None:
        numbers = {x.identity for x in self._changes if is_number(x.old)}
        suspected = {key: each for key, each in self._counters.items() if key in numbers}
        self._follow_counters()
        # Beside a tensor, a number that has settled is the size of a cache.
        if not any(isinstance(getattr(each, "new", None), torch.Tensor) for each in self._changes):
            self._raise_records({k: x for k, x in suspected.items() if k not in self._counters})

    def _raise_records(self, settled: dict[Hashable, _Counter]) -> None:
        """A number such as the greatest length so far is raised by a batch of another shape."""
        self._counters = {
            key: evolve(each, second=2 * each.second + 1) for key, each in settled.items()
        }
        trial = Trial(Plan(()), 0, following=False)
        if settled and (difference := self._difference(trial)) is not None:
            self._refuse([each.label for each in settled.values()], difference)

    def _follow_counters(self) -> None:
        plan, done = Plan(self._reach.keys), 0
        for _ in range(_MOST_TRACES):
            assumed = set(self._counters.values())
            self._examine(plan, list(plan.calls)[done])
            done += 1
            revised = set(self._counters.values())
            if revised - assumed or (revised != assumed and len(plan.calls) > 1):
                plan, done = Plan(self._reach.keys), 0
            elif done == len(plan.calls):
                return
        self._refuse([], "it leads the code in too many ways to follow")

    def _examine(self, plan: Plan, position: int) -> None:
        """What a trial with followed numbers finds is confirmed with plain ones, or forgotten."""
        followed, moved = Trial(plan, position, following=True), watch_globals()
        if self._difference(followed) is not None:
            trial = Trial(plan, position, following=False)
            if (difference := self._difference(trial)) is not None:
                asked = plan.calls[position]
                self._refuse([asked] if asked else followed.causes + trial.causes, difference)
            plan.include_a_spread(None)
        for name in moved():  # by an alias that was not found
            plan.include_a_spread(f"the global generator of {name}")
        for change, _ in self._growing:
            if isinstance(change.old, np.ndarray):
                plan.include_a_spread(change.label)
            else:
                plan.include_one_of(LATER >= _LONGEST_PADDING, f"the length of {change.label}")

    def _difference(self, trial: Trial) -> str | None:
        """None if the call computes what the first did, whatever it reads for its log."""
        self._has_guessed = False
        difference = self._attempt(trial, None)
        for guess in _OTHER_GUESSES if self._has_guessed else ():
            if difference is None:
                difference = self._attempt(
                    Trial(trial.plan, trial.position, following=False), guess
                )
        return difference

    def _attempt(self, trial: Trial, guess: float | None) -> str | None:
        try:
            with _in_later_call(self._reach, trial):
                begun = self._advance(trial)
                difference = self._traced(guess)
                # What changes only now, as a count of epochs does, shows in the call after.
                if difference is None and self._learn(begun):
                    return self._traced(guess)
                return difference
        finally:
            trial.following = False  # a log may have kept its numbers
            self._after_first.restore()

    def _advance(self, trial: Trial) -> dict[Hashable, object]:
        """Set the state to what it would be. Gives the counters' values."""
        values = {}
        for identity, each in self._counters.items():
            values[identity] = trial.counter(each.second, each.step, each.label)
            each.place.set(values[identity])
        if calls := int(LATER[trial.position]):
            for change, after in self._growing:
                if isinstance(after, np.ndarray):
                    change.collection[...] = change.old + (after - change.old) * np.int64(calls)
                else:
                    change.collection.extend(after[-1:] * min(calls, _LONGEST_PADDING))
        return values

    def _traced(self, guess: float | None) -> str | None:
        try:
            trace, guessed = self._again(guess)
        except Refusal as refusal:
            error = refusal.error
            cause = error.operations[0] if isinstance(error, NotCapturable) else error
            return f"in a later call, {cause}"
        self._has_guessed |= guessed
        line = self._comparison.difference(trace)
        return line and f"a later call differs at {line}"

    def _learn(self, begun: dict[Hashable, object]) -> bool:
        """Revise the counters by what a call did. Gives whether it set anything else."""
        changes = _relevant(self._after_first.changes())
        if not self._has_seen_second:
            self._has_seen_second = True
            counting = [
                each for each in changes if isinstance(each, Refilled) and self._counts(each)
            ]
            self._growing = [(each, elements_of(each.collection)) for each in counting]
            for identity, counter in list(self._counters.items()):
                step = _step(begun[identity], counter.place.get())
                if not step:  # a cache
                    del self._counters[identity]
                elif not math.isclose(step, counter.step):
                    self._counters[identity] = evolve(counter, step=step)
        others = [each for each in changes if each.identity not in begun]
        found = _counters(others, attrgetter("old")).items()
        self._counters |= {key: each for key, each in found if is_number(each.second) and each.step}
        return any(
            each.identity not in self._known
            or (isinstance(each, Assigned) and not isinstance(each.new, torch.Tensor))
            for each in others
        )

    def _counts(self, change: Refilled) -> bool:
        if isinstance(change.old, np.ndarray):
            return change.old.dtype.kind in "iuf"
        is_measured = not self._reach.measured.isdisjoint(re.findall(r"\w+", change.label)[2:3])
        return is_measured and isinstance(change.collection, list | deque)

    def _refuse(self, causes: Sequence[str], difference: str) -> NoReturn:
        named = list(dict.fromkeys(causes or (change.label for change in self._changes)))
        subject = " or ".join(named[:3]) or "what the function keeps or reads between calls"
        raise Refusal(InvalidInput(subject, f"{_ADVICE}\n    {difference}".rstrip()))


def _relevant(changes: Sequence[Change]) -> list[Change]:
    assigned = [x for x in changes if isinstance(x, Assigned) and not _is_torchs(x.place.key)]
    parts = [part for each in assigned for part in each.in_detail()]
    return [*parts, *(each for each in changes if isinstance(each, Refilled))]


def _is_torchs(key: object) -> bool:
    """A recurrent layer renews these when it finds that it has been copied."""
    return type(key) is str and key.startswith("_flat_weight")


def _counters(
    changes: Sequence[Change], second: Callable[[Assigned], object]
) -> dict[Hashable, _Counter]:
    return {
        each.identity: _Counter(each.label, each.place, second(each), _step(each.old, each.new))
        for each in changes
        if isinstance(each, Assigned) and is_number(each.new)
    }


def _step(old: object, new: object) -> Any:
    """A guess, if the place held no number before."""
    step = plain(new) - plain(old) if is_number(old) and is_number(new) else 1
    return step if abs(step) < math.inf else 1


@contextmanager
def _substituting(reach: Reach, substitute: Callable[[Any, str], object]) -> Iterator[None]:
    sources = {id(source): (source, label) for _, source, label in reach.sources}
    sources |= {id(each): (each, "a global generator") for each in (PYTHON, NUMPY)}
    with (
        routed_sources(place for place, _, _ in reach.sources),
        substituted([(source, substitute(source, label)) for source, label in sources.values()]),
    ):
        yield


@contextmanager
def _in_later_call(reach: Reach, trial: Trial) -> Iterator[None]:
    unseeded = stand_in_for(np.random.Generator(np.random.PCG64(0)), "", trial)

    def default_rng(original: Callable[[object], object], seed: object = None) -> object:
        return unseeded if seed is None else original(seed)

    with (
        _substituting(reach, lambda source, label: stand_in_for(source, label, trial)),
        overridden(vars(np.random), "default_rng", default_rng),
    ):
        yield
