"""Building one training step: a gradient graph, then the update. Pure; nothing runs here.

A step's state holds `parameter/NAME`, `buffer/NAME`, the optimiser's tensors, `seed`, `step`, and
rings of the recent losses and faults. Reading those only now and then keeps a GPU busy. A step
that goes wrong changes nothing but its entry in the rings, and the steps after it change nothing.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping

import numpy as np

from effects.arrays import Array, Arrays
from effects.graph import DType, Graph, TensorType, Value, ops
from effects.graph.types import working_type
from effects.optimisers import Optimiser
from effects.sharding.splitting import PART

RING = 256
"""Step `n` writes its loss and its fault at position `n % RING`."""

RINGS = ("recent/losses", "recent/faults")

METRIC = "metric/"
"""Before the scalar outputs that are only reported. Each gets a ring, `recent/metric/NAME`."""

METRIC_RING = "recent/" + METRIC

TABLE = "table/"
"""Before the outputs that are computed once, and then given to each step as inputs."""

NOT_FINITE = -1
"""In the ring of faults. 0 is none, as a dry run reads it, and `n + 1` the capture's fault `n`."""


def trained_names(outputs: Iterable[str]) -> list[str]:
    """The module's own names of the parameters that have a gradient among `outputs`."""
    return [name.removeprefix("gradient/") for name in outputs if name.startswith("gradient/")]


def empty_rings(metrics: Iterable[str]) -> dict[str, Array]:
    losses, faults = RINGS
    return {
        **{METRIC_RING + name: Array.of(np.zeros(RING), DType.F64) for name in metrics},
        losses: Array.of(np.zeros(RING), DType.F64),
        faults: Array.of(np.zeros(RING), DType.I32),
    }


def without_rings(state: Arrays) -> Arrays:
    return {name: array for name, array in state.items() if not name.startswith("recent/")}


def training_step(
    outputs: Mapping[str, Value], optimiser: Optimiser, state: Mapping[str, TensorType]
) -> Graph:
    """The graph for `TrainStep`, from outputs named as `Capture(gradients=True)` names them.

    `state` leaves out the rings. Tables, and the parts of a split graph, stay outputs.
    """
    metrics = {n.removeprefix(METRIC): x for n, x in outputs.items() if n.startswith(METRIC)}
    state = {**state, **{name: ring.type for name, ring in empty_rings(metrics).items()}}
    held = {name: ops.placeholder(name, each.dtype, each.shape) for name, each in state.items()}
    changed = {name: value for name, value in outputs.items() if name in state}
    gradients = {name: outputs[f"gradient/{name}"] for name in trained_names(outputs)}
    step, loss = held["step"], ops.reshape(outputs["result/0"], ())
    current = held | changed
    parameters, moments = optimiser.update(
        {name: current[f"parameter/{name}"] for name in gradients},
        gradients,
        {name: value for name, value in held.items() if name.startswith("optimiser/")},
        step,
    )
    changed |= {f"parameter/{name}": value for name, value in parameters.items()} | moments
    changed["step"] = step + 1

    # The gradients count too: a finite loss can have one that would ruin the weights.
    finite = _all_finite([loss, *gradients.values()])
    fault = ops.select(finite, 0, ops.constant(NOT_FINITE, DType.I32))
    if "fault" in outputs:
        fault = ops.select(outputs["fault"] < 0, fault, outputs["fault"] + 1)
    position = ops.remainder(step, RING).astype(DType.I32)
    running = ops.equal(ops.take(held[RINGS[1]], position), 0)
    accepted = running & ops.equal(fault, 0)
    after = {name: ops.select(accepted, value, held[name]) for name, value in changed.items()}
    here = running & ops.equal(ops.iota(RING), position)
    entries = dict(zip(RINGS, (loss, fault), strict=True))
    entries |= {METRIC_RING + name: value for name, value in metrics.items()}
    for ring, entry in entries.items():
        after[ring] = ops.select(here, entry.astype(held[ring].dtype), held[ring])
    return Graph.of(after | {n: x for n, x in outputs.items() if n.startswith((PART, TABLE))})


def _all_finite(tensors: Iterable[Value]) -> Value:
    """Zero times a number is zero, and NaN if it is not finite."""
    widened = (x.astype(working_type(x.dtype)) for x in tensors)
    return functools.reduce(operator.and_, (ops.equal(ops.reduce_sum(x * 0), 0) for x in widened))
