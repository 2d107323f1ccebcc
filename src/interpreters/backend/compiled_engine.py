"""What the CPU and GPU engines share: planning, batching kernels for the compiler, and scratch."""

from __future__ import annotations

import copy
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar, final

import numpy as np

from effects.devices import Pageable, Placement, TransferPolicy
from effects.errors import TransferRejected
from effects.graph import Graph
from effects.transfers import plan_transfer
from interpreters.compiler.plan import Address, Plan, Region, plan
from interpreters.observers.profiler import Profiler
from interpreters.runtime.engine import Launch, Loaded, Location
from interpreters.runtime.memory import Block, Memory, Workspace

T = TypeVar("T")

_MODULE_CHARACTERS = 30_000
"""Modules of about this size mean few compiler starts, yet work for each core."""


class Backend(Protocol):
    @property
    def memory(self) -> Memory: ...

    @property
    def placement(self) -> Placement: ...

    def load(self, plan: Plan) -> Loaded: ...

    def current(self) -> AbstractContextManager[None]:
        """Inside, the calling thread can use the device."""

    def finish(self) -> None: ...


def base_number(address: Address) -> int:
    """Bases are the constants, the scratch memory, and then the launch's blocks."""
    if isinstance(address.base, Region):
        return 0 if address.base is Region.CONSTANTS else 1
    return 2 + address.base


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def kernel_name(text: str) -> str:
    return "kernel_" + hashlib.sha256(text.encode()).hexdigest()[:16]


def compile_modules(texts: Iterable[str], build: Callable[[dict[str, str]], T]) -> dict[str, T]:
    """Build the distinct `texts` in parallel, and give the module that holds each name."""
    modules: list[dict[str, str]] = []
    for text in dict.fromkeys(texts):
        if not modules or sum(map(len, modules[-1].values())) > _MODULE_CHARACTERS:
            modules.append({})
        modules[-1][kernel_name(text)] = text
    pool = ThreadPoolExecutor(usable_cores())
    try:
        built = list(pool.map(build, modules))
    finally:
        pool.shutdown(cancel_futures=True)
    return {name: each for module, each in zip(modules, built, strict=True) for name in module}


@final
class _Request:
    """A graph with its locations, equal to any other of the same content."""

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Location], outputs: Mapping[str, Location]
    ) -> None:
        self.arguments = graph, inputs, outputs
        self._key = graph.digest, tuple(inputs.items()), tuple(outputs.items())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Request) and self._key == other._key


@functools.lru_cache(maxsize=16)
def _planned(request: _Request) -> Plan:
    return plan(*request.arguments)


@final
class CompiledEngine:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._profiler: Profiler | None = None
        self.memory = backend.memory
        self._scratch = Workspace(backend.memory, backend.placement)

    def profiled_by(self, profiler: Profiler) -> CompiledEngine:
        """The same device, with the graphs that are prepared through it timed."""
        watched = copy.copy(self)
        watched._profiler = profiler
        return watched

    def current(self) -> AbstractContextManager[None]:
        return self._backend.current()

    def held(self) -> list[Block]:
        return self._scratch.held()

    def prepare(
        self, graph: Graph, inputs: Mapping[str, Location], outputs: Mapping[str, Location]
    ) -> Launch:
        if self._profiler is None:
            planned = _planned(_Request(graph, inputs, outputs))
            loaded, sampled = self._backend.load(planned), None
        else:
            with self._profiler.compiling():
                planned = plan(graph, inputs, outputs)  # an equal graph's plan has other origins
                loaded = self._backend.load(planned)
            sampled = self._profiler.sampling(planned, loaded)
        constants, scratch_bytes = self._placed(planned.constants), planned.scratch_bytes

        def launch(blocks: Sequence[Block]) -> None:
            scratch = self._scratch.of(scratch_bytes)
            bases = constants.address, scratch.address, *[block.address for block in blocks]
            if sampled is None:
                loaded.run(bases)
            else:
                sampled(bases, len(scratch.data))

        return launch

    def finish(self) -> None:
        self._backend.finish()
        self._scratch.release()

    def _placed(self, constants: bytes) -> Block:
        """Constants are part of the compiled program, so the run's cap does not count them."""
        placement, size = self._backend.placement, len(constants)
        route = plan_transfer(Pageable(), placement, size, TransferPolicy(staging_bytes=0))
        assert not isinstance(route, TransferRejected)
        return self.memory.write(route, [(0, np.frombuffer(constants, np.uint8))], placement, size)
