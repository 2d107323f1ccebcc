"""What a script says about GPUs. "cuda" means the run's device, and every machine answers alike.

PyTorch and its libraries choose formulas by device, so tensors appear to be on the CPU, and no GPU
appears to be there. A move between the two is still a copy, as it is for the script's author.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, final

import torch
from torch.utils._device import DeviceContext

from effects.capture import Definitions
from interpreters.capture.recording.structure import tensors_in
from interpreters.lazy.patches import Patches
from interpreters.lazy.recorder import Recorder

_CPU = torch.device("cpu")
_BYTES_OF_A_BATCH = range(1 << 20, 1 << 28)
"""Less is quick to copy. More is a data set or a weight, which the device should not hold twice."""
_CUDA_ANSWERS: dict[str, object] = {
    "is_available": False,
    "is_initialized": False,
    "is_current_stream_capturing": False,
    "is_bf16_supported": True,
    "get_device_name": "SpectralMC",
    **dict.fromkeys(("device_count", "current_device"), 0),
    **dict.fromkeys(("memory_allocated", "max_memory_allocated"), 0),
    **dict.fromkeys(("memory_reserved", "max_memory_reserved"), 0),
    **dict.fromkeys(("init", "set_device", "empty_cache", "reset_peak_memory_stats")),
}
_TYPES = "Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"


def is_gpu(device: object) -> bool:
    if isinstance(device, str):
        return device.partition(":")[0] == "cuda"
    return device.type == "cuda" if isinstance(device, torch.device) else type(device) is int


def _on_host(device: Any) -> Any:
    return "cpu" if is_gpu(device) else device


def made(
    recorder: Recorder, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The result of a function that may have been given a `device`, or `pin_memory`."""
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    if not is_gpu(kwargs.get("device")):
        return func(*args, **kwargs)
    result = func(*args, **kwargs | {"device": _CPU})
    if func in (torch.as_tensor, torch.asarray):  # they may share their argument's memory
        return _moved(recorder, result, to_gpu=True)
    _mark(recorder, result, on_gpu=True)
    return result


def moves(recorder: Recorder) -> Definitions:
    def to(x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        device = kwargs.get("device", args[0] if args else None)
        to_gpu = is_gpu(device)
        if to_gpu and "device" in kwargs:
            kwargs["device"] = _CPU
        elif to_gpu:
            args = _CPU, *args[1:]
        result: torch.Tensor = x.to(*args, **kwargs)
        # `x.to(y.device)` is no move, and only the string tells it from `x.to("cpu")`.
        if not to_gpu and not (isinstance(device, str) and device == "cpu"):
            return result
        if result is x:
            return _moved(recorder, x, to_gpu=to_gpu)
        _mark(recorder, result, on_gpu=to_gpu)
        return result

    def retyped(x: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        name = f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, type) else dtype
        if isinstance(name, str) and name.startswith("torch.cuda."):
            return to(x.type(name.replace(".cuda", ""), *args, **kwargs), "cuda")
        return x.type(dtype, *args, **kwargs)

    def formatted(named: dict[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in named.items() if name == "memory_format"}

    return {
        torch.device: functools.partial(_naming, torch.device),
        torch._C._nn._parse_to: functools.partial(_naming, torch._C._nn._parse_to),
        torch.Tensor.to: to,
        torch.Tensor.cuda: lambda x, *_, **named: to(x, "cuda", **formatted(named)),
        torch.Tensor.cpu: lambda x, **named: to(x, "cpu", **named),
        torch.Tensor.type: retyped,
        torch.Tensor.pin_memory: lambda x, *_, **__: x.clone(),
        torch.Tensor.is_pinned: lambda *_, **__: False,
        torch.Tensor.record_stream: lambda *_: None,
    }


def _naming(parse: Callable[..., object], *args: Any, **kwargs: Any) -> object:
    """A bare number names a GPU, even on a machine that has none."""
    if args and type(args[0]) is int:
        args = f"cuda:{args[0]}", *args[1:]
    if type(kwargs.get("device")) is int:
        kwargs["device"] = f"cuda:{kwargs['device']}"
    return parse(*args, **kwargs)


def _moved(recorder: Recorder, x: torch.Tensor, *, to_gpu: bool) -> torch.Tensor:
    with recorder.aside():
        is_there = all(each.on_gpu is to_gpu for each in recorder.memories([x]))
        is_batch = type(x) is torch.Tensor and not is_there and x.nbytes in _BYTES_OF_A_BATCH
    if not is_there:
        recorder.thread.is_uploading = to_gpu and is_batch
        try:
            _mark(recorder, x := x.clone(), on_gpu=to_gpu)
        finally:
            recorder.thread.is_uploading = False
    return x


def _mark(recorder: Recorder, results: object, *, on_gpu: bool) -> None:
    with recorder.aside():
        for memory in recorder.memories(tensors_in(results)):
            memory.on_gpu = on_gpu


@final
class _Event:
    """It times what has been computed, as a GPU's events do."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self._wait, self._seconds = wait, 0.0

    def record(self, _stream: object = None) -> None:
        self._wait()
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        """`record` has waited."""

    def elapsed_time(self, end: _Event) -> float:
        return 1000 * (end._seconds - self._seconds)


def install(recorder: Recorder, patches: Patches) -> None:
    def synchronize(*_: object, **__: object) -> None:
        with recorder.aside():
            recorder.executor.cut()

    def for_the_host(original: Callable[..., None], own: object, *args: Any, **kwargs: Any) -> None:
        """For a constructor whose first argument is a device, and is "cuda" if it is left out."""
        name = "device_type" if "device_type" in kwargs else "device"
        device = kwargs.pop(name) if name in kwargs or not args else args[0]
        original(own, _on_host(device), *args[1:], **kwargs)

    def scaler(original: Callable[..., None], own: object, *args: Any, **kwargs: Any) -> None:
        for_the_host(original, own, *args, **(kwargs if args else {"device": "cuda"} | kwargs))

    def autocast(
        original: Callable[..., None],
        own: object,
        device_type: str,
        dtype: torch.dtype | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if is_gpu(device_type):
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        original(own, device_type, dtype, *args, **kwargs)

    def restored(original: Callable[..., object], storage: object, location: str) -> object:
        return original(storage, _on_host(location))

    cuda, generator, original_generator = torch.cuda, torch.default_generator, torch.Generator
    for name, answer in _CUDA_ANSWERS.items():
        patches.answer(cuda, name, answer)
    for name in "is_available", "device_count", "current_accelerator":
        patches.answer(torch.accelerator, name, _CUDA_ANSWERS.get(name))
    for name in "manual_seed", "manual_seed_all":
        patches.instead(cuda, name, lambda seed: generator.manual_seed(int(seed)) and None)
    patches.instead(cuda, "initial_seed", generator.initial_seed)
    patches.instead(cuda, "get_rng_state", lambda *_, **__: generator.get_state())
    patches.instead(cuda, "get_rng_state_all", list)  # there are none to list
    patches.instead(cuda, "set_rng_state", lambda state, *_, **__: torch.set_rng_state(state))
    patches.answer(cuda, "set_rng_state_all", None)
    patches.instead(cuda, "synchronize", synchronize)
    patches.instead(cuda, "current_stream", torch.cpu.current_stream)
    patches.instead(cuda, "stream", lambda _: contextlib.nullcontext())
    patches.constructor(cuda, "device", lambda _: contextlib.nullcontext())
    patches.constructor(cuda, "Stream", lambda *_, **__: torch.cpu.Stream())
    patches.constructor(cuda, "Event", lambda *_, **__: _Event(synchronize))
    for name in _TYPES:
        patches.value(cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    patches.constructor(
        torch, "Generator", lambda device="cpu": original_generator(_on_host(device))
    )
    patches.around(torch.autocast, "__init__", autocast)
    patches.around(torch.amp.GradScaler, "__init__", scaler)
    patches.around(DeviceContext, "__init__", for_the_host)
    patches.around(torch.serialization, "default_restore_location", restored)
