"""Matrix products, against torch.mm: MKL or oneDNN on the CPU, and cuBLAS on a GPU."""

from __future__ import annotations

import functools

import torch

from effects.errors import Error
from effects.graph import DType, Graph, ops
from effects.program import Steps, program
from spectralmc.benchmarks.data import for_peer, normals
from spectralmc.benchmarks.measuring import Benchmark, Contest, inference


@program
def _square(size: int, device: torch.device) -> Steps[Contest, Error]:
    inputs = yield from normals(left=(size, size), right=(size, size))
    left, right = (ops.placeholder(name, DType.F32, (size, size)) for name in ("left", "right"))
    graph = Graph.of({"product": ops.matmul(left, right)})
    peer = functools.partial(torch.mm, *(for_peer(inputs[n], device) for n in ("left", "right")))
    return (yield from inference(graph, inputs, peer))


BENCHMARKS = (
    Benchmark(
        name="product-2048",
        peer="torch.mm",
        setup=functools.partial(_square, 2048),
        work=2 * 2048 * 2048 * 2048 / 1e9,
        unit="GFLOP/s",
        cpu_target=0.7,
        gpu_target=0.75,
    ),
)
