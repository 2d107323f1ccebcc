"""The complex layers of `definition`, as torch modules on (real, imag) pairs."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from spectralmc.pricing.network import definition
from spectralmc.pricing.network.tensors import TENSORS, Complex

MOMENTUM = 0.02
"""The weight of each batch in the running statistics."""


class ComplexLinear(nn.Module):
    """The parameters start at zero, so building one draws no random number."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight_real = zeros(outputs, inputs)
        self.weight_imag = zeros(outputs, inputs)
        self.bias_real = zeros(outputs)
        self.bias_imag = zeros(outputs)

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        return definition.complex_linear(TENSORS, self, (real, imag))


class SplitSilu(nn.Module):
    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        return definition.split_silu(TENSORS, self, (real, imag))


class ModRelu(nn.Module):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.bias = zeros(units)

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        return definition.modrelu(TENSORS, self, (real, imag))


class ZRelu(nn.Module):
    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        return definition.zrelu(TENSORS, self, (real, imag))


class ComplexBatchNorm(nn.Module):
    """In training each of a batch's `shards` has statistics of its own, so that a worker needs only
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
        real, imag = definition.batch_norm(TENSORS, self, moments, (real, imag))
        return real.reshape(shape), imag.reshape(shape)

    def _measured(self, real: Tensor, imag: Tensor) -> tuple[Tensor, ...]:
        means = [each.mean(1, keepdim=True) for each in (real, imag)]
        real, imag = real - means[0], imag - means[1]
        products = real * real, imag * imag, real * imag
        moments = (*means, *(each.mean(1, keepdim=True) for each in products))
        with torch.no_grad():
            self.running_moments.lerp_(torch.cat(moments, 1).mean(0), MOMENTUM)
        return moments


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32, device="cpu"))
