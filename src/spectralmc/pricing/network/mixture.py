"""The network, from a point of the box to the law of its return, and the loss that trains it.

The return is standardised: Z = (log(S / F) + w / 2) / sqrt(w), for the model's total variance w.
Its law is a mixture of Gaussians, which leaves no arbitrage between strikes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import torch
from returns.result import Failure, Success
from torch import Tensor, nn

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.pricing.network import definition
from spectralmc.pricing.network.layers import (
    ComplexBatchNorm,
    ComplexLinear,
    ModRelu,
    SplitSilu,
    ZRelu,
    zeros,
)
from spectralmc.pricing.network.tensors import TENSORS, Complex
from spectralmc.pricing.settings.fields import out_of_range
from spectralmc.pricing.settings.network import NetworkSettings

Mixture: TypeAlias = tuple[Tensor, Tensor, Tensor]
"""Weights, means and standard deviations, each [points, components]."""

LOWEST_EXPONENT = -25.0
"""Smaller terms count for nothing, and would take their gradients into the slow subnormals."""


class MixtureNetwork(nn.Module):
    def __init__(self, settings: NetworkSettings, features: int, shards: int) -> None:
        super().__init__()
        widths = [features] + [settings.width] * (settings.layers - 1)
        self.layers = nn.ModuleList(ComplexLinear(inputs, settings.width) for inputs in widths)
        self.norms = nn.ModuleList(
            ComplexBatchNorm(settings.width, shards) for _ in widths if settings.batch_norm
        )
        self.activations = nn.ModuleList(_activation(settings) for _ in widths)
        self.residual = settings.residual
        self.readout_weight = zeros(3 * settings.components, 2 * settings.width)
        self.readout_bias = zeros(3 * settings.components)

    def forward(self, features: Tensor, deviation: Tensor) -> Mixture:
        """`deviation` is the column of sqrt(w), and the mixture has its precision."""
        kinds = filter(len, (self.layers, self.norms, self.activations))
        blocks = [list(map(_on_pairs, block)) for block in zip(*kinds, strict=True)]
        given = features, torch.zeros_like(features)
        z = definition.hidden_units(TENSORS, blocks, self.residual, given)
        return definition.mixture(TENSORS, self, z, deviation)


def _on_pairs(layer: Callable[[Tensor, Tensor], Complex]) -> Callable[[Complex], Complex]:
    return lambda z: layer(*z)


def _activation(settings: NetworkSettings) -> nn.Module:
    if settings.activation == "modrelu":
        return ModRelu(settings.width)
    return ZRelu() if settings.activation == "zrelu" else SplitSilu()


def build_network(
    settings: NetworkSettings, features: int, shards: int = 1
) -> Outcome[MixtureNetwork, InvalidInput]:
    """The module, with every weight zero."""
    if faults := list(out_of_range(settings)):
        return Failure(InvalidInput("network", "; ".join(faults)))
    return Success(MixtureNetwork(settings, features, shards))


def characteristic_function(mixture: Mixture, frequencies: Tensor) -> Complex:
    """E exp(i u Z), as [points, frequencies]."""
    weights, means, scales = mixture
    exponents = (scales * scales).unsqueeze(-1) * (-0.5 * frequencies * frequencies)
    sizes, angles = (
        TENSORS.at_least(exponents, LOWEST_EXPONENT).exp(),
        means.unsqueeze(-1) * frequencies,
    )
    real, imag = (weights.unsqueeze(1) @ (sizes * wave) for wave in (angles.cos(), angles.sin()))
    return real.squeeze(1), imag.squeeze(1)


def spectral_loss(
    network: MixtureNetwork,
    features: Tensor,
    deviation: Tensor,
    frequencies: Tensor,
    real: Tensor,
    imag: Tensor,
    *,
    for_deltas: bool = False,
) -> Tensor:
    """The squared distance to simulated characteristic functions, weighted as prices feel it."""
    own_real, own_imag = characteristic_function(network(features, deviation), frequencies)
    error = (own_real - real).square() + (own_imag - imag).square()
    # A price is the law integrated twice, which alone would give u^-4. Adam does better with u^-3.
    base = frequencies * frequencies + 0.1
    weight = deviation / (base * base.sqrt())
    if for_deltas:
        # A delta is the law integrated once, and does not shrink with the deviation.
        weight = weight + 0.5 / (base + 1.0)
    return (weight * error).sum(-1).mean()
