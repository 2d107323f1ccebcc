"""From a run file and the options that override it to a run that can start."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar, final

from attrs import evolve, frozen

from effects.contracts.choice import using
from effects.devices import ComputePolicy, Device, Reference, TransferPolicy
from effects.program import Action
from effects.records import DryRun
from effects.workers import DEFAULT_TIMEOUT_SECONDS
from spectralmc import pricing
from spectralmc.cli.launching import is_first_worker, own_device
from spectralmc.cli.options import Execution, RunOverrides, chosen_policy
from spectralmc.cli.progress import training_progress
from spectralmc.pricing.settings.run_file import read_run_file
from spectralmc.runs.checkpointer import Checkpoints
from spectralmc.session import dry_run, run, unwrap

T = TypeVar("T")


@final
@frozen
class Plan:
    settings: pricing.Settings
    stop_after: int | None
    device: Device
    policy: ComputePolicy
    numerics: str
    transfers: TransferPolicy
    worker_timeout: float = DEFAULT_TIMEOUT_SECONDS

    def training(self, checkpoints: Checkpoints | None) -> Action[pricing.Pricer, object]:
        return pricing.train(self.settings, stop_after=self.stop_after, checkpoints=checkpoints)

    def run(self, action: Action[T, object]) -> T:
        steps = len(range(self.settings.training.steps)[: self.stop_after])
        with training_progress(steps) as bar:
            outcome = run(
                using(self.numerics, action),
                self.device,
                policy=self.policy,
                transfers=self.transfers,
                wrappers=[bar] if is_first_worker() else [],
                worker_timeout=self.worker_timeout,
            )
        return unwrap(outcome)

    def rehearse(self, action: Action[object, object]) -> DryRun:
        return dry_run(
            using(self.numerics, action), self.device, policy=self.policy, transfers=self.transfers
        )


def planned(run_file: Path, execution: Execution, overrides: RunOverrides) -> Plan:
    # The file may name the device, so it is read on the one that is always there.
    read = unwrap(run(read_run_file(run_file), Reference()))
    given, stated = execution.hardware, read.execution
    name = stated.device if given.device is None else given.device
    return Plan(
        read.settings if overrides.seed is None else evolve(read.settings, seed=overrides.seed),
        overrides.stop_after,
        evolve(given, device=own_device(name), threads=given.threads or stated.threads).chosen(),
        chosen_policy(execution.require_gpu or stated.require_gpu),
        execution.numerics,
        TransferPolicy(host_cap_bytes=stated.host_cap_bytes),
    )
