"""Many time steps, and parameters at or near 0. Tests share time steps, and so their graphs."""

import numpy as np
import pytest
from attrs import evolve
from exact_prices import exact_price
from pricing_support import BLACK, SMALL, batch_of, on_reference, refusal_of, untrained
from scipy.stats import norm, poisson
from support import assert_same_bytes

from effects.graph import DType
from spectralmc import pricing
from spectralmc.pricing.inputs.contracts import from_columns
from spectralmc.pricing.models import MODELS
from spectralmc.pricing.simulation.launches import Draw
from spectralmc.pricing.simulation.sampling import sampled

CALL = {"type": "call", "spot": 100.0, "strike": 100.0, "expiry": 1.0, "rate": 0, "dividend": 0}
HESTON = {"v0": 0.09, "kappa": 1.5, "theta": 0.04, "xi": 0.5, "rho": -0.7}
JUMPS = {"jump_rate": 1.0, "jump_mean": -0.1, "jump_sd": 0.15}
ROUGH = {"xi0": 0.04, "eta": 1.5, "hurst": 0.1, "rho": -0.7}


def simulation(model, contracts, time_steps=128):
    return pricing.simulate(model, contracts, paths=8192, time_steps=time_steps)


def columns_of(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def black(variance, forward=100.0):
    d1 = np.log(forward / 100) / np.sqrt(variance) + np.sqrt(variance) / 2
    return forward * norm.cdf(d1) - 100 * norm.cdf(d1 - np.sqrt(variance))


def test_only_the_rows_that_rounding_biases_leave_binary32(run):
    day = CALL | HESTON | {"expiry": 1 / 365, "v0": 0.25, "theta": 0.25}
    rows = [CALL | HESTON, day | {"xi": 0.001}, day | {"xi": 0.01, "strike": 103.0}]
    found = run(simulation("heston", columns_of(rows)))
    exact = np.array([exact_price(row) for row in rows])
    assert (abs(found.price - exact) < 4 * found.std_error).all()
    assert (found.std_error[1:] < 1e-3 * exact[1:]).all()

    contracts = from_columns(SMALL, columns_of(rows), anywhere=True).unwrap()
    draw = Draw(sequences=range(32), blocks=2)
    single = run(sampled(MODELS["heston"], DType.F32, contracts, found.time_steps, draw, 0))
    assert_same_bytes(found.price[:1], single.price[:1])
    assert (abs(single.price - exact) > 10 * found.std_error)[1:].all()
    alone = run(simulation("heston", rows[2]))
    assert_same_bytes(alone.price, found.price[2:])


def test_hestons_parameters_may_vanish(run):
    steady = [{"xi": 0}, {"xi": 1e-9}, {"xi": 0, "kappa": 0}, {"xi": 0, "v0": 0}]
    found = run(simulation("heston", columns_of([CALL | HESTON | each for each in steady])))
    kept = -np.expm1(-1.5) / 1.5
    variances = np.array([0.04 + 0.05 * kept, 0.04 + 0.05 * kept, 0.09, 0.04 * (1 - kept)])
    np.testing.assert_allclose(found.price, black(variances), rtol=1e-12)

    rows = [CALL | HESTON | each for each in ({"v0": 0}, {"theta": 0}, {"kappa": 0}, {"xi": 1e-4})]
    found = run(simulation("heston", columns_of(rows)))
    assert (abs(found.price - [exact_price(row) for row in rows]) < 4 * found.std_error).all()


@pytest.mark.slow
def test_jumps_need_no_diffusion_and_bates_no_xi(run):
    counts = np.arange(40)
    growth = -0.1 + 0.15**2 / 2
    forwards = 100 * np.exp(counts * growth - np.expm1(growth))
    exact = poisson.pmf(counts, 1) @ black(counts * 0.15**2 + 1e-30, forwards)
    found = run(simulation("merton", CALL | JUMPS | {"sigma": 0}))
    assert abs(found.price - exact) < 4 * found.std_error
    found = run(simulation("bates", CALL | HESTON | JUMPS | {"xi": 0, "theta": 0.09}, 4))
    assert abs(found.price - exact_price(CALL | JUMPS | {"sigma": 0.3})) < 4 * found.std_error


def user_gbm(x, dt, dw):
    return x.sigma, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "own"),
    [
        ("gbm", {"sigma": 0.001, "expiry": 1e-4}),
        ("heston", HESTON | {"v0": 0.04, "xi": 0, "expiry": 0.0025}),
        ("rough_bergomi", ROUGH | {"xi0": 1e-8, "eta": 0}),
        (pricing.sde(user_gbm, parameters={"sigma": (0, 1)}), {"sigma": 0.2, "expiry": 1e-7}),
    ],
)
def test_an_average_that_hardly_moves_has_a_third_of_the_variance(run, model, own):
    row = CALL | own | {"payoff": "asian"}
    variance = row["expiry"] * (row.get("v0") or row.get("xi0") or row["sigma"] ** 2)
    found = run(simulation(model, row, 32))
    assert abs(found.price - black(variance / 3)) < 4 * found.std_error < 0.04 * found.price


def test_training_takes_binary64_where_rounding_would_bias_it():
    point = {"v0": 0.25, "kappa": 2, "theta": 0.25, "xi": 0.001, "rho": -0.9, "expiry": 1 / 365}
    settings = evolve(
        SMALL,
        box={name: (x, x) for name, x in point.items()},
        simulation=pricing.SimulationSettings(contracts=2, paths=256, time_steps=128),
    )
    batch = batch_of(settings)
    low = batch["u"] < 2
    assert (
        abs(batch["real"] + 1j * batch["imag"] - np.exp(-(batch["u"] ** 2) / 2))[:, low].max()
        < 0.02
    )


@pytest.mark.parametrize(
    ("model", "own"),
    [
        ("gbm", {"sigma": 0}),
        ("heston", HESTON | {"v0": 0, "theta": 0}),
        ("heston", HESTON | {"v0": 0, "kappa": 0}),
        ("merton", JUMPS | {"sigma": 0, "jump_rate": 0}),
        ("merton", JUMPS | {"sigma": 0, "jump_mean": 0, "jump_sd": 0}),
        ("rough_bergomi", ROUGH | {"xi0": 0}),
    ],
)
def test_without_variance_the_underlying_ends_at_its_forward(model, own):
    terms = {
        "type": ["call", "put"] * 3,
        "payoff": np.repeat(["european", "digital", "asian"], 2),
        "fixings": [0, 0, 0, 0, 2, 2],
    }
    found = on_reference(simulation(model, CALL | own | terms | {"rate": 0.05, "dividend": 0.01}))
    paid = [100 * np.expm1(0.04), 0, 1, 0, 50 * (np.exp(0.02) + np.exp(0.04)) - 100, 0]
    np.testing.assert_allclose(found.price, np.exp(-0.05) * np.array(paid), rtol=1e-12)
    assert not found.std_error.any()


def test_at_expiry_a_contract_is_worth_its_payoff():
    terms = {"strike": [90, 100, 110] * 2, "payoff": np.repeat(["european", "digital"], 3)}
    contracts = CALL | HESTON | JUMPS | terms | {"expiry": 0, "rate": 0.05}
    for kind, paid in ("call", [10, 0, 0, 1, 0, 0]), ("put", [0, 0, 10, 0, 0, 1]):
        row = contracts | {"type": kind}
        assert on_reference(simulation("bates", row)).price.tolist() == paid
        assert on_reference(pricing.price(untrained(SMALL), row)).tolist() == paid


def test_a_pricer_needs_no_box_for_what_is_certain():
    market = CALL | {"strike": 90, "rate": 0.05, "dividend": 0.01}
    rows = market | {"sigma": [0, 0.2, 0.2], "expiry": [1, 1, 0]}
    found = on_reference(pricing.analyse(BLACK, rows))
    asset, cash = 100 * np.exp([-0.01, 0]), 90 * np.exp([-0.05, 0])
    expected = {"price": asset - cash, "delta": asset / 100, "gamma": 0, "vega": 0}
    expected |= {"theta": 0.01 * asset - 0.05 * cash, "rho": cash * [1, 0], "implied_vol": np.nan}
    alone = on_reference(pricing.analyse(BLACK, market | {"sigma": 0.2}))
    for name, column in found.items():
        np.testing.assert_allclose(column[::2], expected[name], rtol=1e-12)
        assert_same_bytes(column[1:2], alone[name])
    at_strike = CALL | {"sigma": 0.2, "expiry": 0}
    found = on_reference(pricing.analyse(BLACK, at_strike, "delta", simulate_outside=True))
    assert (found["price"], found["std_error"], np.isnan(found["delta"])) == (0, 0, True)
    assert "sigma: -1.0 is outside" in refusal_of(pricing.price(BLACK, at_strike | {"sigma": -1}))
    assert "-0.1 is outside" in refusal_of(simulation("gbm", at_strike | {"expiry": -0.1}))
