"""Building one training step: a gradient graph, then the update. Pure; nothing runs here.

A step's state holds `parameter/NAME`, `buffer/NAME`, the optimiser's tensors, `seed`, `step`, and
rings of the recent losses and faults. Reading those only now and then keeps a GPU busy.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from effects.arrays import Array
from effects.graph import DType, Graph, TensorType, Value, ops
from effects.optimisers import Optimiser

RING = 256
"""Step `n` writes its loss and its fault at position `n % RING`."""

RINGS = ("recent/losses", "recent/faults")


def trained_names(outputs: Iterable[str]) -> list[str]:
    """The module's own names of the parameters that have a gradient among `outputs`."""
    return [name.removeprefix("gradient/") for name in outputs if name.startswith("gradient/")]


def starting_state(optimiser: Optimiser, trained: Mapping[str, TensorType]) -> dict[str, Array]:
    """What the state holds beside the model's tensors, `seed` and `step`."""
    losses, faults = RINGS
    return optimiser.initial_state(trained) | {
        losses: Array.of(np.zeros(RING), DType.F64),
        faults: Array.of(np.full(RING, -1), DType.I32),
    }


def training_step(
    outputs: Mapping[str, Value], optimiser: Optimiser, state: Mapping[str, TensorType]
) -> Graph:
    """The graph for `TrainStep`, from outputs named as `Capture(gradients=True)` names them."""
    held = {name: ops.placeholder(name, each.dtype, each.shape) for name, each in state.items()}
    changed = {name: value for name, value in outputs.items() if name in state}
    names = trained_names(outputs)
    step = held["step"]
    current = held | changed
    parameters, moments = optimiser.update(
        {name: current[f"parameter/{name}"] for name in names},
        {name: outputs[f"gradient/{name}"] for name in names},
        {name: value for name, value in held.items() if name.startswith("optimiser/")},
        step,
    )
    changed |= {f"parameter/{name}": value for name, value in parameters.items()} | moments
    here = ops.equal(ops.iota(RING), ops.remainder(step, RING).astype(DType.I32))
    entries = outputs["result/0"], outputs.get("fault", ops.constant(-1, DType.I32))
    for ring, entry in zip(RINGS, entries, strict=True):
        changed[ring] = ops.select(here, entry.astype(held[ring].dtype), held[ring])
    return Graph.of(changed | {"step": step + 1})
