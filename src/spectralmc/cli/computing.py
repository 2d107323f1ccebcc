"""Running a command's program on the device that its options chose."""

from __future__ import annotations

from typing import TypeVar

from effects.contracts.choice import using
from effects.interpreter import AnyEffect, Interpreter, Wrapper
from effects.process import ReportProgress
from effects.program import Action, Outcome, Reply
from spectralmc.cli.options import Execution
from spectralmc.cli.status_line import StatusLine
from spectralmc.session import run, unwrap

T = TypeVar("T")

QUIET_SECONDS = 3


def outcome_of(
    action: Action[T, object], execution: Execution, *wrappers: Wrapper
) -> Outcome[T, object]:
    chosen = using(execution.numerics, action)
    return run(chosen, execution.device, policy=execution.policy, wrappers=wrappers)


def computed(action: Action[T, object], execution: Execution) -> T:
    """Its value, with any progress that it reports shown. A failure raises `Failed`."""
    line = StatusLine(QUIET_SECONDS)

    def showing(inner: Interpreter) -> Interpreter:
        def perform(effect: AnyEffect) -> Reply:
            if isinstance(effect, ReportProgress):
                line.show(f"{effect.task} {effect.share:.0%}", last=effect.share >= 1)
            return inner(effect)

        return perform

    try:
        return unwrap(outcome_of(action, execution, showing))
    finally:
        line.end()
