"""A run between two steps, on the host, and the digests by which it is known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import final

import numpy as np
from attrs import asdict, field, frozen
from numpy.typing import NDArray

from effects.arrays import Array, Arrays, digest
from effects.data import NO_DATA
from spectralmc.runs.encoding import digest_of_json
from spectralmc.runs.metrics import Metrics, stored_metrics
from spectralmc.runs.recipe import Recipe, digest_of_recipes

WEIGHTS = ("parameter/", "buffer/")
VALIDATIONS = "validation/"
_MARK_DIGITS = 8


def named(arrays: Arrays, prefixes: tuple[str, ...]) -> Arrays:
    return {name: array for name, array in arrays.items() if name.startswith(prefixes)}


def batch_mark(batch_digest: str) -> int:
    return int(batch_digest[:16], 16)


@final
@frozen(eq=False, kw_only=True)
class Snapshot:
    state: Arrays = field(repr=False)
    recipes: tuple[Recipe, ...] = field(repr=False)
    losses: NDArray[np.float64] = field(factory=lambda: np.zeros(0), repr=False)
    batches: NDArray[np.uint64] = field(factory=lambda: np.zeros(0, np.uint64), repr=False)
    """The mark of each step's batch. Like `choices`, it stays empty in a run that reads no data."""
    choices: NDArray[np.uint32] = field(factory=lambda: np.zeros(0, np.uint32), repr=False)
    """The number of each step's recipe."""
    data_digest: str = NO_DATA
    metrics: Metrics = field(factory=dict, repr=False)
    """Of the training steps. They decide nothing, and no link covers them."""
    validations: Metrics = field(factory=dict, repr=False)
    """Each under the step that it followed."""

    @property
    def step(self) -> int:
        """The number of steps taken, which is also the position in the data."""
        return len(self.losses)

    @property
    def history(self) -> Arrays:
        columns = {name: Array.of(getattr(self, name)) for name in ("losses", "batches", "choices")}
        return {**columns, **stored_metrics(VALIDATIONS, self.validations)}

    @property
    def reported(self) -> Metrics:
        return {**self.metrics, **self.validations}


@final
@frozen(kw_only=True)
class Link:
    """The digests of a snapshot. They outlive its checkpoint."""

    step: int
    weights: str
    state: str
    tensors: str
    """The first digits of each tensor's digest, in the order of their names."""
    data: str
    history: str
    graph: str

    @staticmethod
    def of(snapshot: Snapshot) -> Link:
        each = [digest({name: snapshot.state[name]}) for name in sorted(snapshot.state)]
        return Link(
            step=snapshot.step,
            weights=digest(named(snapshot.state, WEIGHTS)),
            state=digest_of_json(each),
            tensors="".join(own[:_MARK_DIGITS] for own in each),
            data=snapshot.data_digest,
            history=digest(snapshot.history),
            graph=digest_of_recipes(snapshot.recipes),
        )

    def marks(self, state: Arrays) -> dict[str, str]:
        starts = range(0, len(self.tensors), _MARK_DIGITS)
        marks = (self.tensors[start : start + _MARK_DIGITS] for start in starts)
        return dict(zip(sorted(state), marks, strict=False))


def differing_tensors(left: Mapping[str, object], right: Mapping[str, object]) -> list[str]:
    """The model's own come first."""
    names = (name for name in left.keys() | right.keys() if left.get(name) != right.get(name))
    return sorted(names, key=lambda name: (not name.startswith(WEIGHTS), name))


def first_difference(left: NDArray[np.generic], right: NDArray[np.generic]) -> int | None:
    """Of the bits, over the stretch that both cover."""
    common, bits = min(len(left), len(right)), f"u{left.itemsize}"
    return next(
        map(int, np.flatnonzero(left[:common].view(bits) != right[:common].view(bits))), None
    )


def chain_digests(origin: str, links: Sequence[Link]) -> Iterator[str]:
    """Each covers its link and all before it."""
    for link in links:
        origin = digest_of_json([origin, asdict(link)])
        yield origin
