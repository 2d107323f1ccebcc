"""Configs as they are published, against what transformers makes of the same file."""

import json
import math

import pytest
import torch
import transformers
from llm.llm_support import (
    SHAPE,
    assert_close,
    edit_json,
    on_host,
    oracle,
    random_model,
    random_tokens,
)

from spectralmc import llm
from spectralmc.llm.loading.config import config_of
from spectralmc.llm.readers import Unusable

ORIGINAL = "original_max_position_embeddings"
LENGTH = "max_position_embeddings"
LLAMA = SHAPE | {"model_type": "llama"}
YARN = {"type": "yarn", "factor": 4.0, ORIGINAL: 16}
ALTERNATING = {"sliding_window": 5, "layer_types": ["full_attention", "sliding_attention"]}
OLDER_DUMP = {
    **transformers.GenerationConfig._get_default_generation_params(),
    **{"pruned_heads": {}, "chunk_size_feed_forward": 0, "is_decoder": False, "torchscript": False},
    **{"decoder_start_token_id": None, "tokenizer_class": "LlamaTokenizer", "_name_or_path": ""},
}


def scaled(rope, length):
    return {"rope_parameters": None, "rope_scaling": rope, LENGTH: length}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen2", scaled(YARN, 16) | {"attention_bias": True, "sliding_window": 0}),
        ("qwen3", scaled(YARN | {"mscale": 2.0, "mscale_all_dim": 0.5, "finetuned": True}, 20)),
        ("llama", scaled(YARN | {"factor": None}, 64) | {"hidden_act": "swish"}),
        ("llama", scaled({"type": "yarn", "factor": 2.0}, 64) | {ORIGINAL: 32}),
        ("llama", scaled({"type": "linear", "factor": 4.0}, 16)),
        ("llama", scaled({"type": "dynamic", "factor": 2.0}, 40)),
        ("llama", {"sliding_window": 2048, "layer_types": ["full_attention"] * 2}),
        ("mistral", ALTERNATING),
        ("ministral", ALTERNATING | {"layer_types": ["sliding_attention", "attention"]}),
    ],
)
def test_logits_agree(tmp_path, family, changes):
    random_model(family, torch.float32, vocab_size=256).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    tokens = random_tokens(40)
    [scores] = on_host(llm.score(tmp_path, [tokens], logits=True))
    assert_close(scores.logits, oracle(tmp_path), tokens[:-1])


@pytest.mark.parametrize("family", ["gpt_oss", "llama", "ministral", "mistral", "qwen2", "qwen3"])
def test_a_full_dump_means_what_the_short_file_does(family):
    theirs = transformers.AutoConfig.for_model(family)
    short, full = (json.loads(theirs.to_json_string(use_diff=each)) for each in (True, False))
    assert config_of(full) == config_of(OLDER_DUMP | full) == config_of(short)


@pytest.mark.parametrize(
    ("rope", "stated", "context"),
    [
        (YARN, 16, 64),
        (YARN, 20, 64),
        (YARN, 100, 100),
        (YARN, 8, 8),
        (YARN | {"factor": 1e9}, 16, 1 << 24),
        ({"type": "dynamic", "factor": 4}, 16, 16),
        (YARN | {"type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}, 32, 32),
    ],
)
def test_the_context(rope, stated, context):
    assert config_of(LLAMA | scaled(rope, stated)).context == context


def test_keys_that_describe_the_model_as_it_is_change_nothing():
    qwen = SHAPE | {"model_type": "qwen3"}
    notes = {"license": "mit", "pad_token": "<pad>", "hidden_activation": "silu"}
    assert config_of(qwen | notes | {"use_qk_norm": True}) == config_of(qwen)
    for key, value in ("use_qk_norm", True), ("hidden_activation", "gelu"):
        with pytest.raises(Unusable, match=key):
            config_of(LLAMA | {key: value})


def test_attn_factor_multiplies_the_amplitude():
    """This is the value in DeepSeek-R1-0528-Qwen3-8B, which cancels the usual amplitude."""
    cancelled = config_of(LLAMA | scaled(YARN | {"attn_factor": 0.8782488562869419}, 64))
    assert math.isclose(cancelled.rotary.scaling.amplitude, 1)


def test_both_spellings_of_a_scaling_may_be_given():
    newer = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 16}
    both = LLAMA | {"rope_scaling": YARN, "rope_parameters": newer}
    assert config_of(both) == config_of(LLAMA | {"rope_scaling": YARN})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sliding_window": 5}, "llama has no window"),
        (ALTERNATING, "layer_types"),
        (ALTERNATING | {"model_type": "mistral", "sliding_window": None}, "layer_types"),
        ({"position_embedding_type": "alibi"}, "position_embedding_type is 'alibi'"),
    ],
)
def test_what_would_change_the_logits_is_refused(changes, cause):
    with pytest.raises(Unusable, match=cause):
        config_of(LLAMA | changes)
