import numpy as np
import pandas as pd
import pytest
import torch
from attrs import evolve
from pricing_support import (
    BLACK,
    SMALL,
    TINY,
    on_reference,
    random_contracts,
    refusal_of,
    untrained,
)
from scipy import stats
from support import assert_same_bytes

from spectralmc import pricing

EVERYTHING = ["implied_vol", "greeks", "sensitivities"]
HESTON = {"v0": 0.04, "kappa": 1.5, "theta": 0.09, "xi": 0.6, "rho": -0.5}
CALL = {
    "type": "C",
    "spot": 100,
    "strike": 90,
    "expiry": 1,
    "rate": 0.03,
    "dividend": 0,
    "sigma": 0.2,
}


def test_a_normal_law_has_the_figures_of_black_and_scholes():
    contracts = random_contracts(BLACK.settings, 200)
    found = on_reference(pricing.analyse(BLACK, contracts, EVERYTHING))
    sign = np.where(contracts.pop("type") == "call", 1, -1)
    spot, strike, rate, dividend, sigma, expiry = contracts.values()
    asset, cash = spot * np.exp(-dividend * expiry), strike * np.exp(-rate * expiry)
    deviation = sigma * np.sqrt(expiry)
    d1 = np.log(asset / cash) / deviation + deviation / 2
    long, short = (
        sign * x * stats.norm.cdf(sign * d) for x, d in [(asset, d1), (cash, d1 - deviation)]
    )
    vega = asset * stats.norm.pdf(d1) * np.sqrt(expiry)
    expected = {
        "price": long - short,
        "implied_vol": sigma,
        "delta": long / spot,
        "gamma": vega / (spot * spot * sigma * expiry),
        "vega": vega,
        "theta": dividend * long - rate * short - vega * sigma / (2 * expiry),
        "rho": expiry * short,
        "d_sigma": vega,
        "d_dividend": -expiry * long,
    }
    assert list(found) == list(expected)
    for name, each in expected.items():
        np.testing.assert_allclose(found[name], each, rtol=1e-9, atol=1e-12, err_msg=name)


def test_implied_volatility_holds_in_the_far_wings_and_is_nan_beyond():
    grid = np.meshgrid([0.02, 0.3, 2], [0.01, 5], [-25, -8, -1e-9, 0, 0.5, 8, 25, 45])
    sigma, expiry, score = map(np.ravel, grid)
    strike = 100 * np.exp(score * sigma * np.sqrt(expiry))
    contracts = CALL | {"rate": 0, "sigma": sigma, "expiry": expiry, "strike": strike}
    found = on_reference(pricing.analyse(BLACK, contracts, "implied_vol"))["implied_vol"]
    np.testing.assert_allclose(found, np.where(score < 45, sigma, np.nan), rtol=1e-9)


def test_a_digital_is_the_slope_of_the_call_and_completes_its_put(run, pricer):
    contracts = random_contracts(SMALL, 100) | {"type": "call"}
    up, down = (
        run(pricing.price(pricer, contracts | {"strike": contracts["strike"] + h}))
        for h in (1e-3, -1e-3)
    )
    calls, puts = (
        run(pricing.price(pricer, contracts | {"type": t, "payoff": "digital"})) for t in "CP"
    )
    np.testing.assert_allclose(calls, (down - up) / 2e-3, atol=1e-7)
    np.testing.assert_allclose(calls + puts, np.exp(-contracts["rate"] * contracts["expiry"]))


def assert_slopes_are_differences(run, pricer, contracts):
    found = run(pricing.analyse(pricer, contracts, EVERYTHING))
    theta, rho = (
        found["greek_" * (name in pricer.settings.box) + name] for name in ("theta", "rho")
    )
    named = {"spot": found["delta"], "expiry": -theta, "rate": rho}
    for name, slope in (named | {n[2:]: x for n, x in found.items() if n[:2] == "d_"}).items():
        step = 0.005 * (contracts[name] if name not in ("rate", "dividend") else 0.1)
        up, down = (
            run(pricing.price(pricer, contracts | {name: contracts[name] + h}))
            for h in (step, -step)
        )
        np.testing.assert_allclose(
            slope, (up - down) / (2 * step), rtol=3e-3, atol=1e-3, err_msg=name
        )
    return found


@pytest.mark.slow
def test_derivatives_pass_through_the_network(run, pricer):
    contracts = CALL | HESTON | {"strike": [80, 100, 120], "payoff": ["", "digital", "european"]}
    found = assert_slopes_are_differences(run, pricer, contracts)
    np.testing.assert_allclose(found["vega"], 0.4 * found["d_v0"])


def test_an_asian_keeps_parity_and_feels_the_carry():
    box = BLACK.settings.box | {"carry": (-0.1, 0.1)}
    pricer = untrained(evolve(BLACK.settings, box=box, payoff="asian", fixings=4), 0.3)
    contracts = CALL | {"type": ["C", "P"], "payoff": "asian", "fixings": 4}
    call, put = assert_slopes_are_differences(on_reference, pricer, contracts)["price"]
    average = np.mean(100 * np.exp(0.03 * np.arange(1, 5) / 4))
    assert call - put == pytest.approx(np.exp(-0.03) * (average - 90), abs=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "point"),
    [
        ("bates", HESTON | {"jump_rate": 1, "jump_mean": -0.1, "jump_sd": 0.1, "expiry": 1}),
        ("rough_bergomi", {"xi0": 0.04, "eta": 1.5, "hurst": 0.1, "rho": -0.5, "expiry": 1}),
    ],
)
def test_the_other_models_can_be_differentiated(model, point):
    box = {name: tuple(sorted([0.5 * x, 1.5 * x])) for name, x in point.items()}
    pricer = untrained(pricing.Settings(model=model, box=box, network=TINY), 0.2)
    assert_slopes_are_differences(on_reference, pricer, CALL | point)


def test_no_figure_depends_on_the_other_rows(run, pricer):
    contracts = random_contracts(SMALL, 600)
    together = run(pricing.analyse(pricer, contracts, EVERYTHING))
    some = {name: column[:500:-1] for name, column in contracts.items()}
    for name, column in run(pricing.analyse(pricer, some, EVERYTHING)).items():
        assert_same_bytes(column, together[name][:500:-1].copy())


def test_tensors_arrays_and_frames_give_one_result():
    strikes = [90.0, 100.0, 112.0]
    frame = pd.DataFrame(CALL | {"strike": strikes}, index=[7, 3, 5])
    tensors = torch.tensor(strikes, requires_grad=True), torch.tensor(strikes, dtype=torch.bfloat16)
    expected = on_reference(pricing.price(BLACK, frame))
    for column in (strikes, np.array(strikes, np.float32), *tensors):
        assert_same_bytes(on_reference(pricing.price(BLACK, CALL | {"strike": column})), expected)


def test_rows_outside_the_box_are_simulated_and_marked():
    contracts = CALL | {"expiry": [1, 8, 2]}
    found = on_reference(pricing.analyse(BLACK, contracts, simulate_outside=True, paths=1))
    assert found["simulated"].tolist() == [False, True, False]
    assert (
        np.isnan(found["delta"]).tolist() == (~np.isnan(found["std_error"])).tolist() == [0, 1, 0]
    )
    np.testing.assert_allclose(found["implied_vol"], 0.2, atol=1e-3)
    inside = on_reference(pricing.analyse(BLACK, CALL, simulate_outside=True))
    assert_same_bytes(inside["price"], found["price"][:1])


def test_what_the_run_has_not_learnt_is_refused_or_left_out_of_a_group():
    pricer = untrained(evolve(BLACK.settings, box={"sigma": (0.1, 0.3), "expiry": (1.0, 1.0)}))
    assert "box fixes expiry" in refusal_of(pricing.analyse(pricer, CALL, "theta"))
    assert "did you mean delta?" in refusal_of(pricing.analyse(pricer, CALL, "detla"))
    found = on_reference(pricing.analyse(pricer, CALL, "greeks"))
    assert list(found) == ["price", "delta", "gamma", "vega", "rho"]
