"""A trained network as graph values, which need no torch, and the weights that it takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import final

from effects.graph import DType, Shape, TensorType, Value, ops
from effects.layers.softmax import log_softmax, logsumexp
from effects.numerics.functions import exp, sigmoid
from spectralmc.pricing.network import definition
from spectralmc.pricing.settings.network import NetworkSettings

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
    held: defaultdict[str, SimpleNamespace] = defaultdict(SimpleNamespace)
    for name, each in weight_types(settings, features.shape[0]).items():
        tensor = ops.placeholder(input_name(name), each.dtype, each.shape)
        layer, _, part = name.rpartition(".")
        setattr(held[layer], part, tensor if "weight" in name else ops.unsqueeze(tensor, -1))
    use = _Values()

    def block(depth: int) -> Iterator[Callable[[Value], Value]]:
        yield partial(definition.complex_linear, use, held[f"layers.{depth}"])
        if settings.batch_norm:
            norm = held[f"norms.{depth}"]
            yield partial(definition.batch_norm, use, norm, ops.unstack(norm.running_moments, 0))
        yield partial(
            definition.ACTIVATIONS[settings.activation], use, held[f"activations.{depth}"]
        )

    blocks = [list(block(depth)) for depth in range(settings.layers)]
    z = definition.hidden_units(use, blocks, settings.residual, features)
    return definition.mixture(use, held[""], z, deviation)


@final
class _Values:
    """A batch is the last axis, and a complex tensor is its real parts above its imaginary ones."""

    concatenate = staticmethod(ops.concatenate)
    at_least = staticmethod(ops.maximum)
    sqrt = staticmethod(ops.sqrt)
    exp = staticmethod(exp)

    def complex(self, real: Value, imag: Value) -> Value:
        return ops.concatenate([real, imag], 0)

    def parts(self, z: Value) -> Sequence[Value]:
        return self.cut(z, 2, z)

    def partwise(self, function: Callable[..., Value], *operands: Value) -> Value:
        return function(*operands)

    def affine(self, weight: Value, z: Value, bias: Value) -> Value:
        # The features have no imaginary parts.
        return ops.matmul(ops.narrow(weight, 1, 0, z.shape[0]), z) + bias

    def as_complex(self, x: Value) -> Value:
        return x

    def cut(self, x: Value, pieces: int, like: Value) -> Sequence[Value]:
        return ops.unstack(ops.reshape(x.astype(like.dtype), (pieces, -1, x.shape[-1])), 0)

    def gated(self, x: Value, passes: Value) -> Value:
        return passes.astype(x.dtype) * x

    def relu(self, x: Value) -> Value:
        return ops.maximum(x, 0.0)

    def silu(self, x: Value) -> Value:
        return x * sigmoid(x)

    def log_softmax(self, x: Value) -> Value:
        return log_softmax(x, 0)

    def logsumexp(self, x: Value) -> Value:
        return logsumexp(x, 0)
