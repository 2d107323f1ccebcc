"""A place is where Python keeps one object: a variable, an attribute or an entry of a container."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, final

from attrs import frozen

ABSENT = object()
"""What an empty place holds."""


@final
@frozen(eq=False)
class Place:
    """An entry of a dict or a list, and an attribute of anything else."""

    owner: Any
    key: Any

    @property
    def identity(self) -> Hashable:
        return id(self.owner), self.key

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return dict.get(self.owner, self.key, ABSENT)
        if isinstance(self.owner, type):
            return vars(self.owner).get(self.key, ABSENT)
        with suppress(IndexError, AttributeError, ValueError):  # the last for an empty cell
            if isinstance(self.owner, list):
                return self.owner[self.key]
            return object.__getattribute__(self.owner, self.key)
        return ABSENT

    def set(self, value: object) -> None:
        owner, key = self.owner, self.key
        if isinstance(owner, dict | list):
            owner.__delitem__(key) if value is ABSENT else owner.__setitem__(key, value)
        else:
            # Past the guards of frozen classes.
            kind: Any = type if isinstance(owner, type) else object
            kind.__delattr__(owner, key) if value is ABSENT else kind.__setattr__(owner, key, value)


@final
@frozen(eq=False)
class Part:
    """An item or a field of the record in a place. Setting it puts a changed copy there."""

    whole: Place | Part
    key: Any

    @property
    def identity(self) -> Hashable:
        return self.whole.identity, self.key

    def get(self) -> Any:
        return parts_of(self.whole.get()).get(self.key, ABSENT)

    def set(self, value: object) -> None:
        record = self.whole.get()
        if isinstance(record, tuple):
            items = (parts_of(record) | {self.key: value}).values()
            self.whole.set(tuple.__new__(type(record), items))
        else:
            self.whole.set(changed := copy.copy(record))
            Place(changed, self.key).set(value)


def parts_of(record: object) -> dict[Any, object]:
    """Nothing, unless it is a tuple, a list, a dict or a dataclass."""
    if type(record) is list or type(record) is tuple or hasattr(type(record), "_fields"):
        return dict(enumerate(record))  # type: ignore[arg-type]
    if dataclasses.is_dataclass(type(record)):
        return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}  # type: ignore[arg-type]
    return dict(record) if type(record) is dict else {}
