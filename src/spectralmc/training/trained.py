"""The result of `fit`, which is also all that is needed to go on from it."""

from __future__ import annotations

from typing import Any, final

from attrs import field, frozen
from returns.result import Failure, Success

from effects.arrays import Arrays, digest
from effects.capture import Interface
from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.runs.snapshot import WEIGHTS, Snapshot, named


@final
@frozen(eq=False, kw_only=True)
class Trained:
    state_dict: dict[str, Any] = field(repr=False)
    """On the host, ready for the model's `load_state_dict`."""
    losses: tuple[float, ...] = field(repr=False)
    """One for each step from the very first, before its update."""
    digest: str
    """Of the parameters and buffers."""
    data_digest: str
    """Of the batches of those steps, in order."""
    state: Arrays = field(repr=False)
    """The parameters and buffers, the optimiser's tensors, `seed` and `step`."""

    @property
    def steps(self) -> int:
        return len(self.losses)


def trained_from(snapshot: Snapshot, interface: Interface) -> Trained:
    weights = named(snapshot.state, WEIGHTS)
    return Trained(
        state_dict=interface.state_dict(weights),
        losses=tuple(snapshot.losses.tolist()),
        digest=digest(weights),
        data_digest=snapshot.data_digest,
        state=snapshot.state,
    )


def continued(fresh: Arrays, earlier: Arrays) -> Outcome[Arrays, InvalidInput]:
    """The state of a run that has not begun, with an earlier run's tensors in their places."""
    for name in sorted(fresh.keys() | earlier.keys()):
        now, then = (state[name].type if name in state else "none" for state in (fresh, earlier))
        if now != then:
            reason = f"it holds {then} as {name}, and this model and optimiser need {now}"
            return Failure(InvalidInput("start", reason))
    if earlier["seed"].data != fresh["seed"].data:
        reason = f"its seed was {earlier['seed'].data}, and this run's is {fresh['seed'].data}"
        return Failure(InvalidInput("start", reason))
    return Success({**fresh, **earlier})
