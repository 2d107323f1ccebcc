"""Another thread moves no bit of a capture or a batch, and is neither disturbed nor blamed."""

import random
from concurrent.futures import ThreadPoolExecutor
from random import random as bare_random

import numpy as np
import pytest
import torch
from capture.oracle import failure_of, on_reference
from scipy import stats
from torch import nn
from torch.nn import functional as F

import spectralmc as smc
from effects.shuffling import derived_seed


@pytest.fixture
def elsewhere():
    """Runs a function in another thread, at the very moment at which it is called."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result(60)


def seed_all(seed=5):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def draw_all(held=(random.random, np.random.rand)):
    return [*(draw() for draw in held), bare_random(), np.random.randn(), torch.rand(()).item()]


def settings():
    backends = torch.backends
    switches = backends.mkldnn.enabled, backends.mha.get_fastpath_enabled()
    return *switches, torch.are_deterministic_algorithms_enabled(), torch.is_anomaly_enabled()


def test_a_capture_and_a_thread_that_draws_leave_each_other_alone(elsewhere):
    def training(meanwhile):
        def loss(y, _):
            y = F.dropout(y)
            meanwhile()
            return F.dropout(y).sum()

        return on_reference(smc.fit(model, loss, [(torch.ones(9, 2), None)], smc.SGD())).digest

    model, seen = nn.Linear(2, 8), []
    seed_all()
    expected = [(draw_all(), settings())]
    seed_all()

    def look():
        seen.append((draw_all(), settings()))

    beside = training(lambda: elsewhere(look))
    assert seen == expected
    assert beside == training(lambda: None) == training(lambda: elsewhere(seed_all))


def test_a_factory_is_not_blamed_for_another_threads_draws(elsewhere):
    def weights(meanwhile):
        return on_reference(smc.initialise(lambda: meanwhile() and nn.Linear(2, 2))).weight

    assert torch.equal(weights(lambda: elsewhere(draw_all)), weights(lambda: True))
    assert "generator of random" in str(failure_of(smc.initialise(lambda: bare_random())))


def test_settings_that_another_thread_makes_meanwhile_change_no_graph(elsewhere):
    def switch(on):
        torch.use_deterministic_algorithms(on)
        torch.autograd.set_detect_anomaly(on)
        torch.backends.mkldnn.enabled = not on

    def graph(meanwhile):
        def loss(model, x):
            meanwhile()
            y = model(x.contiguous(memory_format=torch.channels_last_3d))
            return F.pad(y, [1] * 6, "replicate").sum() * y.is_contiguous()

        x = torch.ones(2, 2, 4, 4, 4)
        return on_reference(smc.Capture(nn.Conv3d(2, 2, 3), (x,), gradients=True, through=loss))

    try:
        beside = graph(lambda: elsewhere(lambda: switch(True)))
        assert settings() == (False, True, True, True)
    finally:
        switch(False)
    assert beside.graph.digest == graph(lambda: None).graph.digest


def test_a_default_type_that_another_thread_sets_meanwhile_is_refused(elsewhere):
    def function():
        elsewhere(lambda: torch.set_default_dtype(torch.float64))
        return torch.ones(1)

    try:
        assert "another thread" in str(failure_of(smc.call(function)))
    finally:
        torch.set_default_dtype(torch.float32)


class Drawing:
    def __init__(self, meanwhile=lambda: None):
        self.meanwhile, self.draw = meanwhile, np.random.standard_normal

    def __len__(self):
        return 2

    def __getitem__(self, index):
        self.meanwhile()
        draws = [random.gauss(), bare_random(), self.draw(), np.random.sample(), stats.norm.rvs()]
        ones = torch.ones(20)
        tensors = [torch.randn(20), torch.randperm(5), torch.randint(1, 9, (3,)), F.dropout(ones)]
        tensors += [torch.rand_like(ones), torch.normal(ones), ones.multinomial(2)]
        with torch.random.fork_rng(devices=[]), torch.inference_mode():
            torch.manual_seed(torch.initial_seed() + 1)
            tensors.append(F.dropout(ones))
        tensors.append(torch.rand(2, generator=torch.default_generator))
        return torch.cat([torch.tensor(draws), *tensors]), torch.get_num_threads()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_draws_what_its_seeds_give_whatever_another_thread_draws(elsewhere, workers):
    def sample(index):
        seed = derived_seed("sample", 0, 0, index)
        random.seed(seed), np.random.seed(seed >> 32), torch.manual_seed(seed & 0xFFFF_FFFF)
        return Drawing()[index][0]

    expected = torch.stack([sample(0), sample(1)])
    seed_all()
    theirs = [draw_all() for _ in range(3)]
    elsewhere(seed_all)
    seen = []
    dataset = Drawing(lambda: workers or seen.append(elsewhere(draw_all)))
    batch = on_reference(smc.Load(smc.Loader(dataset, 2, shuffle=False, workers=workers), 0))
    assert torch.equal(batch.value[0], expected)
    assert batch.value[1].tolist() == [1, 1]
    assert [*seen, draw_all()] == theirs[: 1 if workers else 3]
    assert random.random is bare_random
