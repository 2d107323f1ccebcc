"""Everything that decides what a training run computes, and the values that make sense."""

from __future__ import annotations

from collections.abc import Iterator
from typing import final

from attrs import Factory, frozen

from effects.sharding.stages import MOST_SHARDS
from spectralmc.pricing.models import MODELS, named
from spectralmc.pricing.models.average import MOST_FIXINGS, Averaged
from spectralmc.pricing.models.interface import Model
from spectralmc.pricing.models.noise import Layout
from spectralmc.pricing.models.sde import Sde
from spectralmc.pricing.settings.box import OVERSHOOT, axes
from spectralmc.pricing.settings.fields import out_of_range, ranged, variant
from spectralmc.pricing.settings.network import NetworkSettings as NetworkSettings

MOST_DRAWS_A_STEP = 1 << 28
MOST_CONTRACTS_A_RUN = 1 << 32


@final
@frozen(kw_only=True)
class SimulationSettings:
    contracts: int = ranged(128, 1, 1 << 16)
    """Fresh points of the box at each training step."""
    paths: int = ranged(256, 1, 1 << 20)
    """Paths for each of them: a power of two."""
    time_steps: int = ranged(32, 1, 1024)
    overshoot: float = variant(OVERSHOOT, limits=(0.0, 4.0))
    """How far beyond each face points are drawn before they are clipped, as a share of the box."""


@final
@frozen(kw_only=True)
class TrainingSettings:
    steps: int = ranged(4000, 1, 1 << 30)
    learning_rate: float = ranged(0.005, 1e-9, 10.0)
    warmup: float = ranged(0.05, 0.0, 0.9)
    """The share of the steps over which the rate rises, before it falls to zero on a cosine."""
    shards: int = ranged(1, 1, MOST_SHARDS)
    """The parts of a step's contracts that workers can share: a power of two."""
    loss: str = variant("price", ("price", "delta"))
    """Which errors it weighs. Those of deltas and digitals reach higher frequencies."""


@final
@frozen(kw_only=True)
class Settings:
    model: str | Sde
    box: dict[str, tuple[float, float]]
    """The lowest and highest value of each of the model's parameters and of `expiry`."""
    seed: int = ranged(0, 0, (1 << 64) - 1)
    payoff: str = variant("european", ("european", "asian"))
    """The law at expiry prices digitals too. That of the average has `carry` in its box."""
    fixings: int = variant(0)
    """The equally spaced dates of an average, the last at expiry; 0 makes it continuous."""
    simulation: SimulationSettings = SimulationSettings()
    network: NetworkSettings = Factory(NetworkSettings)
    training: TrainingSettings = TrainingSettings()


def model_of(settings: Settings) -> Model:
    """The law that the network learns."""
    process = named(settings.model)
    return Averaged(process, settings.fixings) if settings.payoff == "asian" else process


def noise_layout(settings: Settings) -> Layout:
    model = model_of(settings)
    return Layout(model.singles, model.motions, settings.simulation.time_steps)


def objections(settings: Settings) -> list[str]:
    """What is wrong with the settings, each by its name in a run file."""
    found = list(out_of_range(settings))
    for section in ("simulation", "network", "training"):
        found += out_of_range(getattr(settings, section), f"{section}.")
    if not 0 <= settings.fixings <= MOST_FIXINGS:
        found.append(f"fixings is {settings.fixings}, and must be from 0 to {MOST_FIXINGS}")
    elif settings.fixings and settings.payoff != "asian":
        found.append('fixings is for payoff = "asian"')
    if isinstance(settings.model, str) and settings.model not in MODELS:
        return [*found, f"model is {settings.model!r}, and must be one of {', '.join(MODELS)}"]
    model = model_of(settings)
    found += _box_objections(settings, model)
    return found or list(_joint_objections(settings, model))


def _box_objections(settings: Settings, model: Model) -> Iterator[str]:
    names = [axis.name for axis in axes(model)]
    for name in settings.box:
        if name not in names:
            yield f"box.{name} is unknown: {model.name} has {', '.join(names)}"
    for axis in axes(model):
        if axis.name not in settings.box:
            yield f"box.{axis.name} is missing"
            continue
        low, high = settings.box[axis.name]
        if not axis.lowest <= low <= high <= axis.highest:
            yield (
                f"box.{axis.name} is [{low}, {high}], and must be in rising order "
                f"within [{axis.lowest:g}, {axis.highest:g}]"
            )


def _joint_objections(settings: Settings, model: Model) -> Iterator[str]:
    simulation = settings.simulation
    if simulation.paths.bit_count() != 1:
        yield f"simulation.paths is {simulation.paths}, and Sobol points need a power of two"
    shards = settings.training.shards
    if shards.bit_count() != 1 or simulation.contracts % shards:
        yield f"training.shards is {shards}, and must be a power of two that divides the contracts"
    draws = noise_layout(settings).dimensions
    if simulation.contracts * simulation.paths * draws > MOST_DRAWS_A_STEP:
        yield f"simulation: contracts x paths x time_steps must stay under {MOST_DRAWS_A_STEP:,}"
    if simulation.contracts * settings.training.steps > MOST_CONTRACTS_A_RUN:
        yield f"simulation.contracts x training.steps may be at most {MOST_CONTRACTS_A_RUN:,}"
    if settings.fixings and simulation.time_steps % settings.fixings:
        yield f"simulation.time_steps must be a multiple of the {settings.fixings} fixings"
    if reason := model.objection(settings.box, simulation.time_steps):
        yield f"box: {reason}"
