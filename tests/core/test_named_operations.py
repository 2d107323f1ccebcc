"""Named operations, the contracts that expand them, and what back ends put in their place."""

import numpy as np
import pytest
import torch
from support import DOUBLING, assert_same_bytes, computed
from torch import nn

import spectralmc as smc
from effects.contracts import named
from effects.contracts.choice import CONTRACT_IN_FORCE, under
from effects.contracts.ieee_1 import IEEE_1
from effects.graph import DType, Graph, ops
from effects.graph import operations as o
from effects.graph.contract import Named
from effects.graph.plain import from_plain, to_plain
from effects.layers import paging
from effects.numerics import exponential, functions
from interpreters.compiler.replacements import REPLACEMENTS

ONES = torch.ones(2, 2)


def on_reference(program):
    return smc.unwrap(smc.run(program, smc.Reference()))


def operations_in(graph):
    return {type(e.primitive.operation) for e in graph.equations if isinstance(e.primitive, Named)}


def test_ieee_1_expands_every_operation():
    assert set(IEEE_1.expansions) == set(o.Operation.__args__)


def test_a_captured_step_keeps_its_operations_whole():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolutions = nn.Sequential(nn.Conv1d(2, 4, 3), nn.Conv1d(4, 4, 2))
            self.linear = nn.Linear(3, 3)
            self.recurrent = nn.GRU(3, 3)

        def forward(self, x):
            x = self.recurrent(self.linear(self.convolutions(x)).tanh())[0]
            return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True).sum()

    graph = on_reference(smc.Capture(Model(), (torch.ones(2, 2, 6),), gradients=True)).graph
    assert operations_in(graph) == set(o.Operation.__args__) - {o.PagedAttention}
    assert not operations_in(graph.expanded())


class Recurrent(nn.Module):
    def __init__(self, layer, use):
        super().__init__()
        self.layer, self.use = layer, use

    def forward(self, x):
        return self.use(self.layer, x).square().sum()


def twice_and_decayed(layer, x):
    outputs, state = layer(x)
    decay = sum(weight.square().sum() for weight in layer.parameters())
    return outputs.sum() + layer(2 * x, state)[0].sum() + state[0].sum() + state[-1].sum() + decay


def penalised(layer, x):
    total = layer(x.requires_grad_())[0].square().sum()
    return total + torch.autograd.grad(total, x, create_graph=True)[0]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("use", [twice_and_decayed, penalised, lambda layer, x: layer(x)[1][-1]])
@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(3, 4, bidirectional=True, proj_size=2),
        nn.GRU(3, 4, num_layers=2, bias=False, batch_first=True),
        nn.RNN(3, 4, nonlinearity="relu"),
    ],
    ids=["lstm", "gru", "relu"],
)
def test_a_recurrence_expands_to_the_graph_that_autograd_makes_of_its_steps(layer, use):
    def graph(**options):
        model, x = Recurrent(layer, use), torch.ones(2, 2, 3)
        return on_reference(smc.Capture(model, (x,), gradients=True, **options)).graph

    whole, stepped = graph(), graph(definitions={torch.det: torch.det})
    assert o.Recurrence in operations_in(whole) - operations_in(stepped)
    assert whole.digest == stepped.digest


def test_a_graph_has_the_digest_and_stored_form_of_its_expansion():
    def written(exp, matmul):
        x = ops.placeholder("x", DType.F32, (2, 3, 3))
        return Graph.of({"y": ops.transpose(matmul(exp(x), x)) + exp(x)})

    whole, dissolved = written(functions.exp, named.matmul), written(exponential.exp, ops.matmul)
    assert whole.digest == dissolved.digest
    assert to_plain(whole) == to_plain(dissolved)


def test_another_contract_is_part_of_a_graphs_identity_and_is_stored():
    graph = Graph.of({"y": functions.exp(ops.placeholder("x", DType.F32))})
    other = graph.under(DOUBLING)
    assert other.digest != graph.digest
    assert Graph.of(other.apply({})).digest == other.digest
    assert from_plain(*to_plain(other)).digest == other.digest


def test_a_contract_holds_for_all_of_its_program_and_no_further():
    product = smc.call(torch.mm, ONES, ONES).map(lambda result: result[0, 0].item())

    @smc.program
    def inside():
        attempted = yield from smc.attempt(product)
        return attempted.unwrap(), (yield from smc.using("ieee-1", product)), (yield from product)

    @smc.program
    def whole():
        return (yield from under(DOUBLING, inside())), (yield from product)

    assert on_reference(whole()) == ((4, 2, 4), 2)
    assert on_reference(under(DOUBLING, CONTRACT_IN_FORCE)) is DOUBLING
    assert on_reference(CONTRACT_IN_FORCE) is IEEE_1


def test_a_fourier_transform_is_the_same_under_every_contract():
    transform = smc.call(torch.fft.fft, torch.arange(12.0))
    assert_same_bytes(
        *(
            on_reference(each).view(torch.float32)
            for each in (transform, under(DOUBLING, transform))
        )
    )


def test_using_adds_no_effect_and_closes_a_program_that_fails():
    closed = []

    @smc.program
    def failing():
        try:
            yield from smc.call(torch.mm, ONES, ONES)
            yield from smc.fail("why")
        finally:
            closed.append(True)

    plain, chosen = (smc.dry_run(p, smc.Cpu()) for p in (failing(), smc.using("ieee-1", failing())))
    assert chosen == plain
    assert (chosen.failure, closed) == ("why", [True, True])


@pytest.mark.parametrize("name", ["ieee-2", "IEEE-1", None])
def test_an_unknown_contract_is_refused_before_anything_runs(name):
    found = smc.dry_run(smc.using(name, smc.call(torch.neg, ONES)), smc.Cpu())
    assert not found.effects
    assert f"no contract {name!r}, only ieee-1" in str(found.failure)


def paged_attention(window, has_sinks):
    """Tiles that are full, part full and empty, over pages that are shuffled or not held."""
    random = np.random.default_rng(0)
    starts, counts = np.int32([1300, 254, 0]), np.int32([4, 3, 0])
    firsts = np.int32([paging.first_page(start, window) for start in starts])
    pages = np.full((3, 6), -1, np.int32)
    for tile in 0, 1:
        seen = range(
            max(starts[tile] - (window or 9999) + 1, 0) // 256, (starts[tile] + 3) // 256 + 1
        )
        pages[tile, np.array(seen) - firsts[tile]] = random.permutation(7)[: len(seen)]
    floats = [random.standard_normal(s, np.float32) for s in [(3, 4, 4, 8), (2, 2, 7 * 256, 8), 4]]

    def attended(query, held, sinks, *places):
        cache, tiles = paging.Cache(*ops.unstack(held, 0)), paging.Tiles(4, *places, window)
        sinks = sinks if has_sinks else None
        return named.attention(paging.PagedOperands(query, cache, tiles, 0.3, sinks))

    return attended, *floats, starts, counts, firsts, pages


REPLACED = {
    ("ieee-1", o.PagedAttention): [paged_attention(None, False), paged_attention(128, True)]
}


@pytest.mark.parametrize("key", REPLACEMENTS, ids=lambda key: f"{key[0]}-{key[1].__name__}")
def test_a_replacement_has_the_bytes_of_the_expansion(key, device):
    for case in REPLACED[key]:
        expected = computed(smc.Reference(), *case)
        assert np.count_nonzero(expected) > expected.size / 2
        assert_same_bytes(computed(device, *case), expected)
