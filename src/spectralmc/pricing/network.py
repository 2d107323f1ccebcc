"""The network, from a point of the box to the law of its return, and the loss that trains it.

The return is standardised: Z = (log(S / F) + w / 2) / sqrt(w), for the model's total variance w.
Its law is a mixture of Gaussians, which leaves no arbitrage between strikes.
"""

from __future__ import annotations

from typing import TypeAlias

import torch
from returns.result import Failure, Success
from torch import Tensor, nn

from effects.errors import InvalidInput
from effects.program import Outcome
from spectralmc.pricing.layers import Complex, ComplexLinear, SplitSilu, zeros
from spectralmc.pricing.settings import NetworkSettings, out_of_range

Mixture: TypeAlias = tuple[Tensor, Tensor, Tensor]
"""Weights, means and standard deviations, each [points, components]."""

LOWEST_EXPONENT = -25.0
"""Smaller terms count for nothing, and would take their gradients into the slow subnormals."""


class MixtureNetwork(nn.Module):
    def __init__(self, settings: NetworkSettings, features: int) -> None:
        super().__init__()
        widths = [features] + [settings.width] * (settings.layers - 1)
        self.layers = nn.ModuleList(ComplexLinear(inputs, settings.width) for inputs in widths)
        self.activation = SplitSilu()
        self.readout_weight = zeros(3 * settings.components, 2 * settings.width)
        self.readout_bias = zeros(3 * settings.components)

    def forward(self, features: Tensor, deviation: Tensor) -> Mixture:
        """`deviation` is the column of sqrt(w), and the mixture has its precision."""
        pair = features, torch.zeros_like(features)
        for layer in self.layers:
            pair = self.activation(*layer(*pair))
        read = nn.functional.linear(torch.cat(pair, -1), self.readout_weight, self.readout_bias)
        logits, means, log_scales = read.to(deviation.dtype).chunk(3, -1)
        log_weights, scales = logits.log_softmax(-1), log_scales.exp()
        # One shift of every mean makes the expected price at expiry the forward.
        growth = deviation * (means + 0.5 * deviation * (scales * scales - 1.0))
        shift = (log_weights + growth).logsumexp(-1, keepdim=True) / deviation
        return log_weights.exp(), means - shift, scales


def build_network(
    settings: NetworkSettings, features: int
) -> Outcome[MixtureNetwork, InvalidInput]:
    """The module, with every weight zero."""
    if faults := list(out_of_range(settings)):
        return Failure(InvalidInput("network", "; ".join(faults)))
    return Success(MixtureNetwork(settings, features))


def characteristic_function(mixture: Mixture, frequencies: Tensor) -> Complex:
    """E exp(i u Z), as [points, frequencies]."""
    weights, means, scales = mixture
    exponents = (scales * scales).unsqueeze(-1) * (-0.5 * frequencies * frequencies)
    sizes, angles = exponents.clamp(min=LOWEST_EXPONENT).exp(), means.unsqueeze(-1) * frequencies
    real, imag = (weights.unsqueeze(1) @ (sizes * wave) for wave in (angles.cos(), angles.sin()))
    return real.squeeze(1), imag.squeeze(1)


def spectral_loss(
    network: MixtureNetwork,
    features: Tensor,
    deviation: Tensor,
    frequencies: Tensor,
    real: Tensor,
    imag: Tensor,
) -> Tensor:
    """The squared distance to simulated characteristic functions, weighted as prices feel it."""
    own_real, own_imag = characteristic_function(network(features, deviation), frequencies)
    error = (own_real - real).square() + (own_imag - imag).square()
    # A price is the law integrated twice, which alone would give u^-4. Adam does better with u^-3.
    base = frequencies * frequencies + 0.1
    return (deviation / (base * base.sqrt()) * error).sum(-1).mean()
