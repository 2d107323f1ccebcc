"""The layers under the decoder, each against a plain statement of what it means."""

import numpy as np
import pytest

import spectralmc as smc
from effects.arrays import Array
from effects.contracts.named import attention
from effects.graph import DType, Graph, ops
from effects.layers import mxfp4, paging, routing
from effects.layers.attention import AttentionOperands
from effects.layers.paging import PAGE
from spectralmc.graphs import evaluate

RANDOM = np.random.default_rng(8)


def on_reference(function, **arrays):
    arrays = {name: Array.of(array) for name, array in arrays.items()}
    values = {name: ops.placeholder(name, a.dtype, a.type.shape) for name, a in arrays.items()}
    program = evaluate(Graph.of({"result": function(**values)}), arrays)
    return smc.unwrap(smc.run(program, smc.Reference()))["result"].data


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def paged_result(query, keys, values, start, window):
    """`query` is [span, 2, 4], from `start`. Pages are shuffled, and stale slots hold rubbish."""
    span, pages = len(query), -(-len(keys) // PAGE)
    order = RANDOM.permutation(pages).astype(np.int32)
    held = 1e30 * normal(2, 1, pages * PAGE, 4)
    slots = order[np.arange(start) // PAGE] * PAGE + np.arange(start) % PAGE
    held[0, 0, slots], held[1, 0, slots] = keys[:start], values[:start]
    first = paging.first_page(start, window)

    def step(query, key, value, old_keys, old_values, table):
        numbers = (ops.table([each], DType.I32) for each in (start, span, first))
        tiles = paging.Tiles(span, *numbers, table, window)
        cache = paging.stored(paging.Cache(old_keys, old_values), tiles, key, value)
        return attention(paging.PagedOperands(query, cache, tiles, 0.5))

    key, value = (each[None, start : start + span, None] for each in (keys, values))
    old = {"old_keys": held[0], "old_values": held[1]}
    table = order[None, first:]
    return on_reference(step, query=query[None], key=key, value=value, table=table, **old)[0]


@pytest.mark.parametrize("window", [None, 128, 1100])
@pytest.mark.parametrize("start", [0, 254, 1022, 2300, 3070])
def test_paged_attention_has_the_bits_of_training(start, window):
    query, keys, values = normal(5, 2, 4), normal(start + 5, 4), normal(start + 5, 4)
    distance = np.arange(start, start + 5)[:, None] - np.arange(start + 5)
    expected = on_reference(
        lambda q, k, v, visible: attention(AttentionOperands(q, k, v, 0.5, visible)),
        q=query.swapaxes(0, 1).copy(),
        k=np.stack([keys] * 2),
        v=np.stack([values] * 2),
        visible=(distance >= 0) & (distance < (window or 1 << 30)),
    )
    found = paged_result(query, keys, values, start, window)
    assert found.tobytes() == expected.swapaxes(0, 1).tobytes()


def test_an_infinite_value_reaches_only_the_queries_that_see_it():
    query, keys, values = normal(5, 2, 4), normal(15, 4), normal(15, 4)
    clean = paged_result(query, keys, values, 10, None)
    values[13, 1] = np.inf
    found = paged_result(query, keys, values, 10, None)
    assert found[:3].tobytes() == clean[:3].tobytes()
    assert np.isnan(found[3:]).all()


def test_every_mxfp4_code_and_scale_is_exact():
    blocks = RANDOM.integers(0, 256, (255, 2, 16), np.uint8)
    blocks[:, 0, :8] = np.arange(0, 16, 2) | np.arange(1, 16, 2) << 4
    scales = np.arange(255, dtype=np.uint8)[:, None].repeat(2, 1)
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = np.stack([blocks & 15, blocks >> 4], -1).reshape(255, 2, 32)
    exact = np.ldexp(np.concatenate([sizes, -sizes])[codes], scales[..., None].astype(int) - 127)
    with np.errstate(over="ignore"):
        expected = exact.reshape(255, 64).T.astype(np.float32)
    found = on_reference(
        lambda b, s: mxfp4.widened(mxfp4.words(b), ops.transpose(s)), b=blocks, s=scales
    )
    assert found.tobytes() == expected.tobytes()


def test_the_lowest_expert_wins_a_tie():
    scores = RANDOM.integers(0, 3, (50, 9)).astype(np.float32)
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :4]
    assert (on_reference(lambda s: routing.best(s, 4), s=scores) == expected).all()


@pytest.mark.parametrize("tokens", [1, 7, 40, 300, 500])
@pytest.mark.parametrize("crowded", [False, True])
def test_each_choice_meets_its_own_expert(tokens, crowded):
    chosen = RANDOM.integers(0, 2 if crowded else 8, (tokens, 2), np.int32)
    is_real = np.arange(tokens) % 5 != 4
    x, weights = (np.round(4 * normal(*shape)) for shape in [(tokens, 3), (8, 3, 5)])

    def mixture(chosen, is_real, x, weights):
        tiles = routing.dispatch(chosen, is_real, 8, for_matrix_units=False)
        y = ops.matmul(tiles.spread(x), ops.take(weights, tiles.experts), tiles.used_rows)
        return tiles.collected(y, 2)

    found = on_reference(mixture, chosen=chosen, is_real=is_real, x=x, weights=weights)
    assert (found == np.einsum("tk,tckn->tcn", x, weights[chosen]))[is_real].all()
