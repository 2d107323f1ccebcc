"""`fit`: train a torch model on a list of batches or a loader."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias, final

from returns.result import Failure

from effects.capture import Capture, Captured, CaptureError, Definitions
from effects.compute import ComputeError, Fetch, Place, TransferError
from effects.data import NO_DATA, Batch, Load, LoadError, Preview, Source, chained
from effects.errors import InvalidInput
from effects.graph import TensorType
from effects.optimisers import Optimiser
from effects.program import Steps, attempt, fail, program, require
from spectralmc.training.calling import counters
from spectralmc.training.loop import NotFinite, Work, advance
from spectralmc.training.objective import Augmentation, Loss, Objective
from spectralmc.training.step import RING, starting_state, trained_names, training_step
from spectralmc.training.trained import WEIGHTS, Trained, continued, named, trained_from

FitError: TypeAlias = CaptureError | LoadError | TransferError | ComputeError | NotFinite[Trained]


@program
def fit(
    model: Callable[..., object],
    loss_fn: Loss,
    batches: Source,
    optimiser: Optimiser,
    *,
    seed: int = 0,
    augment: Augmentation | None = None,
    start: Trained | None = None,
    stop_after: int | None = None,
    definitions: Definitions | None = None,
) -> Steps[Trained, FitError]:
    """One step for each `(inputs, targets)`, on `loss_fn(model(inputs), targets)`.

    Inputs that are a tuple or a dict are spread over the model's arguments. `model` is not mutated.
    `augment(inputs, targets)` gives a new pair, and is captured with the step. The run goes on
    from `start`, an earlier result, and ends when `stop_after` steps have been taken in all.
    """
    begun = yield from counters(seed)
    if not isinstance(optimiser, Optimiser):
        kind = f"{type(optimiser).__module__}.{type(optimiser).__name__}"
        yield from fail(InvalidInput("optimiser", f"expected one of spectralmc's, received {kind}"))
    previews = yield from Preview(batches)
    steps = yield from _steps(len(batches), start, stop_after)
    through = Objective(loss_fn, augment)
    capture = functools.partial(
        Capture, model, gradients=True, through=through, definitions=definitions or {}
    )
    captures = {}
    for batch in previews:
        captures[batch.signature] = yield from capture(batch.value)
    first = captures[previews[0].signature]
    trained = {
        name: first.state[f"parameter/{name}"].type
        for captured in captures.values()
        for name in trained_names(captured.graph.output_types)
    }
    for objection in optimiser.objections(trained):
        yield from fail(objection)
    initial = {**named(first.state, WEIGHTS), **starting_state(optimiser, trained), **begun}
    state = yield from Place(
        (yield from require(continued(initial, start.state))) if start else initial
    )

    feeder = _Feeder(batches, capture, optimiser, trained, state.types, start)
    for signature, captured in captures.items():
        yield from feeder.prepare(signature, captured)
    earlier = start.losses if start else ()
    outcome = yield from attempt(advance(state, steps, feeder.work_at))
    if isinstance(outcome, Failure):
        error = outcome.failure()
        if not isinstance(error, NotFinite):
            return (yield from fail(error))
        reached, data_digest = error.last_good, feeder.data_digest(error.step)
        kept = trained_from(
            reached.state, [*earlier, *reached.losses], data_digest, first.interface
        )
        return (yield from fail(NotFinite(error.step, error.loss, kept)))
    state, losses = outcome.unwrap()
    last = yield from Fetch(state)
    return trained_from(last, [*earlier, *losses], feeder.data_digest(steps.stop), first.interface)


@program
def _steps(count: int, start: Trained | None, stop_after: int | None) -> Steps[range, InvalidInput]:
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
    return range(taken, count if stop_after is None else min(count, stop_after))


@final
class _Feeder:
    """Gives each step its graph and its batch on the device, and digests the batches as they go."""

    def __init__(
        self,
        batches: Source,
        capture: Callable[[tuple[object, ...]], Capture],
        optimiser: Optimiser,
        trained: Mapping[str, TensorType],
        state: Mapping[str, TensorType],
        start: Trained | None,
    ) -> None:
        self._batches = batches
        self._capture = capture
        self._optimiser = optimiser
        self._trained = trained
        self._state = state
        self._prepared: dict[Hashable, Work] = {}
        before = (start.steps, start.data_digest) if start else (0, NO_DATA)
        self._digests = deque([before], maxlen=RING + 1)

    def data_digest(self, steps: int) -> str:
        """Of the first `steps` batches, which must end within the last ring."""
        return dict(self._digests)[steps]

    @program
    def prepare(
        self, signature: Hashable, captured: Captured
    ) -> Steps[Work, InvalidInput | TransferError]:
        for name in trained_names(captured.graph.output_types):
            if name not in self._trained:
                reason = "only a later batch trains it: give the batches as a list"
                yield from fail(InvalidInput(f"the parameter {name}", reason))
        constants = named(captured.state, ("constant/",))
        placed = ((yield from Place(constants)),) if constants else ()
        graph = training_step(captured.graph.apply({}), self._optimiser, self._state)
        self._prepared[signature] = Work(graph, placed, captured.faults)
        return self._prepared[signature]

    @program
    def work_at(self, step: int) -> Steps[Work, CaptureError | LoadError | TransferError]:
        batch: Batch = yield from Load(self._batches, step)
        work = self._prepared.get(batch.signature)
        if work is None:
            work = yield from self.prepare(batch.signature, (yield from self._capture(batch.value)))
        self._digests.append((step + 1, chained(self._digests[-1][1], batch.digest)))
        placed = yield from Place(batch.arrays)
        return Work(work.graph, (*work.inputs, placed), work.faults)
