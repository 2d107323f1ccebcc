import functools
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from training.fitting_support import (
    assert_trained_like,
    batches_of,
    failure_of,
    mlp,
    on_reference,
    stock_fit,
)

import spectralmc as smc
from effects.arrays import digest


def test_the_model_is_left_alone():
    model = mlp(torch.float32)
    on_reference(smc.fit(model, F.cross_entropy, batches_of([4] * 2, torch.float32), smc.Adam()))
    torch.testing.assert_close(model.state_dict(), mlp(torch.float32).state_dict(), rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_tied_frozen_and_unused_weights():
    model = nn.Sequential(nn.Linear(5, 5), nn.GELU(), nn.Linear(5, 5), nn.Linear(5, 3)).double()
    model[2].weight = model[0].weight
    model[3].bias.requires_grad_(False)
    model[1].unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
    batches = batches_of([4] * 3)
    trained = on_reference(smc.fit(model, F.cross_entropy, batches, smc.Adam(weight_decay=0.1)))
    theirs = functools.partial(torch.optim.Adam, weight_decay=0.1)
    assert_trained_like(trained, *stock_fit(model, F.cross_entropy, batches, theirs))
    assert trained.state_dict["0.weight"] is trained.state_dict["2.weight"]


def test_a_loss_may_close_over_the_model_and_hold_tensors_of_its_own():
    model, batches = mlp(), batches_of([4] * 3)
    weighted = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 0.5], dtype=torch.float64))

    def loss_fn(outputs, targets):
        return weighted(outputs, targets) + sum(p.square().sum() for p in model.parameters())

    trained = on_reference(smc.fit(model, loss_fn, batches, smc.Adam()))
    optimiser = torch.optim.Adam(model.parameters())
    for inputs, targets in batches:
        optimiser.zero_grad()
        loss_fn(model(inputs), targets).backward()
        optimiser.step()
    torch.testing.assert_close(trained.state_dict, model.state_dict(), rtol=1e-9, atol=1e-11)


def test_losses_are_fetched_once_a_ring_and_none_is_lost():
    batches = [(torch.tensor([[float(step)]]), None) for step in range(300)]
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    fitting = smc.fit(model, lambda y, _: y.sum(), batches, smc.SGD(lr=0))
    assert on_reference(fitting).losses == tuple(range(300))
    performed = [each.effect for each in smc.dry_run(fitting, smc.Cuda(0)).effects]
    assert [performed.count(name) for name in ("Capture", "TrainStep", "Fetch")] == [1, 300, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batches": []}, "received none"),
        ({"batches": iter(batches_of([4]))}, "expected a list"),
        ({"batches": [torch.ones(2, 5)]}, "batch 0: expected a pair"),
        ({"batches": batches_of([4], torch.float32)}, "the function failed"),
        ({"batches": [*batches_of([1]), (batches_of([1])[0][0], torch.tensor([3]))]}, "step 1"),
        ({"loss_fn": lambda y, _: y}, "expected one real number"),
        ({"loss_fn": lambda y, _: y.detach().sum()}, "depends on no parameter"),
        ({"seed": -1}, "seed"),
        ({"stop_after": -1}, "stop_after"),
        ({"start": {}}, "expected a result of fit"),
        ({"augment": lambda x, _: x}, "must return a pair"),
        ({"optimiser": torch.optim.SGD(mlp().parameters())}, "torch.optim.sgd.SGD"),
        ({"batches": torch.utils.data.DataLoader([1])}, "spectralmc.Loader"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"loss_fn": F.cross_entropy, "batches": batches_of([4]), "optimiser": smc.SGD()}
    assert message in str(failure_of(smc.fit(mlp(), **arguments | change)))


def test_a_dry_run_does_not_mistake_its_zeros_for_a_fault():
    ((x, y),) = batches = batches_of([4])
    for program in (
        smc.fit(mlp(), F.cross_entropy, batches, smc.SGD()),
        smc.call(F.cross_entropy, x, y),
    ):
        assert smc.dry_run(program, smc.Cuda(0)).failure is None


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))


class Two(Scaled):
    def forward(self, left, right):
        return self.weight * (left - right)


class Optional(Scaled):
    def forward(self, left, right=0):
        return self.weight * (left - right)


class Keywords(Scaled):
    def forward(self, left=None, **others):
        return self.weight * (left - others["right"])


class WholeDict(Scaled):
    def forward(self, left):
        return self.weight * (left["left"] - left["right"])


class WholeTuple(Scaled):
    def forward(self, both):
        return self.weight * (both[0] - both[1])


AS_TUPLE = torch.tensor(5.0), torch.tensor(2.0)
AS_DICT = {"right": AS_TUPLE[1], "left": AS_TUPLE[0]}


@pytest.mark.parametrize(
    ("kind", "batch"),
    [
        *[(kind, (AS_TUPLE, None)) for kind in (Two, Optional, WholeTuple)],
        *[(kind, (AS_DICT, None)) for kind in (Two, Optional, Keywords, WholeDict)],
        (Two, AS_DICT),
    ],
)
def test_inputs_are_spread_unless_the_model_can_only_take_them_whole(kind, batch):
    assert on_reference(smc.fit(kind(), lambda y, _: y, [batch], smc.SGD())).losses == (3,)


def test_a_misspelt_argument_is_named():
    batch = {"left": AS_TUPLE[0], "rihgt": AS_TUPLE[1]}
    assert "rihgt" in str(failure_of(smc.fit(Optional(), lambda y, _: y, [batch], smc.SGD())))


def test_augmentation_is_captured_and_draws_afresh_for_each_step_and_seed():
    def losses(seed):
        fitting = smc.fit(
            Optional(),
            torch.mul,
            [AS_TUPLE] * 3,
            smc.SGD(0),
            seed=seed,
            augment=lambda x, y: (x + torch.rand(()), -y),
        )
        return on_reference(fitting).losses

    assert losses(0) == losses(0)
    assert len({*losses(0), *losses(1)}) == 6
    assert all(-12 < loss <= -10 for loss in losses(0))


def everything(trained):
    return digest(trained.state), trained.losses, trained.data_digest


def test_going_on_from_a_result_is_the_same_as_never_stopping():
    adam = smc.Adam(schedule=smc.Cosine(5))
    fit = functools.partial(smc.fit, mlp(), F.cross_entropy, batches_of([4] * 5))
    trained = None
    for steps in 0, 2, 2, 9:
        trained = on_reference(fit(adam, start=trained, stop_after=steps))
        assert trained.steps == min(steps, 5)
    assert everything(trained) == everything(on_reference(fit(adam)))
    assert "seed was 0" in str(failure_of(fit(adam, start=trained, seed=1)))
    assert "optimiser/exp_avg/0.bias" in str(failure_of(fit(smc.SGD(), start=trained)))
    rest = smc.fit(mlp(), F.cross_entropy, batches_of([4]), adam, start=trained)
    assert "whole run's batches" in str(failure_of(rest))


class Counting(Scaled):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return (self.weight * x).sqrt()


@pytest.mark.parametrize(
    ("poison", "step", "cause"),
    [(-1, 0, "loss is nan"), (math.inf, 258, "loss is inf"), (0, 255, "gradient is not finite")],
)
def test_divergence_keeps_the_last_good_state(run, device, poison, step, cause):
    batches = [(torch.tensor(1.0), None)] * 300
    spoilt = [*batches[:step], (torch.tensor(float(poison)), None), *batches[step + 1 :]]

    def fit(batches, **options):
        return smc.fit(Counting(), lambda y, _: y, batches, smc.SGD(1e-4, 0.9), **options)

    error = failure_of(fit(spoilt), device)
    assert isinstance(error, smc.errors.NotFinite)
    assert error.step == error.last_good.state_dict["calls"] == step
    assert cause in str(error)
    assert everything(error.last_good) == everything(run(fit(batches, stop_after=step)))
    assert everything(run(fit(batches, start=error.last_good))) == everything(run(fit(batches)))


def test_divergence_is_reported_before_a_later_failure_to_load():
    samples = [(torch.tensor(-1.0), 0), "not a sample"]
    loader = smc.Loader([*samples, samples[0]], 1, shuffle=False)
    error = failure_of(smc.fit(Counting(), lambda y, _: y, loader, smc.SGD()))
    assert isinstance(error, smc.errors.NotFinite)
