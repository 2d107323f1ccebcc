"""The entry points that choose an interpreter. Nothing else in `spectralmc` imports one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TypeAlias, TypeVar

from returns.result import Failure, Success

from effects.devices import AnyDevice, ComputePolicy, Device, TransferPolicy
from effects.errors import DeviceUnavailable, PolicyViolation, ToolchainUnavailable
from effects.interpreter import Wrapper
from effects.policy import enforcing, forbids_work
from effects.program import Action, drive
from effects.records import DryRun, Finding, Performed
from effects.workers import DEFAULT_TIMEOUT_SECONDS
from interpreters.dispatcher import Session, open_engine
from interpreters.observers.effect_log import journalling
from interpreters.observers.profiler import PROFILER
from interpreters.refusal import answered
from interpreters.runtime.dry_engine import DryEngine
from interpreters.runtime.float_mode import ieee_mode

T = TypeVar("T")
E = TypeVar("E")

OpenError: TypeAlias = DeviceUnavailable | ToolchainUnavailable | PolicyViolation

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
    _check_arguments(program, device)
    if forbids_work(policy, device):
        # A rehearsal finds forbidden work before any of the allowed work has begun.
        rehearsed = dry_run(program, device, policy=policy, transfers=transfers).failure
        if isinstance(rehearsed, PolicyViolation):
            return Failure(rehearsed)
    with ieee_mode(), ExitStack() as stack:
        opened = answered(lambda: open_engine(device), OpenError)
        if isinstance(opened, Failure):
            return opened
        engine = opened.unwrap()
        session = Session(device, engine, transfers, worker_timeout=worker_timeout)
        interpreter = enforcing(policy, device, session.perform)
        if (profiler := PROFILER.get()) is not None:
            interpreter = stack.enter_context(profiler.watching(device, transfers, interpreter))
        for wrap in wrappers:
            interpreter = wrap(interpreter)
        try:
            return drive(program, interpreter)
        finally:
            engine.finish()
            session.close()


def dry_run(
    program: Action[T, E],
    device: Device,
    *,
    policy: ComputePolicy = _ANY_DEVICE,
    transfers: TransferPolicy = _DEFAULT_TRANSFERS,
) -> DryRun:
    """The effects that `run` would perform. It needs no GPU or compiler, and writes no file."""
    _check_arguments(program, device)
    entries: list[Performed] = []
    session = Session(device, DryEngine(), transfers, dry=True)
    interpreter = journalling(
        entries, device, transfers, enforcing(policy, device, session.perform)
    )
    with ieee_mode(), closing(session):
        outcome = drive(program, interpreter)
    return DryRun(tuple(entries), outcome.failure() if isinstance(outcome, Failure) else None)


def survey() -> tuple[Finding, ...]:
    """The devices and toolchains of this machine."""
    from interpreters.diagnostics import findings  # late, because it imports torch

    with ieee_mode():
        return tuple(findings())


def _check_arguments(program: object, device: object) -> None:
    if not isinstance(program, Action):
        raise TypeError(f"expected a program or an effect, received {type(program).__name__}")
    if not isinstance(device, Device):
        raise TypeError(f"expected a device such as Cpu() or Cuda(0), received {device!r}")
