"""The transfer planner: a pure, total function. Interpreters only carry its plans out."""

from __future__ import annotations

from typing import TypeAlias, final

from attrs import frozen

from effects.devices import Cuda, Pageable, Pinned, Placement, Rocm, TransferPolicy
from effects.errors import TransferRejected


@final
@frozen
class Stay:
    def __str__(self) -> str:
        return "stay"


@final
@frozen
class Direct:
    blocking: bool

    def __str__(self) -> str:
        return "direct copy, " + ("blocking" if self.blocking else "non-blocking")


@final
@frozen
class Staged:
    """Copy piece by piece through a ring of pinned buffers."""

    piece_bytes: int
    buffers: int

    def __str__(self) -> str:
        return f"staged through {self.buffers} pinned buffers of {self.piece_bytes:,} bytes"


TransferPlan: TypeAlias = Stay | Direct | Staged


def plan_transfer(
    source: Placement, destination: Placement, size_bytes: int, policy: TransferPolicy
) -> TransferPlan | TransferRejected:
    """Decide how `size_bytes` get from `source` to `destination`."""

    def rejected(reason: str) -> TransferRejected:
        return TransferRejected(source, destination, size_bytes, reason)

    if size_bytes < 0:
        return rejected("the size is negative")
    if source == destination:
        return Stay()
    ends = {type(source), type(destination)}
    if ends == {Pageable, Pinned}:
        return Direct(blocking=True)
    if ends == {Cuda, Rocm}:
        return rejected("CUDA and ROCm devices cannot reach each other; go through the host")
    if ends <= {Cuda, Rocm}:
        return Direct(blocking=True)
    if policy.host_cap_bytes is not None and size_bytes > policy.host_cap_bytes:
        return rejected(f"the policy caps host transfers at {policy.host_cap_bytes:,} bytes")
    if Pinned in ends:
        # A download blocks, so that its value can be read as soon as there is one.
        return Direct(blocking=isinstance(destination, Pinned))
    if policy.staging_bytes == 0:
        return Direct(blocking=True)
    return Staged(policy.staging_bytes, policy.staging_buffers)
