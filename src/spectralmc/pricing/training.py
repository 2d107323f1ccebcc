"""Training a pricer. One graph is a whole step: draw, simulate, transform, learn."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from attrs import asdict

from effects.capture import Capture, CaptureError
from effects.compute import Fetch, Infer, Initialise, Place
from effects.errors import InvalidInput
from effects.graph import DType, Graph, TensorType, Value, ops
from effects.optimisers import Adam, Cosine
from effects.program import Steps, fail, program, pure, require
from spectralmc.pricing.batches import Stream, batch, fixed_tables, run_key
from spectralmc.pricing.initial import initial_weights
from spectralmc.pricing.pricer import Pricer, blank_network, weight_types
from spectralmc.pricing.run_file import parse_settings
from spectralmc.pricing.settings import Settings, TrainingSettings
from spectralmc.training.calling import ModelError, counters
from spectralmc.training.loop import StepError, Work, advance
from spectralmc.training.step import starting_state, training_step


@program
def train(
    settings: Settings, *, stop_after: int | None = None
) -> Steps[Pricer, ModelError | StepError]:
    """Train on fresh paths. `stop_after` ends the run early, and leaves its schedule as it is."""
    settings = yield from require(parse_settings(asdict(settings), "settings"))
    if stop_after is not None and stop_after < 0:
        yield from fail(InvalidInput("stop_after", f"{stop_after} is negative"))
    steps = range(settings.training.steps)[:stop_after]
    network = yield from require(blank_network(settings))
    types, optimiser = weight_types(network), _optimiser(settings.training)

    start = yield from counters(settings.seed)
    initial = yield from Initialise(initial_weights(types, run_key(Stream.WEIGHTS)), start)
    weights = {f"parameter/{name}": initial[name] for name in types}
    state = yield from Place({**weights, **starting_state(optimiser, types), **start})
    tables = yield from Infer(Graph.of(fixed_tables(settings)))
    outputs = yield from _loss_and_gradients(settings, network, tables.types)
    work = Work(training_step(outputs, optimiser, state.types), (tables,))

    state, losses = yield from advance(state, steps, lambda _: pure(work))
    final = yield from Fetch(state, tuple(weights))
    named = {name: final[f"parameter/{name}"] for name in types}
    return Pricer(settings, named, np.array(losses, np.float32))


def _optimiser(training: TrainingSettings) -> Adam:
    schedule = Cosine(training.steps, int(training.warmup * training.steps))
    # The gradients are so small that the usual epsilon would hold the steps back.
    return Adam(training.learning_rate, (0.9, 0.99), 1e-12, schedule=schedule)


@program
def _loss_and_gradients(
    settings: Settings, network: Callable[..., object], tables: Mapping[str, TensorType]
) -> Steps[dict[str, Value], CaptureError]:
    from spectralmc.pricing.network import spectral_loss  # late, because it imports torch

    held = {name: ops.placeholder(name, each.dtype, each.shape) for name, each in tables.items()}
    arguments = batch(settings, held, ops.placeholder("step", DType.U64))
    types = tuple(argument.type for argument in arguments)
    captured = yield from Capture(network, types, gradients=True, through=spectral_loss)
    return captured.graph.apply({f"argument/{n}": value for n, value in enumerate(arguments)})
