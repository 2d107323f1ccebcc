"""One run's interpreter: it opens the device, and sends each effect to the part that answers it."""

from __future__ import annotations

from typing import TYPE_CHECKING, assert_never, final

from effects.arrays import Arrays
from effects.compute import (
    ComputeError,
    Fetch,
    Infer,
    InferStep,
    Initialise,
    Place,
    TrainStep,
    Transfer,
    TransferError,
)
from effects.data import DataEffect
from effects.devices import Cpu, Cuda, Device, Gpu, Pageable, Reference, Rocm, TransferPolicy, home
from effects.interpreter import AnyEffect
from effects.process import ProcessEffect
from effects.program import Reply
from effects.sharding.stages import OTHER
from effects.storage import StorageEffect
from effects.workers import DEFAULT_TIMEOUT_SECONDS, Merge, WorkerEffect
from interpreters.distributed.collectives import Workers
from interpreters.observers.profiler import PROFILER
from interpreters.refusal import answered
from interpreters.runtime.engine import Engine
from interpreters.runtime.tensors import Tensors, prefixed
from interpreters.storage import files
from interpreters.storage.locks import Locks
from interpreters.system.process import Process

if TYPE_CHECKING:
    from interpreters.data import Feeds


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


def _initialiser(effect: Initialise) -> Device:
    """Both run on the host and give the same bits. For little work, compiling takes the longer."""
    elements = sum(equation.type.count for equation in effect.graph.equations)
    return Reference() if elements < 50_000_000 else Cpu()


@final
class Session:
    """`dry` says that the engine computes nothing, and that no file is to be written."""

    def __init__(
        self,
        device: Device,
        engine: Engine,
        policy: TransferPolicy,
        *,
        dry: bool = False,
        worker_timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._device = device
        self._engine = engine
        self._tensors = Tensors(engine, home(device), policy)
        self._dry = dry
        self._feeds: Feeds | None = None
        self._locks = Locks()
        self._process = Process(device, dry=dry)
        self._workers = Workers(device, self._tensors, worker_timeout, dry=dry)

    def close(self) -> None:
        """End the threads and processes that load data, and give back links, locks and signals."""
        if self._feeds is not None:
            self._feeds.close()
        self._workers.close()
        self._locks.release()
        self._process.release()

    def perform(self, effect: AnyEffect) -> Reply:
        tensors = self._tensors
        match effect:
            case TrainStep(graph=graph, state=state, inputs=inputs):
                step = answered(lambda: tensors.train_step(graph, state, inputs), ComputeError)
                return effect.reply(step)
            case Infer(graph=graph, inputs=inputs):
                return effect.reply(answered(lambda: tensors.infer(graph, inputs), ComputeError))
            case InferStep(graph=graph, states=states, inputs=inputs):
                later = answered(lambda: tensors.infer_step(graph, states, inputs), ComputeError)
                return effect.reply(later)
            case Place(arrays=arrays):
                return effect.reply(answered(lambda: tensors.place(arrays), TransferError))
            case Fetch(tensors=held, names=names):
                return effect.reply(answered(lambda: tensors.fetch(held, names), TransferError))
            case Transfer(tensors=held, destination=to):
                return effect.reply(answered(lambda: tensors.transfer(held, to), TransferError))
            case Initialise():
                return effect.reply(answered(lambda: self._initialise(effect), ComputeError))
            case Merge(graph=graph, tensors=held):
                other = [prefixed(OTHER, effect.other)]
                merged = answered(lambda: tensors.train_step(graph, held, other), ComputeError)
                return effect.reply(merged)
        if isinstance(effect, DataEffect):
            return (self._feeds or self._open_feeds()).perform(effect)
        if isinstance(effect, StorageEffect):
            return files.perform(effect, self._locks, dry=self._dry)
        if isinstance(effect, ProcessEffect):
            return self._process.perform(effect)
        if isinstance(effect, WorkerEffect):
            return self._workers.perform(effect)
        from interpreters import capture  # late, because it imports torch

        return capture.perform(effect, with_origins=PROFILER.get() is not None)

    def _open_feeds(self) -> Feeds:
        from interpreters.data import Feeds  # late, because it imports torch

        self._feeds = Feeds()
        return self._feeds

    def _initialise(self, effect: Initialise) -> Arrays:
        on_gpu = isinstance(self._device, Gpu) and not self._dry
        host = Tensors(
            open_engine(_initialiser(effect)) if on_gpu else self._engine,
            Pageable(),
            TransferPolicy(),
        )
        return host.fetch(host.infer(effect.graph, [host.place(effect.inputs)]), None)
