"""The entry points that choose an interpreter. Nothing else in `spectralmc` imports one."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import closing, nullcontext
from typing import Never, Self, TypeAlias, TypeVar, final

from returns.result import Failure, Success

from effects.devices import AnyDevice, ComputePolicy, Device, TransferPolicy, home
from effects.errors import (
    DeviceUnavailable,
    PolicyViolation,
    SessionUnavailable,
    ToolchainUnavailable,
)
from effects.interpreter import Wrapper
from effects.policy import enforcing, forbids_work
from effects.program import Action, drive
from effects.records import DryRun, Finding, Performed
from effects.workers import DEFAULT_TIMEOUT_SECONDS
from interpreters.dispatcher import Dispatcher
from interpreters.observers.effect_log import journalling
from interpreters.open_device import OpenDevice
from interpreters.refusal import Refusal, answered
from interpreters.runtime.dry_engine import DryEngine
from interpreters.runtime.float_mode import ieee_mode
from interpreters.runtime.owner import CLOSED, FORKED
from interpreters.runtime.tensors import Tensors
from spectralmc.profiling import Profile, profiler_of

T = TypeVar("T")
E = TypeVar("E")

OpenError: TypeAlias = (
    DeviceUnavailable | ToolchainUnavailable | PolicyViolation | SessionUnavailable
)

_ANY_DEVICE = AnyDevice()
_DEFAULT_TRANSFERS = TransferPolicy()


class Failed(Exception):
    """What `unwrap` raises. `error` is the Failure's own record."""

    def __init__(self, error: object) -> None:
        super().__init__(str(error))
        self.error = error


def unwrap(outcome: Success[T] | Failure[E]) -> T:
    """The value, for scripts. Unlike the method of that name, it raises with the cause."""
    if isinstance(outcome, Failure):
        raise Failed(outcome.failure())
    return outcome.unwrap()


@final
class Session:
    """A device that stays open: memory and kernels last from one program to the next.

    The options are those of `run`. `profile` watches every program, in whichever thread. The
    first program opens the device, and fails if it is absent.
    """

    def __init__(
        self,
        device: Device,
        *,
        policy: ComputePolicy = _ANY_DEVICE,
        transfers: TransferPolicy = _DEFAULT_TRANSFERS,
        wrappers: Sequence[Wrapper] = (),
        worker_timeout: float = DEFAULT_TIMEOUT_SECONDS,
        profile: Profile | None = None,
    ) -> None:
        _check_device(device)
        if not isinstance(profile, Profile | None):
            raise TypeError(
                f"expected what `with spectralmc.profile()` gives, received {profile!r}"
            )
        self._device = device
        self._policy = policy
        self._transfers = transfers
        self._wrappers = tuple(wrappers)
        self._worker_timeout = worker_timeout
        self._profile = profile
        self._keeps_tensors = True
        self._process = os.getpid()
        self._opening = threading.RLock()
        self._open: OpenDevice | None = None
        self._closed = False

    @property
    def device(self) -> Device:
        return self._device

    @property
    def closed(self) -> bool:
        return self._closed

    def run(self, program: Action[T, E]) -> Success[T] | Failure[E | OpenError]:
        """Signal handlers, locks, loaders and links to workers are given back when it ends."""
        _check_program(program)
        if self._closed or os.getpid() != self._process:
            return Failure(CLOSED if self._closed else FORKED)
        device = self._device
        if forbids_work(self._policy, device):
            # A rehearsal finds forbidden work before any of the allowed work has begun.
            rehearsed = self.dry_run(program).failure
            if isinstance(rehearsed, PolicyViolation):
                return Failure(rehearsed)
        with ieee_mode():
            opened = self._open
            if opened is None:
                opening = answered(self._opened, OpenError)
                if isinstance(opening, Failure):
                    return opening
                opened = opening.unwrap()
            with opened.current():
                return self._interpreted(program, opened)

    def dry_run(self, program: Action[T, E]) -> DryRun:
        """The effects that `run` would perform. The session's tensors stay as they are."""
        return dry_run(program, self._device, policy=self._policy, transfers=self._transfers)

    def close(self) -> None:
        """Free the session's tensors and kernels. A program that is still running then fails."""
        self._closed = True
        if os.getpid() == self._process:
            with self._opening:
                opened, self._open = self._open, None
            if opened is not None:
                opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Never:
        raise TypeError("a Session cannot be copied or pickled: open one in each process")

    def __repr__(self) -> str:
        return f"<{'closed ' * self._closed}Session on {self._device}>"

    def _interpreted(self, program: Action[T, E], opened: OpenDevice) -> Success[T] | Failure[E]:
        device, profiler = self._device, profiler_of(self._profile)
        dispatcher = Dispatcher(
            device,
            opened.tensors(profiler),
            with_origins=profiler is not None,
            worker_timeout=self._worker_timeout,
        )
        plain = enforcing(self._policy, device, dispatcher.perform)
        watching = (
            nullcontext(plain)
            if profiler is None
            else profiler.watching(device, self._transfers, plain, opened.held())
        )
        with closing(dispatcher), watching as interpreter:
            for wrap in self._wrappers:
                interpreter = wrap(interpreter)
            return drive(program, interpreter)

    def _opened(self) -> OpenDevice:
        with self._opening:
            if self._closed:
                raise Refusal(CLOSED)
            if self._open is None:
                self._open = OpenDevice(self._device, self._transfers, keeps=self._keeps_tensors)
            return self._open


def is_profiled(session: Session) -> bool:
    """Whether a program that the caller started now would be."""
    return profiler_of(session._profile) is not None


def run(
    program: Action[T, E],
    device: Device,
    *,
    policy: ComputePolicy = _ANY_DEVICE,
    transfers: TransferPolicy = _DEFAULT_TRANSFERS,
    wrappers: Sequence[Wrapper] = (),
    worker_timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> Success[T] | Failure[E | OpenError]:
    """Run a program on a device. `wrappers` go around the interpreter, the first innermost.

    `worker_timeout` is how many seconds a worker waits for the others of its job.
    """
    _check_program(program)
    with Session(
        device, policy=policy, transfers=transfers, wrappers=wrappers, worker_timeout=worker_timeout
    ) as session:
        session._keeps_tensors = False  # a Resident that the program gives serves later runs
        return session.run(program)


def dry_run(
    program: Action[T, E],
    device: Device,
    *,
    policy: ComputePolicy = _ANY_DEVICE,
    transfers: TransferPolicy = _DEFAULT_TRANSFERS,
) -> DryRun:
    """The effects that `run` would perform. It needs no GPU or compiler, and writes no file."""
    _check_program(program)
    _check_device(device)
    entries: list[Performed] = []
    dispatcher = Dispatcher(device, Tensors(DryEngine(), home(device), transfers), dry=True)
    interpreter = journalling(
        entries, device, transfers, enforcing(policy, device, dispatcher.perform)
    )
    with ieee_mode(), closing(dispatcher):
        outcome = drive(program, interpreter)
    return DryRun(tuple(entries), outcome.failure() if isinstance(outcome, Failure) else None)


def survey() -> tuple[Finding, ...]:
    """The devices and toolchains of this machine."""
    from interpreters.diagnostics import findings  # late, because it imports torch

    with ieee_mode():
        return tuple(findings())


def _check_program(program: object) -> None:
    if not isinstance(program, Action):
        raise TypeError(f"expected a program or an effect, received {type(program).__name__}")


def _check_device(device: object) -> None:
    if not isinstance(device, Device):
        raise TypeError(f"expected a device such as Cpu() or Cuda(0), received {device!r}")
