"""A trained pricer, and its run folder."""

from __future__ import annotations

from os import PathLike
from pathlib import PurePath
from typing import TYPE_CHECKING, final

import numpy as np
from attrs import asdict, field, frozen
from numpy.typing import NDArray

from effects.arrays import Array, Arrays, digest
from effects.errors import InvalidInput, StorageFailed
from effects.graph import DType, TensorType
from effects.program import Action, Outcome, Steps, fail, program, require
from spectralmc.pricing.box import feature_count
from spectralmc.pricing.models import MODELS
from spectralmc.pricing.run_file import parse_settings
from spectralmc.pricing.settings import Settings
from spectralmc.runs import RunContents, read_run, write_run
from spectralmc.runs.folder import RECORD, ReadError, damaged

if TYPE_CHECKING:
    from spectralmc.pricing.network import MixtureNetwork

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
        return digest(self.weights)

    def module(self) -> MixtureNetwork:
        """A plain torch module with these weights."""
        import torch

        network = blank_network(self.settings).unwrap()
        network.load_state_dict({n: torch.tensor(a.data) for n, a in self.weights.items()})
        return network


def blank_network(settings: Settings) -> Outcome[MixtureNetwork, InvalidInput]:
    from spectralmc.pricing.network import build_network  # late, because it imports torch

    return build_network(settings.network, feature_count(MODELS[settings.model]))


def weight_types(network: MixtureNetwork) -> dict[str, TensorType]:
    return {n: TensorType(DType.F32, tuple(p.shape)) for n, p in network.named_parameters()}


def save(pricer: Pricer, path: str | PathLike[str]) -> Action[None, StorageFailed]:
    """Write a run folder, where there is nothing yet or an empty folder."""
    record = {"settings": asdict(pricer.settings), "step": pricer.step, "digest": pricer.digest}
    tensors = {"weights": pricer.weights, "metrics": {"loss": Array.of(pricer.losses)}}
    return write_run(PurePath(path), WORKLOAD, RunContents(record, tensors))


@program
def load(path: str | PathLike[str]) -> Steps[Pricer, ReadError]:
    """Read a run folder, and check it."""
    contents = yield from read_run(PurePath(path), WORKLOAD, ("weights", "metrics"))
    record_path = PurePath(path) / RECORD
    settings = yield from require(parse_settings(contents.record.get("settings"), str(record_path)))
    weights, losses = contents.tensors["weights"], contents.tensors["metrics"].get("loss")
    network = yield from require(blank_network(settings))
    if {name: array.type for name, array in weights.items()} != weight_types(network):
        yield from fail(damaged(record_path, "the weights are not those of its network"))
    if digest(weights) != contents.record.get("digest"):
        yield from fail(damaged(record_path, "the weights do not have its digest"))
    if losses is None or losses.data.shape != (contents.record.get("step"),):
        return (yield from fail(damaged(record_path, "its step is not the number of losses")))
    return Pricer(settings, weights, losses.data)
