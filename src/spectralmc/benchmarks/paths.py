"""Heston paths, against the same schemes written in eager torch."""

from __future__ import annotations

import functools
import math
from typing import Literal

import torch

from effects.arrays import Array
from effects.errors import Error
from effects.graph import DType
from effects.program import Action
from spectralmc.benchmarks.measuring import Benchmark, Contest, inference
from spectralmc.pricing.models.heston import CRITICAL_PSI
from spectralmc.pricing.paths import heston_paths

PARAMETERS = {"v0": 0.04, "kappa": 1.5, "theta": 0.04, "xi": 0.5, "rho": -0.7, "expiry": 1.0}
TIME_STEPS = 64

# Eager torch is at its fastest where its tensors fit the CPU's cache, or hide a GPU's launches.
CPU_PATHS = 1 << 17
GPU_PATHS = 1 << 22


def eager_euler(paths: int, device: torch.device) -> torch.Tensor:
    v0, kappa, theta, xi, rho, expiry = PARAMETERS.values()
    dt, apart = expiry / TIME_STEPS, math.sqrt(1 - rho * rho)
    log_return = torch.zeros(paths, device=device)
    variance = torch.full((paths,), v0, device=device)
    for _ in range(TIME_STEPS):
        own, other = torch.randn(2, paths, device=device)
        positive = variance.clamp(min=0)
        deviation = (positive * dt).sqrt_()
        shock = other.mul_(apart).add_(own, alpha=rho)
        log_return.add_(positive, alpha=-0.5 * dt).addcmul_(deviation, shock)
        variance.add_(theta - positive, alpha=kappa * dt).addcmul_(deviation, own, value=xi)
    return log_return


def eager_quadratic_exponential(paths: int, device: torch.device) -> torch.Tensor:
    """With the same savings as ours: one normal a step, and one logarithm for the correction."""
    v0, kappa, theta, xi, rho, expiry = PARAMETERS.values()
    dt = expiry / TIME_STEPS
    reverted = -math.expm1(-kappa * dt)
    diffusion = xi * xi * reverted / kappa
    tilt = rho / xi * (1 + 0.5 * kappa * dt) - 0.25 * rho * rho * dt
    variance = torch.full((paths,), v0, device=device)
    total, drift, correction = 0.5 * variance, torch.zeros_like(variance), torch.ones_like(variance)
    for _ in range(TIME_STEPS):
        normal = torch.randn(paths, device=device)
        mean = variance * (1 - reverted) + theta * reverted
        spread = variance * (0.5 * diffusion * (1 - reverted)) + 0.25 * diffusion * theta * reverted
        square = mean * mean
        quadratic = spread <= 0.5 * CRITICAL_PSI * square
        centre = (square - spread).abs_().sqrt_()
        scale = torch.where(quadratic, spread / (mean + centre), (0.5 * square + spread) / mean)
        root = (scale / centre).sqrt_().mul_(normal).add_(1)
        exponential = (mean / (scale * torch.special.ndtr(-normal))).clamp_(min=1).log_() * scale
        variance = torch.where(quadratic, centre * root * root, exponential)
        gain = (torch.where(quadratic, -2 * tilt, -tilt) * scale).add_(1).reciprocal_()
        drift.add_(variance - centre * gain * quadratic, alpha=tilt)
        correction.mul_(torch.where(quadratic, gain, (tilt * mean * gain + 1).square_()))
        total.add_(variance)
    independent = (1 - rho * rho) * dt * (total - 0.5 * variance)
    noise = independent.sqrt() * torch.randn(paths, device=device)
    return drift - 0.5 * (correction.log() + independent) + noise


def _contest(
    scheme: Literal["qe", "euler"], paths: int, device: torch.device
) -> Action[Contest, Error]:
    peer = eager_euler if scheme == "euler" else eager_quadratic_exponential
    graph = heston_paths(PARAMETERS, paths, TIME_STEPS, scheme)
    return inference(graph, {"seed": Array.of(0, DType.U64)}, lambda: peer(paths, device))


_SCHEMES: tuple[Literal["qe", "euler"], ...] = ("euler", "qe")

BENCHMARKS = tuple(
    Benchmark(
        name=f"heston-{scheme}",
        peer="eager torch",
        setup=functools.partial(_contest, scheme, paths),
        work=paths * TIME_STEPS / 1e6,
        unit="M steps/s",
        cpu_target=cpu_target,
        gpu_target=gpu_target,
    )
    for scheme in _SCHEMES
    for paths, cpu_target, gpu_target in [(CPU_PATHS, 3.0, None), (GPU_PATHS, None, 10.0)]
)
