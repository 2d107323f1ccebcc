"""The options that commands share, and the device and policy that they name."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated, TypeAlias

import typer
from attrs import evolve

from effects.devices import (
    MOST_THREADS,
    AnyDevice,
    ComputePolicy,
    Cpu,
    Device,
    GpuRequired,
    parse_device,
)
from spectralmc.cli.output import refuse

DEVICE_NAMES = "cpu, cuda[:N], rocm[:N] or reference"


class InstructionSet(StrEnum):
    AVX512 = "avx512"
    AVX2 = "avx2"
    NEON = "neon"
    PORTABLE = "portable"


DeviceOption: TypeAlias = Annotated[
    str | None, typer.Option("--device", metavar="DEVICE", help=f"{DEVICE_NAMES}.")
]
ThreadsOption: TypeAlias = Annotated[
    int | None,
    typer.Option(
        "--threads", metavar="N", min=1, max=MOST_THREADS, help="CPU threads; by default all cores."
    ),
]
InstructionSetOption: TypeAlias = Annotated[
    InstructionSet | None,
    typer.Option("--instruction-set", help="For the CPU; by default the best that it has."),
]
RequireGpuOption: TypeAlias = Annotated[
    bool, typer.Option("--require-gpu", help="Refuse to train, simulate or infer on the CPU.")
]
SeedOption: TypeAlias = Annotated[
    int | None,
    typer.Option("--seed", metavar="N", help="Replaces the run file's seed."),
]
StopAfterOption: TypeAlias = Annotated[
    int | None,
    typer.Option(
        "--stop-after", metavar="STEP", min=0, help="End early, on the schedule of the whole run."
    ),
]


def chosen_device(
    name: str | None, threads: int | None = None, instruction_set: InstructionSet | None = None
) -> Device:
    """`threads` and `instruction_set` apply to the CPU, and change no result."""
    if name is None:
        refuse("--device", f"no device is named, and none is ever guessed: give {DEVICE_NAMES}")
    device = parse_device(name, threads)
    if device is None:
        refuse("--device", f"{name!r} is not {DEVICE_NAMES}")
    if instruction_set is None:
        return device
    if not isinstance(device, Cpu):
        refuse("--instruction-set", f"this is for the cpu, and the device is {device}")
    return evolve(device, instruction_set=instruction_set.value)


def chosen_policy(require_gpu: bool) -> ComputePolicy:
    return GpuRequired() if require_gpu else AnyDevice()
