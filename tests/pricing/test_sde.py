import json
import math
import subprocess
import sys

import numpy as np
import pytest
from attrs import asdict, evolve
from exact_prices import exact_price
from pricing_support import EXAMPLES
from scipy.stats import ncx2
from support import computed

import spectralmc as smc
from effects.graph import DType
from spectralmc import pricing
from spectralmc.pricing import sde, simulate
from spectralmc.pricing.models.formulas import evaluated
from spectralmc.pricing.settings.run_file import parse_settings

MARKET = {"type": "call", "spot": 1.0, "rate": 0.0, "dividend": 0.0, "expiry": 1.0}
STRIKES = np.array([0.6, 1.0, 1.4])


def cev(x, dt, dw):
    return x.sigma * x.price ** (x.beta - 1), {}


def square_root(x, dt, dw, dz):
    root = np.sqrt(np.maximum(x.v, 0))
    shock = x.rho * dw + np.sqrt(1 - x.rho**2) * dz
    return root, {"v": x.kappa * (x.theta - root**2) * dt + x.xi * root * shock}


CEV = sde(cev, parameters={"sigma": (0, 2), "beta": (0, 1)})
TINY = pricing.Settings(
    model=CEV,
    box={"sigma": (0.1, 0.5), "beta": (0.5, 1.0), "expiry": (0.1, 2.0)},
    simulation=pricing.SimulationSettings(contracts=4, paths=16, time_steps=2),
    network=pricing.NetworkSettings(layers=1, width=2, components=1),
    training=pricing.TrainingSettings(steps=4),
)


def on_reference(program):
    return smc.unwrap(smc.run(program, smc.Reference()))


@pytest.mark.slow
def test_local_volatility_that_can_ruin_has_its_exact_price(run):
    """With beta = 1/2 the price is a squared Bessel process, and 2% of the paths reach zero."""
    found = run(simulate(CEV, {**MARKET, "strike": STRIKES, "sigma": 0.7, "beta": 0.5}))
    start, ends = 4 / 0.49, 4 * STRIKES / 0.49
    exact = ncx2.sf(ends, 4, start) - STRIKES * ncx2.cdf(start, 2, ends)
    assert (abs(found.price - exact) < 4 * found.std_error + 3e-4).all()
    assert (found.std_error < 2e-4).all()


@pytest.mark.slow
def test_heston_as_an_sde_has_hestons_price(run):
    point = {"v0": 0.06, "kappa": 2.0, "theta": 0.04, "xi": 0.3, "rho": -0.6}
    model = sde(square_root, parameters=dict.fromkeys(point, (-1, 5)), start={"v": "v0"})
    found = run(simulate(model, {**MARKET, **point, "strike": STRIKES}))
    exact = [exact_price({**MARKET, **point, "strike": strike}) for strike in STRIKES]
    assert (abs(found.price - exact) < 4 * found.std_error + 1e-4).all()
    assert (found.std_error < 1e-4).all()


def test_time_runs_from_zero():
    model = sde(lambda x, dt, dw: (np.where(x.time < 0.2, 0.4, 0.0), {}), parameters={})
    found = on_reference(simulate(model, {**MARKET, "strike": 1.0}, paths=8192, time_steps=4))
    exact = exact_price({**MARKET, "strike": 1.0, "sigma": 0.2})
    assert abs(found.price - exact) < 4 * found.std_error < 1e-3


def test_formulas_mean_what_numpy_means():
    def formula(a, b):
        total = np.clip(a, 0.4, 1) - np.minimum(-a, b) + abs(b) ** 2.5 / a**-2 + 2**b + a**0.5
        total += np.tanh(b) * np.sin(a) + np.cos(b) * np.log1p(a) + np.expm1(b) * np.log(a)
        return total + np.square(np.exp(b)) * (a >= b) - (a <= 1) + np.float64(3) * (b > 0)

    model = sde(lambda x, dt, dw: (formula(x.a, x.b), {}), parameters={"a": (0, 2), "b": (-2, 2)})
    a, b = np.linspace(0.1, 2, 9), np.linspace(1.9, -2, 9)

    def volatility(a, b):
        return evaluated(model.instructions, {"a": a, "b": b}, DType.F64)[model.volatility]

    np.testing.assert_allclose(computed(smc.Reference(), volatility, a, b), formula(a, b), 1e-13)


def test_a_path_that_is_not_finite_is_refused_by_row():
    model = sde(
        lambda x, dt, dw: (np.sqrt(x.v), {"v": x.xi * dw}),
        parameters={"xi": (0, 1)},
        start={"v": 0.04},
    )
    contracts = {**MARKET, "strike": 1.0, "xi": [0.0, 1.0]}
    failure = smc.run(simulate(model, contracts, paths=1, time_steps=2), smc.Reference()).failure()
    assert "index 1" in str(failure)
    assert "did not stay finite" in str(failure)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda x, dt: (0.2, {}), {}, "at least one Brownian increment"),
        (lambda x, dt, dw: x.a, {}, r"must give \(volatility, changes"),
        (lambda x, dt, dw: (x.a, {"v": dw}), {}, r"changes of \[\]"),
        (lambda x, dt, dw: (x.a + dw, {}), {}, "not dt or an increment"),
        (lambda x, dt, dw: (max(x.a, 0), {}), {}, "use np.where or np.maximum"),
        (lambda x, dt, dw: (math.exp(x.a), {}), {}, "use NumPy's functions"),
        (lambda x, dt, dw: (np.arctan(x.a), {}), {}, "arctan cannot be simulated"),
        (lambda x, dt, dw: (np.mean(x.a), {}), {}, "mean cannot be simulated"),
        (lambda x, dt, dw: (x.a * np.ones(3), {}), {}, "ndarray is neither a number"),
        (lambda x, dt, dw: (x.a * np.inf, {}), {}, "finite numbers"),
        (lambda x, dt, dw: (sum([x.a] * 5000), {}), {}, "more than 2000 operations"),
        (lambda x, dt, dw: (x.v, {"v": dw}), {"start": {"v": "b"}}, "'b', which is no parameter"),
        (lambda x, dt, dw: (x.v, {"v": dw}), {"start": {"v": "price"}}, "must start at a number"),
        (lambda x, dt, dw: (0.2, {}), {"parameters": {"rate": (0, 1)}}, "rate has another use"),
        (lambda x, dt, dw: (0.2, {}), {"parameters": {"a b": (0, 1)}}, "'a b' is no name"),
        (lambda x, dt, dw: (0.2, {}), {"parameters": {"a": (1, 0)}}, "in that order"),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(step, options, message):
    with pytest.raises(ValueError, match=message):
        sde(step, **{"parameters": {"a": (0, 1)}, **options})


@pytest.mark.slow
def test_a_run_folder_resumes_verifies_and_loads_without_the_function(tmp_path):
    checkpoints = smc.Checkpoints(tmp_path, resume=True)
    on_reference(pricing.train(TINY, stop_after=2, checkpoints=checkpoints))
    other = sde(lambda x, dt, dw: (x.sigma, {}), parameters={"sigma": (0, 2), "beta": (0, 1)})
    changed = pricing.train(evolve(TINY, model=other), checkpoints=checkpoints)
    assert "cannot resume a changed run" in str(smc.run(changed, smc.Reference()).failure())

    stored = on_reference(pricing.load(tmp_path)).settings
    assert stored == TINY
    resumed = on_reference(pricing.train(stored, checkpoints=checkpoints))
    assert resumed.digest == on_reference(pricing.train(TINY)).digest
    assert on_reference(smc.verify(tmp_path)).ok


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": [["__import__", "os"]]},
        {"instructions": [["exp", 0]]},
        {"instructions": [[]]},
        {"instructions": 3},
        {"volatility": 10**6},
        {"motions": 10**9},
        {"ranges": [["sigma"]]},
        {"ranges": [[["sigma"], 0.0, 1.0]]},
        {"factors": [["v", 0]]},
        {"name": "../up"},
        {"code": "print()"},
    ],
)
def test_a_stored_model_is_checked(change):
    document = json.loads(json.dumps(asdict(TINY)))
    document["model"] |= change
    assert "model is no model that" in str(parse_settings(document, "record").failure())


@pytest.mark.slow
def test_the_example_learns_sabr(device):
    command = [sys.executable, EXAMPLES / "own_sde.py", "--device", str(device)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = dict(line.split(": ", 1) for line in printed.splitlines())
    assert float(lines["largest difference"]) < 0.02
