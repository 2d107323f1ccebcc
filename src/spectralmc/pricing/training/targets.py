"""A step's training data, as a function of the seed, the step and each contract's index."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from effects.graph import DType, Value, ops
from effects.numerics.sobol import sobol
from spectralmc.pricing.models import noise
from spectralmc.pricing.paths.keys import Stream, run_key
from spectralmc.pricing.settings import box
from spectralmc.pricing.settings.run import Settings, model_of, noise_layout
from spectralmc.pricing.training import spectrum

MOST_ROUNDING_DRIFT = 5e-4
"""Where a model's bound is above this, binary32 can move a price by about a basis point."""


def fixed_tables(settings: Settings) -> dict[str, Value]:
    """What every step reads, and none changes."""
    simulation = settings.simulation
    dimensions = noise_layout(settings).dimensions
    frequencies = spectrum.FREQUENCIES[settings.training.loss]
    return {
        "table/sobol": noise.sobol_points(dimensions, simulation.paths),
        "table/fourier": spectrum.fourier_matrix(simulation.paths, frequencies),
    }


def batch(settings: Settings, tables: Mapping[str, Value], step: Value) -> list[Value]:
    """The arguments of `spectral_loss`, after the network."""
    model, simulation = model_of(settings), settings.simulation
    contracts, time_steps = simulation.contracts, simulation.time_steps
    uniforms = sobol(
        run_key(Stream.CONTRACTS), contracts, len(settings.box), DType.F32, step * contracts
    )
    point = box.point_at(model, settings.box, uniforms, settings.simulation.overshoot)
    normals = noise.shifted_noise(
        noise_layout(settings), tables["table/sobol"], run_key(Stream.PATHS, step), contracts
    )
    variance = model.total_variance(point)
    deviation = ops.sqrt(variance)
    dtype = _path_type(settings)
    normals, exact = normals.astype(dtype), {name: x.astype(dtype) for name, x in point.items()}
    law = model.log_return(exact, normals, time_steps)
    log_returns = law.at(normals.singles[0]).astype(DType.F32)
    standardised = (log_returns + 0.5 * variance) / deviation
    return [
        box.features(model, settings.box, point),
        deviation,
        spectrum.frequencies(spectrum.FREQUENCIES[settings.training.loss]),
        *spectrum.empirical_spectrum(standardised, tables["table/fourier"]),
    ]


def _path_type(settings: Settings) -> DType:
    low, high = ({n: np.array(ends[side]) for n, ends in settings.box.items()} for side in (0, 1))
    drift = model_of(settings).rounding_drift(low, high, settings.simulation.time_steps)
    return DType.F64 if drift > MOST_ROUNDING_DRIFT else DType.F32
