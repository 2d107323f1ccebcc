"""The objects of a config.json, read so that no setting which matters is passed over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, final

from spectralmc.llm.readers import Unusable, shown

MOST_EXTENT = 1 << 24
"""Of a width, the vocabulary or the context. Positions up to here are exact in binary32."""

_TRAINING = (
    *("initializer_range", "pretraining_tp", "router_aux_loss_coef", "gradient_checkpointing"),
    *("tf_legacy_loss", "loss_type", "finetuning_task", "problem_type", "task_specific_params"),
    *("id2label", "label2id", "num_labels", "keys_to_ignore_at_inference"),
)
_CALLING = (
    *("dtype", "torch_dtype", "use_bfloat16", "use_cache", "cache_implementation", "return_dict"),
    *("torchscript", "chunk_size_feed_forward", "is_decoder", "attn_implementation"),
    *("experts_implementation", "use_flash_attn", "use_flash_attention", "use_flash_attention_2"),
    *("output_attentions", "output_hidden_states", "output_router_logits", "output_past"),
    *("base_model_tp_plan", "base_model_pp_plan", "base_model_ep_plan", "transformers.js_config"),
)
_GENERATING = (
    *("max_length", "min_length", "max_new_tokens", "do_sample", "temperature", "top_k", "top_p"),
    *("typical_p", "epsilon_cutoff", "eta_cutoff", "early_stopping", "num_beams"),
    *("num_beam_groups", "diversity_penalty", "length_penalty", "repetition_penalty"),
    *("encoder_repetition_penalty", "exponential_decay_length_penalty", "no_repeat_ngram_size"),
    *("encoder_no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens"),
    *("num_return_sequences", "output_scores", "return_dict_in_generate", "remove_invalid_values"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_lookbehind", "target_lookbehind"),
)
"""Older transformers kept its defaults for sampling here. A request's own settings rule."""
_DESCRIBING = (
    *("name_or_path", "model_name", "tokenizer_class", "is_llama_config", "finetuned", "prefix"),
    *("transformers_version", "unsloth_fixed", "unsloth_version", "initial_context_length"),
    *("max_sequence_length", "model_max_length", "max_seq_len", "seq_length"),
    *("license", "base_model", "use_fast", "bos_token", "eos_token", "pad_token", "unk_token"),
    "max_window_layers",  # left over from Qwen, whose own configs have it read
)
_WITHOUT_EFFECT = frozenset([*_TRAINING, *_CALLING, *_GENERATING, *_DESCRIBING])


def _is_without_effect(key: str) -> bool:
    """Whether it leaves every logit as it is."""
    is_of_a_kind = key.startswith("_") or key.endswith(("_token_id", "_dropout", "_pdrop"))
    return is_of_a_kind or key in _WITHOUT_EFFECT


@final
class Settings:
    """A JSON object that knows which of its keys have been read. Null counts as not given."""

    def __init__(self, values: Mapping[str, Any], within: str = "") -> None:
        self._values = values
        self._within = within
        self._read: set[str] = set()

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return default if self._values.get(key) is None else self._values[key]

    def fault(self, key: str, expected: str) -> Unusable:
        found = "missing" if self.get(key) is None else shown(self.get(key))
        return Unusable(f"{self._within}{key} is {found}, and must be {expected}")

    def count(self, key: str, default: int | None = None, most: int = MOST_EXTENT) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 1 <= value <= most:
            raise self.fault(key, f"a whole number from 1 to {most:,}")
        return value

    def number(self, key: str, default: float | None = None, above: float = 1e-30) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not above < value < 1e15:
            raise self.fault(key, f"a number between {above:g} and 1e15")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key, default)
        if not isinstance(value, bool):
            raise self.fault(key, "true or false")
        return value

    def table(self, key: str) -> dict[str, Any]:
        value = self.get(key, {})
        if not isinstance(value, dict):
            raise self.fault(key, "an object")
        return value

    def only(self, key: str, supported: object, *synonyms: object) -> None:
        if self.get(key, supported) not in (supported, *synonyms):
            raise self.fault(key, f"{supported!r}: nothing else is supported")

    def refuse_the_rest(self) -> None:
        for key, value in self._values.items():
            is_off = value is False or value in (None, {}, [])
            if key not in self._read and not is_off and not _is_without_effect(key):
                name = shown(self._within + key)
                raise Unusable(f"the setting {name} is not supported (it is {shown(value)})")
