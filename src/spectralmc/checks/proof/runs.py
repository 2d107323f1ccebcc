"""Whole runs. They also cover capture, the optimisers, and the values that the host computes."""

from __future__ import annotations

from effects.arrays import Array, Arrays
from effects.graph import DType, Shape
from effects.optimisers import Adam, Cosine
from effects.program import Steps, program
from spectralmc import pricing
from spectralmc.checks.proof.inputs import floats
from spectralmc.training.calling import ModelError
from spectralmc.training.fitting import fit

STEPS = 200


@program
def mlp(shards: int = 1) -> Steps[Arrays, ModelError]:
    import torch  # late, so that the other cases run without it
    from torch import nn

    def tensor(label: str, shape: Shape, lowest: int, highest: int) -> torch.Tensor:
        return torch.tensor(floats(label, DType.F32, shape, lowest, highest).data)

    # On the meta device a constructor draws nothing from torch's generator.
    with torch.device("meta"):
        model = nn.Sequential(
            *(nn.Linear(10, 40), nn.Tanh(), nn.Dropout(0.1)),
            *(nn.Linear(40, 24), nn.GELU(), nn.Linear(24, 3)),
        )
    shapes = {name: tuple(each.shape) for name, each in model.state_dict().items()}
    model.load_state_dict({n: tensor(n, shape, -6, -3) for n, shape in shapes.items()}, assign=True)
    inputs = [tensor(f"batch {step}", (32 + shards, 10), -3, 0) for step in range(STEPS)]
    batches = [(x, x[:, :3].abs()) for x in inputs]
    optimiser = Adam(0.01, schedule=Cosine(STEPS, 10))
    trained = yield from fit(
        model, nn.functional.mse_loss, batches, optimiser, seed=7, shards=shards
    )
    weights = {name: Array.of(each.numpy()) for name, each in trained.state_dict.items()}
    return {"losses": Array.of(trained.losses), **weights}


@program
def heston() -> Steps[Arrays, ModelError]:
    box = {
        "v0": (0.01, 0.25),
        "kappa": (0.3, 5.0),
        "theta": (0.01, 0.25),
        "xi": (0.1, 1.0),
        "rho": (-0.9, 0.0),
        "expiry": (0.05, 2.0),
    }
    settings = pricing.Settings(
        model="heston",
        box=box,
        seed=1,
        simulation=pricing.SimulationSettings(contracts=4, paths=64, time_steps=16),
        network=pricing.NetworkSettings(layers=1, width=16, components=4),
        training=pricing.TrainingSettings(steps=STEPS),
    )
    pricer = yield from pricing.train(settings)
    market = {"spot": 100.0, "rate": 0.01, "dividend": 0.02, "expiry": 1.0}
    model = {"v0": 0.04, "kappa": 1.5, "theta": 0.05, "xi": 0.6, "rho": -0.5}
    kinds, strikes = ["call", "put"] * 8, [60.0 + 5 * n for n in range(16)]
    prices = yield from pricing.price(pricer, {**market, **model, "type": kinds, "strike": strikes})
    return {"losses": Array.of(pricer.losses), "prices": Array.of(prices), **pricer.weights}
