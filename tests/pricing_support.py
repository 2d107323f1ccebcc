"""The small run that the pricing and command-line tests share, so that it is compiled once."""

from pathlib import Path

import numpy as np

import spectralmc as smc
from effects.arrays import Array
from effects.graph import DType, Graph, ops
from spectralmc import pricing
from spectralmc.graphs import evaluate
from spectralmc.pricing.network.pricer import types_of
from spectralmc.pricing.settings.run_file import parse_run_file
from spectralmc.pricing.training.targets import batch, fixed_tables

EXAMPLES = Path(__file__).parents[1] / "examples"
PUBLISHED = EXAMPLES / "heston-published.csv"

SMALL_RUN = """
model = "heston"
seed = 3

[box]
v0 = [0.01, 0.25]
kappa = [0.3, 5]
theta = [0.01, 0.25]
xi = [0.1, 1]
rho = [-0.9, 0]
expiry = [0.05, 2]

[simulation]
contracts = 32
paths = 128
time_steps = 12

[network]
layers = 2
width = 16
components = 6

[training]
shards = 4
steps = 1500
learning_rate = 0.01
"""

SMALL = parse_run_file(SMALL_RUN.encode(), "small").unwrap().settings


def on_reference(program):
    return smc.unwrap(smc.run(program, smc.Reference()))


def refusal_of(program):
    return str(smc.run(program, smc.Reference()).failure())


def untrained(settings, spread=0.0):
    """With no spread in its weights the return is normal, and the prices are Black's."""
    generator = np.random.default_rng(0)
    weights = {
        name: Array.of((spread * generator.normal(size=each.shape)).astype(np.float32))
        for name, each in types_of(settings).items()
    }
    return pricing.Pricer(settings, weights, np.zeros(0, np.float32))


TINY = pricing.NetworkSettings(layers=1, width=2, components=2)
BLACK = untrained(
    pricing.Settings(model="gbm", box={"sigma": (0.02, 2.0), "expiry": (0.01, 5.0)}, network=TINY)
)


def random_contracts(settings, count):
    generator = np.random.default_rng(count)
    return {
        "type": generator.choice(["call", "put"], count),
        "spot": generator.uniform(50, 150, count),
        "strike": generator.uniform(50, 150, count),
        "rate": generator.uniform(-0.01, 0.1, count),
        "dividend": generator.uniform(0, 0.05, count),
        **{name: generator.uniform(*ends, count) for name, ends in settings.box.items()},
    }


def batch_of(settings, step=0):
    values = batch(settings, fixed_tables(settings), ops.constant(step, DType.U64))
    graph = Graph.of(dict(zip(("features", "deviation", "u", "real", "imag"), values, strict=True)))
    seed = {"seed": smc.Array.of(settings.seed, DType.U64)}
    return {
        n: a.data for n, a in smc.unwrap(smc.run(evaluate(graph, seed), smc.Reference())).items()
    }
