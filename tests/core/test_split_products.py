"""A product with few tiles and a long inner axis, whose chunks a GPU computes side by side."""

import numpy as np
import pytest
from support import assert_same_bytes, computed

import spectralmc as smc
from effects.graph import DType, Graph, ops
from effects.program import drive
from interpreters.ahead_of_time import rehearsing
from interpreters.render import gpu, tilings
from interpreters.render.gpu_target import named_target
from spectralmc.graphs import evaluate


@pytest.mark.parametrize("inner", [200_704, 802_816, 1_605_632])
def test_a_weights_gradient_is_split_at_any_batch_in_bounded_memory(inner):
    x, plans = ops.iota(inner + 576).astype(DType.F32), []
    product = ops.matmul(ops.view(x, (576, inner), (1, 1)), ops.view(x, (inner, 64), (1, 1)))
    drive(evaluate(Graph.of({"product": product}), {}), rehearsing(plans))
    kernel = gpu.render(plans[0].calls[-1].kernel, named_target("sm_90"))
    assert kernel.variant == "product/float32/split"
    assert kernel.partial_bytes <= (256 << 20) + product.type.size_bytes


def test_rounds_of_chunks_change_no_bit(device, monkeypatch):
    """The limit is lowered, so that on a GPU this takes three rounds, the last of them short."""
    monkeypatch.setattr(tilings, "_MOST_PARTIAL_BYTES", 70 * 4 * 19 * 23)
    random, inner = np.random.default_rng(0), 199 * 256 + 77
    operands = [random.standard_normal(each, np.float32) for each in ((19, inner), (inner, 23))]
    assert tilings.choose(DType.F32, 1, 19, 23, inner, tilings.Reading())[1] is tilings.Way.SPLIT
    assert tilings.split_rounds(200, 4 * 19 * 23) == (3, 67)
    expected = computed(smc.Reference(), ops.matmul, *operands)
    assert_same_bytes(computed(device, ops.matmul, *operands), expected)
