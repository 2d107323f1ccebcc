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

from effects.compute import Fetch, TrainStep
from effects.interpreter import AnyEffect, Interpreter, Wrapper
from effects.program import Reply
from spectralmc.training.step import RING, RINGS

LINES_IN_A_LOG = 10


@contextmanager
def training_progress(steps: int) -> Iterator[Wrapper]:
    """It appears with the first step, and fetches nothing that the program does not."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("training"),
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
        if not console.is_interactive and (due := taken * LINES_IN_A_LOG // steps) > logged:
            console.print(f"training {taken}/{steps} loss {loss:.3e}", highlight=False)
            logged = due

    def wrap(inner: Interpreter) -> Interpreter:
        def perform(effect: AnyEffect) -> Reply:
            nonlocal taken
            reply = inner(effect)
            if isinstance(reply.outcome, Success):
                answer = reply.outcome.unwrap()
                if isinstance(effect, TrainStep):
                    if not taken and console.is_interactive:
                        bar.start_task(task)
                        bar.start()
                    taken += 1
                    bar.update(task, completed=taken)
                elif isinstance(effect, Fetch) and effect.names == RINGS:
                    assert isinstance(answer, dict)
                    show_loss(answer[RINGS[0]].data[: min(taken, RING)].mean())
            return reply

        return perform

    try:
        yield wrap
    finally:
        if bar.live.is_started:
            bar.stop()
