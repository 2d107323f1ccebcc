import numpy as np
import pytest
from attrs import evolve
from exact_prices import characteristic_function
from pricing_support import SMALL, batch_of
from support import assert_same_bytes, computed

import spectralmc as smc
from spectralmc.pricing import SimulationSettings
from spectralmc.pricing.models import MODELS
from spectralmc.pricing.models.noise import bridge_weights
from spectralmc.pricing.settings import box
from spectralmc.pricing.settings.run import objections
from spectralmc.pricing.training import spectrum


@pytest.mark.parametrize("steps", [1, 2, 7, 32])
def test_the_bridge_is_orthogonal_and_its_first_normal_fixes_the_end(steps):
    weights = bridge_weights(steps)
    np.testing.assert_allclose(weights @ weights.T, np.eye(steps), atol=1e-14)
    np.testing.assert_allclose(weights.sum(0), np.sqrt(steps) * np.eye(steps)[0], atol=1e-14)


def test_the_histogram_gives_the_empirical_characteristic_function():
    returns = np.random.default_rng(0).standard_t(1.5, (2, 16384)).astype(np.float32)
    assert abs(returns).max() > 2 * spectrum.PERIOD
    fourier = spectrum.fourier_matrix(16384, 64)
    u, real, imag = computed(
        smc.Reference(),
        lambda z: [spectrum.frequencies(64), *spectrum.empirical_spectrum(z, fourier)],
        returns,
    )
    exact = np.exp(1j * returns[..., None].astype(float) * u).mean(1)
    assert abs(real + 1j * imag - exact).max() < 3e-3


def test_a_broken_path_is_not_counted_as_a_sound_one():
    returns = np.float32([[0, 1], [0, np.nan], [np.inf, 1]])
    fourier = spectrum.fourier_matrix(2, 64)
    real, _ = computed(smc.Reference(), lambda z: spectrum.empirical_spectrum(z, fourier), returns)
    assert np.isnan(real).any(1).tolist() == [False, True, True]


@pytest.mark.parametrize(("xi", "expiry"), [(10.0, 3.0), (0.3, 100.0)])
def test_the_widest_boxes_that_a_run_file_allows_give_finite_data(xi, expiry):
    ends = {axis.name: (axis.lowest, axis.highest) for axis in box.axes(MODELS["heston"])}
    ends |= {"xi": (1e-3, xi), "expiry": (1e-4, expiry)}
    simulation = SimulationSettings(contracts=512, paths=4, time_steps=60)
    widest = evolve(SMALL, box=ends, simulation=simulation)
    assert objections(widest) == []
    assert all(np.isfinite(values).all() for values in batch_of(widest).values())


def test_gbm_labels_are_the_standard_normals_function():
    simulation = SimulationSettings(contracts=4, paths=16384)
    ends = {"sigma": (0.05, 2.0), "expiry": (0.05, 2.0)}
    labels = batch_of(evolve(SMALL, model="gbm", box=ends, simulation=simulation))
    assert abs(labels["real"] + 1j * labels["imag"] - np.exp(-(labels["u"] ** 2) / 2)).max() < 3e-3


@pytest.mark.parametrize(
    "point",
    [
        {"v0": 0.04, "kappa": 4.0, "theta": 0.25, "xi": 1.0, "rho": -0.5, "expiry": 1.0},
        {"v0": 0.02, "kappa": 0.5, "theta": 0.04, "xi": 0.8, "rho": -0.9, "expiry": 1.0},
    ],
)
def test_heston_labels_match_the_closed_form(point):
    simulation = SimulationSettings(contracts=4, paths=2048, time_steps=24)
    fixed = {name: (value, value) for name, value in point.items()}
    labels = batch_of(evolve(SMALL, box=fixed, simulation=simulation))
    u, deviation = labels["u"][:16].astype(float), float(labels["deviation"][0, 0])
    exact = characteristic_function(u / deviation, point) * np.exp(0.5j * u * deviation)
    assert np.isfinite(labels["features"]).all()
    assert abs((labels["real"] + 1j * labels["imag"]).mean(0)[:16] - exact).max() < 0.012


def test_a_contracts_data_depends_on_its_index_and_not_on_the_batch():
    few, more = (
        batch_of(evolve(SMALL, simulation=SimulationSettings(contracts=n, paths=8, time_steps=3)))
        for n in (3, 5)
    )
    for name in ("features", "real", "imag"):
        assert_same_bytes(few[name], more[name][:3], name)


def test_each_step_draws_other_contracts_and_other_paths():
    small = evolve(SMALL, simulation=SimulationSettings(contracts=2, paths=8, time_steps=2))
    assert (batch_of(small, 0)["deviation"] != batch_of(small, 1)["deviation"]).all()
    fixed = evolve(small, box={name: (low, low) for name, (low, _) in SMALL.box.items()})
    assert (batch_of(fixed, 0)["real"] != batch_of(fixed, 1)["real"]).any()


def test_more_overshoot_puts_more_of_a_batch_on_the_faces():
    def on_faces(**options):
        simulation = SimulationSettings(contracts=256, paths=2, time_steps=1, **options)
        places = batch_of(evolve(SMALL, simulation=simulation), 0)["features"][:, :6]
        return np.isclose(abs(places), 1, atol=1e-5).mean()

    assert on_faces(overshoot=0.0) == 0
    assert on_faces() == pytest.approx(0.16 / 1.16, abs=0.02)
    assert on_faces(overshoot=0.5) == pytest.approx(0.5, abs=0.02)


def test_draws_stay_in_the_box_and_reach_its_faces():
    uniforms = np.random.default_rng(0).random((4000, 6), np.float32)
    model = MODELS["heston"]

    def drawn(values):
        point = box.point_at(model, SMALL.box, values, box.OVERSHOOT)
        return [box.features(model, SMALL.box, point), *(point[name] for name in SMALL.box)]

    features, *columns = computed(smc.Reference(), drawn, uniforms)
    for column, ends in zip(columns, SMALL.box.values(), strict=True):
        low, high = np.float32(ends)
        assert low <= column.min() <= column.max() <= high
        assert all(0.05 < np.isclose(column, end, atol=1e-6).mean() < 0.09 for end in ends)
    np.testing.assert_allclose(
        features[:, :6], np.clip(1.16 * (2 * uniforms - 1), -1, 1), atol=1e-5
    )
