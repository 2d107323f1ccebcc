"""A failure at any effect of a real program ends it there, with that failure."""

import pytest
import torch
from returns.result import Failure

import spectralmc as smc
from spectralmc import pricing

INJECTED = smc.errors.InvalidInput("injected", "on purpose")
TINY_RUN = """
model = "gbm"
box = { sigma = [0.1, 0.5], expiry = [0.1, 2] }
simulation = { contracts = 4, paths = 16, time_steps = 1 }
network = { layers = 1, width = 4, components = 2 }
training = { steps = 2 }
"""


def failing_at(position, seen):
    def wrap(inner):
        def perform(effect):
            seen.append(type(effect).__name__)
            return effect.reply(Failure(INJECTED)) if len(seen) == position else inner(effect)

        return perform

    return wrap


def fitting(_):
    batches = [(torch.ones(2, 3), torch.ones(2, 1))] * 3
    return smc.fit(torch.nn.Linear(3, 1), torch.nn.functional.mse_loss, batches, smc.Adam())


def calling(_):
    return smc.call(torch.tanh, torch.ones(3))


def training_a_pricer(folder):
    run_file = folder.with_suffix(".toml")
    run_file.write_text(TINY_RUN)
    return pricing.read_settings(run_file).bind(pricing.train)


@pytest.mark.parametrize("make", [fitting, calling, training_a_pricer])
def test_a_failure_stops_the_program_at_that_effect(make, tmp_path):
    whole = []
    smc.unwrap(smc.run(make(tmp_path / "whole"), smc.Reference(), wrappers=[failing_at(0, whole)]))
    assert len(whole) >= 4
    for position in range(1, len(whole) + 1):
        seen, folder = [], tmp_path / str(position)
        outcome = smc.run(make(folder), smc.Reference(), wrappers=[failing_at(position, seen)])
        assert outcome == Failure(INJECTED)
        assert seen[:position] == whole[:position]
        assert seen[position:] in ([], ["Fetch"])  # a look for an earlier step's failure
