"""Named numbers that some steps have beside their loss, and the forms in which they are kept."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from effects.arrays import Array, Arrays
from effects.graph import DType, TensorType
from spectralmc.runs.encoding import Unreadable

Metrics: TypeAlias = Mapping[str, Mapping[int, float]]
"""By name, and then by rising step."""


def metrics_at(step: int, metrics: Metrics) -> dict[str, float]:
    return {name: metrics[name][step] for name in sorted(metrics) if step in metrics[name]}


def rows(first_step: int, losses: Sequence[float], metrics: Metrics) -> Iterator[dict[str, Any]]:
    for step, loss in enumerate(losses, first_step):
        yield {"step": step, "loss": loss, **metrics_at(step, metrics)}


def metrics_lines(first_step: int, losses: Sequence[float], metrics: Metrics) -> bytes:
    if metrics:
        lines = [json.dumps(row) + "\n" for row in rows(first_step, losses, metrics)]
    else:  # the same text, several times sooner
        steps = enumerate(losses, first_step)
        lines = [f'{{"step": {step}, "loss": {loss!r}}}\n' for step, loss in steps]
    return "".join(lines).encode()


def copied(metrics: Metrics) -> dict[str, dict[int, float]]:
    return {name: dict(values) for name, values in metrics.items()}


def first_differing(left: Metrics, right: Metrics) -> tuple[int, str] | None:
    """The first step, and the metric there, of which both have a value and the bits differ."""
    differing = (
        (step, name)
        for name in left.keys() & right.keys()
        for step in left[name].keys() & right[name].keys()
        if left[name][step].hex() != right[name][step].hex()
    )
    return min(differing, default=None)


def stored_metrics(prefix: str, metrics: Metrics) -> Arrays:
    arrays = {}
    for name, values in metrics.items():
        arrays[f"{prefix}steps/{name}"] = Array.of(np.fromiter(values, np.uint64))
        arrays[f"{prefix}values/{name}"] = Array.of(np.fromiter(values.values(), np.float64))
    return arrays


def restored_metrics(prefix: str, arrays: Arrays, taken: int) -> Metrics:
    metrics = {}
    for key, steps in arrays.items():
        if (name := key.removeprefix(f"{prefix}steps/")) != key:
            values, shape = arrays.get(f"{prefix}values/{name}"), (steps.data.size,)
            if (
                values is None
                or steps.type != TensorType(DType.U64, shape)
                or values.type != TensorType(DType.F64, shape)
                or np.any(steps.data >= taken)
                or np.any(steps.data[1:] <= steps.data[:-1])
            ):
                raise Unreadable(f"{name} does not have one number for each of some steps taken")
            metrics[name] = dict(zip(steps.data.tolist(), values.data.tolist(), strict=True))
    return metrics
