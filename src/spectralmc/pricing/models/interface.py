"""What the pricer needs from a model of the underlying. Models are written over graph Values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Protocol, TypeAlias, final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from effects.graph import Value, ops
from spectralmc.pricing.models.noise import Noise

Point: TypeAlias = Mapping[str, Value]
"""A model's parameters and `expiry`, by name. The values broadcast against the paths."""

Rows: TypeAlias = Mapping[str, NDArray[np.float64]]
"""The same for many contracts, on the host."""

Mask: TypeAlias = NDArray[np.bool_]

Box: TypeAlias = Mapping[str, tuple[float, float]]
"""The lowest and highest value of each parameter and of `expiry`."""


class Scale(Enum):
    """The function of a parameter that training spreads evenly over its range."""

    LINEAR = "linear"
    ROOT = "root"
    LOG = "log"


@final
@frozen
class Parameter:
    """A box may reach from `lowest` to `highest`, where binary32 simulation still holds up."""

    name: str
    scale: Scale
    lowest: float
    highest: float
    may_vanish: bool = False
    """Whether a contract may have less than `lowest`, down to 0. Its paths are then binary64."""


EXPIRY = Parameter("expiry", Scale.LOG, 1e-4, 100.0, may_vanish=True)

UNIT_ROUNDOFF = 2.0**-24
"""Of binary32."""


@final
@frozen(eq=False)
class Gaussian:
    """The law of a log return, given the noise that its path has used."""

    mean: Value
    variance: Value

    @staticmethod
    def fair(variance: Value) -> Gaussian:
        """The one whose exponential has the mean 1."""
        return Gaussian(-0.5 * variance, variance)

    def __add__(self, other: Gaussian) -> Gaussian:
        return Gaussian(self.mean + other.mean, self.variance + other.variance)

    def at(self, normal: Value) -> Value:
        return ops.fma(ops.sqrt(self.variance), normal, self.mean)


@final
@frozen(eq=False)
class Walk:
    """A path, one time step after another."""

    start: Sequence[Value]
    advance: Callable[[Value, Sequence[Value]], tuple[Sequence[Value], Value]]
    """From a loop's step and the state, to the next state and the change in log(S / F)."""


class Model(Protocol):
    """The law of what an option pays on, as a multiple of its expected value."""

    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> Sequence[Parameter]: ...

    @property
    def singles(self) -> int:
        """How many of `Noise.singles` a path uses. The first is kept for `Gaussian.at`."""

    @property
    def motions(self) -> int:
        """How many Brownian motions `log_return` follows step by step."""

    def objection(self, box: Box, time_steps: int) -> str | None:
        """Why the scheme cannot simulate some point of the box, if there is a reason."""

    def fine_time_steps(self, rows: Rows) -> NDArray[np.float64]:
        """About the fewest time steps that keep each row's bias under a basis point."""

    def rounding_drift(self, low: Rows, high: Rows, time_steps: int) -> NDArray[np.float64]:
        """About the most that binary32 can add to every path's log return, between these ends."""

    def is_certain(self, rows: Rows) -> Mask:
        """Where the parameters leave nothing to chance, at any expiry."""

    def total_variance(self, point: Point) -> Value:
        """About the variance of the log return, which is standardised by it."""

    def features(self, point: Point) -> Sequence[Value]:
        """Numbers of order one that shape the standardised return, as hints to the network."""

    def log_return(self, point: Point, noise: Noise, time_steps: int) -> Gaussian:
        """On each path. Whatever the number of time steps, its exponential has the mean 1.

        It is computed in the type of the point and the noise, which may be binary32 or binary64.
        """


class Process(Model, Protocol):
    """A model of the price at expiry that can also show the way there."""

    @property
    def walk_singles(self) -> int:
        """As `singles`, for `walk`."""

    @property
    def walk_motions(self) -> int:
        """As `motions`, for `walk`."""

    def walk(self, point: Point, noise: Noise, time_steps: int) -> Walk: ...
