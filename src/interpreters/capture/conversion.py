"""Between torch's tensors and types and ours. Only bytes move here; nothing is computed."""

from __future__ import annotations

import torch

from effects.arrays import Array
from effects.errors import InvalidInput
from effects.graph import DType, TensorType
from interpreters.refusal import Refusal

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
ELEMENT_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()} | {
    torch.complex64: DType.F32,
    torch.complex128: DType.F64,
}
"""For a complex type, the type of each part."""


def is_representable(tensor: torch.Tensor) -> bool:
    dense = tensor.layout is torch.strided and not tensor.is_nested
    return dense and tensor.dtype in ELEMENT_TYPES


def part_type(tensor: torch.Tensor) -> TensorType:
    """The tensor's type, or that of each part if it is complex."""
    return TensorType(ELEMENT_TYPES[tensor.dtype], tuple(tensor.shape))


def held_type(tensor: torch.Tensor, name: str) -> TensorType:
    """The type of `array_of(tensor)`, found without reading an element."""
    _require_elements(tensor, name)
    return TensorType(ELEMENT_TYPES[tensor.dtype], (*tensor.shape, *[2] * tensor.is_complex()))


def _require_elements(tensor: torch.Tensor, name: str) -> None:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise Refusal(InvalidInput(name, "it holds no data yet"))
    if not is_representable(tensor):
        layout = "nested" if tensor.is_nested else tensor.layout
        raise Refusal(InvalidInput(name, f"{layout} tensors of {tensor.dtype} are not supported"))


def array_of(tensor: torch.Tensor, name: str) -> Array:
    """The tensor's elements, in the same memory if that is the host's."""
    _require_elements(tensor, name)
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    if plain.is_complex():
        plain = torch.view_as_real(plain)
    if plain.dtype is torch.bfloat16:
        plain = plain.view(torch.uint16)
    return Array(ELEMENT_TYPES[tensor.dtype], plain.numpy())


def tensor_of(array: Array, dtype: torch.dtype) -> torch.Tensor:
    """A tensor with memory of its own, since an array may be one small part of a large block."""
    tensor = torch.from_numpy(array.data.copy(order="C"))
    if not dtype.is_complex:
        return tensor.view(dtype)
    if tensor.numel() == 0:
        return torch.empty(tensor.shape[:-1], dtype=dtype)
    return torch.view_as_complex(tensor)
