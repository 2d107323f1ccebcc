"""Sources are the objects that give another value each time, and hide their state from Python.

They are the generators of `random` and NumPy, global or the user's own, and built-in iterators.
"""

from __future__ import annotations

import functools
import itertools
import pickle
import random
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, final

import numpy as np
import torch

from interpreters.isolation.places import Place
from interpreters.isolation.routing import Router, current, is_alone, routed

PYTHON: random.Random = vars(random)["_inst"]
NUMPY: np.random.RandomState = vars(np.random.mtrand)["_rand"]
TORCH = torch.default_generator
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)

_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_NUMPY_FUNCTIONS = {
    id(getattr(np.random, name)): method
    for name, method in {"seed": "seed", "sample": "random", "ranf": "random"}.items()
}
"""The few that are not bound methods."""


def source_of(value: Any) -> tuple[object, str | None] | None:
    """The source that `value` is, or the source and the name of its method."""
    kind = type(value)
    if kind is Router:
        route: tuple[object, str | None] = object.__getattribute__(value, "route")
        return route
    if id(value) in _NUMPY_FUNCTIONS:
        return NUMPY, _NUMPY_FUNCTIONS[id(value)]
    if kind in _METHODS:
        return (value.__self__, value.__name__) if _is_source(type(value.__self__)) else None
    return (value, None) if _is_source(kind) else None


def _is_source(kind: type) -> bool:
    built_in = kind.__module__ in ("builtins", "itertools", "collections", "_collections")
    iterates = built_in and hasattr(kind, "__next__") and kind is not itertools.repeat
    return iterates or issubclass(kind, GENERATORS)


def _with_routers(value: Any) -> object:
    """Tuples and partial calls cannot be changed, so those that hold a source are made anew."""
    if type(value) is tuple:
        items = tuple(map(_with_routers, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if type(value) is functools.partial:
        parts = value.func, *value.args
        made: Any = _with_routers(parts)
        return value if made is parts else functools.partial(*made, **value.keywords)
    source = None if type(value) is Router else source_of(value)
    return value if source is None else Router(*source)


_GLOBAL_PLACES = [
    Place(vars(module), name)
    for module in (random, np.random, np.random.mtrand)
    for name, value in vars(module).items()
    if source_of(value)
]


@contextmanager
def routed_sources(places: Iterable[Place]) -> Iterator[None]:
    """Inside, `substituted` works on the global generators, and on the sources in `places`."""
    with routed([*_GLOBAL_PLACES, *places], _with_routers):
        yield


@final
class _Torch(types.ModuleType):
    """A router would not do here, because operations take only a real generator."""

    @property
    def default_generator(self) -> object:
        return current(TORCH)


@contextmanager
def routed_torch_generator() -> Iterator[None]:
    """Inside, `substituted` works on seeding, saving and restoring. Draws go straight to C++."""
    with (
        routed([Place(each, "__class__") for each in (torch, torch.random)], lambda _: _Torch),
        routed([Place(vars(torch.random), "default_generator")], Router),
    ):
        yield


def state_of(python: random.Random, numpy: np.random.RandomState) -> dict[str, object]:
    """By the name of the module. The values can be compared."""
    return {"random": python.getstate(), "numpy.random": pickle.dumps(numpy.get_state(False))}


def watch_globals() -> Callable[[], list[str]]:
    """Gives a way to ask which have moved since. Beside another thread, nothing can be told."""
    before = state_of(PYTHON, NUMPY) if is_alone() else {}

    def moved() -> list[str]:
        after = state_of(PYTHON, NUMPY) if before and is_alone() else before
        return [name for name in before if after[name] != before[name]]

    return moved
