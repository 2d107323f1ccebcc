import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from attrs import evolve
from pricing_support import BLACK, untrained

from spectralmc.pricing.report.findings import findings_of
from spectralmc.pricing.report.smiles import corner_places

pytest.importorskip("matplotlib")


def test_the_formula_gives_published_prices():
    """Fang and Oosterlee's for Heston, and Merton's own series for his model."""
    import torch
    from scipy import stats

    from spectralmc.pricing.report.fourier import time_values

    def at_the_money(deviation, **point):
        one = torch.ones(1, 1, dtype=torch.float64)
        return time_values({n: x * one for n, x in point.items()}, deviation * one, 0 * one).item()

    heston = {"v0": 0.0175, "kappa": 1.5768, "theta": 0.0398, "xi": 0.5751, "rho": -0.5711}
    assert at_the_money(0.17, **heston, expiry=1) == pytest.approx(0.0578515545, abs=1e-8)
    assert at_the_money(0.6, **heston, expiry=10) == pytest.approx(0.22318945791, abs=1e-8)

    jumps = np.arange(30)
    forward = np.exp(jumps * -0.18 - 2 * np.expm1(-0.18))
    deviation = np.sqrt(0.01 + 0.04 * jumps)
    d1 = np.log(forward) / deviation + deviation / 2
    series = stats.poisson.pmf(jumps, 2) @ (
        forward * stats.norm.cdf(d1) - stats.norm.cdf(d1 - deviation)
    )
    found = at_the_money(0.4, sigma=0.1, jump_rate=2, jump_mean=-0.2, jump_sd=0.2, expiry=1)
    assert found == pytest.approx(series, abs=1e-10)


def test_corners_are_distinct_and_skip_a_fixed_axis(pricer):
    settings = evolve(pricer.settings, box=pricer.settings.box | {"kappa": (1.0, 1.0)})
    assert (
        len(np.unique(corner_places(settings, 512), axis=0))
        == len(corner_places(settings, 512))
        == 32
    )
    assert np.ptp(corner_places(pricer.settings, 16), axis=0).all()


@pytest.mark.slow
def test_an_exact_pricer_has_no_error_and_a_wrong_one_has(run):
    exact, wrong = (run(findings_of(p, 4, 1)) for p in (BLACK, untrained(BLACK.settings, 0.2)))
    assert max(exact.inside.summary()["max_bp"], exact.corners.summary()["max_bp"]) < 1e-8
    assert wrong.inside.summary()["rmse_bp"] > 10


def test_the_page_stands_alone_and_keeps_text_as_text(run):
    from spectralmc.pricing.report.page import page

    findings = run(findings_of(evolve(BLACK, losses=np.float32([3, 2, 1])), 4, 1))
    text = page(findings, "<script>&")
    assert "<script" not in text
    assert "&lt;script&gt;&amp;" in text
    assert "stopped after 3 of 4,000 steps" in text
    sources = re.findall(r'(?:src|href)="([^"]*)"', text)
    assert len(sources) == 4
    for source in sources:
        drawing = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(drawing).tag.endswith("svg")


@pytest.mark.slow
def test_a_model_with_no_formula_is_checked_by_simulation(run):
    box = {"sigma": (0.1, 0.2), "carry": (0.0, 0.05), "expiry": (0.5, 1.0)}
    pricer = untrained(evolve(BLACK.settings, box=box, payoff="asian", fixings=1))
    findings = run(findings_of(pricer, 2, 1 << 15))
    # The average of one fixing is lognormal, as this pricer's law is.
    for comparison in (findings.inside, findings.corners):
        assert (abs(comparison.errors) < 5e4 * comparison.columns["std_error"] + 0.01).all()
    assert findings.paths == 1 << 15
