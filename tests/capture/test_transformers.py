"""ResNet-18, GPT-2 and BERT from transformers, unmodified, in small random configurations."""

import pytest
import torch
from capture.oracle import assert_module_means_the_same, on_reference

import spectralmc as smc

transformers = pytest.importorskip("transformers")


def spread(*shape, start=0):
    """Numbers in [-1/2, 1/2) from integer arithmetic, and so the same on every machine."""
    position = torch.arange(torch.Size(shape).numel()) + start
    return ((position * position * 7919 + position * 104729) % 8191 - 4096).reshape(shape) / 8192


TOKENS = (torch.arange(14).reshape(2, 7) * 11) % 29
MASK = torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
TEXT = {"input_ids": TOKENS, "attention_mask": MASK, "labels": TOKENS.masked_fill(MASK == 0, -100)}


def resnet():
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 4, 8, 8], depths=[2, 2, 2, 2], layer_type="basic"
    )
    inputs = {"pixel_values": spread(3, 3, 35, 33), "labels": torch.tensor([0, 1, 1])}
    return transformers.ResNetForImageClassification(config), inputs


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=29, n_positions=8, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config), TEXT


def bert():
    config = transformers.BertConfig(
        vocab_size=29,
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=12,
        max_position_embeddings=8,
    )
    return transformers.BertForMaskedLM(config), TEXT


def built(make):
    model, inputs = make()
    for number, (_, parameter) in enumerate(sorted(model.named_parameters())):
        parameter.data = spread(*parameter.shape, start=1000 * number)
    return model, inputs


@pytest.mark.parametrize("make", [resnet, gpt2, bert])
def test_loss_gradients_and_buffers_agree_with_pytorch(make):
    model, inputs = built(make)
    inputs = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
    # Dropout is off, and batch normalisation on. GPT-2 rounds its logits to float32 for the loss.
    assert_module_means_the_same(
        model.double().train(make is resnet),
        inputs,
        loss=lambda model, inputs: model(**inputs).loss,
        tolerance=1e-6 if make is gpt2 else 1e-9,
    )


def test_a_call_gives_the_models_own_output_with_its_cache():
    model, inputs = built(gpt2)
    actual, expected = on_reference(smc.call(model.eval(), **inputs)), model(**inputs)
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual.logits, expected.logits)
    torch.testing.assert_close(*(y.past_key_values.layers[1].keys for y in (actual, expected)))


DIGESTS = {
    resnet: "d3cdc20b6afc52b5e31199b5d32940c84bc8af05f122c8845054634bda85514d",
    gpt2: "a796775e2664a6d584cf42e1046ceefe7f75d17b94bba2f31c4579512161281e",
    bert: "43dc668089e5b8718f09aab224c86c427548bb3ee18f07054f0aa5a712a2b75b",
}


@pytest.mark.slow
@pytest.mark.parametrize("make", DIGESTS)
def test_training_gives_the_committed_digest(run, make):
    """With dropout. The digests come from the reference interpreter."""
    model, inputs = built(make)
    fitting = smc.fit(model, lambda y, _: y.loss, [(inputs, None)] * 3, smc.Adam(1e-2), seed=7)
    trained = run(fitting)
    assert trained.losses[-1] < trained.losses[0]
    assert trained.digest == DIGESTS[make]
