"""`spectralmc train`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spectralmc.cli.options import (
    DeviceOption,
    InstructionSetOption,
    RequireGpuOption,
    SeedOption,
    StopAfterOption,
    ThreadsOption,
)
from spectralmc.cli.output import Report, Status, complain, refuse

if TYPE_CHECKING:
    from effects.records import DryRun


def train(
    run_file: Annotated[Path, typer.Argument(metavar="RUN.toml", help="The run's settings.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder to make: new, or empty.")
    ] = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    instruction_set: InstructionSetOption = None,
    seed: SeedOption = None,
    stop_after: StopAfterOption = None,
    require_gpu: RequireGpuOption = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the effects, placements and transfers.")
    ] = False,
) -> Report:
    """Train a pricer on simulated paths."""
    from spectralmc.cli.planning import planned

    plan = planned(run_file, device, threads, instruction_set, seed, stop_after, require_gpu)
    if dry_run:
        return _rehearsal_report(plan.rehearse(plan.training(out)), str(plan.device))
    if out is None:
        refuse("--out", "name the run folder to make")
    pricer = plan.run(plan.training(out))
    steps = plan.settings.training.steps
    return Report(
        f"Trained {pricer.step:,} of {steps:,} steps on {plan.device}, into {out}\n"
        f"digest {pricer.digest}",
        {
            "digest": pricer.digest,
            "step": pricer.step,
            "steps": steps,
            "loss": float(pricer.losses[-1]) if pricer.step else None,
            "seed": plan.settings.seed,
            "device": str(plan.device),
            "out": str(out),
        },
    )


def _rehearsal_report(rehearsal: DryRun, device: str) -> Report:
    effects = [
        {
            "effect": entry.effect,
            "count": count,
            "subject": entry.subject,
            "placement": str(entry.placement),
            "source": None if entry.source is None else str(entry.source),
            "plan": None if entry.plan is None else str(entry.plan),
            "bytes": entry.size_bytes,
        }
        for entry, count in Counter(rehearsal.effects).items()
    ]
    fields = {
        "device": device,
        "effects": effects,
        "transferred_bytes": rehearsal.transferred_bytes,
    }
    if rehearsal.failure is None:
        return Report(str(rehearsal), fields)
    return Report(str(rehearsal), {**fields, **complain(rehearsal.failure)}, Status.REFUSED)
