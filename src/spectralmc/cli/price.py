"""`spectralmc price`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from spectralmc.cli.options import (
    DeviceOption,
    InstructionSetOption,
    RequireGpuOption,
    ThreadsOption,
    chosen_device,
    chosen_policy,
)
from spectralmc.cli.output import Report


def price(
    run_folder: Annotated[Path, typer.Argument(metavar="DIR", help="What `train` made.")],
    contracts: Annotated[Path, typer.Argument(metavar="CONTRACTS.csv", help="One option a row.")],
    out: Annotated[
        Path, typer.Option(metavar="PRICES.csv", help="For the same rows, each with its price.")
    ],
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    instruction_set: InstructionSetOption = None,
    require_gpu: RequireGpuOption = False,
) -> Report:
    """Price a table of European options with a trained pricer."""
    from spectralmc.pricing.price_files import price_file_into
    from spectralmc.running import run, unwrap

    chosen = chosen_device(device, threads, instruction_set)
    pricing = price_file_into(run_folder, contracts, out)
    priced = unwrap(run(pricing, chosen, policy=chosen_policy(require_gpu)))
    rows = len(priced.prices)
    return Report(
        f"Priced {rows:,} contract{'s' * (rows != 1)} on {chosen}, into {out}\n"
        f"digest {priced.digest}",
        {"digest": priced.digest, "rows": rows, "device": str(chosen), "out": str(out)},
    )
