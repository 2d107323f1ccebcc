"""The ways in which stock PyTorch loses reproducibility, each compared by bytes."""

import pytest
import torch
from capture.oracle import numbers, on_reference, with_gradients
from torch import nn
from torch.nn import functional as F

import spectralmc as smc


def bits(results):
    results = [results] if isinstance(results, torch.Tensor) else results
    return [y.contiguous().flatten().view(torch.uint8).numpy().tobytes() for y in results]


def test_a_row_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv1d(2, 3, 3), nn.GroupNorm(1, 3), nn.GELU(), nn.Flatten()),
        *(nn.Linear(21, 5), nn.LayerNorm(5), nn.Softmax(-1)),
    )
    sample = numbers(1, 2, 9).float()
    alone = bits(on_reference(smc.call(model, sample)))
    for size in (2, 7, 64, 257):
        batch, places = numbers(size, 2, 9, seed=size).float(), [0, size // 2, size - 1]
        batch[places] = sample
        assert bits(on_reference(smc.call(model, batch))[places].unbind()) == alone * 3


def test_division_by_a_number_is_a_division(run):
    divisors, whole = (7, 49, 255), torch.arange(1.0, 2000)

    def function(*multiples):
        pairs = zip(multiples, divisors, strict=True)
        return [y for x, d in pairs for y in (x / d, x / torch.tensor(d), x / x[:1])]

    assert bits(run(smc.call(function, *(whole * d for d in divisors)))) == bits(whole) * 9


def test_repeated_indices_add_in_ascending_order(run):
    values = (numbers(100_000) * 10 ** numbers(100_000, seed=1).mul(2)).float()
    rows = torch.randint(5, (100_000,), generator=torch.Generator().manual_seed(2))

    def function(values, rows):
        table = torch.zeros(5, 1, requires_grad=True)
        (by_embedding,) = torch.autograd.grad(F.embedding(rows, table), table, values[:, None])
        zeros = torch.zeros(5)
        return zeros.index_add(0, rows, values), zeros.scatter_add(0, rows, values), by_embedding

    in_order = [values[rows == row].numpy().cumsum()[-1] for row in range(5)]
    assert bits(run(smc.call(function, values, rows))) == bits(torch.tensor(in_order)) * 3


def test_the_lowest_index_wins_a_tie(run):
    x = torch.randint(3, (4, 300), generator=torch.Generator().manual_seed(0)).float()

    def function(x):
        ends = x.topk(150)[1], x.topk(150, largest=False)[1]
        return *ends, x.sort(descending=True)[1][:, :150], x.sort()[1][:, :150], x.argmax(1)

    down, up = (
        [sorted(range(300), key=row.__getitem__)[:150] for row in keys.tolist()] for keys in (-x, x)
    )
    expected = [down, up, down, up, [row[0] for row in down]]
    assert [y.tolist() for y in run(smc.call(function, x))] == expected


def causal(query, key, value):
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


@pytest.mark.parametrize("length", [1, 63, pytest.param(513, marks=pytest.mark.slow)])
def test_causal_attention_and_its_gradients_with_and_without_right_padding(run, length):
    def function(*padded):
        short = with_gradients(causal)(*(x[:length] for x in padded))
        long = with_gradients(lambda *xs: causal(*xs)[:length])(*padded)
        return short + [y[:length] for y in long]

    operands = [numbers(length + 6, 4, seed=seed).float() for seed in range(3)]
    results = run(smc.call(function, *operands))
    assert bits(results) == bits(on_reference(smc.call(function, *operands)))
    assert bits(results[:4]) == bits(results[4:])
    torch.testing.assert_close(results, function(*operands), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("additive", [False, True])
def test_a_masked_key_is_ignored_and_a_fully_masked_row_gives_zero(additive):
    query, key, value = (numbers(3, 4, seed=seed) for seed in range(3))
    mask = torch.tensor([[True, True, False], [False] * 3, [True, False, False]])
    mask = mask.double().log() if additive else mask
    clean = on_reference(smc.call(F.scaled_dot_product_attention, query, key, value, mask))
    key[2] = torch.nan
    soiled = on_reference(smc.call(F.scaled_dot_product_attention, query, key, value, mask))
    assert bits(soiled) == bits(clean)
    assert bits(clean[1:]) == bits(torch.stack([torch.zeros(4).double(), value[0]]))


def test_convolution_gradients_ignore_pytorchs_global_settings(run):
    @with_gradients
    def function(x, weight, other):
        y = F.conv2d(x, weight, stride=(2, 3), dilation=(1, 2), padding=2, groups=2)
        return y, torch.einsum("ab,bc,cd->ad", other, other.T, other[:, :1])

    operands = [numbers(*shape).float() for shape in ((2, 4, 9, 11), (6, 2, 3, 3), (5, 5))]
    program = smc.call(function, *operands)
    expected = bits(on_reference(program))
    with (
        torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True),
        torch.autocast("cpu", torch.bfloat16),
        torch.inference_mode(),
    ):
        assert bits(run(program)) == expected
        assert torch.is_autocast_enabled("cpu")
        assert torch.backends.mkldnn.enabled
