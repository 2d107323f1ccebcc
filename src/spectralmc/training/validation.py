"""`Validation`, and turning one into the graphs and the rules that a run keeps."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, TypeAlias, final

import numpy as np
from attrs import evolve, field, frozen
from attrs.validators import deep_mapping, ge, gt, in_, instance_of, is_callable, lt, optional
from returns.result import Failure

from effects.arrays import Array, Arrays
from effects.capture import Capture, Captured, CaptureError
from effects.data import NO_DATA, Batch, Load, Loader, LoadError, Source, chained
from effects.errors import InvalidInput
from effects.graph import DType, Graph, Value, ops
from effects.graph.contract import Contract
from effects.process import Warn
from effects.program import Steps, attempt, fail, program
from spectralmc.runs.encoding import digest_of_json
from spectralmc.runs.recipe import VALIDATES, Recipe
from spectralmc.runs.snapshot import batch_mark, named
from spectralmc.runs.validation_rules import BEST, CHOICES, MARKS, SUMS, Rules
from spectralmc.runs.validator import DRAW
from spectralmc.training.entries import (
    LOSS,
    VALIDATED,
    entries_in,
    further_scalars,
    not_single,
    returned_by,
)
from spectralmc.training.objective import Augmentation, Loss, applied, augmented
from spectralmc.training.recipes import Tracer, samples_in, with_check

_count: list[Any] = [instance_of(int), gt(0)]

_Sums: TypeAlias = dict[str, tuple[Value, Value]]
"""For each metric of a batch: its value times its weight, and its weight."""

_BAD_WEIGHT = InvalidInput("weight", "it is negative or not finite")


@final
@frozen(eq=False)
class Validation:
    """Held-out batches, on which `fit` measures the model in evaluation mode."""

    batches: Source = field(repr=False)
    every: int | None = field(default=None, validator=optional(_count))
    """In steps. By default an epoch of the training batches, of which a list is one."""
    metrics: Mapping[str, Callable[[Any, Any], object]] = field(
        factory=dict,
        kw_only=True,
        validator=deep_mapping(instance_of(str), is_callable(), instance_of(Mapping)),  # type: ignore[type-abstract]
    )
    """Torch functions of `outputs, targets`. Each gives a batch's mean, or elements to average."""
    monitor: str = field(default="loss", kw_only=True, validator=instance_of(str))
    """The metric that decides which weights are the best, and when to stop."""
    mode: Literal["min", "max"] = field(default="min", kw_only=True, validator=in_(("min", "max")))
    patience: int | None = field(default=None, kw_only=True, validator=optional(_count))
    """Stop after this many validations in a row that improve by no more than `min_delta`."""
    min_delta: float = field(default=0.0, kw_only=True, validator=[ge(0), lt(math.inf)])
    weight: Callable[[Any, Any], object] | None = field(
        default=None, kw_only=True, validator=optional(is_callable())
    )
    """From `inputs, targets` to what a batch's means are over, if that is not its samples."""
    augment: Augmentation | None = field(
        default=None, kw_only=True, validator=optional(is_callable())
    )
    """In place of `fit`'s, which is for training alone."""


@final
@frozen(eq=False)
class ValidationPlan:
    rules: Rules
    recipes: tuple[Recipe, ...]
    state: Arrays


@program
def planned(
    validation: Validation, tracer: Tracer, weights: Arrays, training: Source
) -> Steps[ValidationPlan, CaptureError | LoadError]:
    """Every batch is read and captured now, so that the run has all its graphs from step 0."""
    kinds: dict[Hashable, int] = {}
    captures: list[tuple[Captured, int | None]] = []
    marks, choices, data_digest = list[int](), list[int](), NO_DATA
    through = functools.partial(_evaluated, validation, tracer.objective.loss_fn)
    while not marks or len(marks) < len(validation.batches):
        batch = yield from _loaded(validation.batches, len(marks))
        if batch.signature not in kinds:
            kinds[batch.signature] = len(kinds)
            captured = yield from Capture(
                tracer.model,
                batch.value,
                through=through,
                definitions=tracer.definitions,
                repeated=True,
            )
            captures.append((captured, samples_in(batch)))
        marks.append(batch_mark(batch.digest))
        choices.append(kinds[batch.signature])
        data_digest = chained(data_digest, batch.digest)

    left_out = {name for each, _ in captures for name in not_single(returned_by(each)[0], each)}
    measured: list[tuple[Captured, _Sums, Value]] = []
    for captured, samples in captures:
        measured.append((captured, *(yield from _sums(captured, samples, left_out))))
    names = tuple(sorted({name for _, sums, _ in measured for name in sums}))
    monitors = [
        name for name in (VALIDATED + validation.monitor, validation.monitor) if name in names
    ]
    if not monitors:
        reason = f"expected one of {', '.join(names)}, received {validation.monitor!r}"
        yield from fail(InvalidInput("monitor", reason))
    epoch = training.steps_per_epoch if isinstance(training, Loader) else len(training)
    every = validation.every or epoch
    if every > len(training):
        yield from Warn(f"validation is every {every} steps, and the run has only {len(training)}")
    recipes = tuple(_recipe(*each, names, tracer.contract) for each in measured)
    rules = Rules(
        every=every,
        names=names,
        monitor=monitors[0],
        mode=validation.mode,
        patience=validation.patience,
        min_delta=float(validation.min_delta),
        data=data_digest,
        graph=digest_of_json([recipe.key for recipe in recipes]),
    )
    state = {BEST + name: array for name, array in weights.items()}
    state[MARKS] = Array.of(np.array(marks, np.uint64))
    state[CHOICES] = Array.of(np.array(choices, np.uint32))
    return ValidationPlan(rules, recipes, state)


@program
def _loaded(batches: Source, number: int) -> Steps[Batch, LoadError]:
    outcome = yield from attempt(Load(batches, number))
    if not isinstance(outcome, Failure):
        return outcome.unwrap()
    error = outcome.failure()
    if isinstance(error, InvalidInput):
        return (yield from fail(evolve(error, subject=f"validation {error.subject}")))
    return (yield from fail(evolve(error, reason=f"in the validation data, {error.reason}")))


def _evaluated(
    validation: Validation, loss_fn: Loss, model: Callable[..., object], inputs: Any, targets: Any
) -> tuple[object, object, object]:
    from spectralmc.training.evaluation_mode import evaluating  # late, because it imports torch

    with evaluating(model):
        inputs, targets = augmented(validation.augment, inputs, targets)
        weight = () if validation.weight is None else [validation.weight(inputs, targets)]
        outputs = applied(model, inputs)
        loss = loss_fn(outputs, targets)
        metrics = {name: metric(outputs, targets) for name, metric in validation.metrics.items()}
    return loss, metrics, weight


@program
def _sums(
    captured: Captured, samples: int | None, left_out: set[str]
) -> Steps[tuple[_Sums, Value], InvalidInput]:
    """Also gives the batch's output `fault`."""
    outputs = captured.graph.apply({"step": ops.placeholder(DRAW, DType.U64)})
    loss, metrics, weights = returned_by(captured)
    weight = ops.constant(1 if samples is None else samples, DType.F64)
    for given in weights:
        found = [entry.value(outputs) for _, entry in entries_in(given)]
        if [each.type.count for each in found] != [1]:
            yield from fail(InvalidInput("weight", "it must return one real number"))
        weight = ops.reshape(found[0], ())
    if not any(entry.source == LOSS for _, entry in entries_in(loss)):
        yield from fail(InvalidInput("the loss", "it gives no tensor in evaluation mode"))

    values = {"loss": outputs[LOSS].astype(DType.F64)}
    for name, returned in metrics.items():
        entries = dict(entries_in(returned, name))
        if not entries or not all(entry.is_real for entry in entries.values()):
            yield from fail(InvalidInput(f"the metric {name}", "it must return real numbers"))
        if taken := entries.keys() & values.keys():
            yield from fail(InvalidInput(f"the metric {min(taken)}", "that name is taken"))
        values |= {own: entry.value(outputs) for own, entry in entries.items()}
    means = {"loss", *(name for name, value in values.items() if not value.shape)}
    further = further_scalars(loss, outputs, left_out, values.keys())
    sums: _Sums = {}
    for name, value in (values | further).items():
        if (name in means and value.type.count == 1) or name in further:
            # The mean over nothing is NaN, and counts for nothing.
            own = ops.select(ops.equal(weight, 0), 0, ops.reshape(value, ()) * weight), weight
        else:
            own = ops.reduce_sum(value), ops.constant(value.type.count, DType.F64)
        sums[VALIDATED + name] = own
    holds = ops.is_finite(weight) & (weight >= 0)
    return sums, with_check(outputs.get("fault"), holds, len(captured.faults))


def _recipe(
    captured: Captured, sums: _Sums, fault: Value, names: tuple[str, ...], contract: Contract
) -> Recipe:
    nothing = (ops.constant(0, DType.F64),) * 2
    columns = [ops.stack(sums.get(name, nothing), 0) for name in names]
    graph = Graph.of({SUMS: ops.stack(columns, 1), "fault": fault + 1}).under(contract)
    recipe = Recipe(
        graph, named(captured.state, ("constant/",)), (*captured.faults, _BAD_WEIGHT), ""
    )
    return evolve(recipe, key=VALIDATES + recipe.digest)
