"""Training a pricer. One graph is a whole step: draw, simulate, transform, learn."""

from __future__ import annotations

import functools
from collections.abc import Callable

from attrs import asdict, evolve
from returns.result import Failure

from effects.capture import Capture, CaptureError
from effects.compute import Initialise
from effects.contracts.choice import under
from effects.contracts.ieee_1 import IEEE_1
from effects.errors import InvalidInput
from effects.graph import DType, Value, ops
from effects.optimisers import Adam, Cosine
from effects.process import MetricsCallback
from effects.program import Steps, attempt, fail, program, require
from effects.sharding.splitting import split
from spectralmc.pricing.network.inference import input_name
from spectralmc.pricing.network.initial_weights import initial_weights
from spectralmc.pricing.network.pricer import (
    WORKLOAD,
    Pricer,
    as_inputs,
    blank_network,
    pricer_at,
    types_of,
)
from spectralmc.pricing.paths.keys import Stream, run_key
from spectralmc.pricing.settings.fields import recorded
from spectralmc.pricing.settings.run import Settings, TrainingSettings
from spectralmc.pricing.settings.run_file import parse_settings
from spectralmc.pricing.training.targets import batch, fixed_tables
from spectralmc.runs.checkpoint import Identity
from spectralmc.runs.checkpointer import Checkpoints
from spectralmc.runs.driver import Job, carry_out
from spectralmc.runs.encoding import as_json
from spectralmc.runs.loop import NotFinite
from spectralmc.runs.recipe import Recipe
from spectralmc.runs.snapshot import Snapshot
from spectralmc.runs.step import training_step
from spectralmc.training.calling import ModelError, counters

_BY_CONTRACT = ("argument/0", "argument/1", "argument/3", "argument/4")
"""Of `spectral_loss`: all but the frequencies."""


@program
def train(
    settings: Settings,
    *,
    stop_after: int | None = None,
    checkpoints: Checkpoints | None = None,
    on_metrics: MetricsCallback | None = None,
) -> Steps[Pricer, ModelError]:
    """Train on fresh paths. `stop_after` ends the run early, and leaves its schedule as it is."""
    settings = yield from require(parse_settings(asdict(settings), "settings"))
    if stop_after is not None and stop_after < 0:
        yield from fail(InvalidInput("stop_after", f"{stop_after} is negative"))
    network = yield from require(blank_network(settings))
    types, optimiser = types_of(settings), _optimiser(settings.training)

    begun = yield from counters(settings.seed)
    initial = yield from Initialise(initial_weights(types, run_key(Stream.WEIGHTS)), begun)
    learnt = {name: types[name] for name, _ in network.named_parameters()}
    state = {**as_inputs(initial), **optimiser.initial_state(learnt), **begun}
    outputs = yield from _loss_and_gradients(settings, network)
    graph = training_step(outputs, optimiser, {name: each.type for name, each in state.items()})
    job = Job(
        identity=Identity(
            workload=WORKLOAD,
            configuration=as_json(recorded(settings)),
            reads_data=False,
            state_dict={name: (input_name(name), False) for name in types},
        ),
        # The settings say all that the graph is made from.
        start=Snapshot(state=state, recipes=(Recipe(graph, {}, (), key=WORKLOAD),)),
        stop=len(range(settings.training.steps)[:stop_after]),
        shards=settings.training.shards,
    )
    outcome = yield from attempt(carry_out(job, checkpoints, on_metrics))
    if isinstance(outcome, Failure):
        error = outcome.failure()
        if isinstance(error, NotFinite):
            error = evolve(error, last_good=pricer_at(settings, error.last_good))
        return (yield from fail(error))
    return pricer_at(settings, outcome.unwrap())


def _optimiser(training: TrainingSettings) -> Adam:
    schedule = Cosine(training.steps, int(training.warmup * training.steps))
    # The gradients are so small that the usual epsilon would hold the steps back.
    return Adam(training.learning_rate, (0.9, 0.99), 1e-12, schedule=schedule)


@program
def _loss_and_gradients(
    settings: Settings, network: Callable[..., object]
) -> Steps[dict[str, Value], CaptureError]:
    from spectralmc.pricing.network.mixture import spectral_loss  # late, because it imports torch

    tables = fixed_tables(settings)
    held = {name: ops.placeholder(name, each.dtype, each.shape) for name, each in tables.items()}
    arguments = batch(settings, held, ops.placeholder("step", DType.U64))
    types = tuple(argument.type for argument in arguments)
    loss = functools.partial(spectral_loss, for_deltas=settings.training.loss == "delta")
    # The pricer keeps this contract, whichever is in force.
    captured = yield from under(IEEE_1, Capture(network, types, gradients=True, through=loss))
    graph = split(captured.graph, _BY_CONTRACT, settings.training.shards)
    return graph.apply({f"argument/{n}": value for n, value in enumerate(arguments)}) | tables
