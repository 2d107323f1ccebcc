"""Random operations: the right law, and a pure function of seed, order and logical position."""

import numpy as np
import pytest
import torch
from capture.oracle import on_reference
from scipy import stats
from torch.nn import functional as F

import spectralmc as smc

COUNT = 4000
WEIGHTS = [0.1, 0.0, 0.6, 0.3]

CONTINUOUS = {
    "rand": (lambda: torch.rand(COUNT), stats.uniform()),
    "rand-float64": (lambda: torch.rand(COUNT, dtype=torch.float64), stats.uniform()),
    "uniform_": (lambda: torch.empty(COUNT).uniform_(-2, 3), stats.uniform(-2, 5)),
    "randn": (lambda: torch.randn(COUNT), stats.norm()),
    "randn-complex": (lambda: torch.randn(COUNT, dtype=torch.cfloat).imag, stats.norm(0, 0.5**0.5)),
    "normal_-complex": (
        lambda: torch.empty(COUNT, dtype=torch.cfloat).normal_(1, 2).imag,
        stats.norm(1, 2**0.5),
    ),
    "uniform_-complex": (
        lambda: torch.empty(COUNT, dtype=torch.cfloat).uniform_(-1, 1).imag,
        stats.uniform(-1, 2),
    ),
    "normal": (lambda: torch.normal(torch.ones(COUNT), 3), stats.norm(1, 3)),
    "normal_": (lambda: torch.empty(COUNT).normal_(-1, 0.5), stats.norm(-1, 0.5)),
    "exponential_": (lambda: torch.empty(COUNT).exponential_(4), stats.expon(0, 0.25)),
    "log_normal_": (lambda: torch.empty(COUNT).log_normal_(0, 0.5), stats.lognorm(0.5)),
    "cauchy_": (lambda: torch.empty(COUNT).cauchy_(1, 2), stats.cauchy(1, 2)),
    "rrelu": (lambda: -F.rrelu(-torch.ones(COUNT), 0.1, 0.3, True), stats.uniform(0.1, 0.2)),
}
DISCRETE = {
    "randint": (lambda: torch.randint(-1, 2, (COUNT,)) + 1, [1 / 3] * 3),
    "randint_like": (lambda: torch.randint_like(torch.empty(COUNT), 4), [0.25] * 4),
    "bernoulli": (lambda: torch.bernoulli(torch.full((COUNT,), 0.2)), [0.8, 0.2]),
    "dropout": (lambda: F.dropout(torch.ones(COUNT), 0.75), [0.75, 0, 0, 0, 0.25]),
    "geometric_": (lambda: torch.empty(COUNT).geometric_(0.5).clamp_max(3), [0, 0.5, 0.25, 0.25]),
    "multinomial": (lambda: torch.multinomial(torch.tensor(WEIGHTS), COUNT, True), WEIGHTS),
    "second-of-two": (
        lambda: torch.multinomial(torch.tensor(WEIGHTS).expand(COUNT, 4), 2)[:, 1],
        [sum(a * b / (1 - a) for a in WEIGHTS if a != b) for b in WEIGHTS],
    ),
    "attention-dropout": (
        lambda: F.scaled_dot_product_attention(*[torch.ones(COUNT, 2, 1)] * 3, None, 0.5)[:, 0, 0],
        [0.25, 0.5, 0.25],
    ),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_law(name):
    draw, law = CONTINUOUS[name]
    assert stats.kstest(on_reference(smc.call(draw)), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_law(name):
    draw, chances = DISCRETE[name]
    counts = np.bincount(on_reference(smc.call(draw)).long(), minlength=len(chances))
    possible = np.array(chances) > 0
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], COUNT * np.array(chances)[possible]).pvalue > 1e-3


def test_randperm_is_a_permutation_with_no_trend():
    order = on_reference(smc.call(torch.randperm, COUNT))
    assert sorted(order.tolist()) == list(range(COUNT))
    assert stats.spearmanr(order, range(COUNT)).pvalue > 1e-3


def test_draws_follow_the_seed_and_neither_use_nor_move_torchs_generator():
    def twice(seed):
        return on_reference(
            smc.call(lambda: torch.stack([torch.rand(4), torch.rand(4)]), seed=seed)
        )

    first = twice(1)
    state = torch.manual_seed(123).get_state()
    assert torch.equal(twice(1), first)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.cat([first, twice(2)]).unique().numel() == 16


def test_a_dropout_mask_follows_logical_positions_not_strides():
    x = torch.ones(8, 8)
    plain, turned = (on_reference(smc.call(f, x)) for f in (F.dropout, lambda x: F.dropout(x.T)))
    assert torch.equal(plain, turned)
    assert not torch.equal(plain, plain.T)
