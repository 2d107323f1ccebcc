"""`fit`: train a torch model on a list of batches or a loader."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, final

import numpy as np
from attrs import Factory, asdict, evolve, frozen
from returns.result import Failure

from effects.arrays import digest, digest_of_digests
from effects.capture import Capture, Captured, CaptureError, Definitions
from effects.data import Batch, Loader, Preview, Source
from effects.errors import InvalidInput
from effects.graph import Graph, TensorType
from effects.optimisers import Optimiser
from effects.process import MetricsCallback, Warn
from effects.program import Steps, attempt, fail, program, require
from effects.sharding.splitting import split
from effects.sharding.stages import MOST_SHARDS, is_shard_count
from spectralmc.runs.checkpoint import Identity
from spectralmc.runs.checkpointer import Checkpoints
from spectralmc.runs.driver import Job, RunError, carry_out
from spectralmc.runs.encoding import as_json
from spectralmc.runs.loop import NotFinite
from spectralmc.runs.recipe import Recipe
from spectralmc.runs.snapshot import WEIGHTS, Snapshot, named
from spectralmc.runs.step import trained_names, training_step
from spectralmc.training.calling import counters
from spectralmc.training.objective import Augmentation, Loss, Objective
from spectralmc.training.trained import Trained, continued, trained_from

WORKLOAD = "fit"


@program
def fit(
    model: Callable[..., object],
    loss_fn: Loss,
    batches: Source,
    optimiser: Optimiser,
    *,
    seed: int = 0,
    shards: int = 1,
    augment: Augmentation | None = None,
    start: Trained | None = None,
    stop_after: int | None = None,
    checkpoints: Checkpoints | None = None,
    on_metrics: MetricsCallback | None = None,
    definitions: Definitions | None = None,
) -> Steps[Trained, RunError]:
    """One step for each `(inputs, targets)`, on `loss_fn(model(inputs), targets)`.

    Inputs that are a tuple or a dict are spread over the model's arguments. `model` is not mutated.
    `augment(inputs, targets)` gives a new pair, and is captured with the step. The run goes on
    from `start`, an earlier result, and ends when `stop_after` steps have been taken in all.
    Each batch is cut into `shards`, which the workers of a job share or one takes in turn.
    `on_metrics` is given each step's `{"step": ..., "loss": ...}`, a few hundred steps at a time.
    """
    begun = yield from counters(seed)
    if not isinstance(optimiser, Optimiser):
        kind = f"{type(optimiser).__module__}.{type(optimiser).__name__}"
        yield from fail(InvalidInput("optimiser", f"expected one of spectralmc's, received {kind}"))
    if not is_shard_count(shards):
        reason = f"expected a power of two up to {MOST_SHARDS}, received {shards!r}"
        yield from fail(InvalidInput("shards", reason))
    if start is not None and checkpoints is not None:
        reason = "a run folder holds a run from its first step: resume that, or leave it out"
        yield from fail(InvalidInput("start", reason))
    previews = yield from Preview(batches)
    stop = yield from _stop(len(batches), start, stop_after)
    tracer = _Tracer(model, Objective(loss_fn, augment), definitions or {}, shards)
    if (even := tracer.cut(previews[0])[1]) < shards:
        yield from Warn(f"{shards} shards do not divide the batch, which is cut into only {even}")
    captures = []
    for batch in previews:
        captures.append((yield from tracer.captured(batch)))
    first = captures[0]
    trained = {
        name: first.state[f"parameter/{name}"].type
        for captured in captures
        for name in trained_names(captured.graph.output_types)
    }
    for objection in optimiser.objections(trained):
        yield from fail(objection)
    state = {**named(first.state, WEIGHTS), **optimiser.initial_state(trained), **begun}
    types = {name: array.type for name, array in state.items()}
    recipes = _Recipes(tracer, optimiser, trained, types, stored=checkpoints is not None)
    for batch, captured in zip(previews, captures, strict=True):
        yield from recipes.of(batch, captured)

    beginning = Snapshot(state=state, recipes=tuple(recipes.made.values()))
    if start is not None:
        earlier = yield from require(continued(state, start.state))
        losses = np.array(start.losses, np.float64)
        beginning = evolve(beginning, state=earlier, losses=losses, data_digest=start.data_digest)
    identity = Identity(
        workload=WORKLOAD,
        configuration=_configuration(batches, optimiser, seed, shards, trained),
        reads_data=True,
        state_dict=first.interface.saved_names(),
    )
    job = Job(
        identity=identity,
        start=beginning,
        stop=stop,
        shards=shards,
        data=batches,
        recipe_for=recipes.of,
    )
    outcome = yield from attempt(carry_out(job, checkpoints, on_metrics))
    if isinstance(outcome, Failure):
        error = outcome.failure()
        if isinstance(error, NotFinite):
            error = evolve(error, last_good=trained_from(error.last_good, first.interface))
        return (yield from fail(error))
    return trained_from(outcome.unwrap(), first.interface)


@program
def _stop(count: int, start: Trained | None, stop_after: int | None) -> Steps[int, InvalidInput]:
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


def _configuration(
    batches: Source, optimiser: Optimiser, seed: int, shards: int, trained: Mapping[str, TensorType]
) -> dict[str, Any]:
    """The number of steps is left out, so that a run can be given more of them."""
    described: dict[str, object] = {
        "seed": seed,
        "shards": shards,
        "optimiser": _described(optimiser),
        "trained": dict.fromkeys(trained, True),
    }
    if isinstance(batches, Loader):
        keys = "samples", "batch_size", "shuffle", "seed", "drop_last"
        described["loader"] = {key: getattr(batches, key) for key in keys}
    return as_json(described, _described)


def _described(setting: Any) -> object:
    if isinstance(setting, np.generic):
        return setting.item()
    if not hasattr(setting, "__attrs_attrs__"):
        return repr(setting)
    return {"kind": type(setting).__name__, **asdict(setting, recurse=False)}


@final
@frozen(eq=False)
class _Tracer:
    model: Callable[..., object]
    objective: Objective
    definitions: Definitions
    shards: int

    def cut(self, batch: Batch) -> tuple[list[str], int]:
        """The tensors that have a row for each sample, and the shards that divide those evenly."""
        rows = {name: len(each.data) for name, each in batch.arrays.items() if each.data.ndim}
        samples = next(iter(rows.values()), 0)
        names = [name for name, count in rows.items() if count == samples]
        return names, math.gcd(samples, self.shards) if samples else 1

    def captured(self, batch: Batch) -> Capture:
        definitions, shards = self.definitions, self.cut(batch)[1]
        if shards > 1:
            from spectralmc.training.batch_norm import by_shard  # late, because it imports torch

            definitions = {**by_shard(shards), **definitions}
        return Capture(
            self.model, batch.value, gradients=True, through=self.objective, definitions=definitions
        )


@final
@frozen(eq=False)
class _Recipes:
    tracer: _Tracer
    optimiser: Optimiser
    trained: Mapping[str, TensorType]
    state: Mapping[str, TensorType]
    stored: bool
    """Whether their keys must hold beyond this run, which takes time on a large model."""
    made: dict[Hashable, Recipe] = Factory(dict)

    @program
    def of(self, batch: Batch, captured: Captured | None = None) -> Steps[Recipe, CaptureError]:
        if batch.signature in self.made:
            return self.made[batch.signature]
        captured = captured or (yield from self.tracer.captured(batch))
        for name in trained_names(captured.graph.output_types):
            if name not in self.trained:
                reason = "only a later batch trains it: give the batches as a list"
                yield from fail(InvalidInput(f"the parameter {name}", reason))
        constants = named(captured.state, ("constant/",))
        outputs = split(captured.graph, *self.tracer.cut(batch)).apply({})
        key = _forward_digest(captured) if self.stored else str(len(self.made))
        graph = training_step(outputs, self.optimiser, self.state)
        self.made[batch.signature] = Recipe(graph, constants, captured.faults, key)
        return self.made[batch.signature]


def _forward_digest(captured: Captured) -> str:
    outputs = captured.graph.apply({})
    forward = Graph.of({n: each for n, each in outputs.items() if not n.startswith("gradient/")})
    constants = named(captured.state, ("constant/",))
    return digest_of_digests({"graph": forward.digest, "constants": digest(constants)})
