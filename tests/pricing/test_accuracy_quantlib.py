import runpy

import numpy as np
import pytest
from pricing_support import EXAMPLES

from spectralmc import pricing

pytest.importorskip("QuantLib")
TOOL = runpy.run_path(str(EXAMPLES.parent / "tools" / "heston_accuracy.py"))


def rmse_in_basis_points(run, pricer, count):
    contracts = TOOL["smiles"](TOOL["random_points"](pricer.settings.box, count))
    errors = run(pricing.price(pricer, contracts)) - TOOL["exact_calls"](contracts)
    return 1e4 * np.sqrt(np.mean(errors**2))


def test_the_oracle_gives_fang_and_oosterlees_prices():
    point = {"v0": 0.0175, "kappa": 1.5768, "theta": 0.0398, "xi": 0.5751, "rho": -0.5711}
    contracts = {name: [value] * 2 for name, value in point.items()}
    calls = TOOL["exact_calls"]({**contracts, "strike": [1, 1], "expiry": [1, 10]})
    np.testing.assert_allclose(calls, [0.0578515545, 0.22318945791], atol=1e-8)


def test_a_small_run_learns_the_whole_box(run, pricer):
    assert rmse_in_basis_points(run, pricer, 100) < 4


@pytest.mark.slow
def test_the_demo_meets_its_target(run):
    pricer = run(pricing.read_settings(EXAMPLES / "heston-quick.toml").bind(pricing.train))
    assert rmse_in_basis_points(run, pricer, 2000) < 1.5


@pytest.mark.slow
def test_quantlibs_quotes_calibrate_to_their_parameters(run, pricer):
    truth = {"v0": 0.04, "kappa": 1.5, "theta": 0.09, "xi": 0.6, "rho": -0.6}
    expiries = np.array([0.1, 0.25, 0.5, 1, 2])
    quotes = TOOL["smiles"]({n: np.full(5, x) for n, x in truth.items()} | {"expiry": expiries})
    fit = run(pricing.calibrate(pricer, quotes | {"price": TOOL["exact_calls"](quotes)}))
    assert fit.parameters == pytest.approx(truth, rel=0.15)
