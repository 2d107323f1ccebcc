"""Whole torch.nn modules against eager PyTorch in float64: loss, gradients and buffers."""

import copy
import dataclasses
import threading

import numpy as np
import pytest
import torch
from capture.oracle import (
    assert_means_the_same,
    assert_module_means_the_same,
    numbers,
    on_reference,
    uneven_sum,
)
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import spectralmc as smc
from spectralmc.graphs import evaluate

SEQUENCE, IMAGE = (4, 2, 6), (2, 4, 7, 6)
MODULES = {
    "rnn": (lambda: nn.RNN(6, 3, 2, bidirectional=True), SEQUENCE),
    "rnn-relu-unbatched": (lambda: nn.RNN(6, 3, nonlinearity="relu", bias=False), (4, 6)),
    "lstm": (lambda: nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True), SEQUENCE),
    "lstm-projected": (lambda: nn.LSTM(6, 4, 2, proj_size=2), SEQUENCE),
    "gru": (lambda: nn.GRU(6, 3, 2, dropout=0.5).eval(), SEQUENCE),
    "lstm-cell": (lambda: nn.LSTMCell(6, 3), (2, 6)),
    "gru-cell": (lambda: nn.GRUCell(6, 3, bias=False), (2, 6)),
    "rnn-cell": (lambda: nn.RNNCell(6, 3), (6,)),
    "encoder": (lambda: nn.TransformerEncoderLayer(6, 2, 5, dropout=0), SEQUENCE),
    "encoder-eval": (
        lambda: nn.TransformerEncoderLayer(6, 2, 5, batch_first=True).eval(),
        SEQUENCE,
    ),
    "batch-norm": (lambda: nn.BatchNorm2d(4, momentum=0.3), IMAGE),
    "batch-norm-eval": (lambda: nn.BatchNorm2d(4).eval(), IMAGE),
    "instance-norm": (lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True), IMAGE),
    "weight-norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 3)), IMAGE),
    "spectral-norm": (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3)), SEQUENCE),
    "reflected": (lambda: nn.Conv2d(4, 2, 3, padding=2, padding_mode="reflect"), IMAGE),
    "wide-pool": (lambda: nn.Sequential(nn.PReLU(4), nn.MaxPool2d(5, 1, 2)), IMAGE),
    "fold": (lambda: nn.Sequential(nn.Linear(6, 6), nn.Fold((4, 5), 2, 2, 0, 1)), (2, 8, 6)),
}


@pytest.mark.parametrize("name", MODULES)
def test_module(name):
    make, shape = MODULES[name]
    torch.manual_seed(0)
    assert_module_means_the_same(make().double(), numbers(*shape))


def test_a_whole_transformer_with_masks_given_as_arguments():
    torch.manual_seed(0)
    model = nn.Transformer(6, 2, 1, 1, 5, dropout=0, batch_first=True).double()
    causal = nn.Transformer.generate_square_subsequent_mask(3, dtype=torch.float64)
    padding = torch.tensor([[False] * 4, [False, False, True, True]])

    def loss(model, x, y, causal, padding):
        return uneven_sum(model(x, y, tgt_mask=causal, src_key_padding_mask=padding))

    arguments = numbers(2, 4, 6), numbers(2, 3, 6), causal, padding
    assert_module_means_the_same(model, *arguments, loss=loss)


@pytest.mark.parametrize(
    ("size", "stride", "dilation", "padding"),
    [
        (3, 2, 1, 1),
        (1, 2, 1, 0),
        (2, 3, 1, 4),
        (4, 4, 1, 0),
        (3, 2, 2, 1),
        (3, 4, 6, 5),
        (5, 3, 2, 0),
    ],
)
def test_every_phase_of_a_strided_convolution(size, stride, dilation, padding):
    options = {"stride": (stride, 2), "dilation": (dilation, 1), "padding": (padding, 0)}

    def function(x, weight):
        y = F.conv2d(x, weight, groups=2, **options)
        return y, F.conv_transpose2d(y, weight, groups=2, output_padding=1, **options)

    assert_means_the_same(function, numbers(2, 4, 14, 5), numbers(6, 2, size, 3))


@pytest.mark.parametrize("length", [1, 2, 37, 96, 257, 2 * 37 * 3])
def test_fourier_transforms_of_every_kind_of_length(length):
    def function(x):
        spectrum = torch.fft.rfft(x)
        return torch.view_as_real(spectrum), torch.fft.irfft(spectrum * spectrum / length, length)

    assert_means_the_same(function, numbers(2, length) / length)


def test_unpooling_and_second_derivatives():
    def function(x, weight):
        y = F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)
        (slope,) = torch.autograd.grad(F.conv2d(y, weight).tanh().sum(), y, create_graph=True)
        return y, slope

    assert_means_the_same(function, numbers(1, 2, 4, 6), numbers(3, 2, 2, 2) / 3)


def test_checkpointing_repeats_the_dropout_and_the_attention():
    def block(x):
        return F.scaled_dot_product_attention(x, x, F.dropout(x), dropout_p=0.3)

    def gradient(wrap, x):
        return torch.autograd.grad(uneven_sum(wrap(block, x.requires_grad_())), x)

    wraps = (lambda f, x: f(x)), (lambda f, x: checkpoint(f, x, use_reentrant=False))
    plain, repeated = (on_reference(smc.call(gradient, wrap, numbers(5, 4))) for wrap in wraps)
    torch.testing.assert_close(repeated, plain, rtol=1e-12, atol=1e-12)


def test_autocast_keeps_float32_weights_and_bfloat16_activations():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 3))

    def loss(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            y = model(x)
        assert y.dtype is torch.bfloat16
        return y.float().square().mean()

    assert_module_means_the_same(model, numbers(5, 6).float(), loss=loss, tolerance=2e-3)


@dataclasses.dataclass(frozen=True, slots=True)
class Pair:
    first: torch.Tensor
    note: str


def test_arguments_and_results_may_be_nested():
    def function(pairs, *, scale):
        total = pairs["a"].first + pairs["b"][0] * scale
        return {"pair": Pair(total, pairs["a"].note), "top": total.max(0), "count": 2}

    pairs = {"a": Pair(torch.ones(2), "kept"), "b": [np.array([1, 2], np.float32)]}
    result = on_reference(smc.call(function, pairs, scale=2))
    assert (result["pair"].first.tolist(), result["pair"].note) == ([3, 5], "kept")
    assert (result["top"].values, result["top"].indices, result["count"]) == (5, 1, 2)


class Forgetful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("mean", torch.zeros(3))

    def forward(self, x):
        self.mean = 0.5 * self.mean + x.mean(0)
        self.last = x.mul_(2)
        return self.norm(x) + self.mean


@pytest.mark.parametrize("reach", [lambda m: m, lambda m: m.forward, lambda m: lambda x: m(x)])
def test_nothing_given_is_mutated(reach):
    model, x = Forgetful(), torch.arange(6.0).reshape(2, 3)
    before = copy.deepcopy(model)
    result = on_reference(smc.call(reach(model), x))
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert not hasattr(model, "last")
    assert x.flatten().tolist() == [0, 1, 2, 3, 4, 5]
    torch.testing.assert_close(result, before(x))


def test_a_replaced_buffer_is_carried_and_a_tensor_kept_only_for_show_is_harmless():
    assert_module_means_the_same(
        Forgetful().double(), numbers(4, 3), loss=lambda m, x: uneven_sum(m(x + 0))
    )


def test_a_custom_function_reached_through_a_closure_gives_its_gradient():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.round())
        backward = staticmethod(lambda ctx, gradient: gradient * 2)

    model = nn.Linear(1, 1, bias=False)
    loss = lambda copy, x: (copy(x) + Doubled.apply(model.weight)).sum()  # noqa: E731
    captured = on_reference(smc.Capture(model, (torch.ones(1),), gradients=True, through=loss))
    inputs = {**captured.state, "argument/0": smc.Array.of(np.float32([5]))}
    assert on_reference(evaluate(captured.graph, inputs))["gradient/weight"].data == 7


def test_a_hook_on_a_parameter_changes_its_gradient():
    model = nn.Linear(1, 1, bias=False)
    model.weight.register_hook(lambda gradient: gradient * 3)
    captured = on_reference(smc.Capture(model, (torch.ones(1),), gradients=True))
    inputs = {**captured.state, "argument/0": smc.Array.of(np.float32([5]))}
    assert on_reference(evaluate(captured.graph, inputs))["gradient/weight"].data == 15


@pytest.mark.parametrize("count", [1, 6, 7])
def test_frequencies_windows_and_triangles(count):
    def function():
        wide = {"dtype": torch.float64}
        return [
            torch.fft.fftfreq(count, 0.3, **wide),
            torch.fft.rfftfreq(count, **wide),
            torch.hann_window(count, **wide),
            torch.hamming_window(count, False, **wide),
            torch.hamming_window(count, True, 0.4, **wide),
            torch.tril_indices(count, 4, -1),
            torch.triu_indices(4, count, 2),
        ]

    torch.testing.assert_close(on_reference(smc.call(function)), function(), rtol=0, atol=1e-15)


class Entangled(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.lock = nn.Linear(6, 6), threading.Lock()
        self.by_method, self.by_closure = self.inner.forward, lambda x: self.inner(x) * 2
        self.plain, self.nested = torch.randn(6), {"key": [torch.randn(6)]}

    def forward(self, x):
        return self.by_method(self.by_closure(x)) * self.plain + self.nested["key"][0]


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 3, dtype=torch.cfloat)
        self.smooth = nn.Conv1d(1, 1, 2, dtype=torch.cfloat)

    def forward(self, x):
        return self.smooth(self.mix(torch.fft.rfft(x))[:, None]).abs()


@pytest.mark.parametrize("make", [Entangled, Spectral])
def test_odd_attributes_and_complex_weights_train_as_in_pytorch(make):
    torch.manual_seed(0)
    model, x = make(), torch.randn(4, 6)
    trained = on_reference(smc.fit(model, lambda y, _: y.sum(), [(x, None)] * 3, smc.Adam(0.01)))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        optimiser.zero_grad()
        model(x).sum().backward()
        optimiser.step()
    torch.testing.assert_close(trained.state_dict, model.state_dict())
