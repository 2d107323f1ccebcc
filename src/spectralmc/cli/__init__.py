"""The command line. Each command is a module, and imports what is slow only when it runs."""

from __future__ import annotations

import typer

from spectralmc.cli import bench, demo, diff, doctor, price, prove, train, validate, verify
from spectralmc.cli.output import reporting

app = typer.Typer(
    help="The same bits on CPU, CUDA and ROCm.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(reporting(demo.demo))
app.command()(reporting(train.train))
app.command()(reporting(price.price))
app.command()(reporting(verify.verify))
app.command()(reporting(diff.diff))
app.command()(reporting(prove.prove))
app.command()(reporting(bench.bench))
app.command()(reporting(validate.validate))
app.command()(reporting(doctor.doctor))


def main() -> None:
    app(prog_name="spectralmc")
