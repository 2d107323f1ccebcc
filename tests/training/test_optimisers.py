import functools
import itertools
import math

import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler
from training.fitting_support import (
    assert_trained_like,
    batches_of,
    failure_of,
    on_reference,
    refusal_of,
    stock_fit,
)

import spectralmc as smc

BATCHES = batches_of([4] * 8)
HALVES = torch.tensor([1, 0.5, 0.25])


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 3)).double()


def loss_fn(outputs, targets):
    return F.mse_loss(outputs, targets[:, None].expand(-1, 3).double())


def assert_like_torch(ours, theirs, **options):
    trained = on_reference(smc.fit(model(), loss_fn, BATCHES, ours))
    assert_trained_like(trained, *stock_fit(model(), loss_fn, BATCHES, theirs, **options))


@pytest.mark.parametrize(
    ("name", "args", "keywords"),
    [
        *[(name, (), {}) for name in ("SGD", "Adam", "AdamW", "Adagrad", "RMSprop")],
        ("SGD", (0.05, 0.9, 0.3, 0.1), {"maximize": True}),
        ("SGD", (0.05, 0.8, 0, 0.1, True), {}),
        ("Adam", (0.05, (0.0, 0.5), 1e-3, 0.1, True), {"maximize": True}),
        ("Adam", (0.05,), {"weight_decay": 0.1, "decoupled_weight_decay": True}),
        ("AdamW", (0.05, (0.8, 0.5), 1e-3, 0.2, True), {"maximize": True}),
        ("Adagrad", (0.05, 0.2, 0.1, 0.5, 1e-3), {"maximize": True}),
        ("RMSprop", (0.02, 0.9, 1e-3, 0.1, 0.7, True), {"maximize": True}),
    ],
)
def test_each_has_the_defaults_argument_order_and_meaning_of_torchs(name, args, keywords):
    ours = getattr(smc, name)(*args, **keywords)
    assert_like_torch(ours, lambda parameters: getattr(optim, name)(parameters, *args, **keywords))


def cosine(step):
    falling = 0.1 + 0.45 * (1 + math.cos(math.pi * min(step - 2, 4) / 4))
    return (step + 1) / 2 if step < 2 else falling


def warmed_then_stepped(optimiser):
    parts = [lr_scheduler.LinearLR(optimiser, 1 / 3, 1, 2), lr_scheduler.StepLR(optimiser, 2, 0.5)]
    return lr_scheduler.SequentialLR(optimiser, parts, [3])


@pytest.mark.parametrize(
    ("schedule", "make_scheduler"),
    [
        (smc.Cosine(8, floor=0.2), lambda o: lr_scheduler.CosineAnnealingLR(o, 8, 0.01)),
        (smc.Cosine(6, warmup=2, floor=0.1), lambda o: lr_scheduler.LambdaLR(o, cosine)),
        (smc.StepDecay(3), lambda o: lr_scheduler.StepLR(o, 3)),
        (smc.Warmup(4), lambda o: lr_scheduler.LinearLR(o, 1 / 4, 1, 3)),
        (smc.Warmup(3, then=smc.StepDecay(2, 0.5)), warmed_then_stepped),
        (smc.Linear(6), lambda o: lr_scheduler.LinearLR(o, 1, 0, 6)),
        (smc.Linear(5, 0.25, 0.75), lambda o: lr_scheduler.LinearLR(o, 0.25, 0.75, 5)),
        (
            smc.Lambda(lambda n: torch.minimum((n + 1) ** -0.5, (n + 1) * 3**-1.5)),
            lambda o: lr_scheduler.LambdaLR(o, lambda n: min((n + 1) ** -0.5, (n + 1) * 3**-1.5)),
        ),
        (
            smc.Warmup(3, then=smc.Lambda(lambda n: HALVES.take((n // 2).long()))),
            warmed_then_stepped,
        ),
        (smc.Lambda(lambda _: 0.5), lambda o: lr_scheduler.ConstantLR(o, 0.5, 100)),
    ],
)
def test_schedules(schedule, make_scheduler):
    theirs = functools.partial(optim.SGD, lr=0.05)
    assert_like_torch(smc.SGD(0.05, schedule=schedule), theirs, make_scheduler=make_scheduler)


@pytest.mark.parametrize(
    ("name", "settings", "cycle"),
    [
        ("SGD", {}, {}),
        ("SGD", {"momentum": 0.5, "nesterov": True}, {"three_phase": True, "pct_start": 0.4}),
        ("SGD", {"momentum": 0.5}, {"cycle_momentum": False, "pct_start": 0.0}),
        ("AdamW", {}, {"anneal_strategy": "linear", "div_factor": 3, "final_div_factor": 2}),
        ("RMSprop", {}, {"base_momentum": 0.5, "max_momentum": 0.7, "pct_start": 0.5}),
        ("Adagrad", {}, {"cycle_momentum": False, "three_phase": True, "pct_start": 0.7}),
    ],
)
def test_one_cycle_sets_the_rate_and_the_momentum_as_torchs_does(name, settings, cycle):
    assert_like_torch(
        getattr(smc, name)(0.05, **settings, schedule=smc.OneCycle(8, **cycle)),
        functools.partial(getattr(optim, name), **settings),
        make_scheduler=lambda o: lr_scheduler.OneCycleLR(o, 0.05, 8, **cycle),
    )


def factors(schedule, steps):
    weight = nn.Linear(1, 1, bias=False).double()
    batches = [(torch.ones(1, dtype=torch.float64), None)] * (steps + 1)
    optimiser = smc.SGD(1, groups=[smc.Group("*", schedule=schedule)])
    losses = on_reference(smc.fit(weight, lambda y, _: y.sum(), batches, optimiser)).losses
    return [before - after for before, after in itertools.pairwise(losses)]


def test_one_cycle_may_rise_in_no_time_and_stays_where_it_ends():
    cycle = smc.OneCycle(4, 0.25, "linear", False, div_factor=2, final_div_factor=2)
    assert factors(cycle, 6) == pytest.approx([1, 0.75, 0.5, 0.25, 0.25, 0.25])


def test_a_group_may_have_a_schedule_of_the_users_own():
    assert factors(smc.Lambda(lambda n: torch.where(n < 2, n, 5)), 3) == pytest.approx([0, 1, 5])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: 1 / (n - 2), "step 2, the schedule: its factor is not finite"),
        (lambda n: HALVES[n.long()[None]], "step 3, the schedule"),
        (lambda n: 1 if n < 3 else 0.1, "test_optimisers.py"),
        (lambda n: math.cos(n), "test_optimisers.py"),
        (lambda n: n * torch.rand(()), "draws random numbers"),
        (lambda n, calls=itertools.count(): n * next(calls), "a later call differs"),  # noqa: B008
        (lambda n: n * HALVES, "one real number"),
        (lambda n: None, "one real number"),
    ],
)
def test_a_schedule_that_gives_no_factor_is_refused(function, message):
    optimiser = smc.SGD(schedule=smc.Lambda(function))
    assert message in refusal_of(smc.fit(model(), loss_fn, BATCHES, optimiser))


@pytest.mark.parametrize("most", [0.1, 100.0])
def test_clipping_is_by_the_joint_norm_and_only_downwards(most):
    theirs = functools.partial(optim.SGD, lr=0.05, weight_decay=0.1)
    assert_like_torch(smc.SGD(0.05, weight_decay=0.1, clip_norm=most), theirs, clip_norm=most)


def test_a_parameter_takes_the_settings_of_the_first_group_that_fits():
    def theirs(parameters):
        weight0, bias0, weight1, bias1 = parameters
        groups = [
            {"params": [bias0, bias1], "weight_decay": 0},
            {"params": [weight1], "lr": 0.01, "momentum": 0.9},
            {"params": [weight0]},
        ]
        return optim.SGD(groups, 0.05, weight_decay=0.1)

    groups = [smc.Group("*.bias", weight_decay=0), smc.Group("1.*", lr=0.01, momentum=0.9)]
    assert_like_torch(smc.SGD(0.05, weight_decay=0.1, groups=groups), theirs)


@pytest.mark.parametrize(
    "groups", [[smc.Group("0.*", "*.bais", lr=0)], [smc.Group("*"), smc.Group("*.bias", lr=0)]]
)
def test_a_pattern_that_decides_nothing_is_refused(groups):
    error = failure_of(smc.fit(model(), loss_fn, BATCHES, smc.Adam(groups=groups)))
    assert error.subject == f"the pattern {groups[-1].patterns[-1]!r}"


@pytest.mark.parametrize("optimiser", [smc.Adam(1e-3), smc.SGD(1e-3)])
def test_sixteen_bit_weights_keep_updates_too_small_for_them(optimiser):
    single = nn.Linear(1, 1, bias=False).bfloat16()
    nn.init.ones_(single.weight)
    batches = [(torch.ones(1, 1, dtype=torch.bfloat16), None)] * 20
    trained = on_reference(smc.fit(single, lambda y, _: y.sum(), batches, optimiser))
    assert trained.state_dict["weight"] == torch.tensor(0.98).bfloat16()


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: smc.Adam(lr=-1), "lr"),
        (lambda: smc.Adam(lr=math.nan), "lr"),
        (lambda: smc.AdamW(betas=(0.9, 1.0)), "betas"),
        (lambda: smc.SGD(nesterov=True), "nesterov"),
        (lambda: smc.SGD(clip_norm=0), "clip_norm"),
        (lambda: smc.SGD(schedule=lambda step: 1), "'schedule'.*spectralmc.Lambda"),
        (lambda: smc.Warmup(2, then=lambda step: 1), "spectralmc.Lambda"),
        (lambda: smc.Warmup(2, then=smc.OneCycle(9)), "cycle_momentum"),
        (lambda: smc.Adagrad(schedule=smc.OneCycle(9)), "cycle_momentum"),
        (lambda: smc.OneCycle(9, anneal_strategy="cosine"), "anneal_strategy"),
        (lambda: smc.Linear(0), "steps"),
        (lambda: smc.SGD(groups=[smc.Group("*", betas=(0, 0))]), "betas"),
        (lambda: smc.SGD(groups=[smc.Group("*", lr=-1)]), "lr"),
        (lambda: smc.Group(lr=1), "pattern"),
        (lambda: smc.RMSprop(model().parameters()), "generator"),
    ],
)
def test_bad_settings_raise(make, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make()
