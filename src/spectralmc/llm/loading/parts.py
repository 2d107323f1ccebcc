"""The tensors that a config calls for, in the parts that are loaded one at a time."""

from __future__ import annotations

from effects.graph import DType, Shape, TensorType
from spectralmc.llm.loading.config import Config

EMBEDDING = "model.embed_tokens.weight"
OUTPUT = "lm_head.weight"
BLOCK = 32
"""How many MXFP4 values share a scale."""


def layer_prefix(layer: int) -> str:
    return f"model.layers.{layer}."


def ends_types(config: Config) -> dict[str, TensorType]:
    """bfloat16 stands for any of the floating-point types, here and in `layer_types`."""
    table = config.architecture.vocabulary, config.architecture.width
    shapes: dict[str, Shape] = {EMBEDDING: table, "model.norm.weight": table[1:]}
    return _floats(shapes if config.tied else {**shapes, OUTPUT: table})


def layer_types(config: Config) -> dict[str, TensorType]:
    architecture = config.architecture
    width, inner, head_width = architecture.width, architecture.inner_width, architecture.head_width
    queries, keys = architecture.heads * head_width, architecture.key_heads * head_width
    projections = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
    }
    if architecture.experts is None:
        projections["mlp.gate_proj"] = projections["mlp.up_proj"] = inner, width
        projections["mlp.down_proj"] = width, inner
    shapes: dict[str, Shape] = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
    }
    for name, shape in projections.items():
        shapes[f"{name}.weight"] = shape
        if name.partition(".")[2] in config.biased:
            shapes[f"{name}.bias"] = shape[:1]
    if config.head_norms:
        shapes["self_attn.q_norm.weight"] = shapes["self_attn.k_norm.weight"] = (head_width,)
    if architecture.experts is None:
        return _floats(shapes)
    count, packed = architecture.experts.count, {}
    shapes["self_attn.sinks"] = (architecture.heads,)
    shapes["mlp.router.weight"], shapes["mlp.router.bias"] = (count, width), (count,)
    for name, inputs, outputs in ("gate_up_proj", width, 2 * inner), ("down_proj", inner, width):
        shapes[f"mlp.experts.{name}_bias"] = count, outputs
        if config.packed:
            blocks = count, outputs, inputs // BLOCK
            packed[f"mlp.experts.{name}_blocks"] = TensorType(DType.U8, (*blocks, BLOCK // 2))
            packed[f"mlp.experts.{name}_scales"] = TensorType(DType.U8, blocks)
        else:
            shapes[f"mlp.experts.{name}"] = count, inputs, outputs
    return _floats(shapes) | packed


def part_sizes(config: Config) -> list[int]:
    """The bytes of the ends and of each layer, if their floats have 16 bits."""
    ends, layer = (
        sum(each.size_bytes for each in types.values())
        for types in (ends_types(config), layer_types(config))
    )
    return [ends, *[layer] * len(config.architecture.windows)]


def _floats(shapes: dict[str, Shape]) -> dict[str, TensorType]:
    return {name: TensorType(DType.BF16, shape) for name, shape in shapes.items()}
