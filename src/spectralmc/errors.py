"""The records that a Failure can hold, for matching on."""

from effects.capture import NotCapturable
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

__all__ = [
    "DeviceUnavailable",
    "Error",
    "InvalidInput",
    "NotCapturable",
    "OutOfMemory",
    "PolicyViolation",
    "StateConsumed",
    "StorageFailed",
    "ToolchainUnavailable",
    "TransferRejected",
    "WrongPlacement",
]
