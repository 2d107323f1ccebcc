import numpy as np
import pytest
import torch
from pricing_support import EXAMPLES, PUBLISHED, SMALL, random_contracts
from scipy.special import ndtr
from support import assert_same_bytes

import spectralmc as smc
from spectralmc import pricing
from spectralmc.pricing.valuation.files import price_file

POINT = {"v0": 0.04, "kappa": 4, "theta": 0.25, "xi": 1, "rho": -0.5, "expiry": 1}
CONTRACT = {"type": "call", "spot": 100, "strike": 90, "rate": 0.01, "dividend": 0.02, **POINT}


def test_even_a_small_run_comes_near_the_published_prices(run, pricer):
    priced = run(price_file(pricer, PUBLISHED))
    published = np.array(priced.table.texts("published"), float)
    assert len(published) == 11
    assert abs(priced.figures["price"] - published).max() < 0.15


def test_prices_keep_parity_and_leave_no_arbitrage_between_strikes(run, pricer):
    strikes = np.linspace(1, 400, 400)
    calls, puts = (
        run(pricing.price(pricer, {**CONTRACT, "type": kind, "strike": strikes})) for kind in "CP"
    )
    forward_value = 100 * np.exp(-0.02) - strikes * np.exp(-0.01)
    np.testing.assert_allclose(calls - puts, forward_value, atol=1e-11)
    assert min(calls.min(), puts.min()) > 0
    assert (np.diff(calls) < 0).all()
    assert (np.diff(calls, 2) > 0).all()


def test_a_price_does_not_depend_on_the_other_rows(run, pricer):
    contracts = random_contracts(SMALL, 9000)
    together = run(pricing.price(pricer, contracts))
    for rows in (slice(0, 0), slice(8999, None), slice(8500, 7800, -1)):
        some = {name: column[rows] for name, column in contracts.items()}
        assert_same_bytes(run(pricing.price(pricer, some)), together[rows])


def test_rounding_does_not_put_a_contract_outside_the_box(run, pricer):
    assert run(pricing.price(pricer, {**CONTRACT, "theta": np.nextafter(0.25, 1)})) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"expiry": [1, 5, 6]}, "index 1, column expiry: 5.0 is outside the trained box, [0.05, 2"),
        ({"rho": 1e-9}, "column rho: 1e-09 is outside the trained box"),
        ({"v0": np.nan}, "column v0: nan is not a finite number"),
        ({"strike": 0}, "column strike: 0.0 is not positive"),
        ({"rate": 5}, "write 5% as 0.05"),
        ({"type": "straddle"}, "'straddle' is neither call nor put"),
        ({"spot": "high"}, "column spot"),
        ({"spot": [1, 2], "strike": [1, 2, 3]}, "equally long"),
    ],
)
def test_a_bad_contract_is_refused(device, pricer, change, message):
    assert message in str(smc.run(pricing.price(pricer, CONTRACT | change), device).failure())


def test_the_weights_load_into_the_plain_module(pricer):
    for name, tensor in pricer.module().state_dict().items():
        assert torch.equal(tensor, torch.tensor(pricer.weights[name].data))


@pytest.mark.slow
def test_gbm_is_within_half_a_basis_point_everywhere_in_its_box(run):
    pricer = run(pricing.read_settings(EXAMPLES / "gbm.toml").bind(pricing.train))
    box = pricer.settings.box
    grid = np.linspace(*box["sigma"], 23), np.geomspace(*box["expiry"], 25), np.linspace(-5, 5, 41)
    sigma, expiry, moneyness = (axis.ravel() for axis in np.meshgrid(*grid))
    deviation = sigma * np.sqrt(expiry)
    strike = np.exp(moneyness * deviation)
    exact = ndtr(deviation / 2 - moneyness) - strike * ndtr(-deviation / 2 - moneyness)
    market = {"type": "call", "spot": 1, "strike": strike, "rate": 0, "dividend": 0}
    prices = run(pricing.price(pricer, {**market, "sigma": sigma, "expiry": expiry}))
    assert abs(prices - exact).max() < 0.5e-4
