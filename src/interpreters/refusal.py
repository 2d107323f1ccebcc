"""How an expected failure travels from deep inside an interpreter to the effect's reply."""

from __future__ import annotations

from collections.abc import Callable
from types import UnionType
from typing import Any, TypeVar

from returns.result import Failure, Success

from effects.errors import Error

T = TypeVar("T")


class Refusal(Exception):
    """Never leaves the interpreters: `answered` turns it into a Failure."""

    def __init__(self, error: Error) -> None:
        super().__init__(str(error))
        self.error = error


def answered(work: Callable[[], T], errors: UnionType | type) -> Success[T] | Failure[Any]:
    """The outcome of `work`. A refusal outside the effect's closed union is a bug, and raises."""
    try:
        return Success(work())
    except Refusal as refusal:
        if not isinstance(refusal.error, errors):
            raise
        return Failure(refusal.error)
