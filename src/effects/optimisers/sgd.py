"""Stochastic gradient descent, with the arguments and meaning of `torch.optim.SGD`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import final

from attrs import field, frozen
from attrs.validators import ge, le

from effects.graph import Value, ops
from effects.optimisers.optimiser import Optimiser, decayed


@final
@frozen
class SGD(Optimiser):
    lr: float = field(default=1e-3, validator=ge(0))
    momentum: float = field(default=0.0, validator=ge(0))
    dampening: float = field(default=0.0, validator=le(1))
    weight_decay: float = field(default=0.0, validator=ge(0))
    nesterov: bool = field(default=False)

    @nesterov.validator
    def _check_nesterov(self, _: object, nesterov: bool) -> None:
        if nesterov and (not self.momentum or self.dampening):
            raise ValueError("'nesterov' needs a momentum and no dampening")

    @property
    def _slots(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    def _updated(
        self, weights: Value, gradient: Value, own: Mapping[str, Value], rate: Value, step: Value
    ) -> tuple[Value, dict[str, Value]]:
        direction = velocity = gradient = decayed(gradient, weights, self.weight_decay)
        if self.momentum:
            velocity = ops.fma(gradient, 1 - self.dampening, own["momentum_buffer"] * self.momentum)
            if self.dampening:  # torch leaves the first gradient whole
                velocity = ops.select(ops.equal(step, 0), gradient, velocity)
            direction = ops.fma(velocity, self.momentum, gradient) if self.nesterov else velocity
        weights = ops.fma(direction, -rate.astype(weights.dtype), weights)
        return weights, {"momentum_buffer": velocity}
