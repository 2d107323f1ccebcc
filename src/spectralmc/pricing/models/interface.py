"""What the pricer needs from a model of the underlying. Models are written over graph Values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Protocol, TypeAlias, final

from attrs import frozen

from effects.graph import Value

Point: TypeAlias = Mapping[str, Value]
"""A model's parameters and `expiry`, by name. The values broadcast against the paths."""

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


EXPIRY = Parameter("expiry", Scale.LOG, 1e-4, 100.0)


class Noise(Protocol):
    """Independent standard normals, one for each path."""

    def single(self, index: int) -> Value:
        """A normal that belongs to no time step."""

    def increment(self, motion: int, step: Value) -> Value:
        """The normalised increment of a Brownian motion, at a loop's `step`."""


class Model(Protocol):
    @property
    def parameters(self) -> Sequence[Parameter]: ...

    @property
    def singles(self) -> int:
        """How many of `Noise.single` a path uses."""

    @property
    def motions(self) -> int:
        """How many Brownian motions a path follows step by step."""

    def objection(self, box: Box, time_steps: int) -> str | None:
        """Why the scheme cannot simulate some point of the box, if there is a reason."""

    def total_variance(self, point: Point) -> Value:
        """The expected integrated variance, by which returns are standardised."""

    def features(self, point: Point) -> Sequence[Value]:
        """Numbers of order one that shape the standardised return, as hints to the network."""

    def log_returns(self, point: Point, noise: Noise, time_steps: int) -> Value:
        """log(S / F) at expiry on each path, where F is the forward."""
