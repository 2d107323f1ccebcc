"""Where work runs, where tensors live, and the policies that limit both."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias, final

from attrs import evolve, field, frozen, validators

_index = [validators.instance_of(int), validators.ge(0)]
_positive = [validators.instance_of(int), validators.ge(1)]
_tier = validators.in_((None, "general", "specialised"))

MOST_THREADS = 1024

Tier: TypeAlias = Literal["general", "specialised"]


@final
@frozen
class Cpu:
    """Generated C++ on the host. `threads` defaults to the cores that the process may use."""

    threads: int | None = field(
        default=None, validator=validators.optional([*_positive, validators.le(MOST_THREADS)])
    )
    instruction_set: str | None = field(default=None, kw_only=True)
    """`avx512`, `avx2`, `neon` or `portable`; by default the best that the host has."""
    tier: Tier | None = field(default=None, kw_only=True, validator=_tier)
    """By default a graph starts on general kernels, and gets its own once they would pay."""

    def __str__(self) -> str:
        return "cpu"


@final
@frozen
class Reference:
    """NumPy on the host: slow, and the definition of what a graph means."""

    def __str__(self) -> str:
        return "reference"


@final
@frozen
class Cuda:
    """An NVIDIA GPU, and its memory."""

    index: int = field(default=0, validator=_index)
    tier: Tier | None = field(default=None, kw_only=True, eq=False, repr=False, validator=_tier)
    """By default it is chosen for each graph. The device names the same memory either way."""

    def __str__(self) -> str:
        return f"cuda:{self.index}"


@final
@frozen
class Rocm:
    """An AMD GPU, and its memory."""

    index: int = field(default=0, validator=_index)
    graphs: bool = field(
        default=False, kw_only=True, eq=False, repr=False, validator=validators.instance_of(bool)
    )
    """Replay repeated work as HIP graphs, which some releases of ROCm get wrong in silence."""
    tier: Tier | None = field(default=None, kw_only=True, eq=False, repr=False, validator=_tier)
    """As for `Cuda`."""

    def __str__(self) -> str:
        return f"rocm:{self.index}"


@final
@frozen
class Pageable:
    """Ordinary host memory."""

    def __str__(self) -> str:
        return "host"


@final
@frozen
class Pinned:
    """Page-locked host memory, which a GPU can copy to and from while it computes."""

    def __str__(self) -> str:
        return "pinned host"


Gpu: TypeAlias = Cuda | Rocm
Device: TypeAlias = Cpu | Reference | Cuda | Rocm
Placement: TypeAlias = Pageable | Pinned | Cuda | Rocm


def each_tier(device: Device) -> list[Device]:
    """The device held to each way that it may run a graph, the specialised one first."""
    if not isinstance(device, Reference) and device.tier is None:
        return [evolve(device, tier="specialised"), evolve(device, tier="general")]
    return [device]


def home(device: Device) -> Placement:
    """The memory that a device computes in."""
    return device if isinstance(device, Cuda | Rocm) else Pageable()


@final
@frozen
class AnyDevice:
    """Work may run on whichever device the run names."""


@final
@frozen
class GpuRequired:
    """The CPU may only initialise, take snapshots of state, and read and write files."""


ComputePolicy: TypeAlias = AnyDevice | GpuRequired


@final
@frozen(kw_only=True)
class TransferPolicy:
    """Limits on copies between the host and a GPU."""

    staging_bytes: int = field(default=16 << 20, validator=_index)
    """The size of one pinned staging buffer. With 0, pageable memory is copied blocking."""

    staging_buffers: int = field(default=3, validator=_positive)
    """How many there are. With their size, this bounds the memory that staging pins."""

    host_cap_bytes: int | None = field(default=None, validator=validators.optional(_index))
    """The most that one transfer may move between the host and a GPU."""


def parse_device(text: str, threads: int | None = None) -> Device | None:
    """The device that `cpu`, `cuda[:N]`, `rocm[:N][+graphs]` or `reference` names, if any."""
    name = text.strip().lower()
    if name.endswith("+graphs"):
        plain = parse_device(name.removesuffix("+graphs"))
        return Rocm(plain.index, graphs=True) if isinstance(plain, Rocm) else None
    match name.split(":"):
        case ["cpu"]:
            return Cpu(threads)
        case ["reference"]:
            return Reference()
        case ["cuda" | "rocm" as kind, *index] if re.fullmatch(
            "(:[0-9]{1,4})?", ":".join(["", *index])
        ):
            return (Cuda if kind == "cuda" else Rocm)(int("".join(index) or 0))
        case _:
            return None
