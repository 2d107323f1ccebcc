"""Opening a device, and what lasts from one program to the next while it is open."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, assert_never, final

from effects.devices import Cpu, Cuda, Device, Reference, Rocm, TransferPolicy, home
from interpreters.backend.compiled_engine import CompiledEngine
from interpreters.runtime.engine import Engine
from interpreters.runtime.memory import Block
from interpreters.runtime.owner import Owner
from interpreters.runtime.tensors import Tensors

if TYPE_CHECKING:
    from interpreters.observers.profiler import Profiler


def open_engine(device: Device) -> Engine:
    """Imports are late so that a run pays only for its own device. May raise `Refusal`."""
    match device:
        case Reference():
            from interpreters.reference.engine import ReferenceEngine

            return ReferenceEngine()
        case Cpu():
            from interpreters.cpu.engine import open_cpu

            return open_cpu(device)
        case Cuda() | Rocm():
            from interpreters.gpu.engine import open_gpu

            return open_gpu(device)
        case _:
            assert_never(device)


@final
class OpenDevice:
    """An engine with its memory and its prepared graphs. `keeps` is as for `Owner`."""

    def __init__(self, device: Device, policy: TransferPolicy, *, keeps: bool) -> None:
        engine = open_engine(device)
        self._compiled = engine if isinstance(engine, CompiledEngine) else None
        self._home, self._policy = home(device), policy
        self._owner = Owner(engine.finish, keeps=keeps)
        self._plain = Tensors(engine, self._home, policy, self._owner)
        self._profiled: tuple[Profiler, Tensors] | None = None

    def tensors(self, profiler: Profiler | None) -> Tensors:
        """A profiler times only the graphs that were prepared for it, so it has its own."""
        if profiler is None or self._compiled is None:
            return self._plain
        profiled = self._profiled
        if profiled is None or profiled[0] is not profiler:
            engine = self._compiled.profiled_by(profiler)
            profiled = profiler, Tensors(engine, self._home, self._policy, self._owner)
            self._profiled = profiled
        return profiled[1]

    def current(self) -> AbstractContextManager[None]:
        return self._compiled.current() if self._compiled else nullcontext()

    def held(self) -> list[Block]:
        return [*self._owner.held(), *(self._compiled.held() if self._compiled else ())]

    def close(self) -> None:
        self._owner.close()
