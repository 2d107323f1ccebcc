"""Jumps, rough Bergomi and averages, each against an oracle of its own."""

import numpy as np
import pytest
from attrs import evolve
from exact_prices import characteristic_function
from pricing_support import EXAMPLES, SMALL, batch_of
from rough_bergomi_reference import stored_calls
from scipy import stats
from support import computed

import spectralmc as smc
from effects.graph import ops
from spectralmc import pricing
from spectralmc.pricing import simulate
from spectralmc.pricing.inputs.contracts import from_columns, inside_box
from spectralmc.pricing.models import MODELS, jumps
from spectralmc.pricing.models.average import Averaged
from spectralmc.pricing.models.noise import bridged
from spectralmc.pricing.settings import box
from spectralmc.pricing.settings.run import objections

MARKET = {"type": "call", "spot": 1.0, "rate": 0.0, "dividend": 0.0}
HESTON = {"v0": 0.04, "kappa": 1.5, "theta": 0.05, "xi": 0.5, "rho": -0.7}
JUMPS = {"jump_rate": 1.5, "jump_mean": -0.1, "jump_sd": 0.15}
ROUGH = {"xi0": 0.04, "eta": 1.9, "hurst": 0.1, "rho": -0.7}
ASIAN = evolve(
    SMALL,
    model="gbm",
    payoff="asian",
    fixings=4,
    box={"sigma": (0.1, 0.4), "carry": (0.0, 0.1), "expiry": (0.5, 2.0)},
)


def on_reference(program):
    return smc.unwrap(smc.run(program, smc.Reference()))


@pytest.mark.parametrize("steps", [67, 96, 256])
def test_a_long_bridge_is_orthogonal_and_its_first_normal_fixes_the_end(steps):
    (weights,) = computed(smc.Reference(), bridged, np.eye(steps, dtype=np.float32)[None])
    np.testing.assert_allclose(weights @ weights.T, np.eye(steps), atol=1e-6)
    np.testing.assert_allclose(weights.sum(0), np.sqrt(steps) * np.eye(steps)[0], atol=1e-4)


def test_jump_counts_are_poisson_quantiles():
    expected = np.float32([[0], [0.01], [3], [500]])
    normals = np.broadcast_to(np.float32([-4, -0.3, 0.1, 2.5, 6]), (4, 5)).copy()
    counts = computed(smc.Reference(), jumps._poisson, expected, normals)
    wanted = stats.poisson.isf(stats.norm.sf(normals.astype(float)), expected.astype(float))
    np.testing.assert_array_equal(counts, wanted)


@pytest.mark.parametrize(("model", "own"), [("merton", {"sigma": 0.2}), ("bates", HESTON)])
def test_labels_with_jumps_match_the_closed_form(model, own):
    point = {**own, **JUMPS, "expiry": 1.0}
    simulation = pricing.SimulationSettings(contracts=4, paths=2048, time_steps=16)
    fixed = {name: (value, value) for name, value in point.items()}
    labels = batch_of(evolve(SMALL, model=model, box=fixed, simulation=simulation))
    u, deviation = labels["u"][:16].astype(float), float(labels["deviation"][0, 0])
    exact = characteristic_function(u / deviation, point) * np.exp(0.5j * u * deviation)
    assert abs((labels["real"] + 1j * labels["imag"]).mean(0)[:16] - exact).max() < 0.012


@pytest.mark.slow
@pytest.mark.parametrize("payoff", ["european", "asian"])
@pytest.mark.parametrize("model", ["merton", "rough_bergomi"])
def test_the_widest_boxes_give_finite_data(model, payoff):
    ends = {axis.name: (axis.lowest, axis.highest) for axis in box.axes(MODELS[model])}
    ends |= {"jump_rate": (0, 5)} if model == "merton" else {"eta": (0, 2), "expiry": (1e-4, 9)}
    ends |= {"carry": (-0.6, 0.6)} if payoff == "asian" else {}
    simulation = pricing.SimulationSettings(contracts=512, paths=4, time_steps=4)
    widest = evolve(SMALL, model=model, payoff=payoff, box=ends, simulation=simulation)
    assert objections(widest) == []
    assert all(np.isfinite(values).all() for values in batch_of(widest).values())


@pytest.mark.slow
def test_rough_bergomi_matches_the_independent_simulation(run):
    columns, calls = stored_calls("random")
    some = slice(5, None, 61)
    contracts = MARKET | {name: column[some] for name, column in columns.items()}
    found = run(simulate("rough_bergomi", contracts, paths=32768, time_steps=64))
    errors = 1e4 * (found.price - calls[some])
    assert np.sqrt(np.mean(errors**2)) < 0.5
    assert abs(errors).max() < 2


@pytest.mark.parametrize("fixings", [0, 1, 12])
def test_the_expected_average(fixings):
    carry = np.array([-0.5, -1e-9, 0.0, 4e-4, 0.07])
    model = Averaged(MODELS["gbm"], fixings)
    found = computed(
        smc.Reference(),
        lambda c: model.expected({"carry": c, "expiry": ops.constant(2.0, c.dtype)}),
        carry,
    )
    dates = np.arange(1, fixings + 1) / fixings if fixings else (np.arange(10**5) + 0.5) / 10**5
    np.testing.assert_allclose(found, np.exp(2 * carry[:, None] * dates).mean(1), rtol=1e-10)


def asian_calls(dates, weights, strikes):
    """A plain NumPy simulation of GBM at 30% with a carry of 8%, and its standard errors."""
    normals = np.random.default_rng(0).standard_normal((100_000, len(dates)))
    motions = np.cumsum(np.sqrt(np.diff(dates, prepend=0)) * normals, 1)
    logs = 0.3 * np.stack([motions, -motions]) + (0.08 - 0.045) * dates
    payoffs = np.maximum((np.exp(logs) @ weights)[..., None] - strikes, 0).mean(0)
    # The geometric average has a closed form, and is the control.
    mean = 0.035 * dates @ weights
    deviation = 0.3 * np.sqrt(weights @ np.minimum.outer(dates, dates) @ weights)
    d2 = (mean - np.log(strikes)) / deviation
    known = np.exp(mean + deviation**2 / 2) * stats.norm.cdf(d2 + deviation)
    known -= strikes * stats.norm.cdf(d2)
    gaps = payoffs - np.maximum(np.exp(logs @ weights)[..., None] - strikes, 0).mean(0)
    return np.exp(-0.1) * (gaps.mean(0) + known), gaps.std(0) / np.sqrt(len(gaps))


ASIAN_CALLS = {
    **MARKET,
    **{"rate": 0.1, "dividend": 0.02, "sigma": 0.3, "expiry": 1.0, "payoff": "asian"},
    "strike": np.array([0.85, 1.0, 1.3]),
}


@pytest.mark.parametrize("fixings", [pytest.param(0, marks=pytest.mark.slow), 4])
def test_asian_calls_match_a_plain_simulation(run, fixings):
    dates = np.arange(1, 5) / 4 if fixings else (np.arange(50) + 0.5) / 50
    wanted, error = asian_calls(dates, np.full(len(dates), 1 / len(dates)), ASIAN_CALLS["strike"])
    found = run(simulate("gbm", {**ASIAN_CALLS, "fixings": fixings}))
    assert (abs(found.price - wanted) < 4 * np.hypot(error, found.std_error) + 1e-5).all()
    assert (np.hypot(error, found.std_error) < 4e-5).all()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "own"), [("bates", HESTON | JUMPS), ("rough_bergomi", ROUGH)])
def test_an_average_of_one_fixing_is_the_price_at_expiry(model, own):
    """The walk and the law at expiry are written apart."""
    payoffs = {"payoff": ["european", "asian"], "fixings": [0, 1]}
    contracts = {**MARKET, **own, **payoffs, "strike": 0.95, "expiry": 1.0, "rate": 0.05}
    found = on_reference(simulate(model, contracts, paths=32768, time_steps=4))
    assert abs(np.diff(found.price)) < 4 * np.hypot(*found.std_error) < 2e-3


@pytest.mark.slow
def test_a_network_learns_the_law_of_the_average(run):
    wanted, _ = asian_calls(np.arange(1, 5) / 4, np.full(4, 0.25), ASIAN_CALLS["strike"])
    found = run(pricing.price(run(pricing.train(ASIAN)), {**ASIAN_CALLS, "fixings": 4}))
    assert abs(found - wanted).max() < 2e-4


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        (ASIAN, {"payoff": ""}, "column payoff: '' is not asian"),
        (ASIAN, {"fixings": 12}, "12.0 differs: the run averages 4 fixings"),
        (ASIAN, {"dividend": 0.2}, "column rate: 0.1 less the dividend is outside the trained box"),
        (SMALL, HESTON, "'asian' needs a run that was trained with payoff"),
    ],
)
def test_a_network_refuses_another_law(settings, change, message):
    contracts = {**ASIAN_CALLS, "fixings": 4, **change}
    assert message in str(from_columns(settings, contracts).failure())


def test_rows_outside_the_box_can_be_told_apart():
    given = {**ASIAN_CALLS, "fixings": 4, "sigma": [0.3, 0.5, 0.3], "dividend": [0.1, 0.02, 0.2]}
    contracts = from_columns(ASIAN, given, anywhere=True).unwrap()
    inside = inside_box(ASIAN, contracts)
    assert inside.tolist() == [True, False, False]
    assert "index 2" in str(contracts.rows(~inside).fault(1, "rate", "is wrong"))


@pytest.mark.slow
def test_a_rough_bergomi_network_is_within_two_basis_points(run):
    settings = run(pricing.read_settings(EXAMPLES / "rough-bergomi.toml"))
    shorter = evolve(
        settings,
        simulation=pricing.SimulationSettings(contracts=64, paths=256, time_steps=16),
        training=pricing.TrainingSettings(steps=1500),
    )
    columns, calls = stored_calls("random")
    errors = run(pricing.price(run(pricing.train(shorter)), MARKET | columns)) - calls
    assert np.sqrt(np.mean(errors**2)) < 2e-4
