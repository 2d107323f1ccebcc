"""`fit`: train a torch model on a sequence of batches."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, final

from attrs import field, frozen

from effects.arrays import Arrays, digest
from effects.capture import Capture, Captured, CaptureError, Definitions
from effects.compute import Fetch, Place, TransferError
from effects.errors import InvalidInput
from effects.optimisers import Optimiser
from effects.program import Steps, fail, program, require
from spectralmc.training.calling import ModelError, counters
from spectralmc.training.loop import Work, advance
from spectralmc.training.step import starting_state, trained_names, training_step


@final
@frozen(eq=False)
class Trained:
    state_dict: dict[str, Any] = field(repr=False)
    """On the host, ready for the model's `load_state_dict`."""
    losses: tuple[float, ...] = field(repr=False)
    """One for each step, before its update."""
    digest: str
    """Of the parameters and buffers."""


@program
def fit(
    model: Callable[..., object],
    loss_fn: Callable[[Any, Any], object],
    batches: Sequence[Any],
    optimiser: Optimiser,
    *,
    seed: int = 0,
    definitions: Definitions | None = None,
) -> Steps[Trained, ModelError]:
    """One step for each `(inputs, targets)`, on `loss_fn(model(inputs), targets)`.

    Inputs that are a tuple or a dict of the model's several arguments are spread over them.
    `model` is not mutated.
    """
    start = yield from counters(seed)
    objective = functools.partial(_loss, loss_fn)
    kinds, kind_at = yield from _captured_kinds(model, objective, batches, definitions or {})
    interface = kinds[0].interface
    weights = _named(kinds[0].state, ("parameter/", "buffer/"))
    trained = {
        name: weights[f"parameter/{name}"].type
        for captured in kinds
        for name in trained_names(captured.graph.output_types)
    }
    state = yield from Place({**weights, **starting_state(optimiser, trained), **start})
    prepared = []
    for captured in kinds:
        constants = _named(captured.state, ("constant/",))
        placed = ((yield from Place(constants)),) if constants else ()
        graph = training_step(captured.graph.apply({}), optimiser, state.types)
        prepared.append(Work(graph, placed, captured.faults))

    @program
    def work_at(step: int) -> Steps[Work, InvalidInput | TransferError]:
        work = prepared[kind_at[step]]
        bound = yield from require(interface.bind(tuple(batches[step]), {}))
        batch = yield from Place(bound.arrays)
        return Work(work.graph, (*work.inputs, batch), work.faults)

    state, losses = yield from advance(state, range(len(batches)), work_at)
    final_weights = yield from Fetch(state, tuple(weights))
    return Trained(interface.state_dict(final_weights), tuple(losses), digest(final_weights))


@program
def _captured_kinds(
    model: Callable[..., object],
    objective: Callable[..., object],
    batches: Sequence[Any],
    definitions: Definitions,
) -> Steps[tuple[list[Captured], list[int]], CaptureError]:
    """A capture for each distinct shape of batch, before any work, and which one each step uses."""
    if not isinstance(batches, Sequence) or not batches:
        received = "none" if isinstance(batches, Sequence) else f"a {type(batches).__name__}"
        yield from fail(InvalidInput("batches", f"expected a list of batches, received {received}"))
    kinds: list[Captured] = []
    positions: dict[Hashable, int] = {}
    kind_at = []
    for step, batch in enumerate(batches):
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            yield from fail(InvalidInput(f"batch {step}", "expected a pair (inputs, targets)"))
        capture = Capture(
            model, tuple(batch), gradients=True, through=objective, definitions=definitions
        )
        if not kinds:
            kinds.append((yield from capture))
        bound = yield from require(kinds[0].interface.bind(tuple(batch), {}))
        kind_at.append(positions.setdefault(bound.signature, len(positions)))
        if len(positions) > len(kinds):
            kinds.append((yield from capture))
    return kinds, kind_at


def _named(arrays: Arrays, prefixes: tuple[str, ...]) -> Arrays:
    return {name: array for name, array in arrays.items() if name.startswith(prefixes)}


def _loss(
    loss_fn: Callable[[Any, Any], object], model: Callable[..., object], inputs: Any, targets: Any
) -> object:
    parameters = inspect.signature(getattr(model, "forward", model)).parameters
    required = [
        each
        for each in parameters.values()
        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
    ]
    if isinstance(inputs, Mapping) and len(parameters) > 1 and set(inputs) <= set(parameters):
        return loss_fn(model(**inputs), targets)
    if isinstance(inputs, tuple | list) and len(required) > 1:
        return loss_fn(model(*inputs), targets)
    return loss_fn(model(inputs), targets)
