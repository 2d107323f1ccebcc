"""A place is where Python keeps one object: a variable, an attribute or an entry of a container."""

from __future__ import annotations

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
