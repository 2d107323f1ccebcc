"""Shared memory, scalar masks, long chains of views and conversions, against PyTorch."""

import copy
import logging

import pytest
import torch
from capture.oracle import (
    assert_means_the_same,
    failure_of,
    numbers,
    on_reference,
)
from torch import nn

import spectralmc as smc


def write_both(a, b):
    before = b * 1
    a.mul_(2)
    b[..., :1] += 5
    return before, a * 1, b * 1, a is b


@pytest.mark.parametrize("make", [lambda x: x, torch.Tensor.numpy, lambda x: x * 1j])
@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x),
        lambda x: (x, x[:]),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x.T, x[1]),
        lambda x: (x[:, ::2], x.reshape(-1)[3:9]),
        lambda x: (x[:, 0], x[:, 1]),
    ],
)
def test_arguments_on_one_memory_see_each_others_writes(views, make):
    actual = on_reference(smc.call(write_both, *views(make(numbers(3, 4)))))
    expected = write_both(*views(torch.as_tensor(make(numbers(3, 4)))))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_an_argument_may_be_a_buffer_or_a_tensor_in_a_closure():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(3))
            self.tail = [self.total[1:]]

        def forward(self, x):
            self.total += 1
            x[-1] *= 7
            return x * 1, self.total * 1, self.tail[0] * 1

    for part in lambda x: x, lambda x: x[1:]:
        ours, stock = Counting(), Counting()
        actual = on_reference(smc.call(ours, part(ours.total)))
        torch.testing.assert_close(actual, stock(part(stock.total)))


def test_a_write_that_another_type_would_see_is_refused():
    x = torch.ones(2)
    program = smc.call(lambda a, b: (a.add_(1), b), x, x.view(torch.int32))
    assert "in another type" in str(failure_of(program))


def trained_by_torch(model, loss, batches):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for inputs, targets in batches:
        optimiser.zero_grad()
        loss(model(inputs), targets).backward()
        optimiser.step()
    return model.state_dict()


def test_a_batch_may_hold_a_parameter_but_no_other_view_of_it():
    model, x = nn.Linear(2, 2).double(), numbers(2, 2)
    batches = [(x, model.weight), (x, nn.Parameter(x + 1)), (x, model.weight)]
    viewed = smc.fit(model, nn.MSELoss(), [(x, model.weight.detach())], smc.SGD())
    assert "shares memory with parameter/weight" in str(failure_of(viewed))
    ours = on_reference(smc.fit(model, nn.MSELoss(), batches, smc.SGD(0.1))).state_dict
    torch.testing.assert_close(ours, trained_by_torch(model, nn.MSELoss(), batches))


def test_only_the_batches_whose_tensors_overlap_are_taken_to():
    def batches():
        x = numbers(4, 2)
        return [(numbers(4, 2), numbers(4, 2)), (x, x), (numbers(4, 2), numbers(4, 2))]

    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(2, 2)).double()
    ours = on_reference(smc.fit(model, nn.MSELoss(), batches(), smc.SGD(0.1))).state_dict
    torch.testing.assert_close(ours, trained_by_torch(model, nn.MSELoss(), batches()))


@pytest.mark.parametrize("sign", [1, -1])
def test_writes_under_a_mask_of_no_axes(sign):
    def function(x, y):
        total, other, third = x.sum(), x.sum(), x.sum()
        on = y * sign > 0
        total[on] = 2
        other[..., on] = y * 3
        third[on] = y
        x[on] = x.flip(0)
        x[0, on, 1:] = -1
        return total, other, third, x

    assert_means_the_same(function, numbers(2, 3), numbers(seed=1))


def test_a_chain_of_views_may_be_of_any_length(run):
    def function(x):
        view = x = x.clone()
        for _ in range(1100):
            view = view[1:]
        x.mul_(2)
        view.add_(1)
        return x, view

    x = numbers(1200, 2)
    torch.testing.assert_close(run(smc.call(function, x)), function(x), rtol=0, atol=0)


class Converting(nn.Module):
    def __init__(self, convert):
        super().__init__()
        self.convert, self.layers = convert, nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))

    def forward(self, x):
        self.convert(self.layers)
        return self.layers(x.to(self.layers[0].weight.dtype))


@pytest.mark.parametrize(
    "convert",
    [nn.Module.float, nn.Module.cpu, nn.Module.double, lambda m: m.to("cpu", torch.float64)],
)
def test_a_module_may_convert_itself_in_forward(convert):
    model, x = Converting(convert), numbers(4, 2).float()
    stock, loss = copy.deepcopy(model), lambda y, _: (y * x[:, :1]).sum()
    torch.testing.assert_close(on_reference(smc.call(model, x)), copy.deepcopy(model)(x))
    torch.testing.assert_close(on_reference(smc.call(lambda x: model(x), x)), stock(x))
    ours = on_reference(smc.fit(model, loss, [(x, None)] * 3, smc.SGD(0.1))).state_dict
    assert type(model.layers[0].weight.data) is torch.Tensor
    assert model.layers[0].weight.dtype is torch.float32
    torch.testing.assert_close(ours, trained_by_torch(model, loss, [(x, None)] * 3))


def test_a_conversion_after_use_is_refused_in_training():
    def loss(model, x):
        return model(x.to(model.weight.dtype)).sum() + model.double()(x.double()).sum()

    capture = smc.Capture(nn.Linear(2, 1), (torch.ones(2),), gradients=True, through=loss)
    assert "convert the model beforehand" in str(failure_of(capture))


def test_a_conversion_there_and_back_keeps_the_gradient():
    model = Converting(lambda layers: layers.float().double()).double()
    batches, loss = [(numbers(4, 2), numbers(4, 3))] * 3, nn.MSELoss()
    ours = on_reference(smc.fit(model, loss, batches, smc.SGD(0.1))).state_dict
    torch.testing.assert_close(ours, trained_by_torch(model, loss, batches))


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_an_autocast_for_a_gpu_has_no_effect_and_says_so(caplog):
    def inside(x):
        with torch.autocast("cuda", torch.bfloat16):
            return x @ x * (1 + torch.is_autocast_enabled("cuda"))

    @torch.autocast("cuda")
    def decorated(x):
        return x @ x

    @torch.autocast("cuda", enabled=False)
    def switched_off(x):
        with torch.autocast("cuda", enabled=False):
            return x @ x

    x = torch.full((1, 1), 1 + 2.0**-10)
    for function, warnings in (inside, 1), (decorated, 1), (switched_off, 0):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "spectralmc"):
            assert on_reference(smc.call(function, x)) == x * x
        assert caplog.text.count('autocast("cuda") has no effect') == warnings
