"""From a run folder to its report's file."""

from __future__ import annotations

from pathlib import PurePath

from effects.program import Steps, program, require
from effects.storage import CheckWritable, WriteFile
from spectralmc.extras import installed
from spectralmc.pricing.network.pricer import load
from spectralmc.pricing.report.findings import Findings, findings_of
from spectralmc.pricing.valuation.files import FileError


@program
def write_report(
    run_folder: PurePath, out: PurePath, points: int | None, paths: int
) -> Steps[Findings, FileError]:
    yield from require(installed("plots"))
    from spectralmc.pricing.report.page import page

    yield from CheckWritable(out, folder=False)
    findings = yield from findings_of((yield from load(run_folder)), points, paths)
    yield from WriteFile(out, page(findings, run_folder.name).encode(errors="replace"))
    return findings
