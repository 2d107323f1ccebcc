import numpy as np
import pytest
from pricing_support import BLACK, on_reference, refusal_of
from scipy import integrate, stats

from spectralmc import pricing

MARKET = {"spot": 100, "expiry": 1.5, "rate": 0.03, "dividend": 0.01}
HESTON = MARKET | {"v0": 0.04, "kappa": 1.5, "theta": 0.09, "xi": 0.8, "rho": -0.7}


def test_a_normal_return_gives_the_lognormal_law():
    level, probability = np.array([40, 90, 150]), np.array([1e-6, 0.01, 0.9])
    points = MARKET | {"sigma": 0.3, "level": level, "probability": probability}
    found = on_reference(pricing.distribution(BLACK, points))
    mean, deviation = (0.02 - 0.045) * 1.5, 0.3 * np.sqrt(1.5)
    law = stats.lognorm(deviation, scale=100 * np.exp(mean))
    expected = {
        "mean": mean,
        "deviation": deviation,
        "skewness": 0,
        "kurtosis": 3,
        "density": law.pdf(level),
        "cdf": law.cdf(level),
        "quantile": law.ppf(probability),
        "value_at_risk": 100 - law.ppf(probability),
        "expected_shortfall": [
            100 - law.expect(ub=x, conditional=True) for x in law.ppf(probability)
        ],
    }
    assert list(found) == list(expected)
    for name, each in expected.items():
        np.testing.assert_allclose(found[name], each, rtol=1e-7, atol=1e-12, err_msg=name)


def test_a_mixtures_figures_agree_with_its_density_and_its_prices(run, pricer):
    def asked(**questions):
        return run(
            pricing.distribution(pricer, HESTON | {"level": 1, "probability": 0.5} | questions)
        )

    returns = np.linspace(-12, 4, 2000)
    found = asked(level=100 * np.exp(returns))
    density = found["density"] * 100 * np.exp(returns)
    scores = (returns - found["mean"]) / found["deviation"]
    moments = [integrate.trapezoid(density * scores**n, returns) for n in range(5)]
    expected = [1, 0, 1, found["skewness"][0], found["kurtosis"][0]]
    np.testing.assert_allclose(moments, expected, atol=1e-4)

    probability = np.array([1e-9, 0.01, 0.5, 0.999])
    tail = asked(probability=probability)
    np.testing.assert_allclose(asked(level=tail["quantile"])["cdf"], probability, rtol=1e-11)
    puts = run(pricing.price(pricer, HESTON | {"type": "put", "strike": tail["quantile"]}))
    beyond = puts * np.exp(0.03 * 1.5) / probability
    np.testing.assert_allclose(tail["expected_shortfall"], tail["value_at_risk"] + beyond)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probability": [0.5, 99]}, "index 1, column probability: 99.0 must be from"),
        ({"level": 0}, "column level: 0.0 is not positive"),
        ({"sigma": 3}, "column sigma: 3.0 is outside the trained box"),
    ],
)
def test_a_bad_question_is_refused(change, message):
    assert message in refusal_of(pricing.distribution(BLACK, MARKET | {"sigma": 0.3} | change))
