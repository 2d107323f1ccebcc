"""Time square products under `matrix-1`, from float32 operands and so with their rounding.

Beside each are `ieee-1`, and on a GPU torch's products in bfloat16 and in float32.
"""

import argparse
import itertools
import statistics
import time

import torch

import spectralmc as smc
from effects.arrays import Array
from effects.compute import Infer, Place
from effects.contracts import named
from effects.contracts.ieee_1 import IEEE_1
from effects.contracts.matrix_1 import MATRIX_1
from effects.graph import DType, Graph, ops


@smc.program
def repeated(graph, operands, count):
    for _ in range(count):
        yield from Infer(graph, [operands])


def contestants(session, side, flips, count, on_gpu):
    """By name, functions that each compute the product `count` times."""
    matrices = {name: torch.randn(side, side) for name in "ab"}
    held = smc.unwrap(session.run(Place({n: Array.of(x.numpy()) for n, x in matrices.items()})))

    def flipped(pair, transpose):
        return [transpose(x) if flip == "T" else x for x, flip in zip(pair, flips, strict=True)]

    def ours(contract):
        inputs = (ops.placeholder(name, DType.F32, (side, side)) for name in matrices)
        graph = Graph.of({"y": named.matmul(*flipped(inputs, ops.transpose))}).under(contract)
        return lambda: smc.unwrap(session.run(repeated(graph, held, count)))

    def torchs(dtype):
        a, b = flipped((x.to("cuda", dtype) for x in matrices.values()), torch.t)
        return lambda: sum(torch.mm(a, b).numel() for _ in range(count))

    peers = {"bfloat16": torchs(torch.bfloat16), "float32": torchs(torch.float32)} if on_gpu else {}
    return {"matrix-1": ours(MATRIX_1), "ieee-1": ours(IEEE_1), **peers}


def seconds(work, on_gpu):
    start = time.perf_counter()
    work()
    if on_gpu:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True, type=smc.parse_device)
    parser.add_argument("--count", type=int, default=20, help="products in each timing")
    parser.add_argument("sides", nargs="+", type=int)
    options = parser.parse_args()
    on_gpu = not isinstance(options.device, smc.Cpu)
    with smc.Session(options.device) as session:
        for side, flips in itertools.product(options.sides, ("NN", "NT", "TN", "TT")):
            rates = {}
            for name, work in contestants(session, side, flips, options.count, on_gpu).items():
                taken = statistics.median([seconds(work, on_gpu) for _ in range(4)][1:])
                rates[name] = 2 * side**3 * options.count / taken / 1e12
            own = rates.pop("matrix-1")
            others = (f"{own / rate:.2f} of {name} ({rate:.3g})" for name, rate in rates.items())
            print(f"{side} {flips}: {own:.3g} TFLOP/s;", ", ".join(others), flush=True)


if __name__ == "__main__":
    main()
