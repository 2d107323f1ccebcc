"""A process that reads a Dataset's batches on request.

It is forked, so that a dataset need not be pickled and its memory maps are shared.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import pickle
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import final

import torch

from effects.data import Loader, LoadFailed
from interpreters.data.generators import Generators
from interpreters.data.readers import Order, read_samples
from interpreters.refusal import Refusal


@final
class Worker:
    def __init__(self, loader: Loader) -> None:
        context = multiprocessing.get_context("fork")
        self._sample = context.RawValue(ctypes.c_int64, -1)
        self._died: LoadFailed | None = None
        self._generators = Generators(loader.dataset, loader.collate)
        self._generators.before_fork()
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._serve, args=(loader, theirs), daemon=True)
        with theirs:
            self._process.start()

    def read(self, step: int) -> object:
        try:
            self._pipe.send_bytes(step.to_bytes(8))
            answer = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            self._died = self._died or self._death(step)
            raise Refusal(self._died) from None
        if isinstance(answer, LoadFailed):
            raise Refusal(answer)
        return answer

    def kill(self) -> None:
        """A `read` that is waiting then ends."""
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _death(self, step: int) -> LoadFailed:
        self._process.kill()
        self._process.join()
        code, sample = self._process.exitcode or 0, self._sample.value
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        return LoadFailed(step, None if sample < 0 else sample, f"its worker died ({how})")

    def _serve(self, loader: Loader, pipe: Connection) -> None:
        # The run decides when to stop. If it is killed, the pipe closes and ends the loop.
        self._pipe.close()
        for stop in signal.SIGINT, signal.SIGTERM:
            signal.signal(stop, signal.SIG_IGN)
        torch.set_num_threads(1)
        order = Order(loader)
        with suppress(EOFError, OSError):
            while True:
                pipe.send_bytes(self._answer(loader, order, int.from_bytes(pipe.recv_bytes())))

    def _answer(self, loader: Loader, order: Order, step: int) -> bytes:
        try:
            return pickle.dumps(read_samples(loader, order, self._generators, step, self._announce))
        except Refusal as refusal:
            self._announce(-1)
            return pickle.dumps(refusal.error)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            return pickle.dumps(LoadFailed(step, None, f"it cannot leave its worker: {error}"))

    def _announce(self, sample: int) -> None:
        self._sample.value = sample
