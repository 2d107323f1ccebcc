"""Launching with dynamic shared memory, clusters or Hopper's copy engine, which only CUDA has."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_int, c_uint32, c_uint64, c_void_p
from typing import Any, final

from effects.devices import Gpu
from effects.errors import OutOfMemory
from interpreters.gpu import driver
from interpreters.gpu.vendors import CUDA, load_library
from interpreters.refusal import Refusal
from interpreters.render.gpu import GpuKernel
from interpreters.render.gpu_body import TensorMap

SIGNATURES: dict[str, list[Any]] = {
    "cuLaunchKernel": driver.SIGNATURES["launch_kernel"],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuTensorMapEncodeTiled": [
        *(c_void_p, c_int, c_uint32, c_void_p),
        *[POINTER(c_uint64)] * 2,
        *[POINTER(c_uint32)] * 2,
        *[c_int] * 4,
    ],
}
CONSTANTS = {
    "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": 8,
    "CU_TENSOR_MAP_DATA_TYPE_FLOAT16": 6,
    "CU_TENSOR_MAP_INTERLEAVE_NONE": 0,
    "CU_TENSOR_MAP_SWIZZLE_128B": 3,
    "CU_TENSOR_MAP_L2_PROMOTION_L2_128B": 2,
    "CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE": 0,  # which fills with zeros
}
_SHARED_SIZE, _FLOAT16, *_LAYOUT = CONSTANTS.values()
_MAP_BYTES = 128


@final
class BulkLauncher:
    """The device must be current in the calling thread."""

    def __init__(self, device: Gpu) -> None:
        self._device = device
        self._library, _ = load_library(CUDA, CUDA.driver_library, "the CUDA driver")
        self._functions = {name: self._library[name] for name in SIGNATURES}
        for name, function in self._functions.items():
            function.argtypes, function.restype = SIGNATURES[name], c_int

    def launch(
        self, function: c_void_p, kernel: GpuKernel, pointers: Sequence[int], stream: int
    ) -> None:
        assert kernel.bulk is not None
        room = ctypes.create_string_buffer((len(kernel.bulk.maps) + 1) * _MAP_BYTES)
        first = -(-ctypes.addressof(room) // _MAP_BYTES) * _MAP_BYTES
        values = [c_void_p(pointer) for pointer in pointers]
        places = list(map(ctypes.addressof, values))
        for number, tensor in enumerate(kernel.bulk.maps):
            places.append(first + number * _MAP_BYTES)
            self._encode(places[-1], tensor, pointers[tensor.buffer] + tensor.offset_bytes)
        self._call("cuFuncSetAttribute", function, _SHARED_SIZE, kernel.bulk.shared_bytes)
        shape = kernel.blocks, 1, 1, kernel.threads, 1, 1, kernel.bulk.shared_bytes
        arguments = (c_void_p * len(places))(*places)
        self._call("cuLaunchKernel", function, *shape, stream, arguments, None)

    def _encode(self, place: int, tensor: TensorMap, address: int) -> None:
        shape = (c_uint64 * 3)(*tensor.extents), (c_uint64 * 2)(*tensor.stride_bytes)
        box = (c_uint32 * 3)(*tensor.box), (c_uint32 * 3)(1, 1, 1)
        self._call("cuTensorMapEncodeTiled", place, _FLOAT16, 3, address, *shape, *box, *_LAYOUT)

    def _call(self, name: str, *arguments: object) -> None:
        status = self._functions[name](*arguments)
        if status == driver.OUT_OF_MEMORY:
            raise Refusal(OutOfMemory(self._device, None))
        if status:
            raise RuntimeError(f"{name} gave {driver.error_name(CUDA, self._library, status)}")
