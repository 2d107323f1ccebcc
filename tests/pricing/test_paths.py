import numpy as np
import pytest

import spectralmc as smc
from effects.graph import DType
from spectralmc.graphs import evaluate
from spectralmc.pricing.paths.pseudo_random import heston_paths

FANG_OOSTERLEE = {"v0": 0.0175, "kappa": 1.5768, "theta": 0.0398, "xi": 0.5751, "rho": -0.5711}
ANDERSEN = {"v0": 0.04, "kappa": 0.5, "theta": 0.04, "xi": 1.0, "rho": -0.9}


@pytest.mark.parametrize(
    ("scheme", "parameters", "expiry", "time_steps", "published_call"),
    [
        ("euler", FANG_OOSTERLEE, 1.0, 201, 0.0578515545),
        ("qe", ANDERSEN, 10.0, 61, 0.1308467014),
    ],
)
def test_paths_give_published_prices(run, scheme, parameters, expiry, time_steps, published_call):
    graph = heston_paths({**parameters, "expiry": expiry}, 1 << 18, time_steps, scheme)
    returns = run(evaluate(graph, {"seed": smc.Array.of(1, DType.U64)}))["log_return"].data
    growth = np.exp(returns.astype(float))
    for payoffs, exact in ((growth, 1.0), (np.maximum(growth - 1, 0), published_call)):
        assert abs(payoffs.mean() - exact) < 4 * payoffs.std() / np.sqrt(len(payoffs))
