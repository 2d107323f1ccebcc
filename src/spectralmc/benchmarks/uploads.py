"""A large staged upload, against the best that the machine could do for pageable memory."""

from __future__ import annotations

import time

import torch

from effects.arrays import digest
from effects.compute import Fetch, Place
from effects.errors import Error
from effects.program import Steps, program
from spectralmc.benchmarks.data import normals
from spectralmc.benchmarks.measuring import Benchmark, Contest

_ELEMENTS = 1 << 28


@program
def _upload(device: torch.device) -> Steps[Contest, Error]:
    arrays = yield from normals(data=(_ELEMENTS,))
    pageable = torch.from_numpy(arrays["data"].data)
    pinned = pageable.pin_memory()
    on_device = torch.empty_like(pageable, device=device)

    def seconds(copy: tuple[torch.Tensor, torch.Tensor]) -> float:
        times = []
        for _ in range(5):
            start = time.perf_counter()
            copy[0].copy_(copy[1])
            times.append(time.perf_counter() - start)
        return min(times)

    # Staging has to do both of these copies, so the slower one is its limit.
    target, source = max((on_device, pinned), (pinned, pageable), key=seconds)

    @program
    def ours(times: int) -> Steps[None, Error]:
        for _ in range(times):
            yield from Place(arrays)

    arrived = yield from Fetch((yield from Place(arrays)))
    return Contest(ours, lambda: target.copy_(source, non_blocking=True), digest(arrived))


BENCHMARKS = (
    Benchmark(
        name="upload-1GiB",
        peer="pinned or host copy",
        setup=_upload,
        work=4 * _ELEMENTS / 1e9,
        unit="GB/s",
        cpu_target=None,
        gpu_target=0.8,
    ),
)
