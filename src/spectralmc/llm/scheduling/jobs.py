"""A request in tokens, and how far it has come."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from enum import Enum, auto
from typing import Literal, TypeAlias, final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from spectralmc.llm.scheduling.budget import Window
from spectralmc.llm.scheduling.sampling import GREEDY, Choice, Draw, Sampling, stream_of

Finish: TypeAlias = Literal["stop", "length"]


class Logits(Enum):
    """What becomes of them. Fetching and hashing can cost as much as computing."""

    DROPPED = auto()
    HASHED = auto()
    KEPT = auto()

    @staticmethod
    def asked(digest: bool, logits: bool) -> Logits:
        return Logits.KEPT if logits else Logits.HASHED if digest else Logits.DROPPED


def joined_digest(digests: Sequence[str | None]) -> str | None:
    """One digest stands for itself. Of several, this is SHA-256 of their bytes in order."""
    if len(digests) == 1 or None in digests:
        return digests[0]
    return hashlib.sha256(bytes.fromhex("".join(filter(None, digests)))).hexdigest()


@final
@frozen
class Job:
    """Tokens from `first` up to `end` are scored where `prompt` has them, and chosen after it."""

    prompt: tuple[int, ...]
    first: int
    end: int
    sampling: Sampling = GREEDY
    stops: frozenset[int] = frozenset()
    apart: bool = False
    """Whether the answer's text stands apart from the prompt's. It changes no token."""

    @property
    def length(self) -> int:
        """The most positions that it caches. The last token is never read."""
        return self.end - 1


@final
class Run:
    """A job under way. It has ended once it has a `finish` or a `fault`."""

    def __init__(self, number: int, job: Job, wanted: Logits) -> None:
        self.number = number
        self.job = job
        self.tokens = list(job.prompt)
        self.cached = 0
        """How many of the tokens have their keys in the cache."""
        self.reused = 0
        """How many had them there from the start."""
        self.pages: dict[Window, dict[int, int]] = {}
        self.log_probabilities: list[float] = []
        self.logits: list[NDArray[np.float32]] = []
        self.finish: Finish | None = None
        self.fault: str | None = None
        self._wanted = wanted
        self._hasher = hashlib.sha256()
        self._stream = stream_of(job.prompt)

    @property
    def ended(self) -> bool:
        return self.finish is not None or self.fault is not None

    @property
    def unread(self) -> int:
        return min(len(self.tokens), self.job.length) - self.cached

    @property
    def digest(self) -> str | None:
        """SHA-256 of the logits' little-endian bytes, one row after another."""
        return None if self._wanted is Logits.DROPPED else self._hasher.hexdigest()

    def draw(self, position: int) -> Draw:
        given = self.tokens[position] if position < len(self.tokens) else None
        return Draw(self.job.sampling, self._stream, position, given)

    def take(self, choice: Choice, logits: NDArray[np.float32] | None) -> None:
        position = self.job.first + len(self.log_probabilities)
        if self.ended:
            return
        if not choice.finite:
            self.fault = f"the model's logits after token {position:,} are not finite"
            return
        self.log_probabilities.append(choice.log_probability)
        if logits is not None:
            self._hasher.update(logits.data)
            if self._wanted is Logits.KEPT:
                self.logits.append(logits.copy())
        if position == len(self.tokens):
            self.tokens.append(choice.token)
        if choice.token in self.job.stops:
            self.finish = "stop"
        elif position + 1 == self.job.end:
            self.finish = "length"
