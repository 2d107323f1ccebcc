"""The few launches that NVIDIA's tools watch. Run it as a module, with DEVICE SIDE [CASE]...

The named proof cases run too. It prints what each kernel is, as one line of JSON.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence

from effects.arrays import Array
from effects.devices import parse_device
from effects.graph import DType, Graph, ops
from effects.layers.softmax import softmax
from effects.program import Steps, program
from spectralmc.checks.benchmarks.data import uniform
from spectralmc.checks.benchmarks.paths import PARAMETERS, TIME_STEPS
from spectralmc.checks.proof.suite import CASES
from spectralmc.graphs import evaluate
from spectralmc.pricing.paths.pseudo_random import heston_paths
from spectralmc.profiling import profile
from spectralmc.session import run, unwrap


@program
def _work(side: int, cases: Sequence[str]) -> Steps[None, object]:
    matrix = ops.placeholder("matrix", DType.F32, (side, side))
    given = {"matrix": Array.of(uniform(0, (side, side)).numpy())}
    yield from evaluate(Graph.of({"product": ops.matmul(matrix, matrix)}), given)
    yield from evaluate(Graph.of({"softmax": softmax(matrix, 1)}), given)
    yield from evaluate(Graph.of({"column sums": ops.reduce_sum(matrix, 0)}), given)
    paths = heston_paths(PARAMETERS, 256 * side, TIME_STEPS, "euler")
    yield from evaluate(paths, {"seed": Array.of(0, DType.U64)})
    for case in cases:
        yield from CASES[case]


def main(name: str, side: str, *cases: str) -> None:
    device = parse_device(name)
    assert device is not None
    with profile() as found:
        unwrap(run(_work(int(side), cases), device))
    labels = {each.name: ", ".join([each.variant, *each.origins]) for each in found.kernels}
    print(json.dumps({"kernels": labels}))


if __name__ == "__main__":
    main(*sys.argv[1:])
