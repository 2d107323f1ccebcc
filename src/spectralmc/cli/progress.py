"""A progress bar on standard error, as a wrapper around the interpreter."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from returns.result import Success
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from effects.compute import TrainStep
from effects.interpreter import AnyEffect, Interpreter, Wrapper
from effects.process import ReportLosses
from effects.program import Reply

LINES_IN_A_LOG = 10


@contextmanager
def training_progress(steps: int | None, label: str = "training") -> Iterator[Wrapper]:
    """It appears with the first step, and fetches nothing that the program does not."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn(label),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=steps, start=False)
    taken = logged = 0

    def show_loss(loss: float) -> None:
        nonlocal logged
        bar.update(task, description=f"loss {loss:.3e}")
        if (
            steps
            and not console.is_interactive
            and (due := taken * LINES_IN_A_LOG // steps) > logged
        ):
            console.print(f"{label} {taken}/{steps} loss {loss:.3e}", highlight=False)
            logged = due

    def wrap(inner: Interpreter) -> Interpreter:
        def perform(effect: AnyEffect) -> Reply:
            nonlocal taken
            reply = inner(effect)
            if isinstance(reply.outcome, Success):
                if isinstance(effect, TrainStep):
                    if console.is_interactive and not bar.live.is_started:
                        bar.start_task(task)
                        bar.start()
                    taken += 1
                    bar.update(task, completed=taken)
                elif isinstance(effect, ReportLosses):
                    taken = effect.first_step + len(effect.losses)
                    bar.update(task, completed=taken)
                    if effect.losses:
                        show_loss(sum(effect.losses) / len(effect.losses))
            return reply

        return perform

    try:
        yield wrap
    finally:
        if bar.live.is_started:
            bar.stop()
