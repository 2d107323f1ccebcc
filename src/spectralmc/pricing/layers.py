"""Complex layers, as torch modules on (real, imag) pairs."""

from __future__ import annotations

from typing import TypeAlias

import torch
from torch import Tensor, nn

Complex: TypeAlias = tuple[Tensor, Tensor]


class ComplexLinear(nn.Module):
    """z W^T + b. The parameters start at zero, so building one draws no random number."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight_real = zeros(outputs, inputs)
        self.weight_imag = zeros(outputs, inputs)
        self.bias_real = zeros(outputs)
        self.bias_imag = zeros(outputs)

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        # One real product of twice the size takes the place of four.
        weight = torch.cat(
            [
                torch.cat([self.weight_real, -self.weight_imag], 1),
                torch.cat([self.weight_imag, self.weight_real], 1),
            ]
        )
        bias = torch.cat([self.bias_real, self.bias_imag])
        real, imag = nn.functional.linear(torch.cat([real, imag], -1), weight, bias).chunk(2, -1)
        return real, imag


class SplitSilu(nn.Module):
    """SiLU of the real and imaginary parts, each by itself."""

    def forward(self, real: Tensor, imag: Tensor) -> Complex:
        return nn.functional.silu(real), nn.functional.silu(imag)


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32, device="cpu"))
