"""Stochastic gradient descent, with the arguments and meaning of `torch.optim.SGD`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import final

from attrs import field, frozen
from attrs.validators import ge, le

from effects.graph import Value, ops
from effects.optimisers.optimiser import Optimiser, Scheduled, decayed
from effects.optimisers.schedules import cycles_momentum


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
        return ("momentum_buffer",) if self.momentum or cycles_momentum(self.schedule) else ()

    def _updated(
        self, weights: Value, gradient: Value, own: Mapping[str, Value], now: Scheduled
    ) -> tuple[Value, dict[str, Value]]:
        direction = velocity = gradient = decayed(gradient, weights, self.weight_decay)
        if "momentum_buffer" in own:
            momentum = self.momentum if now.momentum is None else now.momentum.astype(weights.dtype)
            velocity = ops.fma(gradient, 1 - self.dampening, own["momentum_buffer"] * momentum)
            if self.dampening:  # torch leaves the first gradient whole
                velocity = ops.select(ops.equal(now.step, 0), gradient, velocity)
            direction = ops.fma(velocity, momentum, gradient) if self.nesterov else velocity
        weights = ops.fma(direction, -now.rate.astype(weights.dtype), weights)
        return weights, {"momentum_buffer": velocity}
