"""The records that a Failure can hold, for matching on."""

from effects.capture import NotCapturable
from effects.data import LoadFailed
from effects.errors import (
    DeviceUnavailable,
    Error,
    InvalidInput,
    OutOfMemory,
    PolicyViolation,
    StateConsumed,
    StorageFailed,
    ToolchainUnavailable,
    TransferRejected,
    WrongPlacement,
)
from spectralmc.training.loop import NotFinite

__all__ = [
    "DeviceUnavailable",
    "Error",
    "InvalidInput",
    "LoadFailed",
    "NotCapturable",
    "NotFinite",
    "OutOfMemory",
    "PolicyViolation",
    "StateConsumed",
    "StorageFailed",
    "ToolchainUnavailable",
    "TransferRejected",
    "WrongPlacement",
]
