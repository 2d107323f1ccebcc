"""An optimiser's operations on one parameter are recorded as one, which changes no bit."""

import pytest
import torch
from torch import nn, optim

import spectralmc as smc
from interpreters.lazy import updates

JOINED = {
    "Adam": lambda p: optim.Adam(p, 0.01),
    "Adam, every option": lambda p: optim.Adam(p, weight_decay=0.1, amsgrad=True, maximize=True),
    "Adam without momentum": lambda p: optim.Adam(p, betas=(0.0, 0.0)),
    "AdamW": lambda p: optim.AdamW(p, 0.01),
    "AdamW, fused": lambda p: optim.AdamW(p, 0.01, fused=True),
    "SGD": lambda p: optim.SGD(p, 1.0),
    "SGD, Nesterov": lambda p: optim.SGD(p, 0.1, 0.9, weight_decay=0.1, nesterov=True),
    "SGD, fused": lambda p: optim.SGD(p, 0.1, 0.9, fused=True),
    "RMSprop": lambda p: optim.RMSprop(p, momentum=0.5, centered=True),
    "Adagrad": lambda p: optim.Adagrad(p, lr_decay=0.1),
    "Adadelta": optim.Adadelta,
    "Adamax": optim.Adamax,
    "RAdam": optim.RAdam,
}


def assorted():
    return [
        torch.randn(5, 3),
        torch.randn(3, 5).T,
        torch.randn(()),
        torch.randn(4, dtype=torch.float64),
        torch.randn(7).bfloat16(),
    ]


def in_one_buffer():
    return [each.view(2, 3) for each in torch.randn(18).split(6)]


def stepped(device, make, weights=assorted, steps=7):
    with smc.exact(device, seed=1):
        parameters = [nn.Parameter(each) for each in weights()]
        optimiser = make(parameters)
        schedule = optim.lr_scheduler.StepLR(optimiser, 2, 0.7)
        for step in range(steps):
            for at, each in enumerate(parameters):  # one misses a step, and counts fewer
                each.grad = None if at == step == 1 else torch.randn_like(each)
            optimiser.step()
            schedule.step()
    state = [each for own in optimiser.state.values() for each in own.values()]
    kept = (each.detach().reshape(-1).clone() for each in (*parameters, *state))
    return [each.view(torch.uint8).tolist() for each in kept]


@pytest.fixture
def outcomes(monkeypatch):
    found, real = [], updates._recorded
    monkeypatch.setattr(updates, "_recorded", lambda *x: found.append(real(*x)) or found[-1])
    return found


@pytest.mark.parametrize("name", JOINED)
def test_it_gives_the_bits_of_the_loop(name, device, outcomes, monkeypatch):
    joined = stepped(device, JOINED[name])
    assert all(outcomes[3:]) and len(outcomes) >= 7  # SGD's first step makes its state
    monkeypatch.setattr(updates, "_recorded", lambda *_: False)
    assert joined == stepped(device, JOINED[name])


def test_parameters_may_share_a_buffer(device, outcomes, monkeypatch):
    joined = stepped(device, optim.Adam, in_one_buffer)
    assert all(outcomes)
    monkeypatch.setattr(updates, "_recorded", lambda *_: False)
    assert joined == stepped(device, optim.Adam, in_one_buffer)


@pytest.mark.parametrize(
    ("make", "weights"),
    [
        (lambda p: optim.Adam(p, torch.tensor(0.01)), assorted),
        (optim.Adam, lambda: [torch.randn(3, dtype=torch.complex64)]),
        (optim.Adam, lambda: [torch.randn(3), torch.randn(2), torch.zeros(0)]),
    ],
)
def test_the_unusual_is_left_to_the_loop(make, weights, device, outcomes):
    stepped(device, make, weights, steps=2)
    assert outcomes and not any(outcomes)


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
def test_a_parameter_that_is_listed_twice_counts_two_steps(device):
    with smc.exact(device, seed=1):
        weight = nn.Parameter(torch.randn(3))
        weight.grad, optimiser = torch.ones(3), optim.Adam([weight, weight])
        optimiser.step()
    assert optimiser.state[weight]["step"] == 2


def test_autograd_still_sees_that_a_weight_has_changed(device, outcomes):
    with smc.exact(device, seed=1):
        weight = nn.Parameter(torch.randn(3))
        weight.grad, loss = torch.ones(3), weight.square().sum()
        optim.Adam([weight]).step()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert outcomes == [True]
