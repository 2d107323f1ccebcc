"""The interpreter of effects between workers, on torch.distributed.

Tensors go over NCCL if every worker has a GPU of its own, all of one make. Otherwise they go
through the host by the planner's transfers: between `Neighbours` if the job is on one machine, and
else over gloo. Messages always go over gloo.
"""

from __future__ import annotations

import atexit
import functools
import json
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeAlias, assert_never, final

import numpy as np
from numpy.typing import NDArray

from effects.compute import Resident
from effects.devices import Device, Gpu, Pageable, home
from effects.errors import InvalidInput
from effects.graph import TensorType
from effects.program import Reply
from effects.workers import (
    AllGather,
    AllToAll,
    Join,
    Share,
    Team,
    TeamError,
    WorkerEffect,
    WorkerLost,
)
from interpreters.distributed.transport import Neighbours, neighbours_of
from interpreters.refusal import Refusal, answered
from interpreters.runtime.memory import Bytes
from interpreters.runtime.tensors import Tensors, bytes_of

_Collective: TypeAlias = Callable[[Any, Any, Any], None]
"""Of the tensors to receive and to send, and a process group."""


def launched_team() -> Team | None:
    """This process's place, by the caller's process group or a launcher's variables, if any."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return Team(distributed.get_rank(), distributed.get_world_size())
    rank, size = (os.environ.get(name) for name in ("RANK", "WORLD_SIZE"))
    if rank is None or size is None or size == "1":
        return None
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise Refusal(InvalidInput("RANK and WORLD_SIZE", f"{rank!r} is no rank among {size!r}"))
    return Team(int(rank), int(size))


def _distributed() -> Any:
    import torch.distributed  # late, so that a run on its own never imports torch for this

    return torch.distributed


@functools.cache
def _group(backend: str, timeout_seconds: float) -> Any:
    """Groups last as long as the process: a launcher's store cannot host a second start."""
    distributed, timeout = _distributed(), timedelta(seconds=timeout_seconds)
    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=timeout)
        atexit.register(_leave, os.getpid())
    return distributed.new_group(backend=backend, timeout=timeout)


def _leave(owner: int) -> None:
    _group.cache_clear()
    if os.getpid() == owner and _distributed().is_initialized():
        with suppress(RuntimeError):
            _distributed().destroy_process_group()


@final
class Workers:
    def __init__(
        self, device: Device, tensors: Tensors, timeout_seconds: float, *, dry: bool
    ) -> None:
        self._device = device
        self._tensors = tensors
        self._timeout_seconds = timeout_seconds
        self._dry = dry
        self._team = Team()
        self._gloo: Any = None
        self._nccl: Any = None
        self._neighbours: Neighbours | None = None

    def close(self) -> None:
        if self._neighbours is not None:
            self._neighbours.close()

    def perform(self, effect: WorkerEffect) -> Reply:
        match effect:
            case Join():
                return effect.reply(answered(self._join, WorkerLost | InvalidInput))
            case Share(data=data):
                return effect.reply(answered(lambda: self._share(data), WorkerLost))
            case AllToAll(tensors=held):
                return effect.reply(answered(lambda: self._move(held, (), _all_to_all), TeamError))
            case AllGather(tensors=held):
                stack = (self._team.size,)
                return effect.reply(answered(lambda: self._move(held, stack, _gather), TeamError))
            case _:
                assert_never(effect)

    def _join(self) -> Team:
        team = None if self._dry or self._gloo is not None else launched_team()
        if team is None:
            return self._team
        self._team = team
        with self._in_touch():
            try:
                self._gloo = _group("gloo", self._timeout_seconds)
            except ValueError as error:
                raise Refusal(InvalidInput("the launcher's variables", str(error))) from error
        places = [json.loads(each) for each in self._share(json.dumps(self._gpu()).encode())]
        gpus = dict(filter(None, places))
        with self._in_touch():
            if len(gpus) == team.size and len(set(gpus.values())) == 1:
                self._nccl = _group("nccl", self._timeout_seconds)
            else:
                self._neighbours = neighbours_of(team, self._share, self._timeout_seconds)
        return team

    def _gpu(self) -> tuple[str, str] | None:
        """What tells this GPU from all others, and its make."""
        if not isinstance(self._device, Gpu) or not _distributed().is_nccl_available():
            return None
        import torch

        identity = torch.cuda.get_device_properties(self._device.index).uuid
        return f"{socket.gethostname()} {identity}", type(self._device).__name__

    def _share(self, data: bytes) -> tuple[bytes, ...]:
        if self._gloo is None:
            return (data,)
        sizes = np.zeros(self._team.size, np.int64)
        with self._in_touch():
            _gather(_over(sizes), _over(np.array([len(data)], np.int64)), self._gloo)
            received = np.zeros(sizes.sum(), np.uint8)
            pieces = np.split(received, sizes.cumsum()[:-1])
            pieces[self._team.rank][:] = np.frombuffer(data, np.uint8)
            if data and (sizes == len(data)).all():
                _gather(_over(received), _over(pieces[self._team.rank].copy()), self._gloo)
            else:
                for rank in np.flatnonzero(sizes):
                    _distributed().broadcast(_over(pieces[rank]), int(rank), group=self._gloo)
        return tuple(piece.tobytes() for piece in pieces)

    def _move(self, held: Resident, stack: tuple[int, ...], collective: _Collective) -> Resident:
        types = {n: TensorType(each.dtype, stack + each.shape) for n, each in held.types.items()}
        if self._nccl is None:
            given = self._tensors.transfer(held, Pageable())
            result = self._tensors.allocate(types, Pageable())
            with self._in_touch():
                for name in types:
                    self._between_hosts(bytes_of(result, name), bytes_of(given, name), collective)
            return self._tensors.transfer(result, home(self._device))
        import torch

        from interpreters.gpu.memory import streams

        assert isinstance(self._device, Gpu)
        result = self._tensors.allocate(types, self._device)
        # A blocking collective is ordered with the current stream, and the host does not wait.
        with self._in_touch(), torch.cuda.stream(streams(self._device.index)[0]):
            for name in types:
                collective(bytes_of(result, name), bytes_of(held, name), self._nccl)
        return result

    def _between_hosts(self, received: Bytes, sent: Bytes, collective: _Collective) -> None:
        if self._neighbours is None:
            collective(_over(received), _over(sent), self._gloo)
        elif sent.size:
            rows = received.reshape(self._team.size, -1)
            # What is to be gathered has one row, which goes to every worker.
            each = np.broadcast_to(sent.reshape(-1, rows.shape[1]), rows.shape)
            self._neighbours.all_to_all(rows, each)

    @contextmanager
    def _in_touch(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            if self._nccl is not None:
                self._nccl.abort()  # or its kernels would wait for the lost worker
            # gloo begins with a place in its own source, and ends with advice.
            reason = re.sub(r"^\[.*?\] *", "", str(error)).splitlines()[0].partition(". ")[0]
            raise Refusal(WorkerLost(self._team.rank, self._timeout_seconds, reason)) from error


def _over(data: NDArray[Any]) -> Any:
    import torch

    return torch.from_numpy(data.reshape(-1).view(np.uint8))


def _all_to_all(received: Any, sent: Any, group: Any) -> None:
    _distributed().all_to_all_single(received, sent, group=group)


def _gather(received: Any, sent: Any, group: Any) -> None:
    if sent.is_cpu:  # gloo's own all-gather goes round a ring, and takes longer
        _all_to_all(received, sent.repeat(group.size()), group)
    else:
        _distributed().all_gather(list(received.chunk(group.size())), sent, group=group)
