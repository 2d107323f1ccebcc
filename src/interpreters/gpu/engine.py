"""Run a plan on a GPU: launch by launch at first, and as one captured graph once it repeats."""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any, final

import torch

from effects.devices import Cuda, Gpu
from effects.errors import DeviceUnavailable
from interpreters.backend.compiled_engine import CompiledEngine, Loaded, base_number
from interpreters.backend.self_test import require_ieee
from interpreters.compiler.plan import Plan
from interpreters.gpu.driver import Driver
from interpreters.gpu.memory import GpuMemory, streams
from interpreters.gpu.modules import compile_plan
from interpreters.gpu.toolchain import GpuCompiler, gpu_compiler
from interpreters.gpu.vendors import CUDA, ROCM, Vendor
from interpreters.observers.profiler import PROFILER, marked
from interpreters.refusal import Refusal
from interpreters.runtime.memory import Workspace

_CAPTURED_GRAPHS = 1024
"""A captured graph holds its addresses, so a plan has one for each set that recurs."""

_TIMED_STRETCH = 128
_CYCLES_TO_QUEUE = 100_000
"""More than Python takes to queue one kernel and its event."""


def vendor_of(device: Gpu) -> Vendor:
    return CUDA if isinstance(device, Cuda) else ROCM


def require_present(device: Gpu) -> None:
    vendor = vendor_of(device)
    if (torch.version.cuda if vendor is CUDA else torch.version.hip) is None:
        reason = f"torch {torch.__version__} was built without {vendor.name}"
        raise Refusal(
            DeviceUnavailable(device, f"{reason}; install a {vendor.name} build of torch")
        )
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device.index >= count:
        found = f"{vendor.name} finds {count} device{'s' * (count != 1)}"
        raise Refusal(DeviceUnavailable(device, found + "; check the driver" * (count == 0)))


def architecture_of(device: Gpu) -> str:
    properties = torch.cuda.get_device_properties(device.index)
    if isinstance(device, Cuda):
        return f"sm_{properties.major}{properties.minor}"
    return str(properties.gcnArchName)


def open_gpu(device: Gpu) -> CompiledEngine:
    require_present(device)
    compiler = gpu_compiler(vendor_of(device))
    _require_ieee(device, compiler)
    return CompiledEngine(GpuBackend(device, compiler), PROFILER.get())


@functools.cache
def _require_ieee(device: Gpu, compiler: GpuCompiler) -> None:
    require_ieee(CompiledEngine(GpuBackend(device, compiler)), device, str(compiler))


@final
class GpuBackend:
    def __init__(self, device: Gpu, compiler: GpuCompiler) -> None:
        self.placement = device
        self._compiler = compiler
        try:
            self._callers_device = torch.cuda.current_device()
            torch.cuda.set_device(device.index)
            torch.cuda.synchronize()  # makes the device's context current in this thread
        except RuntimeError as error:
            raise Refusal(DeviceUnavailable(device, str(error).partition("\n")[0])) from error
        self.memory = GpuMemory(device)
        self._partials = Workspace(self.memory, device)
        self._driver = Driver(compiler.vendor, device)
        self._stream = streams(device.index)[0]
        self._modules: dict[bytes, c_void_p] = {}
        self._graphs: OrderedDict[object, c_void_p | None] = OrderedDict()

    def load(self, plan: Plan) -> Loaded:
        driver, stream = self._driver, self._stream.cuda_stream
        launches = []
        compiled = compile_plan(plan, self._compiler, architecture_of(self.placement))
        for call, (kernel, name, code) in zip(plan.calls, compiled, strict=True):
            if code not in self._modules:
                self._modules[code] = driver.load_module(code)
            places = [(base_number(address), address.offset) for address in call.arguments]
            launches.append((driver.function(self._modules[code], name), kernel, places))

        def launch_each(bases: tuple[int, ...], part: slice = slice(None)) -> None:
            for function, kernel, places in launches[part]:
                pointers = [bases[base] + offset for base, offset in places]
                if not kernel.partial_bytes:
                    driver.launch(function, kernel.blocks, kernel.threads, pointers, stream)
                    continue
                for phase, blocks in enumerate((kernel.blocks, kernel.adding_blocks)):
                    arguments = [*pointers, bases[-1], phase]
                    driver.launch(function, blocks, kernel.threads, arguments, stream)

        partial_bytes = max((kernel.partial_bytes for _, kernel, _ in launches), default=0)
        is_single = len(launches) < 2 and not partial_bytes
        run = launch_each if is_single else functools.partial(self._run, launch_each)

        def timed(bases: tuple[int, ...], labels: Sequence[str]) -> list[float]:
            bases = (*bases, self._partials.of(partial_bytes).address)
            return self._timed(lambda at: launch_each(bases, slice(at, at + 1)), labels)

        return Loaded(
            lambda bases: run((*bases, self._partials.of(partial_bytes).address)),
            timed,
            [(name, kernel.variant) for kernel, name, _ in compiled],
        )

    def finish(self) -> None:
        self._stream.synchronize()
        self._partials.release()
        for instance in filter(None, self._graphs.values()):
            self._driver.destroy(instance)
        for module in self._modules.values():
            self._driver.unload_module(module)
        torch.cuda.set_device(self._callers_device)

    def _timed(self, launch: Callable[[int], None], labels: Sequence[str]) -> list[float]:
        """The stream is held up while a stretch is queued, or short kernels would time Python."""
        cuda: Any = torch.cuda  # its events have no type annotations
        spans = []
        for first in range(0, len(labels), _TIMED_STRETCH):
            stretch = range(first, len(labels))[:_TIMED_STRETCH]
            with cuda.stream(self._stream):
                cuda._sleep(_CYCLES_TO_QUEUE * (len(stretch) + 2))
            events = [self._stream.record_event(cuda.Event(enable_timing=True))]
            for at in stretch:
                with marked(self.placement, labels[at]):
                    launch(at)
                events.append(self._stream.record_event(cuda.Event(enable_timing=True)))
            spans += list(itertools.pairwise(events))
        self._stream.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in spans]

    def _run(self, launch_each: Callable[[tuple[int, ...]], None], bases: tuple[int, ...]) -> None:
        key, stream = (launch_each, bases), self._stream.cuda_stream
        if key not in self._graphs:
            self._graphs[key] = None
            launch_each(bases)
            if len(self._graphs) > _CAPTURED_GRAPHS and (
                old := self._graphs.popitem(last=False)[1]
            ):
                self._stream.synchronize()
                self._driver.destroy(old)
            return
        instance = self._graphs[key] or self._driver.capture(stream, lambda: launch_each(bases))
        self._graphs[key] = instance
        self._graphs.move_to_end(key)
        self._driver.replay(instance, stream)
