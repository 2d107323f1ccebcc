"""Giving one thread a substitute for an object that the whole process shares.

Meanwhile the places that held the object hold a router, which leads that thread to its substitute
and every other thread to the original.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, final

from attrs import define

from interpreters.isolation.places import Place


@final
class _Thread(threading.local):
    substitutes: Mapping[int, Any] = {}
    """By the identity of the original."""


_THREAD = _Thread()


def current(shared: object) -> Any:
    """What stands for `shared` in this thread."""
    return _THREAD.substitutes.get(id(shared), shared)


@contextmanager
def substituted(substitutes: Iterable[tuple[object, object]]) -> Iterator[None]:
    """Each pair is an original, and what its routers give this thread instead."""
    outer = _THREAD.substitutes
    _THREAD.substitutes = {**outer, **{id(shared): own for shared, own in substitutes}}
    try:
        yield
    finally:
        _THREAD.substitutes = outer


@final
class Router:
    """It behaves as `shared` does in the thread that asks, or as the `method` of that."""

    def __init__(self, shared: object, method: str | None = None) -> None:
        object.__setattr__(self, "route", (shared, method))

    def __getattribute__(self, name: str) -> Any:
        shared, method = object.__getattribute__(self, "route")
        is_kind = name == "__class__" and not method  # what `isinstance` asks
        return getattr(shared if is_kind else _destination(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_destination(self), name, value)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return _destination(self)(*args, **kwargs)

    def __iter__(self) -> Router:
        return self

    def __next__(self) -> Any:
        return _destination(self).__next__()


def _destination(router: Router) -> Any:
    shared, method = object.__getattribute__(router, "route")
    return getattr(current(shared), method) if method else current(shared)


@final
@define
class _Installed:
    place: Place
    original: object
    router: object
    users: int = 0


_INSTALLED: dict[Hashable, _Installed] = {}
_INSTALLING = threading.RLock()
os.register_at_fork(
    before=_INSTALLING.acquire,
    after_in_parent=_INSTALLING.release,
    after_in_child=_INSTALLING.release,
)


@contextmanager
def routed(places: Iterable[Place], router_for: Callable[[Any], object]) -> Iterator[None]:
    """A place keeps its router until the last thread that asked for one has finished."""
    used: list[_Installed] = []
    try:
        with _INSTALLING:
            for place in places:
                installed = _INSTALLED.get(place.identity)
                if installed is None:
                    held = place.get()
                    if (router := router_for(held)) is held:
                        continue
                    installed = _INSTALLED[place.identity] = _Installed(place, held, router)
                    place.set(router)
                installed.users += 1
                used.append(installed)
        yield
    finally:
        with _INSTALLING:
            for installed in used:
                installed.users -= 1
                if not installed.users:
                    del _INSTALLED[installed.place.identity]
                    if installed.place.get() is installed.router:
                        installed.place.set(installed.original)


@contextmanager
def overridden(owner: object, name: str, override: Callable[..., object]) -> Iterator[None]:
    """This thread's calls of a module's or a class's function go to `override(original, ...)`."""
    place = Place(owner, name)
    with routed([place], _function_router):
        original = unrouted(place, place.get())
        with substituted([(original, functools.partial(override, original))]):
            yield


def _function_router(original: Callable[..., object]) -> object:
    @functools.wraps(original)
    def function(*args: object, **kwargs: object) -> object:
        return current(original)(*args, **kwargs)

    return function


def unrouted(place: Place, held: object) -> Any:
    """What the user put in `place`, where `held` was found."""
    installed = _INSTALLED.get(place.identity)
    return installed.original if installed and installed.router is held else held


def is_alone() -> bool:
    """Whether no other thread can be running the user's code."""
    ours = {each.ident for each in threading.enumerate() if each.name.startswith("spectralmc-")}
    return sys._current_frames().keys() <= ours | {threading.get_ident()}
