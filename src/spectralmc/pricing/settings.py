"""Everything that decides what a training run computes, and the values that make sense."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, final

from attrs import AttrsInstance, field, fields, frozen

from effects.sharding.stages import MOST_SHARDS
from spectralmc.pricing.box import axes
from spectralmc.pricing.models import MODELS
from spectralmc.pricing.models.interface import Model

MOST_DRAWS_A_STEP = 1 << 28
MOST_CONTRACTS_A_RUN = 1 << 32


def ranged(default: float | None, lowest: float, highest: float) -> Any:
    """A numeric field that `out_of_range` checks."""
    return field(default=default, metadata={"range": (lowest, highest)})


def out_of_range(record: AttrsInstance, prefix: str = "") -> Iterator[str]:
    for each in fields(type(record)):
        value = getattr(record, each.name)
        if "range" in each.metadata and value is not None:
            lowest, highest = each.metadata["range"]
            if not lowest <= value <= highest:
                yield f"{prefix}{each.name} is {value}, and must be from {lowest} to {highest}"


@final
@frozen(kw_only=True)
class SimulationSettings:
    contracts: int = ranged(128, 1, 1 << 16)
    """Fresh points of the box at each training step."""
    paths: int = ranged(256, 1, 1 << 20)
    """Paths for each of them: a power of two."""
    time_steps: int = ranged(32, 1, 256)


@final
@frozen(kw_only=True)
class NetworkSettings:
    layers: int = ranged(4, 1, 32)
    width: int = ranged(48, 1, 2048)
    """Complex units in each layer."""
    components: int = ranged(12, 1, 128)
    """Gaussians in the mixture."""


@final
@frozen(kw_only=True)
class TrainingSettings:
    steps: int = ranged(4000, 1, 1 << 30)
    learning_rate: float = ranged(0.005, 1e-9, 10.0)
    warmup: float = ranged(0.05, 0.0, 0.9)
    """The share of the steps over which the rate rises, before it falls to zero on a cosine."""
    shards: int = ranged(1, 1, MOST_SHARDS)
    """The parts of a step's contracts that workers can share: a power of two."""


@final
@frozen(kw_only=True)
class Settings:
    model: str
    box: dict[str, tuple[float, float]]
    """The lowest and highest value of each of the model's parameters and of `expiry`."""
    seed: int = ranged(0, 0, (1 << 64) - 1)
    simulation: SimulationSettings = SimulationSettings()
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()


def objections(settings: Settings) -> list[str]:
    """What is wrong with the settings, each by its name in a run file."""
    found = list(out_of_range(settings))
    for section in ("simulation", "network", "training"):
        found += out_of_range(getattr(settings, section), f"{section}.")
    if settings.model not in MODELS:
        return [*found, f"model is {settings.model!r}, and must be {' or '.join(MODELS)}"]
    model = MODELS[settings.model]
    found += _box_objections(settings, model)
    return found or list(_joint_objections(settings, model))


def _box_objections(settings: Settings, model: Model) -> Iterator[str]:
    names = [axis.name for axis in axes(model)]
    for name in settings.box:
        if name not in names:
            yield f"box.{name} is unknown: {settings.model} has {', '.join(names)}"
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
    draws = model.singles + model.motions * simulation.time_steps
    if simulation.contracts * simulation.paths * draws > MOST_DRAWS_A_STEP:
        yield f"simulation: contracts x paths x time_steps must stay under {MOST_DRAWS_A_STEP:,}"
    if simulation.contracts * settings.training.steps > MOST_CONTRACTS_A_RUN:
        yield f"simulation.contracts x training.steps may be at most {MOST_CONTRACTS_A_RUN:,}"
    if reason := model.objection(settings.box, simulation.time_steps):
        yield f"box: {reason}"
