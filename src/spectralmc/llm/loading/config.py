"""A model's config.json. A setting that would otherwise be ignored is refused by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, final

from attrs import frozen

from spectralmc.llm.decoder.architecture import Architecture, Experts
from spectralmc.llm.decoder.rotary import Linear, Llama3, Rotary, Scaling, Yarn, logarithm
from spectralmc.llm.readers import Unusable, shown

MOST_LAYERS = 1024
MOST_EXTENT = 1 << 24
"""Of a width, the vocabulary or the context. Positions up to here are exact in binary32."""

_ATTENTION = frozenset({"q_proj", "k_proj", "v_proj", "o_proj"})
_FEED_FORWARD = frozenset({"gate_proj", "up_proj", "down_proj"})
_GPT_OSS_YARN = {
    "rope_type": "yarn",
    "factor": 32,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096}
_FAMILIES: Mapping[str, tuple[str, Mapping[str, Any]]] = {
    "gpt_oss": (
        "GptOssForCausalLM",
        {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 128}
        | {"head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150000, "attention_bias": True},
    ),
    "llama": ("LlamaForCausalLM", {"max_position_embeddings": 2048}),
    "mistral": (
        "MistralForCausalLM",
        {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    ),
    "qwen2": ("Qwen2ForCausalLM", _QWEN),
    "qwen3": ("Qwen3ForCausalLM", _QWEN | {"head_dim": 128}),
}
"""Each `model_type`, with its class and what transformers assumes for a key that is absent."""

_WITHOUT_EFFECT = frozenset(
    {
        *("attention_dropout", "initializer_range", "pretraining_tp", "router_aux_loss_coef"),
        *("bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id", "unk_token_id"),
        *("dtype", "torch_dtype", "use_cache", "cache_implementation", "return_dict"),
        *("output_attentions", "output_hidden_states", "output_router_logits"),
        *("gradient_checkpointing", "id2label", "label2id", "initial_context_length"),
        *("is_llama_config", "transformers_version", "transformers.js_config"),
        *("unsloth_fixed", "unsloth_version", "max_length", "max_sequence_length"),
    }
)
"""They concern training, or how some library is called. None changes a logit."""


@final
@frozen(kw_only=True)
class Config:
    architecture: Architecture
    rotary: Rotary
    context: int
    """The most positions in one sequence."""
    tied: bool = False
    biased: frozenset[str] = frozenset()
    """The projections that have a bias, apart from the experts', which all do."""
    head_norms: bool = False
    packed: bool = False
    """Whether the experts are stored as MXFP4."""


@final
class _Settings:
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

    def only(self, key: str, supported: object) -> None:
        if self.get(key, supported) != supported:
            raise self.fault(key, f"{supported!r}: nothing else is supported")

    def refuse_the_rest(self) -> None:
        for key, value in self._values.items():
            idle = key in _WITHOUT_EFFECT or key.startswith("_") or value is None or value is False
            if key not in self._read and not idle:
                name = shown(self._within + key)
                raise Unusable(f"the setting {name} is not supported (it is {shown(value)})")


def config_of(document: Mapping[str, Any]) -> Config:
    """May raise `Unusable`."""
    family = document.get("model_type")
    if not isinstance(family, str) or family not in _FAMILIES:
        known = ", ".join(_FAMILIES)
        raise Unusable(f"the architecture {shown(family)} is not supported; these are: {known}")
    model_class, defaults = _FAMILIES[family]
    settings = _Settings({**defaults, **document})
    settings.only("model_type", family)
    settings.only("architectures", [model_class])
    settings.only("hidden_act", "silu")
    settings.only("is_causal", True)
    if settings.get("auto_map"):
        raise Unusable("auto_map asks for the model's own code, which is never run")
    architecture = _architecture(settings, family)
    context = settings.count("max_position_embeddings")
    rotary = _rotary(settings, family, architecture.head_width, context)
    config = Config(
        architecture=architecture,
        rotary=rotary,
        context=context,
        tied=settings.flag("tie_word_embeddings"),
        biased=_biased(settings, family),
        head_norms=family == "qwen3",
        packed=_packed(settings, family),
    )
    settings.refuse_the_rest()
    return config


def _architecture(settings: _Settings, family: str) -> Architecture:
    width, heads = settings.count("hidden_size"), settings.count("num_attention_heads")
    key_heads = settings.count("num_key_value_heads", heads)
    head_width = settings.count("head_dim", width // heads, most=4096)
    if heads % key_heads:
        raise settings.fault("num_key_value_heads", f"a divisor of the {heads} attention heads")
    if head_width % 2:
        raise Unusable(f"a head is {head_width} wide, and rotary positions need an even width")
    return Architecture(
        vocabulary=settings.count("vocab_size"),
        width=width,
        inner_width=settings.count("intermediate_size"),
        heads=heads,
        key_heads=key_heads,
        head_width=head_width,
        epsilon=settings.number("rms_norm_eps", 1e-6),
        windows=_windows(settings, family),
        experts=_experts(settings) if family == "gpt_oss" else None,
    )


def _windows(settings: _Settings, family: str) -> tuple[int | None, ...]:
    layers = range(settings.count("num_hidden_layers", most=MOST_LAYERS))
    if family == "llama":
        return (None,) * len(layers)
    window = None if settings.get("sliding_window") is None else settings.count("sliding_window")
    if family == "mistral":
        return (window,) * len(layers)
    if family == "gpt_oss":
        sliding = layers[::2]
    else:
        first = settings.get("max_window_layers", 28)
        if type(first) is not int or first < 0:
            raise settings.fault("max_window_layers", "a whole number")
        window = window if settings.flag("use_sliding_window") else None
        sliding = layers[first:] if window else range(0)
    full, windowed = "full_attention", "sliding_attention"
    kinds = settings.get("layer_types", [windowed if n in sliding else full for n in layers])
    allowed = [full, windowed] if window else [full]
    if not (isinstance(kinds, list) and len(kinds) == len(layers)) or any(
        kind not in allowed for kind in kinds
    ):
        raise settings.fault("layer_types", f"{' or '.join(allowed)} for {len(layers)} layers")
    return tuple(window if kind == windowed else None for kind in kinds)


def _experts(settings: _Settings) -> Experts:
    count = settings.count("num_local_experts", 128)
    active = settings.count("num_experts_per_tok", 4, most=count)
    settings.only("experts_per_token", active)
    settings.only("swiglu_alpha", 1.702)
    return Experts(count=count, active=active, limit=settings.number("swiglu_limit", 7))


def _biased(settings: _Settings, family: str) -> frozenset[str]:
    if family == "qwen2":
        return _ATTENTION - {"o_proj"}
    attention = family != "mistral" and settings.flag("attention_bias")
    feed_forward = family == "llama" and settings.flag("mlp_bias")
    return frozenset([*_ATTENTION] * attention + [*_FEED_FORWARD] * feed_forward)


def _packed(settings: _Settings, family: str) -> bool:
    quantisation = settings.table("quantization_config")
    method = quantisation.get("quant_method")
    if quantisation and (family, method) != ("gpt_oss", "mxfp4"):
        raise Unusable(f"quantization_config: {shown(method)} is not supported for {family}")
    return bool(quantisation)


def _rotary(settings: _Settings, family: str, head_width: int, context: int) -> Rotary:
    older, newer = settings.table("rope_scaling"), settings.table("rope_parameters")
    given = older or newer or (_GPT_OSS_YARN if family == "gpt_oss" else {})
    rope = _Settings(given, "rope_scaling." if older else "rope_parameters.")
    for each in settings, rope:
        each.only("partial_rotary_factor", 1)
    base = rope.number("rope_theta", settings.number("rope_theta", 10000, above=1), above=1)
    if older and any({**older, "rope_theta": base}.get(key) != newer[key] for key in newer):
        raise Unusable("rope_scaling and rope_parameters disagree: keep one of them")
    rotary = Rotary(head_width, base, _scaling(rope, context))
    rope.refuse_the_rest()
    return rotary


def _scaling(rope: _Settings, context: int) -> Scaling | None:
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return None
    if kind not in ("linear", "llama3", "yarn"):
        known = "default, linear, llama3, yarn"
        raise Unusable(f"the rotary scaling {shown(kind)} is not supported; these are: {known}")
    factor = rope.number("factor", above=1e-3)
    if kind == "linear":
        return Linear(factor)
    original = rope.count("original_max_position_embeddings", context)
    if kind == "llama3":
        slow = rope.number("low_freq_factor")
        fast = rope.number("high_freq_factor", above=slow)
        return Llama3(factor=factor, original_context=original, slow_turns=slow, fast_turns=fast)
    return Yarn(
        factor=factor,
        original_context=original,
        slow_turns=rope.number("beta_slow", 1),
        fast_turns=rope.number("beta_fast", 32),
        whole_limits=rope.flag("truncate", True),
        amplitude=rope.number("attention_factor", 0.1 * logarithm(max(factor, 1)) + 1),
    )
