"""Run a plan on a GPU: launch by launch, or as one captured graph once it repeats."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_void_p
from typing import Any, TypeAlias, final

import torch
from attrs import evolve

from effects.devices import Cuda, Gpu
from effects.errors import DeviceUnavailable
from interpreters.backend.compiled_engine import CompiledEngine, base_number
from interpreters.backend.self_test import adds_exactly, attends_exactly, require_ieee
from interpreters.backend.tiers import Tiers
from interpreters.compiler.plan import Plan
from interpreters.gpu.bulk_copies import BulkLauncher
from interpreters.gpu.driver import Driver
from interpreters.gpu.general import GpuGeneralTier, Kernels, Queue
from interpreters.gpu.memory import GpuMemory, free_bytes, streams
from interpreters.gpu.modules import compile_plan
from interpreters.gpu.pacing import Pacer, stretches, work_of
from interpreters.gpu.toolchain import GpuCompiler, gpu_compiler
from interpreters.gpu.vendors import CUDA, ROCM, Vendor
from interpreters.observers.profiler import marked
from interpreters.refusal import Refusal
from interpreters.render.gpu_target import GpuTarget, MatrixInstructions, named_target
from interpreters.runtime.engine import Abandoned, Loaded
from interpreters.runtime.memory import Workspace

_GraphKey: TypeAlias = tuple[int, int, tuple[int, ...]]
"""The numbers of a plan and of the first call of a stretch, and the bases."""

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


def target_of(device: Gpu) -> GpuTarget:
    properties = torch.cuda.get_device_properties(device.index)
    named = named_target(architecture_of(device))
    # Only CUDA lets a kernel opt in to more than the usual share.
    shared_bytes = getattr(properties, "shared_memory_per_block_optin", named.shared_bytes)
    return evolve(named, shared_bytes=shared_bytes, processors=properties.multi_processor_count)


def open_gpu(device: Gpu) -> CompiledEngine:
    require_present(device)
    compiler = gpu_compiler(vendor_of(device))
    _require_ieee(device, compiler)
    backend, tier = GpuBackend(device, compiler), device.tier
    if tier == "specialised":
        return CompiledEngine(backend)
    general = GpuGeneralTier(backend, compiler, architecture_of(device), lambda: free_bytes(device))
    return CompiledEngine(backend, Tiers(general, specialises=tier is None))


@functools.cache
def _require_ieee(device: Gpu, compiler: GpuCompiler) -> None:
    card = torch.cuda.get_device_properties(device.index).name
    compiler.require_known(architecture_of(device), card)
    require_ieee(CompiledEngine(GpuBackend(device, compiler)), device, str(compiler))


@functools.cache
def tested_target(device: Gpu, compiler: GpuCompiler) -> GpuTarget:
    """Without matrix instructions unless they pass the self-test. FMA chains give the same bits."""
    target = target_of(device)
    if target.matrix_instructions is MatrixInstructions.NONE:
        return target
    tests = [adds_exactly]
    if target.matrix_instructions is MatrixInstructions.MFMA:
        tests.append(attends_exactly)  # it has an instruction of its own there
    if all(test(CompiledEngine(GpuBackend(device, compiler, target)), device) for test in tests):
        return target
    return evolve(target, matrix_instructions=MatrixInstructions.NONE)


@final
class _Code:
    """Stands for one loaded plan. When it is freed, so can the plan's modules and graphs be."""


@final
class GpuBackend:
    def __init__(self, device: Gpu, compiler: GpuCompiler, target: GpuTarget | None = None) -> None:
        """A `target` is taken on trust. Without one, the device's matrix units are tested first."""
        self.placement = device
        self._compiler = compiler
        try:
            self._stream = streams(device.index)[0]
            with self.current():
                self._stream.synchronize()
        except RuntimeError as error:
            raise Refusal(DeviceUnavailable(device, str(error).partition("\n")[0])) from error
        self._target = target
        self.memory = GpuMemory(device)
        self._partials = Workspace(self.memory, device)
        self.driver = Driver(compiler.vendor, device)
        self._pacer = Pacer(self._stream)
        self._modules: dict[bytes, c_void_p] = {}
        self._numbers = itertools.count()
        self._plans: dict[int, tuple[weakref.ref[_Code], set[bytes]]] = {}
        self._graphs: OrderedDict[_GraphKey, c_void_p | None] = OrderedDict()

    @contextmanager
    def current(self) -> Iterator[None]:
        callers = torch.cuda.current_device()
        torch.cuda.set_device(self.placement.index)
        try:
            self._stream.query()  # any use of the runtime gives this thread the device's context
            yield
        finally:
            if callers != self.placement.index:
                torch.cuda.set_device(callers)

    def compile(self, plan: Plan) -> Callable[[], Loaded]:
        """It only fills the caches, since loading and the self-test use the device."""
        compile_plan(plan, self._compiler, self._target or target_of(self.placement))
        return functools.partial(self.load, plan)

    def kernels(self, named: Sequence[tuple[bytes, str]]) -> Kernels:
        """From each one's module and name."""
        number, code = next(self._numbers), _Code()
        self._plans[number] = weakref.ref(code), {module for module, _ in named}
        self._unload_unused()
        for module, _ in named:
            if module not in self._modules:
                self._modules[module] = self.driver.load_module(module)
        functions = [self.driver.function(self._modules[module], name) for module, name in named]
        return Kernels(functions, code, number)

    def load(self, plan: Plan) -> Loaded:
        driver, compiled = self.driver, compile_plan(plan, self._compiler, self._target_for(plan))
        kernels = self.kernels([(module, name) for _, name, module in compiled])
        launches = [
            (function, kernel, [(base_number(at), at.offset) for at in call.arguments])
            for call, function, (kernel, _, _) in zip(
                plan.calls, kernels.functions, compiled, strict=True
            )
        ]

        def launch_each(bases: tuple[int, ...], part: slice, stream: int) -> None:
            for function, kernel, places in launches[part]:
                pointers = [bases[base] + offset for base, offset in places]
                if kernel.bulk:
                    self._bulk_launcher.launch(function, kernel, pointers, stream)
                    continue
                if not kernel.phases:
                    driver.launch(function, kernel.blocks, kernel.threads, pointers, stream)
                    continue
                for phase, blocks in enumerate(kernel.phases):
                    arguments = [*pointers, bases[-1], phase]
                    driver.launch(function, blocks, kernel.threads, arguments, stream)

        partial_bytes = max((kernel.partial_bytes for _, kernel, _ in launches), default=0)
        named = [(name, kernel.variant) for kernel, name, _ in compiled]
        return self.runnable(plan, kernels, launch_each, partial_bytes, named)

    def runnable(
        self,
        plan: Plan,
        kernels: Kernels,
        launch_each: Queue,
        partial_bytes: int,
        named: Sequence[tuple[str, str]],
    ) -> Loaded:
        """`launch_each` is given a further base, of so many bytes that any call may use."""
        is_single, number = len(plan.calls) < 2 and not partial_bytes, kernels.number
        is_replayed = not is_single and (isinstance(self.placement, Cuda) or self.placement.graphs)
        parts = stretches([work_of(call.kernel) for call in plan.calls])
        own_stream = self._stream.cuda_stream

        def run(bases: tuple[int, ...]) -> None:
            bases = (*bases, self._partials.of(partial_bytes).address)
            try:
                for part, work in parts:
                    self._pacer.before(work)
                    if is_replayed:
                        launch = functools.partial(launch_each, bases, part)
                        self._run((number, part.start, bases), launch)
                    else:
                        launch_each(bases, part, own_stream)
            except Refusal as refusal:
                raise Abandoned(refusal.error) from refusal

        def timed(bases: tuple[int, ...], labels: Sequence[str]) -> list[float]:
            bases = (*bases, self._partials.of(partial_bytes).address)
            try:
                return self._timed(
                    lambda at: launch_each(bases, slice(at, at + 1), own_stream), labels
                )
            except Refusal as refusal:
                raise Abandoned(refusal.error) from refusal

        return Loaded(run, timed, named, kernels.code)

    def finish(self) -> None:
        with self.current():
            self._stream.synchronize()
            self._partials.release()
            self._plans.clear()
            self._unload_unused()

    @functools.cached_property
    def _bulk_launcher(self) -> BulkLauncher:
        return BulkLauncher(self.placement)

    def _target_for(self, plan: Plan) -> GpuTarget:
        """Only a plan that could use the matrix units waits for their test."""
        if any(call.kernel.has_exact_sums for call in plan.calls):
            return self._target or tested_target(self.placement, self._compiler)
        return self._target or target_of(self.placement)

    def _unload_unused(self) -> None:
        self._plans = {number: plan for number, plan in self._plans.items() if plan[0]()}
        used = set[bytes]().union(*(modules for _, modules in self._plans.values()))
        graphs = [key for key in self._graphs if key[0] not in self._plans]
        modules = self._modules.keys() - used
        if graphs or modules:
            self._stream.synchronize()
        for instance in filter(None, map(self._graphs.pop, graphs)):
            self.driver.destroy(instance)
        for module in modules:
            self.driver.unload_module(self._modules.pop(module))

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

    def _run(self, key: _GraphKey, launch: Callable[[int], None]) -> None:
        stream = self._stream.cuda_stream
        if key not in self._graphs:
            self._graphs[key] = None
            launch(stream)
            if len(self._graphs) > _CAPTURED_GRAPHS and (
                old := self._graphs.popitem(last=False)[1]
            ):
                self._stream.synchronize()
                self.driver.destroy(old)
            return
        self._graphs.move_to_end(key)
        try:
            instance = self._graphs[key] = self._graphs[key] or self.driver.capture(launch)
        except Refusal:
            launch(stream)  # no graph could be made, and the same kernels run without one
        else:
            self.driver.replay(instance, stream)
