"""What the user's generators and iterators give while later calls are traced."""

from __future__ import annotations

import ast
import functools
import itertools
import random
from collections.abc import Callable
from typing import Any, NoReturn, SupportsIndex, final

import numpy as np

from interpreters.capture.python_state.varying import LATER, Trial, is_number
from interpreters.capture.recording.locations import here
from interpreters.isolation.sources import GENERATORS

_SEEDING = frozenset({"seed", "setstate", "set_state"})
_LOOKING = frozenset({"getstate", "get_state", "__deepcopy__"})
_SAMPLES = 256
_EXTREME_WORDS = 0x00801102, 0x125D8AB1
"""A Mersenne twister whose state is full of one of these gives 2⁸ or its complement, 624 times."""


@final
class Watched:
    """For the first call: the source itself, and a note of each use."""

    def __init__(self, source: object, label: str, uses: list[str]) -> None:
        self._source, self._label, self._uses = source, label, uses

    def __getattr__(self, name: str) -> Any:
        self._uses.append(self._label)
        return getattr(self._source, name)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._source.__reduce_ex__(protocol)


def stand_in_for(source: Any, label: str, trial: Trial) -> object:
    if isinstance(source, GENERATORS):
        return _Generator(source, trial)
    return _Iterator(source, label, trial)


@final
class _Generator:
    """A number that it draws comes with many others that it might have been, and the extremes."""

    def __init__(self, source: Any, trial: Trial) -> None:
        self._source, self._trial = source, trial
        self._is_seeded = False

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._own, name)
        self._is_seeded |= name in _SEEDING  # then each call draws the same
        if self._is_seeded or name in _LOOKING or not callable(found):
            return found
        return functools.partial(self._draw, name)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._source.__reduce_ex__(protocol)

    @functools.cached_property
    def _own(self) -> Any:
        return _like(self._source, self._trial.position)

    @functools.cached_property
    def _sampler(self) -> Any:
        """The same in every trial, so that a position means one outcome."""
        return _like(self._source, len(LATER))

    @functools.cached_property
    def _picker(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(0))

    def _draw(self, method: str, *args: Any, **kwargs: Any) -> Any:
        trial, cause = self._trial, f"the draw at {here()}"

        def drawn_by(generator: object) -> Any:
            return getattr(generator, method)(*args, **kwargs)

        extremes = [_extreme(self._source, word) for word in _EXTREME_WORDS]
        drawn = drawn_by(extremes[trial.position - 1] if trial.position in (1, 2) else self._own)
        if not is_number(drawn):
            trial.causes.append(cause)
            trial.plan.include_a_spread(cause)
            return drawn
        outcomes = [drawn_by(each) for each in (*extremes, *[self._sampler] * _SAMPLES)]
        picks = self._picker.integers(2, len(outcomes), len(LATER))
        picks[1:3] = 0, 1
        return trial.number(outcomes[picks[trial.position]], np.array(outcomes)[picks], cause)


def _like(source: object, seed: int) -> Any:
    if isinstance(source, random.Random):
        return random.Random(seed)
    kind: Callable[..., object] = (
        np.random.Generator if isinstance(source, np.random.Generator) else np.random.RandomState
    )
    return kind(np.random.MT19937(seed))


def _extreme(source: object, word: int) -> object:
    generator = _like(source, 0)
    if isinstance(generator, random.Random):
        generator.setstate((generator.VERSION, (*[word] * 624, 0), None))
    else:
        state = {"key": np.full(624, word, np.uint32), "pos": 0}
        generator._bit_generator.state = {"bit_generator": "MT19937", "state": state}
    return generator


@final
class _Iterator:
    """A count can be foreseen. The items of any other are not known, so they may only be kept."""

    def __init__(self, source: object, label: str, trial: Trial) -> None:
        self._source, self._label, self._trial = source, label, trial
        self._taken = 0

    def __next__(self) -> object:
        cause = f"{self._label}, advanced at {here()}"
        if type(self._source) is not itertools.count:
            self._trial.causes.append(cause)
            return _Unknown()
        spelled = repr(self._source).removeprefix("count(").removesuffix(")")
        start, step, *_ = ast.literal_eval(f"{spelled}, 1")
        self._taken += 1
        return self._trial.counter(start + (self._taken - 1) * step, step, cause)

    def send(self, _: object) -> object:
        return next(self)


@final
class _Unknown:
    def __bool__(self, *_: object) -> NoReturn:
        raise TypeError("an iterator's later items are not known")

    __eq__ = __hash__ = __bool__
