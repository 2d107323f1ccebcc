from collections import Counter

import pytest
from attrs import evolve
from pricing_support import SMALL, random_contracts
from support import DOUBLING, assert_same_bytes

import spectralmc as smc
from effects.contracts.choice import under
from spectralmc import pricing

SHORT = pricing.train(SMALL, stop_after=3)


@pytest.fixture(scope="module")
def short(run):
    return run(SHORT)


def test_the_reference_agrees_on_weights_losses_and_prices(run, short):
    reference = smc.unwrap(smc.run(SHORT, smc.Reference()))
    assert short.digest == reference.digest
    assert_same_bytes(short.losses, reference.losses)
    prices = pricing.price(short, random_contracts(SMALL, 50))
    assert_same_bytes(run(prices), smc.unwrap(smc.run(prices, smc.Reference())))


def test_the_pricer_keeps_its_contract_under_another(run, short):
    assert run(under(DOUBLING, SHORT)).digest == short.digest


@pytest.mark.parametrize("threads", [1, 2])
def test_a_whole_run_has_one_digest_on_any_number_of_threads(pricer, threads):
    assert smc.unwrap(smc.run(pricing.train(SMALL), smc.Cpu(threads))).digest == pricer.digest


def test_another_seed_gives_another_digest(run, short):
    assert run(pricing.train(evolve(SMALL, seed=4), stop_after=3)).digest != short.digest


def test_stopping_early_leaves_the_schedule_as_it_is(run, pricer):
    stopped = run(pricing.train(SMALL, stop_after=300))
    assert (stopped.step, pricer.step) == (300, SMALL.training.steps)
    assert_same_bytes(stopped.losses, pricer.losses[:300])


def test_a_step_is_one_effect_and_moves_nothing():
    rehearsal = smc.dry_run(pricing.train(SMALL), smc.Cuda(0), policy=smc.GpuRequired())
    assert rehearsal.failure is None
    assert Counter((entry.effect, str(entry.placement)) for entry in rehearsal.effects) == {
        ("Initialise", "host"): 1,
        ("Place", "cuda:0"): 1,
        ("Infer", "cuda:0"): 1,
        ("Capture", "host"): 1,
        ("TrainStep", "cuda:0"): 1500,
        ("Fetch", "host"): 7,
        ("Join", "host"): 1,
        ("ReportLosses", "host"): 7,
    }


@pytest.mark.slow
def test_a_run_that_diverges_is_a_failure(device):
    reckless = evolve(SMALL, training=evolve(SMALL.training, learning_rate=10.0))
    assert "diverged" in str(smc.run(pricing.train(reckless), device).failure())
