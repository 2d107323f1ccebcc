"""What the parameters of a law may be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, TypeAlias, final

import numpy as np
import torch
from attrs import frozen
from numpy.typing import ArrayLike, NDArray

from effects.numerics.sobol import MAX_DIMENSIONS

Numbers: TypeAlias = NDArray[np.float64]
Parameter: TypeAlias = ArrayLike | torch.Tensor

# Binary64, in which samplers work, holds every integer well past this.
_LARGEST_COUNT = 1e15


@final
@frozen
class Domain:
    description: str
    holds: Callable[[Numbers], NDArray[np.bool_]]
    fixes_shape: bool = False
    """Whether the parameter is one integer that sets the length of the samples."""


def _whole(lowest: int, highest: float, *, fixes_shape: bool = False) -> Domain:
    return Domain(
        f"a whole number from {lowest} to {highest:g}",
        lambda x: (x >= lowest) & (x <= highest) & (x == np.floor(x)),
        fixes_shape,
    )


Real: TypeAlias = Annotated[Parameter, Domain("finite", np.isfinite)]
Positive: TypeAlias = Annotated[Parameter, Domain("positive and finite", lambda x: x > 0)]
NotNegative: TypeAlias = Annotated[Parameter, Domain("finite and at least 0", lambda x: x >= 0)]
AboveOne: TypeAlias = Annotated[Parameter, Domain("finite and above 1", lambda x: x > 1)]
Probability: TypeAlias = Annotated[Parameter, Domain("in [0, 1]", lambda x: (x >= 0) & (x <= 1))]
Chance: TypeAlias = Annotated[Parameter, Domain("in (0, 1]", lambda x: (x > 0) & (x <= 1))]
Rate: TypeAlias = Annotated[
    Parameter, Domain(f"in [0, {_LARGEST_COUNT:g}]", lambda x: (x >= 0) & (x <= _LARGEST_COUNT))
]
Count: TypeAlias = Annotated[Parameter, _whole(0, _LARGEST_COUNT)]
PositiveCount: TypeAlias = Annotated[Parameter, _whole(1, _LARGEST_COUNT)]
Dimensions: TypeAlias = Annotated[int, _whole(1, 1e9, fixes_shape=True)]
SobolDimensions: TypeAlias = Annotated[int, _whole(1, MAX_DIMENSIONS, fixes_shape=True)]
