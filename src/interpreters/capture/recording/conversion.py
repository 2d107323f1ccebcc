"""Between torch's tensors and types and ours. Only bytes move here; nothing is computed."""

from __future__ import annotations

import math
import weakref

import numpy as np
import torch

from effects.arrays import Array
from effects.compute import GpuArray
from effects.devices import Cuda, Gpu, Rocm
from effects.errors import InvalidInput
from effects.graph import DType, TensorType
from interpreters.refusal import Refusal

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
ELEMENT_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()} | {
    torch.complex64: DType.F32,
    torch.complex128: DType.F64,
}
"""For a complex type, the type of each part."""

_SOURCES: weakref.WeakKeyDictionary[Array, weakref.ref[torch.Tensor]] = weakref.WeakKeyDictionary()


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


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    plain = tensor.resolve_conj().resolve_neg()
    return torch.view_as_real(plain) if plain.is_complex() else plain


def array_of(tensor: torch.Tensor, name: str) -> Array:
    """The tensor's elements, in the same memory if that is the host's."""
    _require_elements(tensor, name)
    dtype, plain = tensor.dtype, tensor
    if dtype.is_complex or dtype is torch.bfloat16:  # NumPy holds these in other types
        plain = _plain(tensor.detach())
        plain = plain if dtype.is_complex else plain.view(torch.uint16)
    array = Array(ELEMENT_TYPES[dtype], plain.numpy(force=True))
    _SOURCES[array] = weakref.ref(tensor)
    return array


def source_of(array: Array) -> torch.Tensor | None:
    """The tensor that `array_of` was given, if it still lives."""
    source = _SOURCES.get(array)
    return source() if source else None


def gpu_of(tensor: torch.Tensor) -> Gpu | None:
    return (Rocm if torch.version.hip else Cuda)(tensor.device.index) if tensor.is_cuda else None


def gpu_array_of(tensor: torch.Tensor, gpu: Gpu, name: str) -> GpuArray:
    return GpuArray(gpu, held_type(tensor, name), _plain(tensor.detach()))


def tensor_of(array: Array | GpuArray, dtype: torch.dtype, *, fresh: bool = False) -> torch.Tensor:
    """A tensor with memory of its own. `fresh` says that nothing else will use the array."""
    if isinstance(array, GpuArray):
        assert isinstance(array.data, torch.Tensor)
        tensor = array.data.view(TORCH_TYPES[array.type.dtype])
    else:
        # A small part of a large block is copied, or it would keep the whole alive.
        data = array.data
        block_bytes = data.base.nbytes if isinstance(data.base, np.ndarray) else math.inf
        kept = fresh and 2 * data.nbytes >= block_bytes
        tensor = torch.from_numpy(data if kept else data.copy(order="C"))
    if not dtype.is_complex:
        return tensor if tensor.dtype is dtype else tensor.view(dtype)
    if tensor.numel() == 0:
        return torch.empty(tensor.shape[:-1], dtype=dtype, device=tensor.device)
    return torch.view_as_complex(tensor)
