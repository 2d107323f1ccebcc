"""The records that a Failure can hold, for matching on."""

from effects.capture import NotCapturable
from effects.data import LoadFailed
from effects.errors import (
    DeviceUnavailable,
    Error,
    InvalidInput,
    OutOfMemory,
    PolicyViolation,
    SessionUnavailable,
    StateConsumed,
    StorageFailed,
    ToolchainUnavailable,
    TransferRejected,
    WrongPlacement,
)
from effects.workers import WorkerLost
from spectralmc.runs.driver import Interrupted
from spectralmc.runs.encoding import Damaged
from spectralmc.runs.loop import NotFinite

__all__ = [
    "Damaged",
    "DeviceUnavailable",
    "Error",
    "Interrupted",
    "InvalidInput",
    "LoadFailed",
    "NotCapturable",
    "NotFinite",
    "OutOfMemory",
    "PolicyViolation",
    "SessionUnavailable",
    "StateConsumed",
    "StorageFailed",
    "ToolchainUnavailable",
    "TransferRejected",
    "WorkerLost",
    "WrongPlacement",
]
