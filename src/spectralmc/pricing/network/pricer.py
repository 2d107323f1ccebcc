"""A trained pricer, and its run folder."""

from __future__ import annotations

import logging
from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING, Never, final

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from effects.arrays import Arrays, digest
from effects.errors import InvalidInput
from effects.graph import TensorType
from effects.process import Warn
from effects.program import Outcome, Steps, fail, program, require
from spectralmc.pricing.network.inference import input_name, weight_types
from spectralmc.pricing.settings.box import feature_count
from spectralmc.pricing.settings.run import Settings, model_of
from spectralmc.pricing.settings.run_file import parse_settings
from spectralmc.runs.checkpoint import RECORD
from spectralmc.runs.encoding import Damaged
from spectralmc.runs.folder import ReadError, checkpoint_path, read_newest
from spectralmc.runs.snapshot import WEIGHTS, Snapshot, named

if TYPE_CHECKING:
    from spectralmc.pricing.network.mixture import MixtureNetwork

WORKLOAD = "pricing"


@final
@frozen(eq=False)
class Pricer:
    settings: Settings
    weights: Arrays = field(repr=False)
    """Under their names in the module's `state_dict`."""
    losses: NDArray[np.float32] = field(repr=False)
    """One for each step taken."""

    @property
    def step(self) -> int:
        """The number of steps taken."""
        return len(self.losses)

    @property
    def digest(self) -> str:
        return digest(as_inputs(self.weights))

    def module(self) -> MixtureNetwork:
        """A plain torch module with these weights, in evaluation mode."""
        import torch

        if message := unfinished(self):  # no program is running, whose effect this could be
            logging.getLogger("spectralmc").warning(message)
        network = blank_network(self.settings).unwrap()
        network.load_state_dict({n: torch.tensor(a.data) for n, a in self.weights.items()})
        return network.eval()


def unfinished(pricer: Pricer) -> str | None:
    """What to say of a pricer whose run has not taken all its steps."""
    steps = pricer.settings.training.steps
    if pricer.step >= steps:
        return None
    return (
        f"the pricer is unfinished: its training stopped after {pricer.step:,} of {steps:,} "
        "steps, so its results may be far off"
    )


@program
def warn_if_unfinished(pricer: Pricer) -> Steps[None, Never]:
    if message := unfinished(pricer):
        yield from Warn(message)


def blank_network(settings: Settings) -> Outcome[MixtureNetwork, InvalidInput]:
    from spectralmc.pricing.network.mixture import build_network  # late, because it imports torch

    features = feature_count(model_of(settings))
    return build_network(settings.network, features, settings.training.shards)


def types_of(settings: Settings) -> dict[str, TensorType]:
    return weight_types(settings.network, feature_count(model_of(settings)))


def as_inputs(weights: Arrays) -> Arrays:
    return {input_name(name): array for name, array in weights.items()}


def pricer_at(settings: Settings, snapshot: Snapshot) -> Pricer:
    held = named(snapshot.state, WEIGHTS)
    weights = {name.partition("/")[2]: array for name, array in held.items()}
    return Pricer(settings, weights, snapshot.losses.astype(np.float32))


@program
def load(path: str | PathLike[str]) -> Steps[Pricer, ReadError]:
    """Read the newest checkpoint of a run folder, and check it."""
    checkpoint = yield from read_newest(PurePath(path))
    identity = checkpoint.record.identity
    if identity.workload != WORKLOAD:
        yield from fail(
            InvalidInput(str(path), f"this is a run of {identity.workload}, not a pricer")
        )
    record = str(checkpoint_path(PurePath(path), checkpoint.record.step) / RECORD)
    settings = yield from require(parse_settings(identity.configuration, record))
    pricer = pricer_at(settings, checkpoint.snapshot)
    if {name: array.type for name, array in pricer.weights.items()} != types_of(settings):
        yield from fail(Damaged(record, "the weights are not those of its network"))
    return pricer
