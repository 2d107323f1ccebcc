"""What the CPU and GPU engines share: planning, the choice of a tier, and scratch."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, final

import numpy as np

from effects.devices import Pageable, Placement, TransferPolicy
from effects.errors import TransferRejected
from effects.graph import Graph
from effects.transfers import plan_transfer
from interpreters.backend.tiers import Tiers
from interpreters.compiler.plan import Address, Plan, Region
from interpreters.loops.staging import plan_with_loops
from interpreters.observers.profiler import Profiler
from interpreters.runtime.engine import Launch, Loaded, Location
from interpreters.runtime.garbage import collection_paused
from interpreters.runtime.memory import Block, Memory, Workspace


class Backend(Protocol):
    @property
    def memory(self) -> Memory: ...

    @property
    def placement(self) -> Placement: ...

    def load(self, plan: Plan) -> Loaded: ...

    def compile(self, plan: Plan) -> Callable[[], Loaded]:
        """As much of `load` as any thread may do, and then the rest."""

    def current(self) -> AbstractContextManager[None]:
        """Inside, the calling thread can use the device."""

    def finish(self) -> None: ...


def base_number(address: Address) -> int:
    """Bases are the constants, the scratch memory, and then the launch's blocks."""
    if isinstance(address.base, Region):
        return 0 if address.base is Region.CONSTANTS else 1
    return 2 + address.base


def placed(backend: Backend, constants: bytes) -> Block:
    """Constants are part of the compiled program, so the run's cap does not count them."""
    placement, size = backend.placement, len(constants)
    route = plan_transfer(Pageable(), placement, size, TransferPolicy(staging_bytes=0))
    assert not isinstance(route, TransferRejected)
    return backend.memory.write(route, [(0, np.frombuffer(constants, np.uint8))], placement, size)


@final
class _Request:
    """A graph with its locations, equal to any other of the same content."""

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Location], outputs: Mapping[str, Location]
    ) -> None:
        self.arguments = graph, inputs, outputs
        self.key = repr((graph.fingerprint, *inputs.items(), "to", *outputs.items()))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Request) and self.key == other.key


@functools.lru_cache(maxsize=16)
def _planned(request: _Request, *, specialised: bool) -> Plan:
    return plan_with_loops(*request.arguments, specialised=specialised)


@final
class CompiledEngine:
    """Without `tiers`, every graph waits for kernels of its own."""

    def __init__(self, backend: Backend, tiers: Tiers | None = None) -> None:
        self._tiers = tiers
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

    @collection_paused()
    def prepare(
        self, graph: Graph, inputs: Mapping[str, Location], outputs: Mapping[str, Location]
    ) -> Launch:
        if self._profiler is not None:
            with self._profiler.compiling():
                # An equal graph's plan has other origins.
                planned = plan_with_loops(graph, inputs, outputs)
                loaded = self._backend.load(planned)
            return self._bound(planned, loaded, self._profiler.sampling(planned, loaded))
        request = _Request(graph, inputs, outputs)

        def specialise() -> Callable[[], Launch]:
            planned = _planned(request, specialised=True)
            load = self._backend.compile(planned)
            return lambda: self._bound(planned, load())

        if self._tiers is None:
            planned = _planned(request, specialised=True)
            return self._bound(planned, self._backend.load(planned))
        plain_plan = functools.partial(_planned, request, specialised=False)
        return self._tiers.launch_of(request.key, plain_plan, specialise, self._bound)

    def _bound(
        self,
        planned: Plan,
        loaded: Loaded,
        sampled: Callable[[tuple[int, ...], int], None] | None = None,
    ) -> Launch:
        constants, scratch_bytes = placed(self._backend, planned.constants), planned.scratch_bytes

        def launch(blocks: Sequence[Block]) -> None:
            scratch = self._scratch.of(scratch_bytes)
            bases = constants.address, scratch.address, *[block.address for block in blocks]
            if sampled is None:
                loaded.run(bases)
            else:
                sampled(bases, len(scratch.data))

        return launch

    def finish(self) -> None:
        if self._tiers:
            self._tiers.finish()
        self._backend.finish()
        self._scratch.release()
