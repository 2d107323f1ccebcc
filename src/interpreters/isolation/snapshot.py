"""The state within some code's reach at one moment: what has changed since, and the way back."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any, final

import numpy as np
from attrs import frozen

from interpreters.isolation.places import ABSENT, Part, Place, parts_of
from interpreters.isolation.reachability import Namespace, Reach
from interpreters.isolation.routing import Router


@final
@frozen(eq=False)
class Assigned:
    """A place that holds another object."""

    label: str
    place: Place | Part
    old: Any
    new: Any

    @property
    def identity(self) -> Hashable:
        return self.place.identity

    def undo(self) -> None:
        self.place.set(self.old)

    def in_detail(self, depth: int = 3) -> Iterator[Assigned]:
        """Itself, or if one record has replaced another, the parts that differ."""
        old, new = parts_of(self.old), parts_of(self.new)
        if not old or not depth or old.keys() != new.keys():
            yield self
            return
        for key in old:
            if _differ(old[key], new[key]):
                part = Assigned(self.label, Part(self.place, key), old[key], new[key])
                yield from part.in_detail(depth - 1)


@final
@frozen(eq=False)
class Refilled:
    """A list of another length, or a set, deque or array of other elements."""

    label: str
    collection: Any
    old: Any

    @property
    def identity(self) -> Hashable:
        return id(self.collection)

    def undo(self) -> None:
        if isinstance(self.collection, set | deque):
            self.collection.clear()
            fill = (
                self.collection.update
                if isinstance(self.collection, set)
                else self.collection.extend
            )
            fill(self.old)
        else:
            self.collection[... if isinstance(self.old, np.ndarray) else slice(None)] = self.old


Change = Assigned | Refilled


@final
class Snapshot:
    def __init__(self, reach: Reach) -> None:
        self._namespaces = [(each, _entries(each)) for each in reach.namespaces]
        self._collections = [(each, label, elements_of(each)) for each, label in reach.collections]

    def changes(self) -> list[Change]:
        return list({change.identity: change for change in self._changes()}.values())

    def restore(self) -> None:
        for change in self.changes():
            change.undo()

    def _changes(self) -> Iterator[Change]:
        for namespace, old in self._namespaces:
            new = _entries(namespace)
            if _identical(old, new) and _identical(old.values(), new.values()):
                continue
            for key in old | new:
                before, after = old.get(key, ABSENT), new.get(key, ABSENT)
                if (namespace.keys is None or key in namespace.keys) and _differ(before, after):
                    label = namespace.label.replace("{}", key if type(key) is str else "")
                    yield Assigned(label, Place(namespace.owner, key), before, after)
        for collection, label, old in self._collections:
            new = elements_of(collection)
            if isinstance(old, np.ndarray):
                if old.shape == new.shape and old.tobytes() != new.tobytes():
                    yield Refilled(label, collection, old)
            elif not _identical(old, new):
                if not isinstance(collection, list) or len(old) != len(new):
                    yield Refilled(label, collection, old)
                    continue
                for position, pair in enumerate(zip(old, new, strict=True)):
                    if _differ(*pair):
                        yield Assigned(label, Place(collection, position), *pair)


def _entries(namespace: Namespace) -> dict[Any, object]:
    owner: Any = namespace.owner
    if isinstance(namespace.keys, tuple):
        return {key: Place(owner, key).get() for key in namespace.keys}
    return vars(owner).copy() if isinstance(owner, type) else dict(dict.items(owner))


def elements_of(collection: Any) -> Any:
    return collection.copy() if isinstance(collection, np.ndarray) else list(collection)


def _identical(old: Any, new: Any) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _differ(old: object, new: object) -> bool:
    """Routers come and go with other threads' work."""
    if old is new or Router in (type(old), type(new)):
        return False
    return not (type(old) is type(new) and type(old) in (int, float, str) and old == new)
