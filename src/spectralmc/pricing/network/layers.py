"""Complex layers, as torch modules on (real, imag) pairs."""

from __future__ import annotations

from typing import TypeAlias

import torch
from torch import Tensor, nn

from spectralmc.pricing.settings.network import EPSILON

Complex: TypeAlias = tuple[Tensor, Tensor]

MOMENTUM = 0.02
"""The weight of each batch in the running statistics."""


class ComplexLinear(nn.Module):
    """z W^T + b. The parameters start at zero, so building one draws no random number."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight_real = zeros(outputs, inputs)
        self.weight_imag = zeros(outputs, inputs)
        self.bias_real = zeros(outputs)
        self.bias_imag = zeros(outputs)

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        # One real product of twice the size takes the place of four.
        weight = torch.cat(
            [
                torch.cat([self.weight_real, -self.weight_imag], 1),
                torch.cat([self.weight_imag, self.weight_real], 1),
            ]
        )
        bias = torch.cat([self.bias_real, self.bias_imag])
        real, imag = nn.functional.linear(torch.cat([real, imag], -1), weight, bias).chunk(2, -1)
        return real, imag


class SplitSilu(nn.Module):
    """SiLU of the real and imaginary parts, each by itself."""

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        return nn.functional.silu(real), nn.functional.silu(imag)


class ModRelu(nn.Module):
    """ReLU of the modulus plus a learnt bias, with the phase kept."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.bias = zeros(units)

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        modulus = (real * real + imag * imag + EPSILON).sqrt()
        gain = (modulus + self.bias).relu() / modulus
        return gain * real, gain * imag


class ZRelu(nn.Module):
    """The first quadrant passes, and the rest of the plane gives zero."""

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        passes = (real >= 0) & (imag >= 0)
        return real * passes, imag * passes


class ComplexBatchNorm(nn.Module):
    """Whitens each unit's two parts together, then applies a symmetric matrix and a shift.

    In training each of a batch's `shards` has statistics of its own, so that a worker needs only
    its own rows. In evaluation the running statistics take their place.
    """

    running_moments: Tensor

    def __init__(self, units: int, shards: int) -> None:
        super().__init__()
        self.shards = shards
        self.gain_real, self.gain_imag, self.gain_cross = (zeros(units) for _ in range(3))
        self.shift_real, self.shift_imag = zeros(units), zeros(units)
        # The two means, the two variances, and the covariance.
        self.register_buffer("running_moments", zeros(5, units).detach())

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        shape = real.shape
        if self.training:
            real, imag = (each.reshape(self.shards, -1, shape[-1]) for each in (real, imag))
            moments = self._measured(real, imag)
        else:
            moments = self.running_moments.unbind()
        real, imag = real - moments[0], imag - moments[1]
        # The inverse square root of [[a, c], [c, b]].
        a, b, c = moments[2] + EPSILON, moments[3] + EPSILON, moments[4]
        root = at_least(a * b - c * c, EPSILON * EPSILON).sqrt()
        scale = 1.0 / (root * (a + b + 2.0 * root).sqrt())
        real, imag = scale * ((b + root) * real - c * imag), scale * ((a + root) * imag - c * real)
        return (
            (self.gain_real * real + self.gain_cross * imag + self.shift_real).reshape(shape),
            (self.gain_cross * real + self.gain_imag * imag + self.shift_imag).reshape(shape),
        )

    def _measured(self, real: Tensor, imag: Tensor) -> tuple[Tensor, ...]:
        means = [each.mean(1, keepdim=True) for each in (real, imag)]
        real, imag = real - means[0], imag - means[1]
        products = real * real, imag * imag, real * imag
        moments = (*means, *(each.mean(1, keepdim=True) for each in products))
        with torch.no_grad():
            self.running_moments.lerp_(torch.cat(moments, 1).mean(0), MOMENTUM)
        return moments


def at_least(x: Tensor, bound: float) -> Tensor:
    """Versions of PyTorch differ on the gradient of `clamp` at its bound."""
    return torch.where(x < bound, bound, x)


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32, device="cpu"))
