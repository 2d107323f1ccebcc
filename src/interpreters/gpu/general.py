"""The general tier on a GPU: a plan's programs in one block, and its launches made ready."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import NamedTuple, Protocol, TypeAlias, final

import numpy as np

from interpreters.backend.compilation import built_in_parallel, usable_cores
from interpreters.backend.compiled_engine import Backend, base_number, placed
from interpreters.backend.tiers import Forecast
from interpreters.bytecode.routines import Function, NoBytecode
from interpreters.compiler import kernel as k
from interpreters.compiler.plan import Plan
from interpreters.gpu.driver import Driver, PreparedLaunch
from interpreters.gpu.general_kernels import MOST_BUFFERS, general_source, symbol
from interpreters.gpu.passes import Passes
from interpreters.gpu.toolchain import GpuCompiler
from interpreters.runtime.engine import Loaded

# Seconds. On an H200 they give the steps of an MLP, ResNet-18 and MiniLM to within a half.
_A_LAUNCH, _A_STEP, _A_STEP_IN_TURN, _A_MULTIPLY_ADD = 8e-6, 1e-12, 4e-7, 8e-14
_LOST_SHARE = 0.7
# Seconds of one core.
_A_MODULE, _A_KERNEL, _A_PRODUCT = 0.5, 0.1, 0.6

_SHARE_OF_ROOM = 0.25
"""This tier takes more memory. A graph that needs over this share of what is free is compiled."""

_WORKSPACE = -1
"""It is the last of the bases."""

Queue: TypeAlias = Callable[[tuple[int, ...], slice, int], None]
"""Puts some of a plan's calls on a stream, given the bases."""


class Kernels(NamedTuple):
    functions: Sequence[c_void_p]
    code: object
    """They stay loaded for as long as this lives."""
    number: int


class Launcher(Backend, Protocol):
    @property
    def driver(self) -> Driver: ...

    def kernels(self, named: Sequence[tuple[bytes, str]]) -> Kernels: ...

    def runnable(
        self,
        plan: Plan,
        kernels: Kernels,
        launch_each: Queue,
        partial_bytes: int,
        named: Sequence[tuple[str, str]],
    ) -> Loaded: ...


@functools.lru_cache(maxsize=1024)
def _passes(kernel: k.Kernel) -> Passes | None:
    try:
        return Passes(kernel)
    except NoBytecode:
        return None


@functools.cache
def _modules(compiler: GpuCompiler, architecture: str) -> dict[Function, bytes]:
    """Those that have been compiled. They are few, and stay."""
    return {}


@final
class GpuGeneralTier:
    def __init__(
        self, backend: Launcher, compiler: GpuCompiler, architecture: str, room: Callable[[], int]
    ) -> None:
        self._room = room
        self.identity = *compiler.identity, architecture
        self._backend = backend
        self._compiler = compiler
        self._architecture = architecture
        self._modules = _modules(compiler, architecture)

    def forecast(self, plan: Plan) -> Forecast | None:
        seconds, prices = 0.0, dict[Passes, float]()
        for call in plan.calls:
            if (passes := _passes(call.kernel)) is None:
                return None
            work = passes.operations * _A_STEP + passes.multiply_adds * _A_MULTIPLY_ADD
            seconds += (
                len(passes.launches) * _A_LAUNCH + passes.serial_steps * _A_STEP_IN_TURN + work
            )
            prices[passes] = _A_PRODUCT if passes.multiply_adds else _A_KERNEL
        price = _A_MODULE + sum(prices.values()) / usable_cores()
        needed = plan.scratch_bytes + max((each.workspace_bytes for each in prices), default=0)
        is_tight = needed > _SHARE_OF_ROOM * self._room()
        return Forecast(price, math.inf if is_tight else _LOST_SHARE * seconds, queued=seconds)

    def load(self, plan: Plan) -> Loaded:
        calls = [passes for call in plan.calls if (passes := _passes(call.kernel))]
        distinct = list(dict.fromkeys(each for passes in calls for each in passes.launches))
        wanted = list(dict.fromkeys(each.kernel for each in distinct))
        if missing := [kernel for kernel in wanted if kernel not in self._modules]:
            self._modules.update(zip(missing, built_in_parallel(missing, self._built), strict=True))
        kernels = self._backend.kernels([(self._modules[each], symbol(each)) for each in wanted])
        functions = dict(zip(wanted, kernels.functions, strict=True))

        programs = placed(self._backend, b"".join(each.program for each in distinct))
        starts = itertools.accumulate((len(x.program) for x in distinct), initial=programs.address)
        addresses = dict(zip(distinct, starts, strict=False))
        buffers = _Buffers(plan, calls)
        prepared = [
            [
                PreparedLaunch(
                    functions[x.kernel], x.blocks, x.threads, x.shared_bytes, addresses[x], at
                )
                for x in passes.launches
            ]
            for passes, at in zip(calls, buffers.rows, strict=False)
        ]

        def launch_each(bases: tuple[int, ...], part: slice, stream: int) -> None:
            buffers.point_into(bases)
            self._backend.driver.launch_prepared(itertools.chain(*prepared[part]), stream)

        workspace_bytes = max((passes.workspace_bytes for passes in calls), default=0)
        named = [(symbol(passes.launches[-1].kernel), "general") for passes in calls]
        kept = kernels._replace(code=(kernels.code, programs))
        return self._backend.runnable(plan, kept, launch_each, workspace_bytes, named)

    def _built(self, kernel: Function) -> bytes:
        source = general_source(kernel, self._compiler.vendor.dialect)
        return self._compiler.code(source, self._architecture)


@final
class _Buffers:
    """Each call's second argument. A launch copies it, so one table serves every set of bases."""

    def __init__(self, plan: Plan, calls: Sequence[Passes]) -> None:
        cells: list[tuple[int, int, int]] = []
        for row, (call, passes) in enumerate(zip(plan.calls, calls, strict=True)):
            places = [(base_number(at), at.offset) for at in call.arguments]
            places += [(_WORKSPACE, offset) for offset in passes.pieces]
            cells += [(cell, *place) for cell, place in enumerate(places, row * MOST_BUFFERS)]
        self._cells, self._numbers, self._offsets = np.array(cells, np.int64).reshape(-1, 3).T
        self._table = np.zeros(len(calls) * MOST_BUFFERS, np.int64)
        self.rows = itertools.count(self._table.ctypes.data, MOST_BUFFERS * self._table.itemsize)

    def point_into(self, bases: tuple[int, ...]) -> None:
        self._table[self._cells] = np.array(bases, np.int64)[self._numbers] + self._offsets
