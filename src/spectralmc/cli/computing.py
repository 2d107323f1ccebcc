"""Running a command's program on the device that its options chose."""

from __future__ import annotations

from typing import TypeVar

from effects.devices import Device
from effects.interpreter import AnyEffect, Interpreter
from effects.process import ReportProgress
from effects.program import Action, Reply
from spectralmc.cli.options import chosen_policy
from spectralmc.cli.status_line import StatusLine
from spectralmc.session import run, unwrap

T = TypeVar("T")

QUIET_SECONDS = 3


def computed(action: Action[T, object], device: Device, require_gpu: bool) -> T:
    """Its value, with any progress that it reports shown. A failure raises `Failed`."""
    line = StatusLine(QUIET_SECONDS)

    def showing(inner: Interpreter) -> Interpreter:
        def perform(effect: AnyEffect) -> Reply:
            if isinstance(effect, ReportProgress):
                line.show(f"{effect.task} {effect.share:.0%}", last=effect.share >= 1)
            return inner(effect)

        return perform

    try:
        return unwrap(run(action, device, policy=chosen_policy(require_gpu), wrappers=[showing]))
    finally:
        line.end()
