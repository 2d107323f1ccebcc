"""Prices from the characteristic functions that are known in closed form, by Lewis's integral.

They share neither paths nor a scheme with training, which makes them an independent reference.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch
from torch import Tensor

NODES = 16384
SPACING = 0.03
"""Of the frequency times the deviation: wide enough for tails of a hundred deviations."""


def time_values(point: Mapping[str, Tensor], deviation: Tensor, moneyness: Tensor) -> Tensor:
    """The undiscounted prices, as shares of the forward, of the options out of the money.

    `moneyness` is log(K / F) as [points, strikes], and the rest are [points, 1].
    """
    spacing = SPACING / deviation
    u = (torch.arange(NODES, dtype=torch.float64) + 0.5) * spacing
    square = u * u + 0.25
    # Less Black's function, the integrand has no poles, and the midpoint rule converges fast.
    gap = (
        (-0.5 * deviation * deviation * square).exp() - _exponent(point, u, square).exp()
    ) / square
    angles = moneyness.unsqueeze(-1) * u.unsqueeze(1)
    terms = gap.real.unsqueeze(1) * angles.cos() + gap.imag.unsqueeze(1) * angles.sin()
    correction = (0.5 * moneyness).exp() * terms.sum(-1) * spacing / math.pi
    sign = torch.where(moneyness < 0, -1.0, 1.0)
    d1 = 0.5 * deviation - moneyness / deviation
    asset, cash = (0.5 * torch.erfc(-sign * d * math.sqrt(0.5)) for d in (d1, d1 - deviation))
    return sign * (asset - moneyness.exp() * cash) + correction


def _exponent(point: Mapping[str, Tensor], u: Tensor, square: Tensor) -> Tensor:
    """log E (S / F)^z at z = 1/2 + iu, where z (1 - z) is `square`."""
    z, expiry = torch.complex(torch.full_like(u, 0.5), u), point["expiry"]
    if "sigma" in point:
        exponent = (-0.5 * point["sigma"].square() * expiry * square).to(z.dtype)
    else:
        exponent = _heston(point, z, square)
    if "jump_rate" not in point:
        return exponent
    mean, half_variance = point["jump_mean"], 0.5 * point["jump_sd"].square()
    jump = (z * (mean + z * half_variance)).exp() - 1 - z * (mean + half_variance).expm1()
    return exponent + point["jump_rate"] * expiry * jump


def _heston(point: Mapping[str, Tensor], z: Tensor, square: Tensor) -> Tensor:
    """In the form whose logarithm stays on its principal branch."""
    kappa, xi, expiry = point["kappa"], point["xi"], point["expiry"]
    beta = kappa - point["rho"] * xi * z
    root = (beta * beta + xi * xi * square).sqrt()
    ratio, decay = (beta - root) / (beta + root), (-root * expiry).exp()
    long_run = (beta - root) * expiry - 2 * ((1 - ratio * decay) / (1 - ratio)).log()
    initial = (beta - root) * (1 - decay) / (1 - ratio * decay)
    return (kappa * point["theta"] * long_run + point["v0"] * initial) / (xi * xi)
