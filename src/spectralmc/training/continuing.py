"""Going on from an earlier result of `fit`, and making sure that it belongs to this run."""

from __future__ import annotations

import numpy as np
from attrs import evolve
from returns.result import Failure

from effects.arrays import Arrays
from effects.data import Source
from effects.errors import InvalidInput
from effects.process import Warn
from effects.program import Steps, attempt, fail, program
from spectralmc.runs.resuming import first_other_batch
from spectralmc.runs.snapshot import Snapshot, named
from spectralmc.runs.validation_rules import FOR_VALIDATION, Rules, Standing
from spectralmc.training.trained import Trained


@program
def last_step(
    count: int, start: Trained | None, stop_after: int | None
) -> Steps[int, InvalidInput]:
    """How many steps the run is to have taken at its end, given `count` batches."""
    if start is not None and not isinstance(start, Trained):
        reason = f"expected a result of fit, received a {type(start).__name__}"
        yield from fail(InvalidInput("start", reason))
    taken = start.steps if start else 0
    if taken > count:
        reason = f"it has taken {taken} steps: give the whole run's batches, not only {count}"
        yield from fail(InvalidInput("start", reason))
    if stop_after is not None and (not isinstance(stop_after, int) or stop_after < taken):
        reason = f"expected a number of steps from {taken} up, received {stop_after!r}"
        yield from fail(InvalidInput("stop_after", reason))
    return count if stop_after is None else min(count, stop_after)


@program
def continued(
    fresh: Snapshot, start: Trained, rules: Rules | None, batches: Source, stop: int
) -> Steps[Snapshot, InvalidInput]:
    """`fresh` is a run that has not begun."""
    if start.contract != (contract := fresh.recipes[0].graph.contract):
        reason = f"its contract was {start.contract}, and this run's is {contract}"
        yield from fail(InvalidInput("start", reason))
    yield from _require_same_tensors(fresh.state, start.state)
    reached = evolve(
        start._reached,
        state={**fresh.state, **start.state},
        recipes=fresh.recipes,
        losses=np.array(start.losses, np.float64),
        validations={},
    )
    if rules and start._rules and rules.measures_like(start._rules):
        state = {**reached.state, **named(start._reached.state, FOR_VALIDATION)}
        reached = evolve(reached, state=state, validations=start._reached.validations)
    elif rules and start._reached.validations:
        yield from Warn(
            "start was validated on other batches, by other metrics or for another monitor: "
            "the validations and the best weights begin anew"
        )
    finished = stop == start.steps or bool(rules and Standing(rules, reached.validations).stopped)
    yield from _check_skipped(reached, batches, finished)
    return reached


@program
def _require_same_tensors(fresh: Arrays, earlier: Arrays) -> Steps[None, InvalidInput]:
    for name in sorted(fresh.keys() | earlier.keys()):
        now, then = (state[name].type if name in state else "none" for state in (fresh, earlier))
        if now != then and not name.startswith(FOR_VALIDATION):
            reason = f"it holds {then} as {name}, and this model and optimiser need {now}"
            yield from fail(InvalidInput("start", reason))
    if earlier["seed"].data != fresh["seed"].data:
        reason = f"its seed was {earlier['seed'].data}, and this run's is {fresh['seed'].data}"
        yield from fail(InvalidInput("start", reason))


@program
def _check_skipped(reached: Snapshot, batches: Source, finished: bool) -> Steps[None, InvalidInput]:
    found = yield from attempt(first_other_batch(reached, batches, thorough=finished))
    if isinstance(found, Failure):
        sign = str(found.failure())
    elif found.unwrap() is None:
        return
    else:
        sign = f"the batch of step {found.unwrap()} differs"
    skipped = f"the first {reached.step} batches are skipped, and are not those it took ({sign})"
    remedy = "to train on all of them, load its state_dict into the model and leave start out"
    if finished:
        yield from fail(InvalidInput("start", f"{skipped}, so nothing is left to train: {remedy}"))
    yield from Warn(f"start: {skipped}: {remedy}")
