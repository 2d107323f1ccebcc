"""Nsight Compute and compute-sanitizer on a small workload, where they are installed."""

from __future__ import annotations

import csv
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import final

from attrs import frozen

from effects.devices import Cuda, Device
from spectralmc.checks.benchmarks.curand import cuda_tool

LIMIT_SECONDS = 60
METRICS = {
    "gpu__time_duration.sum": "time",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "of peak compute",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": "of peak bandwidth",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy",
    "launch__registers_per_thread": "registers",
}
_LARGE_SIDE = 4096
_RAGGED_SIDE = 333
"""No tile divides it, so the edges of each kernel run too."""
_SANITISED_CASES = "products-sparing", "streams"
_KERNELS_LINE = '{"kernels"'


@final
@frozen
class ToolResult:
    tool: str
    passed: bool | None
    """None if it has no say in the verdict."""
    outcome: str
    kernels: tuple[Mapping[str, str], ...] = ()


def tool_results(device: Device) -> list[ToolResult]:
    if not isinstance(device, Cuda):
        return []
    counters = _nsight_compute(device)
    with ThreadPoolExecutor() as pool:
        return [counters, *pool.map(lambda c: _sanitizer(c, device), ("memcheck", "racecheck"))]


def _nsight_compute(device: Device) -> ToolResult:
    name, program = "Nsight Compute", cuda_tool("ncu")
    if program is None:
        return ToolResult(name, None, "not installed")
    command = [program, "--clock-control", "none", "--csv", "--metrics", ",".join(METRICS)]
    command += ["--kernel-name", "regex:^kernel_", "--launch-count", "24"]
    status, lines = _watched(command, device, _LARGE_SIDE)
    described = [json.loads(line)["kernels"] for line in lines if line.startswith(_KERNELS_LINE)]
    launches: dict[str, dict[str, str]] = {}
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        label = described[0].get(row.get("Kernel Name")) if described else None
        if label and row.get("Metric Name") in METRICS:
            unit = row["Metric Unit"].removeprefix("register/thread")
            launch = launches.setdefault(row["ID"], {"kernel": label})
            launch[METRICS[row["Metric Name"]]] = f"{row['Metric Value']} {unit}".strip()
    if status != 0 or not launches:
        return ToolResult(name, None, f"no counters were read: {_cause(status, lines)}")
    outcome = f"{len(launches)} launches on a matrix of side {_LARGE_SIDE}, and Heston paths"
    return ToolResult(name, None, outcome, tuple(launches.values()))


def _sanitizer(check: str, device: Device) -> ToolResult:
    name, program = f"compute-sanitizer {check}", cuda_tool("compute-sanitizer")
    if program is None:
        return ToolResult(name, None, "not installed")
    # Libraries probe the driver with calls that they expect to fail, and ours are all checked.
    command = [program, "--tool", check, "--error-exitcode", "1", "--report-api-errors", "no"]
    status, lines = _watched(command, device, _RAGGED_SIDE, *_SANITISED_CASES)
    summaries = [line.strip("= ") for line in lines if " SUMMARY: " in line]
    clean = bool(summaries) and all(re.search(r"\b0 errors", each) for each in summaries)
    if status == 0 and clean and any(line.startswith(_KERNELS_LINE) for line in lines):
        return ToolResult(name, True, summaries[-1])
    return ToolResult(name, False, _cause(status, lines))


def _watched(
    tool: Sequence[str], device: Device, side: int, *cases: str
) -> tuple[int | None, list[str]]:
    """The exit status, or None if it took too long, and the output."""
    workload = [
        sys.executable,
        "-m",
        "spectralmc.checks.validation.workload",
        str(device),
        str(side),
    ]
    with subprocess.Popen(
        [*tool, *workload, *cases],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        # Inside one of torch's pooled allocations, a stray access would go unseen.
        env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            return None, []
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # the tool, and the workload under it
    return process.returncode, output.splitlines()


def _cause(status: int | None, lines: Sequence[str]) -> str:
    if status is None:
        return f"it did not end within {LIMIT_SECONDS} s"
    telling = [line for line in lines if re.search("error|invalid|race", line, re.IGNORECASE)]
    said = dict.fromkeys(line.strip("= ") for line in [*telling[:2], *lines[-1:]])
    return "; ".join([f"exit status {status}", *said])[:500]
