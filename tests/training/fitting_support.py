"""Small models and batches, and stock PyTorch's training as the oracle."""

import copy
import re

import pytest
import torch
from torch import nn

import spectralmc as smc


def mlp(dtype=torch.float64):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)).to(dtype)


def batches_of(sizes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(1)
    return [
        (
            torch.randn(size, 5, generator=generator).to(dtype),
            torch.randint(3, (size,), generator=generator),
        )
        for size in sizes
    ]


def stock_fit(model, loss_fn, batches, make_optimiser, *, make_scheduler=None, clip_norm=None):
    model = copy.deepcopy(model)
    optimiser = make_optimiser(model.parameters())
    scheduler = make_scheduler and make_scheduler(optimiser)
    losses = []
    for inputs, targets in batches:
        optimiser.zero_grad()
        loss = loss_fn(model(**inputs) if isinstance(inputs, dict) else model(inputs), targets)
        loss.backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimiser.step()
        if scheduler:
            scheduler.step()
        losses.append(loss.item())
    return model.state_dict(), losses


def on_reference(program):
    return smc.unwrap(smc.run(program, smc.Reference()))


def failure_of(program, device=smc.Reference()):  # noqa: B008 (a frozen value)
    return smc.run(program, device).failure()


def refusal_of(program):
    """Without the source that it quotes, which may hold the very words that a test looks for."""
    return re.sub(r"\.py:\d+.*", ".py", str(failure_of(program)))


def assert_trained_like(trained, state_dict, losses):
    torch.testing.assert_close(trained.state_dict, state_dict, rtol=1e-9, atol=1e-11)
    assert trained.losses == pytest.approx(losses, rel=1e-10)
