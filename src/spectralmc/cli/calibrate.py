"""`spectralmc calibrate`."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from spectralmc.cli.options import (
    Execution,
    RunFolderArgument,
)
from spectralmc.cli.output import Report
from spectralmc.cli.price import pricers_report
from spectralmc.units import aligned


def calibrate(
    run_folder: RunFolderArgument,
    chain: Annotated[
        Path, typer.Argument(metavar="CHAIN.csv", help="A CBOE export, or one quote a row.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="QUOTES.csv", help="For each quote's residual, or why it was dropped."
        ),
    ] = None,
    date: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="The day of the quotes."),
    ] = None,
    *,
    execution: Execution,
) -> Report:
    """Fit a trained pricer's parameters to quoted options."""
    from spectralmc.cli.computing import computed
    from spectralmc.pricing.calibration.files import calibrate_file

    chosen = execution.device
    fitting = calibrate_file(run_folder, chain, date.date() if date else None, out)
    fit = computed(fitting, execution)
    quotes, expiries = len(fit.quotes["dropped"]), fit.by_expiry()
    fitted = quotes - sum(fit.dropped.values())
    formats = {
        "root": "",
        "expiry": ".4f",
        "forward": ".6g",
        "discount": ".5f",
        "quotes": ",",
        "volatility_rmse": ".2%",
    }
    sections = [
        aligned(
            list(formats),
            [[format(row[name], form) for name, form in formats.items()] for row in expiries],
        ),
        aligned(["dropped", "quotes"], [[why, f"{n:,}"] for why, n in fit.dropped.items()]),
        aligned(
            ["parameter", "value", ""],
            [
                [name, f"{value:.6g}", "at the edge of the box" * (name in fit.at_edge)]
                for name, value in fit.parameters.items()
            ],
        ),
        f"Fitted {fitted:,} of {quotes:,} quotes on {chosen}, "
        f"to {fit.volatility_rmse:.2%} RMSE of implied volatility\ndigest {fit.digest}",
    ]
    return pricers_report(
        fit.pricer,
        "\n\n".join(section for section in sections if "\n" in section),
        {
            "digest": fit.digest,
            "parameters": fit.parameters,
            "at_edge": fit.at_edge,
            "converged": fit.converged,
            "quotes": quotes,
            "fitted": fitted,
            "dropped": fit.dropped,
            "volatility_rmse": fit.volatility_rmse,
            "expiries": expiries,
            "device": str(chosen),
            "out": str(out) if out else None,
        },
    )
