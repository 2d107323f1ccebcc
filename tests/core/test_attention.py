"""The parts of attention's contract that agreement with PyTorch does not show."""

import numpy as np
import pytest
import torch
from support import assert_same_bytes, computed

from effects.contracts.named import attention, attention_gradients
from effects.graph import DType, Graph, ops
from effects.layers.attention import AttentionOperands
from interpreters.compiler.plan import plan
from interpreters.runtime.engine import Location


def forward_and_backward(query, key, value, gradient, **masks):
    problem = AttentionOperands(query, key, value, 0.25, **masks)
    result = attention(problem)
    return result, *attention_gradients(problem, result, gradient)[:3]


def normals(length):
    return np.random.default_rng(0).standard_normal((4, 2, length, 8)).astype(np.float32)


@pytest.mark.slow
def test_blocks_agree_with_pytorch_and_with_a_mask_that_skips_nothing(device):
    def both(*tensors):
        below = ops.coordinate((300, 300), 1) <= ops.coordinate((300, 300), 0)
        causal = forward_and_backward(*tensors, causal=True)
        return *causal, *forward_and_backward(*tensors, visible=below)

    found = computed(device, both, *normals(300))
    *operands, gradient = (torch.tensor(x, dtype=float, requires_grad=True) for x in normals(300))
    result = torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=True, scale=0.25)
    expected = result.detach(), *torch.autograd.grad(result, operands, gradient)
    for causal, masked, wanted in zip(found[:4], found[4:], expected, strict=True):
        assert_same_bytes(causal, masked)
        np.testing.assert_allclose(causal, wanted, atol=1e-5)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_masked_terms_are_omitted_and_visible_ones_are_not(poison, device):
    def hiding_the_last_key(*tensors):
        return forward_and_backward(*tensors, visible=ops.iota(20) < 19)

    tensors = normals(20)
    clean = computed(device, hiding_the_last_key, *tensors)
    tensors[1:3, :, 19] = poison
    for found, wanted in zip(computed(device, hiding_the_last_key, *tensors), clean, strict=True):
        assert_same_bytes(found, wanted)
    tensors[2, 0, 3, 5] = clean[0][0, :, 5] = poison
    np.testing.assert_array_equal(computed(device, hiding_the_last_key, *tensors)[0], clean[0])


def test_no_scores_are_kept_for_the_backward_pass():
    length, layers = 512, 8
    x = ops.placeholder("x", DType.F32, (length, 8))
    passes = []
    for _ in range(layers):
        problem = AttentionOperands(x, x, x, 0.25)
        x = attention(problem)
        passes.append((problem, x))
    for problem, result in reversed(passes):
        by_query, by_key, by_value, _ = attention_gradients(problem, result, x)
        x = by_query + by_key + by_value
    planned = plan(Graph.of({"y": x}), {"x": Location(0, 0)}, {"y": Location(1, 0)})
    assert planned.scratch_bytes < 3 * (4 * length * length)
