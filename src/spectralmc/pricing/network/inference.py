"""A trained network as graph values: `MixtureNetwork` in evaluation mode, which tests hold it to.

Importing and tracing torch would take several seconds, which is more than most pricing does. Here
a batch is the last axis, and a complex tensor is its real parts above its imaginary ones.
"""

from __future__ import annotations

from collections.abc import Mapping

from effects.graph import DType, Shape, TensorType, Value, ops
from effects.layers.softmax import log_softmax, logsumexp
from effects.numerics.functions import exp, sigmoid
from spectralmc.pricing.settings.network import EPSILON, NetworkSettings

_NORM_PARAMETERS = ("gain_real", "gain_imag", "gain_cross", "shift_real", "shift_imag")


def weight_types(settings: NetworkSettings, features: int) -> dict[str, TensorType]:
    """The module's `state_dict`. The starting weights are drawn in this order."""
    width, outputs = settings.width, 3 * settings.components
    shapes: dict[str, Shape] = {"readout_weight": (outputs, 2 * width), "readout_bias": (outputs,)}
    for depth in range(settings.layers):
        for part in ("real", "imag"):
            shapes[f"layers.{depth}.weight_{part}"] = width, width if depth else features
            shapes[f"layers.{depth}.bias_{part}"] = (width,)
        if settings.batch_norm:
            shapes |= {f"norms.{depth}.{name}": (width,) for name in _NORM_PARAMETERS}
            shapes[f"norms.{depth}.running_moments"] = 5, width
        if settings.activation == "modrelu":
            shapes[f"activations.{depth}.bias"] = (width,)
    return {name: TensorType(DType.F32, shape) for name, shape in shapes.items()}


def input_name(name: str) -> str:
    """What graphs call a tensor of the `state_dict`."""
    return f"buffer/{name}" if name.endswith("running_moments") else f"parameter/{name}"


def mixture(
    settings: NetworkSettings, features: Value, deviation: Value
) -> tuple[Value, Value, Value]:
    """The [components, rows] weights, means and scales, from [features, rows] and [rows]."""
    held = {}
    for name, each in weight_types(settings, features.shape[0]).items():
        tensor = ops.placeholder(input_name(name), each.dtype, each.shape)
        held[name] = tensor if "weight" in name else ops.unsqueeze(tensor, -1)
    z = features
    for depth in range(settings.layers):
        own = {name.rpartition(".")[2]: x for name, x in held.items() if f".{depth}." in name}
        mixed = _normalised(own, _mixed(own, z)) if settings.batch_norm else _mixed(own, z)
        active = _activated(settings.activation, own, mixed)
        z = z + active if settings.residual and depth else active
    read = ops.matmul(held["readout_weight"], z) + held["readout_bias"]
    logits, means, log_scales = _cut(read.astype(deviation.dtype), 3)
    log_weights, scales = log_softmax(logits, 0), exp(log_scales)
    growth = deviation * (means + 0.5 * deviation * (scales * scales - 1.0))
    return exp(log_weights), means - logsumexp(log_weights + growth, 0) / deviation, scales


def _cut(x: Value, parts: int) -> list[Value]:
    return ops.unstack(ops.reshape(x, (parts, -1, x.shape[-1])), 0)


def _mixed(own: Mapping[str, Value], z: Value) -> Value:
    real, imag = own["weight_real"], own["weight_imag"]
    weight = ops.concatenate([real, imag], 0)
    if z.shape[0] > real.shape[1]:  # only the features have no imaginary parts
        weight = ops.concatenate([weight, ops.concatenate([-imag, real], 0)], 1)
    return ops.matmul(weight, z) + ops.concatenate([own["bias_real"], own["bias_imag"]], 0)


def _normalised(own: Mapping[str, Value], z: Value) -> Value:
    moments = ops.unstack(own["running_moments"], 0)
    real, imag = (part - mean for part, mean in zip(_cut(z, 2), moments, strict=False))
    a, b, c = moments[2] + EPSILON, moments[3] + EPSILON, moments[4]
    root = ops.sqrt(ops.maximum(a * b - c * c, EPSILON * EPSILON))
    scale = 1.0 / (root * ops.sqrt(a + b + 2.0 * root))
    real, imag = scale * ((b + root) * real - c * imag), scale * ((a + root) * imag - c * real)
    gain_real, gain_imag, cross, shift_real, shift_imag = (own[n] for n in _NORM_PARAMETERS)
    parts = (
        gain_real * real + cross * imag + shift_real,
        cross * real + gain_imag * imag + shift_imag,
    )
    return ops.concatenate(parts, 0)


def _activated(activation: str, own: Mapping[str, Value], z: Value) -> Value:
    if activation == "split_silu":
        return z * sigmoid(z)
    real, imag = _cut(z, 2)
    if activation == "modrelu":
        modulus = ops.sqrt(real * real + imag * imag + EPSILON)
        gain = ops.maximum(modulus + own["bias"], 0.0) / modulus
    else:
        gain = ((real >= 0) & (imag >= 0)).astype(z.dtype)
    return ops.reshape(gain * ops.reshape(z, (2, *gain.shape)), z.shape)
