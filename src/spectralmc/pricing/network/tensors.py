"""The arithmetic of `definition` on torch tensors. A batch is the first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, final

import torch
from torch import Tensor, nn

Complex: TypeAlias = tuple[Tensor, Tensor]


@final
class _Tensors:
    def complex(self, real: Tensor, imag: Tensor) -> Complex:
        return real, imag

    def parts(self, z: Complex) -> Sequence[Tensor]:
        return z

    def partwise(self, function: Callable[..., Tensor], *operands: Complex) -> Complex:
        real, imag = map(function, *operands)
        return real, imag

    def affine(self, weight: Tensor, z: Complex, bias: Tensor) -> Tensor:
        return nn.functional.linear(torch.cat(z, -1), weight, bias)

    def as_complex(self, x: Tensor) -> Complex:
        return self.complex(*x.chunk(2, -1))

    def cut(self, x: Tensor, pieces: int, like: Tensor) -> Sequence[Tensor]:
        return x.to(like.dtype).chunk(pieces, -1)

    def concatenate(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(pieces), axis)

    def gated(self, x: Tensor, passes: Tensor) -> Tensor:
        return x * passes

    def at_least(self, x: Tensor, bound: float) -> Tensor:
        """Versions of PyTorch differ on the gradient of `clamp` at its bound."""
        return torch.where(x < bound, bound, x)

    def relu(self, x: Tensor) -> Tensor:
        return x.relu()

    def silu(self, x: Tensor) -> Tensor:
        return nn.functional.silu(x)

    def sqrt(self, x: Tensor) -> Tensor:
        return x.sqrt()

    def exp(self, x: Tensor) -> Tensor:
        return x.exp()

    def log_softmax(self, x: Tensor) -> Tensor:
        return x.log_softmax(-1)

    def logsumexp(self, x: Tensor) -> Tensor:
        return x.logsumexp(-1, keepdim=True)


TENSORS = _Tensors()
