"""Positions past 2^31, in tensors that are never held whole or that take a byte an element."""

import pytest
import torch
from torch.nn import functional

import spectralmc as smc

COUNT = 3 << 30
FAR = COUNT - 12345


def counted(start):
    return torch.arange(COUNT) + start


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumsum(0),
        lambda x: x.clone().cumprod_(0),
        lambda x: torch.cumsum(x[None], 1, out=torch.empty(0, dtype=torch.float64)),
        lambda x: x.cummax(0).indices,
        lambda x: x.argmin(),
        lambda x: torch.searchsorted(x, x[:2]),
        lambda x: x.masked_scatter(x > 0, x),
        lambda x: functional.max_pool1d(x[None], 40),
        lambda x: functional.adaptive_avg_pool1d(x[None], 2),
        lambda x: torch.fft.irfft(torch.fft.rfft(x)),
        lambda x: torch.autograd.grad(x.requires_grad_().cumsum(0)[::2].max(0).values, x)[0],
    ],
)
def test_an_operation_can_be_planned(function):
    program = smc.call(lambda t: function(counted(t).float()).flatten()[-1], torch.tensor(1))
    assert smc.dry_run(program, smc.Cpu()).failure is None


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.median(), "at most 2^29 keys"),
        (lambda x: functional.pad(x[None], (1, 1), "reflect"), "2^31 elements or more"),
        (lambda x: functional.interpolate(x[None, None], 5), "2^31 elements or more"),
    ],
)
def test_what_cannot_be_is_refused(function, reason):
    program = smc.call(lambda t: function(counted(t).float()), torch.tensor(1))
    assert reason in str(smc.dry_run(program, smc.Cpu()).failure)


def test_far_positions_do_not_wrap():
    def ends():
        return (
            torch.arange(COUNT, dtype=torch.float64)[FAR],
            torch.arange(3 << 29).roll(1)[-1],
            functional.pad(torch.arange(COUNT), (-FAR, 1))[0],
            torch.searchsorted(torch.arange(COUNT), torch.tensor(FAR)),
            torch.arange(COUNT)[None].triu(FAR)[0, FAR - 1 : FAR + 1].sum(),
        )

    found = smc.unwrap(smc.run(smc.call(ends), smc.Cpu()))  # the reference would hold each whole
    assert [each.item() for each in found] == [FAR, (3 << 29) - 2, FAR, FAR, FAR]


@pytest.mark.slow
def test_a_far_element_is_found(run):
    def found(position):
        marked = (torch.arange(COUNT) == position).to(torch.uint8)
        return marked.argmax(), marked.cumsum(0, dtype=torch.uint8)[FAR - 1 : FAR + 1]

    where, sums = run(smc.call(found, torch.tensor(FAR)))
    assert (where.item(), sums.tolist()) == (FAR, [0, 1])
