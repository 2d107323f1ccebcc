"""Layers under a reentrant checkpoint get the gradients that they get in PyTorch."""

import copy

import pytest
import torch
from capture.oracle import assert_module_means_the_same, numbers, on_reference
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import spectralmc as smc


def reentrant(function, *arguments):
    return checkpoint(function, *arguments, use_reentrant=True)


def whole(function, *arguments):
    return function(*arguments)


class Layers(nn.Module):
    def __init__(self, arrange, dropout=0.0):
        super().__init__()
        self.arrange, self.dropout = arrange, dropout
        self.first, self.second = nn.Linear(4, 4).double(), nn.Linear(4, 4).double()
        self.norm = nn.BatchNorm1d(4).double()

    def block(self, x):
        x = F.dropout(self.second(x).tanh(), self.dropout)
        return F.scaled_dot_product_attention(x, x, x, dropout_p=self.dropout)

    def forward(self, x):
        return self.arrange(self, x)


def nested(keep):
    def inner(m, x):
        return keep(m.block, keep(m.block, m.first(x)))

    return lambda m, x: keep(lambda y: keep(lambda z: inner(m, z), y), x.requires_grad_())


@pytest.mark.parametrize(
    "arrange",
    [
        lambda m, x: m.first(reentrant(m.block, x.requires_grad_())),
        lambda m, x: reentrant(m.block, m.second(m.first(x))) + m.block(x),
        lambda m, x: reentrant(lambda y, w: (y @ w, m.norm(y)), m.first(x), m.second.weight),
        lambda m, x: reentrant(lambda y: checkpoint(m.block, y, use_reentrant=False), m.first(x)),
        lambda m, x: checkpoint_sequential([m.first, m.block], 2, m.second(x), use_reentrant=True),
        nested(reentrant),
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_the_gradients_are_pytorchs(arrange):
    assert_module_means_the_same(Layers(arrange), numbers(3, 4))


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("own_backward", [False, True])
def test_dropout_draws_the_same_masks_when_it_runs_again(own_backward):
    model, x = Layers(None, 0.3), numbers(3, 4)

    def gradients(keep):
        model.arrange = nested(keep)
        if not own_backward:
            training = smc.fit(model, lambda y, _: y.sum(), [(x, None)] * 2, smc.SGD(0.1))
            return on_reference(training).state_dict
        return on_reference(
            smc.call(lambda: model(x * 1).sum().backward() or model.second.weight.grad)
        )

    torch.testing.assert_close(gradients(reentrant), gradients(whole), rtol=1e-12, atol=1e-12)


@pytest.mark.slow
def test_transformers_gradient_checkpointing():
    import transformers  # late, because it takes seconds

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=11, num_hidden_layers=2, use_cache=False, **sizes)
    )
    model.model.embed_tokens.requires_grad_(False)
    kept, ids = copy.deepcopy(model), torch.arange(8).reshape(2, 4)
    kept.gradient_checkpointing_enable({"use_reentrant": True})
    kept.enable_input_require_grads()
    batches = [{"input_ids": ids, "labels": ids}] * 2
    ours, expected = (
        on_reference(smc.fit(each, lambda y, _: y.loss, batches, smc.SGD(0.5))).state_dict
        for each in (kept, model)
    )
    torch.testing.assert_close(ours, expected)
