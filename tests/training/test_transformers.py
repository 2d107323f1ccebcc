"""Hugging Face's models, unmodified, from their constructors to a few steps of training."""

import functools

import pytest
import torch
from training.fitting_support import on_reference, stock_fit

import spectralmc as smc

TEXT = {"vocab_size": 11, "bos_token_id": 0, "eos_token_id": 0}
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
MODELS = {
    "ResNetForImageClassification": {
        "embedding_size": 4,
        "hidden_sizes": [4, 8],
        "depths": [1, 1],
        "layer_type": "basic",
    },
    "GPT2LMHeadModel": TEXT | {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 8},
    "BertForMaskedLM": TEXT | SIZES,
    "LlamaForCausalLM": TEXT | SIZES | {"num_key_value_heads": 1},
}

pytestmark = pytest.mark.slow


def constructed(name):
    import transformers  # late, because it takes seconds

    kind = getattr(transformers, name)
    return kind(kind.config_class(**MODELS[name]))


@functools.cache
def initialised(name):
    return on_reference(smc.initialise(lambda: constructed(name), 1))


def batches(name):
    generator = torch.Generator().manual_seed(0)
    if name.startswith("ResNet"):
        images = torch.randn(2, 4, 3, 16, 16, generator=generator)
        return [{"pixel_values": each, "labels": torch.tensor([0, 1, 1, 0])} for each in images]
    masks = (torch.arange(6) < torch.tensor([[[6], [4]], [[3], [6]]])).long()
    return [
        {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
        for ids, mask in zip(
            torch.randint(1, 11, (2, 2, 6), generator=generator), masks, strict=True
        )
    ]


def own_loss(outputs, _):
    return outputs.loss


@pytest.mark.parametrize("name", MODELS)
def test_the_constructor_gives_what_it_gives_in_stock_torch(name):
    torch.manual_seed(0)
    ours, stock = initialised(name), constructed(name)
    torch.testing.assert_close(dict(ours.named_buffers()), dict(stock.named_buffers()))
    pairs = zip(ours.named_parameters(), stock.named_parameters(), strict=True)
    for (key, weights), (stock_key, expected) in pairs:
        assert (key, weights.shape) == (stock_key, expected.shape)
        if expected.unique().numel() == 1:
            assert torch.equal(weights, expected), key
        elif expected.numel() >= 32:
            assert 0.5 < weights.std() / expected.std() < 2, key


@pytest.mark.parametrize("name", MODELS)
def test_training_means_what_it_means_in_stock_torch(name):
    model = initialised(name).train(name.startswith("ResNet"))  # dropout would draw differently
    trained = on_reference(smc.fit(model, own_loss, batches(name), smc.SGD(0.1)))
    pairs = [(batch, None) for batch in batches(name)]
    weights, losses = stock_fit(model, own_loss, pairs, functools.partial(torch.optim.SGD, lr=0.1))
    assert trained.losses == pytest.approx(losses, rel=1e-4)
    torch.testing.assert_close(trained.state_dict, weights, rtol=1e-3, atol=1e-5)


def test_the_device_trains_llama_to_the_bits_of_the_reference(run):
    name = "LlamaForCausalLM"
    training = smc.fit(initialised(name).train(), own_loss, batches(name), smc.AdamW(), seed=3)
    assert run(training).digest == on_reference(training).digest
