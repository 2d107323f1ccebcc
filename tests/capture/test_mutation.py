"""Views and in-place operations mean what they mean in PyTorch, forward and backward."""

import copy

import pytest
import torch
from capture.oracle import assert_means_the_same, numbers, on_reference
from hypothesis import given, settings
from hypothesis import strategies as st

import spectralmc as smc

VIEWS = {
    "transpose": lambda x: x.transpose(0, -1),
    "slice": lambda x: x[1:] if x.ndim and len(x) > 1 else x,
    "step": lambda x: x[..., ::2] if x.ndim else x,
    "select": lambda x: x[..., -1] if x.ndim else x,
    "unsqueeze": lambda x: x[None],
    "diagonal": lambda x: x.diagonal() if x.ndim > 1 else x,
    "reshape": lambda x: x.reshape(-1),  # a view or a copy, according to the strides
    "narrow": lambda x: x.narrow(-1, 0, (x.size(-1) + 1) // 2) if x.ndim else x,
}
WRITES = {
    "mul_": lambda view, y: view.mul_(y),
    "copy_": lambda view, y: view.copy_(y),
    "zero_": lambda view, y: view.zero_(),
    "masked_fill_": lambda view, y: view.masked_fill_(view > 0, y),
}
chains = st.lists(st.sampled_from(sorted(VIEWS)), max_size=4)


@settings(max_examples=40)
@given(chains, chains, st.sampled_from(sorted(WRITES)), st.booleans())
def test_a_write_through_one_view_shows_in_every_other(written, watched, write, permuted):
    def through(x, chain):
        for name in chain:
            x = VIEWS[name](x)
        return x

    def function(x, y):
        base = (x.permute(2, 0, 1) if permuted else x) + 1
        watcher = through(base, watched)
        WRITES[write](through(base, written), y)
        return base, watcher

    assert_means_the_same(function, numbers(3, 4, 5), numbers(seed=1))


def assign_slices(x, y):
    x[1:, ::2] = y[:2]
    x[0, 1] = 7
    x[[2, 0], [3, 3]] += y[2:]
    return x


def assign_under_a_mask(x, y):
    x[x < 0] = 0.5
    x[x[:, 0] > 0.5] = y
    x[:, y > 0] = -1
    return x


def transpose_in_place(x, y):
    alias = x.detach().view(-1)
    x.t_().unsqueeze_(0).add_(y[:, None])
    return x, alias


def write_out(x, y):
    result, grown = torch.zeros(2, 4, dtype=x.dtype), x.new_empty(0)
    torch.add(x[0].detach(), y.detach(), out=result[1])
    torch.mul(x.detach(), 2, out=grown)
    return result * y, grown


def write_through_data(x, y):
    x.data.clamp_(-0.5, 0.5)
    y.data = y.data * 2
    return x * y


def write_to_a_deep_copy(x, y):
    frozen = x.detach()
    return copy.deepcopy(frozen).zero_() + frozen * y


def write_a_complex_part(x, y):
    z = torch.complex(x, x * y)
    z.imag[1] *= 3
    return (z.conj() * z.flip(0)).real


@pytest.mark.parametrize(
    "function",
    [
        assign_slices,
        assign_under_a_mask,
        transpose_in_place,
        write_out,
        write_through_data,
        write_to_a_deep_copy,
        write_a_complex_part,
    ],
)
def test_other_ways_of_writing(function):
    assert_means_the_same(function, numbers(3, 4), numbers(4, seed=1))


def test_types_promote_as_in_pytorch():
    names = ["bool", "uint8", "int32", "int64", "bfloat16", "float32", "float64"]
    tensors = [torch.tensor([0, 1, 200, 3]).to(getattr(torch, name)) for name in names]

    def function(*tensors):
        others = [*tensors, *(x[3] for x in tensors), 3, 0.5, True]
        return [(x + y, x * y, x < y, x / 4) for x in tensors for y in others]

    actual = on_reference(smc.call(function, *tensors))
    torch.testing.assert_close(actual, function(*tensors), rtol=0, atol=0)


def test_the_graph_does_not_depend_on_the_layout_of_inputs_or_results():
    x = numbers(2, 3, 4, 5)
    functions = (
        lambda x: (x * 2).flatten(1).sum(1),
        lambda x: (x.contiguous(memory_format=torch.channels_last) * 2).flatten(1).sum(1),
    )
    layouts = x, x.mT.contiguous().mT
    assert (
        len({on_reference(smc.Capture(f, (y,))).graph.digest for f in functions for y in layouts})
        == 1
    )
