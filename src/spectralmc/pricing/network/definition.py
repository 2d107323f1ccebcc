"""The network's mathematics, written once for torch tensors and for graph values.

Training differentiates it with torch. Pricing builds it as a graph, because importing and tracing
torch takes longer than most pricing does. The order of the operations is part of a run's bits.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from effects.graph import Value

if TYPE_CHECKING:
    from torch import Tensor

X = TypeVar("X", "Tensor", Value)
"""Real numbers."""
Z = TypeVar("Z")
"""A layer's complex units, for a batch."""

EPSILON = 1e-3
"""Added to squares before modReLU and batch normalisation take their roots."""


class Arithmetic(Protocol[X, Z]):
    """What the two spell or lay out differently. Cuts and sums go along the axis of the units."""

    def complex(self, real: X, imag: X) -> Z: ...
    def parts(self, z: Z) -> Sequence[X]: ...
    def partwise(self, function: Callable[..., X], *operands: Z) -> Z: ...
    def affine(self, weight: X, z: Z, bias: X) -> X:
        """Of the real parts followed by the imaginary ones."""

    def as_complex(self, x: X) -> Z:
        """From the same."""

    def cut(self, x: X, pieces: int, like: X) -> Sequence[X]:
        """In the precision of `like`."""

    def concatenate(self, pieces: Sequence[X], axis: int) -> X: ...
    def gated(self, x: X, passes: X) -> X: ...
    def at_least(self, x: X, bound: float) -> X: ...
    def relu(self, x: X) -> X: ...
    def silu(self, x: X) -> X: ...
    def sqrt(self, x: X) -> X: ...
    def exp(self, x: X) -> X: ...
    def log_softmax(self, x: X) -> X: ...
    def logsumexp(self, x: X) -> X: ...


def complex_linear(use: Arithmetic[X, Z], own: Any, z: Z) -> Z:
    """z W^T + b. Here and below, `own` has a layer's weights as its attributes."""
    # One real product of twice the size takes the place of four.
    upper = use.concatenate([own.weight_real, -own.weight_imag], 1)
    weight = use.concatenate([upper, use.concatenate([own.weight_imag, own.weight_real], 1)], 0)
    bias = use.concatenate([own.bias_real, own.bias_imag], 0)
    return use.as_complex(use.affine(weight, z, bias))


def split_silu(use: Arithmetic[X, Z], own: Any, z: Z) -> Z:
    """SiLU of the real and imaginary parts, each by itself."""
    return use.partwise(use.silu, z)


def modrelu(use: Arithmetic[X, Z], own: Any, z: Z) -> Z:
    """ReLU of the modulus plus a learnt bias, with the phase kept."""
    real, imag = use.parts(z)
    modulus = use.sqrt(real * real + imag * imag + EPSILON)
    gain = use.relu(modulus + own.bias) / modulus
    return use.complex(gain * real, gain * imag)


def zrelu(use: Arithmetic[X, Z], own: Any, z: Z) -> Z:
    """The first quadrant passes, and the rest of the plane gives zero."""
    real, imag = use.parts(z)
    passes = (real >= 0) & (imag >= 0)
    return use.complex(use.gated(real, passes), use.gated(imag, passes))


def _whitened(use: Arithmetic[X, Z], moments: Sequence[X], z: Z) -> tuple[X, X]:
    """`moments` are each unit's two means, two variances and covariance."""
    real, imag = use.parts(z)
    real, imag = real - moments[0], imag - moments[1]
    # The inverse square root of [[a, c], [c, b]].
    a, b, c = moments[2] + EPSILON, moments[3] + EPSILON, moments[4]
    root = use.sqrt(use.at_least(a * b - c * c, EPSILON * EPSILON))
    scale = 1.0 / (root * use.sqrt(a + b + 2.0 * root))
    return scale * ((b + root) * real - c * imag), scale * ((a + root) * imag - c * real)


def batch_norm(use: Arithmetic[X, Z], own: Any, moments: Sequence[X], z: Z) -> Z:
    """Whitens each unit's two parts together, then applies a symmetric matrix and a shift."""
    real, imag = _whitened(use, moments, z)
    return use.complex(
        own.gain_real * real + own.gain_cross * imag + own.shift_real,
        own.gain_cross * real + own.gain_imag * imag + own.shift_imag,
    )


def hidden_units(
    use: Arithmetic[X, Z], blocks: Sequence[Sequence[Callable[[Z], Z]]], residual: bool, z: Z
) -> Z:
    """A block is a linear layer, perhaps a normalisation, and an activation."""
    for depth, block in enumerate(blocks):
        given = z
        for layer in block:
            z = layer(z)
        if residual and depth:
            z = use.partwise(operator.add, given, z)
    return z


def mixture(use: Arithmetic[X, Z], own: Any, z: Z, deviation: X) -> tuple[X, X, X]:
    """The Gaussians' weights, means and standard deviations, in the precision of `deviation`."""
    read = use.affine(own.readout_weight, z, own.readout_bias)
    logits, means, log_scales = use.cut(read, 3, deviation)
    log_weights, scales = use.log_softmax(logits), use.exp(log_scales)
    # One shift of every mean makes the expected price at expiry the forward.
    growth = deviation * (means + 0.5 * deviation * (scales * scales - 1.0))
    shift = use.logsumexp(log_weights + growth) / deviation
    return use.exp(log_weights), means - shift, scales


ACTIVATIONS = {"split_silu": split_silu, "modrelu": modrelu, "zrelu": zrelu}
