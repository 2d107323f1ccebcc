"""Running named operations under `matrix-1`, and inputs that strain it."""

import numpy as np
from support import assert_same_bytes, graph_of

import spectralmc as smc
from effects.contracts.matrix_1 import MATRIX_1
from spectralmc.graphs import evaluate

REFERENCE = smc.Reference()


def computed(function, *arguments, device=REFERENCE, contract=MATRIX_1):
    graph, inputs = graph_of(function, *arguments)
    outputs = smc.unwrap(smc.run(evaluate(graph.under(contract), inputs), device))
    results = [outputs[name].data for name in sorted(outputs)]
    return results[0] if len(results) == 1 else results


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def heavy(*shape, seed=0):
    return normal(*shape, seed=seed) * np.exp(3 * normal(*shape, seed=seed + 100))


def awkward(length):
    """Rows that are ordinary, flat, peaked, zero, subnormal, huge and not finite."""
    rows = normal(16, length)
    rows[1], rows[2], rows[3], rows[4] = heavy(length), 0, -0.0, np.finfo(np.float32).max
    rows[5:9] *= np.float32([[1e-42], [1e-36], [1e-20], [1e30]])
    rows[9:12, -1] = np.inf, -np.inf, np.nan
    rows[12], rows[13] = 1.4, 1e-4
    rows[13, 1] = rows[14, 0] = -1000
    return rows


def error(actual, expected):
    expected = np.asarray(expected, float)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_stated(actual, stated, label=""):
    """NumPy's NaN has no fixed bits."""
    assert_same_bytes(actual, np.where(np.isnan(stated), np.float32("nan"), stated), label)
