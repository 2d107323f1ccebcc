"""Which contracts need their paths in binary64.

Rounding adds up along a path, so in binary32 more time steps can mean more bias. A row whose bias
could show is drawn again in binary64, on the same noise, and takes that result if it does show.
Each choice rests on the row's own numbers, by operations that round alike on every host.
"""

from __future__ import annotations

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from effects.graph import DType
from effects.program import Steps, program
from spectralmc.pricing.inputs.contracts import ROUNDING, Contracts
from spectralmc.pricing.models.interface import UNIT_ROUNDOFF, Mask, Model
from spectralmc.pricing.settings.box import axes
from spectralmc.pricing.simulation.launches import Draw, LaunchError
from spectralmc.pricing.simulation.sampling import Sample, sampled
from spectralmc.tables.table import Column

NEGLIGIBLE_SHARE = 1e-4
NEGLIGIBLE_VALUE = 2e-6
"""A bias does not show if it is under both that share of the payoff and this of the forward."""

NEARLY_ZERO = 1e-40
"""Stands for a parameter of 0, which a scheme may divide by or take the logarithm of."""


@program
def unbiased_sample(
    model: Model, contracts: Contracts, steps: NDArray[np.int64], draw: Draw, seed: int
) -> Steps[Sample, LaunchError]:
    columns, tiny = dict(contracts.columns), np.zeros(len(contracts), np.bool_)
    for axis in axes(model):
        if axis.may_vanish:
            tiny |= columns[axis.name] < axis.lowest - axis.lowest * ROUNDING
            columns[axis.name] = np.maximum(columns[axis.name], NEARLY_ZERO)
    contracts = evolve(contracts, columns=columns)

    @program
    def drawn(dtype: DType, rows: Mask) -> Steps[Sample, LaunchError]:
        part = yield from sampled(model, dtype, contracts.rows(rows), steps[rows], draw, seed)
        whole = Sample.empty(len(contracts))
        whole.put(rows, part)
        return whole

    sample = yield from drawn(DType.F32, ~tiny)
    negligible = _negligible(sample.payoff, columns["digital"] > 0)
    doubtful = _most_bias(model, contracts, steps, sample) > np.maximum(sample.error, negligible)
    finer = yield from drawn(DType.F64, tiny | doubtful)
    # A drift spoils the controls, and can so widen the standard error that it hides there.
    tolerance = np.maximum(np.minimum(sample.error, 2 * finer.error), negligible)
    biased = tiny | (doubtful & (abs(finer.payoff - sample.payoff) > tolerance))
    sample.put(biased, finer.rows(biased))
    return sample


def _negligible(payoff: Column, digital: Mask) -> Column:
    """A digital's payoff is a chance, and no share of the forward."""
    share = NEGLIGIBLE_SHARE * payoff
    return np.where(digital, share, np.minimum(share, NEGLIGIBLE_VALUE))


def _most_bias(
    model: Model, contracts: Contracts, steps: NDArray[np.int64], sample: Sample
) -> Column:
    """From the scheme's drift, and from the sums of variances and changes that any scheme keeps."""
    drift = np.zeros(len(contracts))
    for count in np.unique(steps).tolist():
        alike = contracts.rows(steps == count).columns
        drift[steps == count] = model.rounding_drift(alike, alike, count)
    return sample.payoff * (drift * sample.elasticity + 2 * UNIT_ROUNDOFF * steps)
