"""The law of the return that a trained network gives, as graph values, and graphs for it.

The network and what is read from its law are separate graphs, so that all figures share one
compiled network.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias, final

from attrs import astuple, fields_dict, frozen
from returns.result import Failure, Success

from effects.arrays import Array, Arrays
from effects.derivatives import derivatives
from effects.errors import InvalidInput
from effects.graph import DType, Graph, GraphError, Value, ops
from effects.program import Outcome
from spectralmc.pricing.inputs.market import point_of
from spectralmc.pricing.network.inference import mixture
from spectralmc.pricing.settings import box
from spectralmc.pricing.settings.run import Settings, model_of

Row: TypeAlias = Mapping[str, Value]
"""The columns of a batch of contracts, each [rows, 1]."""


@final
@frozen
class Law:
    """log(S / F) as a mixture of Gaussians. Each value is [components, rows, 1]."""

    weights: Value
    means: Value
    deviations: Value

    def expected(self, by_component: Value) -> Value:
        return ops.reduce_sum(self.weights * by_component, 0)

    def parts(self) -> list[Value]:
        return list(astuple(self, recurse=False))


@final
@frozen(eq=False)
class Network:
    """A network for batches of one size."""

    settings: Settings
    row: Row
    law: Law
    """For formulas to read: the placeholders that either of the two graphs fills."""
    _computed: Law

    def law_graph(self) -> Graph:
        return Graph.of(_named("law", self._computed.parts()))

    def slope_graphs(self, figure: Value) -> Outcome[tuple[Graph, Graph], InvalidInput]:
        """One for the law, and one for `figure` as `value` and its derivative as `slope`."""
        moving = {
            self.row[name]: ops.placeholder(f"direction/{name}", DType.F64)
            for name in self._inputs()
        }
        try:
            slopes = derivatives(self._computed.parts(), moving)
        except GraphError as error:
            subject = f"the model {model_of(self.settings).name}"
            return Failure(InvalidInput(subject, f"it cannot be differentiated: {error}"))
        held = _placeholders("slope", self.law).parts()
        (slope,) = derivatives([figure], moving | dict(zip(self.law.parts(), held, strict=True)))
        of_law = Graph.of(_named("law", self._computed.parts()) | _named("slope", slopes))
        return Success((of_law, Graph.of({"value": figure, "slope": slope})))

    def direction(self, column: str) -> Arrays:
        """The inputs that make a slope the partial derivative by one column."""
        return {f"direction/{name}": Array.of(float(name == column)) for name in self._inputs()}

    def _inputs(self) -> Sequence[str]:
        parameters = (each.name for each in model_of(self.settings).parameters)
        return ("rate", "dividend", "expiry", *(name for name in parameters if name in self.row))


def network_for(settings: Settings, names: Sequence[str], rows: int) -> Network:
    """`names` are the batch's columns."""
    model = model_of(settings)
    row = {name: ops.placeholder(name, DType.F64, (rows, 1)) for name in names}
    point = point_of(model, row)
    features = box.features(model, settings.box, {n: x.astype(DType.F32) for n, x in point.items()})
    deviation = ops.reshape(ops.sqrt(model.total_variance(point)), (rows,))
    weights, means, scales = mixture(settings.network, ops.transpose(features), deviation)
    parts = weights, deviation * ops.fma(deviation, -0.5, means), deviation * scales
    computed = Law(*(ops.unsqueeze(part, -1) for part in parts))
    return Network(settings, row, _placeholders("law", computed), computed)


def _named(prefix: str, parts: Sequence[Value]) -> dict[str, Value]:
    return {f"{prefix}/{name}": part for name, part in zip(fields_dict(Law), parts, strict=True)}


def _placeholders(prefix: str, like: Law) -> Law:
    named = _named(prefix, like.parts())
    return Law(*(ops.placeholder(name, each.dtype, each.shape) for name, each in named.items()))
