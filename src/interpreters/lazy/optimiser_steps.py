"""PyTorch's fused updates and its gradient scaler, in plain operations.

A fused update has the formula of the same optimiser without `fused`, and so its bits.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from effects.capture import Definitions

aten = torch.ops.aten
Tensors: TypeAlias = Sequence[Tensor]


def _gradients(
    gradients: Tensors,
    *,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> Iterator[tuple[int, Tensor]]:
    """Each with its position, and none at all in a step that the scaler skips."""
    for at, gradient in enumerate(() if found_inf is not None and found_inf.item() else gradients):
        if grad_scale is not None:
            gradient.div_(grad_scale)
        yield at, -gradient if maximize else gradient


def _adam(
    decoupled: bool,
    parameters: Tensors,
    gradients: Tensors,
    means: Tensors,
    squares: Tensors,
    largest_squares: Tensors,
    state_steps: Tensors,
    *,
    lr: float | Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    **scaling: bool,
) -> None:
    for at, gradient in _gradients(gradients, **scaling):  # type: ignore[arg-type]
        parameter, square, step = parameters[at], squares[at], state_steps[at].item()
        if weight_decay and decoupled:
            parameter.mul_(1 - float(lr) * weight_decay)
        elif weight_decay:
            gradient = gradient.add(parameter, alpha=weight_decay)
        means[at].lerp_(gradient, 1 - beta1)
        square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        if amsgrad:
            square = torch.maximum(largest_squares[at], square, out=largest_squares[at])
        spread = (square.sqrt() / (1 - beta2**step) ** 0.5).add_(eps)
        parameter.addcdiv_(means[at], spread, value=-(float(lr) / (1 - beta1**step)))


def _sgd(
    parameters: Tensors,
    gradients: Tensors,
    velocities: Tensors,
    *,
    weight_decay: float,
    momentum: float,
    lr: float | Tensor,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    **scaling: bool,
) -> None:
    for at, gradient in _gradients(gradients, **scaling):  # type: ignore[arg-type]
        if weight_decay:
            gradient = gradient.add(parameters[at], alpha=weight_decay)
        if momentum:
            velocity = velocities[at]
            if is_first_step:
                velocity.copy_(gradient)
            else:
                velocity.mul_(momentum).add_(gradient, alpha=1 - dampening)
            gradient = gradient.add(velocity, alpha=momentum) if nesterov else velocity
        parameters[at].add_(gradient, alpha=-float(lr))


def _adagrad(
    parameters: Tensors,
    gradients: Tensors,
    sums: Tensors,
    state_steps: Tensors,
    *,
    lr: float | Tensor,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    **scaling: bool,
) -> None:
    for at, gradient in _gradients(gradients, **scaling):  # type: ignore[arg-type]
        if weight_decay:
            gradient = gradient.add(parameters[at], alpha=weight_decay)
        rate = float(lr) / (1 + (state_steps[at].item() - 1) * lr_decay)
        sums[at].addcmul_(gradient, gradient, value=1)
        parameters[at].addcdiv_(gradient, sums[at].sqrt().add_(eps), value=-rate)


def _unscale(gradients: Tensors, found_inf: Tensor, inverse_scale: Tensor) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(inverse_scale.reshape(()))


def _update_scale(
    scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    failed = found_inf.reshape(()) != 0
    grown, is_due = (scale.double() * growth).float(), streak + 1 == interval
    kept = torch.where(is_due & grown.isfinite(), grown, scale)
    streak.copy_(torch.where(failed | is_due, 0, streak + 1))
    return scale.copy_(torch.where(failed, (scale.double() * backoff).float(), kept))


FUSED_LOOPS: Definitions = {
    aten._fused_adam_: functools.partial(_adam, False),
    aten._fused_adamw_: functools.partial(_adam, True),
    aten._fused_sgd_: _sgd,
    aten._fused_adagrad_: _adagrad,
}
DEFINITIONS: Definitions = {
    **FUSED_LOOPS,
    aten._amp_foreach_non_finite_check_and_unscale_: _unscale,
    aten._amp_update_scale_: _update_scale,
}
