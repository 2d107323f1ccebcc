"""`spectralmc bench`."""

from __future__ import annotations

from typing import Annotated

import typer

from effects.devices import Reference
from spectralmc.cli.options import (
    DeviceOption,
    InstructionSetOption,
    ThreadsOption,
    chosen_device,
)
from spectralmc.cli.output import Report, aligned, refuse


def bench(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Only the benchmarks whose names start so."),
    ] = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    instruction_set: InstructionSetOption = None,
) -> Report:
    """Time each workload beside stock PyTorch."""
    chosen = chosen_device(device, threads, instruction_set)
    if isinstance(chosen, Reference):
        refuse("--device", "the reference interpreter defines results, and is too slow to time")
    from effects.arrays import digest_of_digests
    from spectralmc.benchmarks.measuring import measure, peer_settings
    from spectralmc.benchmarks.suite import BENCHMARKS
    from spectralmc.running import run, unwrap

    known = [each for each in BENCHMARKS if each.target(chosen) is not None]
    for name in names or []:
        if not any(each.name.startswith(name) for each in known):
            refuse(name, f"the benchmarks on {chosen} are {', '.join(b.name for b in known)}")
    rows, results, digests = [], [], {}
    for benchmark in (each for each in known if each.name.startswith(tuple(names or [""]))):
        typer.echo(f"timing {benchmark.name}", err=True)
        with peer_settings(chosen):
            measured = unwrap(run(measure(benchmark, chosen), chosen))
        target = benchmark.target(chosen) or 0.0
        sides = {"ours": measured.ours, "peer": measured.peer}
        rates = [f"{benchmark.work / t.seconds:,.1f} ±{t.spread / 2:.0%}" for t in sides.values()]
        verdict = [
            f"{measured.ratio:.2f}",
            f"{target:g}",
            "met" if measured.ratio >= target else "MISSED",
        ]
        rows.append([benchmark.name, benchmark.peer, benchmark.unit, *rates, *verdict])
        digests[benchmark.name] = measured.digest
        results.append(
            {
                "name": benchmark.name,
                **{side: {"seconds": t.seconds, "spread": t.spread} for side, t in sides.items()},
                "ratio": measured.ratio,
                "target": target,
                "digest": measured.digest,
            }
        )
    header = ["benchmark", "against", "unit", "ours", "peer", "ratio", "target", ""]
    digest = digest_of_digests(digests)
    return Report(
        f"{aligned(header, rows, text_columns=3)}\ndigest {digest}",
        {"device": str(chosen), "benchmarks": results, "digest": digest},
    )
