"""What a benchmark is, what it finds, and the arithmetic of its verdict. Nothing is timed here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import final

import numpy as np
from attrs import field, frozen

from effects.devices import Device

FP32_PEER = "eager fp32"
"""The further peer of a row whose own peer is in bfloat16."""


@final
class PeerUnavailable(Exception):
    """A package or a tool that only a row's peer needs is absent."""


@final
@frozen
class Timing:
    seconds: float
    """Of one step: the median of the rounds."""
    spread: float
    """Their interquartile range over that."""

    @staticmethod
    def of(samples: Sequence[float]) -> Timing:
        lower, median, upper = map(float, np.percentile(samples, (25, 50, 75)))
        return Timing(median, (upper - lower) / median)


@final
@frozen
class Work:
    """What one step cannot do without. An operation is half of a fused multiply-add."""

    operations: float = 0.0
    moved_bytes: float = 0.0


@final
@frozen
class Items:
    """What one step produces, for a row that is read as a rate."""

    count: int
    unit: str


@final
@frozen
class Limits:
    """The most that the device was measured to do in a second."""

    operations: float
    moved_bytes: float

    def least_seconds(self, work: Work) -> float:
        return max(work.operations / self.operations, work.moved_bytes / self.moved_bytes)


@final
@frozen(kw_only=True)
class Measurement:
    ours: Timing
    peer: Timing | None = None
    peer_name: str = ""
    warm_up_steps: int = 0
    ready_seconds: float | None = None
    """From the start of the run to the end of its first step."""
    compiled: bool = False
    """Whether any kernel was missing from the cache."""
    our_bytes: int | None = None
    peer_bytes: int | None = None
    work: Work | None = None
    items: Items | None = None
    copy_bandwidth: float | None = None
    """The bytes that a plain copy read and wrote in a second, in the same run."""
    digest: str | None = None
    others: Mapping[str, Timing | str] = field(factory=dict)
    """Further peers, each with its timing or the reason that it has none."""

    def speed_over(self, other: Timing) -> float:
        return other.seconds / self.ours.seconds

    @property
    def speed(self) -> float | None:
        return self.speed_over(self.peer) if self.peer else None

    @property
    def fp32_speed(self) -> float | None:
        other = self.others.get(FP32_PEER)
        return self.speed_over(other) if isinstance(other, Timing) else None

    @property
    def memory(self) -> float | None:
        return self.our_bytes / self.peer_bytes if self.our_bytes and self.peer_bytes else None

    @property
    def rate(self) -> float | None:
        return self.items.count / self.ours.seconds if self.items else None

    @property
    def copy_share(self) -> float | None:
        if self.work is None or self.copy_bandwidth is None:
            return None
        return self.work.moved_bytes / self.ours.seconds / self.copy_bandwidth


@final
@frozen(kw_only=True)
class Targets:
    speed: float | None = None
    """At least this times the peer's."""
    fp32_speed: float | None = None
    """At least this times that of `FP32_PEER`."""
    memory: float | None = None
    """At most this times the peer's."""
    seconds: float | None = None
    rate: float | None = None
    """At least this many items a second."""
    most_bytes: int | None = None
    copy_share: float | None = None
    """At least this share of a copy's bandwidth."""
    cold_ready_seconds: float | None = None
    warm_ready_seconds: float | None = None


@final
@frozen(eq=False)
class Benchmark:
    """One row. Rows of one name have one digest, so a size that varies belongs in the name."""

    name: str
    targets: Targets
    measure: Callable[[Device, bool], Measurement]
    """Its second argument asks for the further peers too."""


class DigestStatus(StrEnum):
    OK = "ok"
    DIFFERS = "DIFFERS"
    UNRECORDED = "unrecorded"


@final
@frozen
class Result:
    name: str
    targets: Targets
    measured: Measurement | None
    recorded_digest: str | None = None
    error: str | None = None
    """Why nothing was measured."""
    machine_lacks: bool = False
    """Whether the cause is a lack of memory or of the peer, which says nothing about bits."""

    @property
    def has_targets(self) -> bool:
        return self.targets != Targets()

    @property
    def digest_status(self) -> DigestStatus | None:
        found = self.measured.digest if self.measured else None
        if self.recorded_digest is None:
            return DigestStatus.UNRECORDED if found else None
        return DigestStatus.OK if found == self.recorded_digest else DigestStatus.DIFFERS

    @property
    def ready_target(self) -> float | None:
        cold = self.measured is not None and self.measured.compiled
        return self.targets.cold_ready_seconds if cold else self.targets.warm_ready_seconds

    @property
    def missed(self) -> list[str]:
        """A target counts as missed if its figure is absent."""
        measured, targets = self.measured, self.targets
        if measured is None:
            return []
        pairs = {
            "speed": (targets.speed, targets.speed, measured.speed),
            "fp32 speed": (targets.fp32_speed, targets.fp32_speed, measured.fp32_speed),
            "memory": (targets.memory, measured.memory, targets.memory),
            "time": (targets.seconds, measured.ours.seconds, targets.seconds),
            "rate": (targets.rate, targets.rate, measured.rate),
            "bytes": (targets.most_bytes, measured.our_bytes or None, targets.most_bytes),
            "bandwidth": (targets.copy_share, targets.copy_share, measured.copy_share),
            "ready": (self.ready_target, measured.ready_seconds, self.ready_target),
        }
        return [
            subject
            for subject, (target, lesser, greater) in pairs.items()
            if target is not None and (lesser is None or greater is None or lesser > greater)
        ]

    @property
    def sound(self) -> bool:
        """Whether it ran and gave no wrong bits, however slowly."""
        return self.measured is not None and self.digest_status is not DigestStatus.DIFFERS

    @property
    def exactness_faults(self) -> list[str]:
        if self.measured is None:
            return [] if self.machine_lacks else self.faults
        return ["digest differs"] if self.digest_status is DigestStatus.DIFFERS else []

    @property
    def speed_faults(self) -> list[str]:
        if self.measured is None:
            return self.faults
        return [f"missed {subject}" for subject in self.missed]

    @property
    def unchecked(self) -> list[str]:
        """Why its bits were not compared, where the device is not at fault."""
        if self.measured is None:
            return self.faults if self.machine_lacks else []
        return ["digest unrecorded"] if self.digest_status is DigestStatus.UNRECORDED else []

    @property
    def faults(self) -> list[str]:
        """Of every kind."""
        if self.measured is None:
            return [f"failed: {self.error}"]
        return self.speed_faults + self.exactness_faults + self.unchecked
