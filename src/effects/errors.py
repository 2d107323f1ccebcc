"""Expected failures: frozen records with a readable message. Bugs raise instead."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import final

from attrs import field, frozen

from effects.devices import Device, Placement


class Error(ABC):
    """What a Failure holds. `str` gives the cause and, where there is one, the remedy."""

    __slots__ = ()

    @abstractmethod
    def __str__(self) -> str: ...


# The machine's owner can act on these.


@final
@frozen
class DeviceUnavailable(Error):
    device: Device | Placement
    reason: str

    def __str__(self) -> str:
        return f"{self.device} is not available: {self.reason}"


@final
@frozen
class ToolchainUnavailable(Error):
    tool: str
    reason: str

    def __str__(self) -> str:
        return f"{self.tool} cannot be used: {self.reason}"


@final
@frozen
class OutOfMemory(Error):
    placement: Placement
    requested_bytes: int | None
    """None if a driver, or Python, ran out on its own account."""

    def __str__(self) -> str:
        needed = "" if self.requested_bytes is None else f" for {self.requested_bytes:,} bytes"
        return f"out of memory on {self.placement}{needed}"


@final
@frozen
class StorageFailed(Error):
    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


# Whoever chose the run's settings and inputs can act on these.


@final
@frozen
class InvalidInput(Error):
    subject: str
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"


@final
@frozen
class TransferRejected(Error):
    source: Placement
    destination: Placement
    size_bytes: int
    reason: str

    def __str__(self) -> str:
        return (
            f"cannot move {self.size_bytes:,} bytes from {self.source} to {self.destination}: "
            f"{self.reason}"
        )


@final
@frozen
class PolicyViolation(Error):
    work: str
    device: Device

    def __str__(self) -> str:
        return f"this run requires a GPU, but its {self.work} would run on {self.device}"


# The program's author can act on these.


@final
@frozen
class WrongPlacement(Error):
    lives_on: Placement
    needed_on: Placement

    def __str__(self) -> str:
        return f"tensors on {self.lives_on} were used on {self.needed_on}: transfer them first"


@final
@frozen
class StateConsumed(Error):
    interrupted: bool = field(default=False, kw_only=True)

    def __str__(self) -> str:
        if self.interrupted:
            return "a step was interrupted while it overwrote this state: place the state again"
        return "a step has overwritten this state: use the state that the step returned"


@final
@frozen
class SessionUnavailable(Error):
    """The session is closed, is another process's, or is not the one that holds the tensors."""

    reason: str

    def __str__(self) -> str:
        return self.reason
