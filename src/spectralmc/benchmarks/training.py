"""Training steps through `fit`, against the same module in an ordinary eager loop."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, final

import torch
from attrs import evolve, field, frozen
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from effects import optimisers
from effects.devices import Device, Gpu
from effects.graph import Shape
from effects.program import Action
from spectralmc.benchmarks import models
from spectralmc.benchmarks.contest import Contest, Schedule, contested
from spectralmc.benchmarks.data import built, integers, uniform
from spectralmc.benchmarks.peers import Mode, Step, compiled_if
from spectralmc.benchmarks.results import Benchmark, Targets, Work
from spectralmc.training.fitting import fit
from spectralmc.training.trained import Trained

Batch = tuple[Tensor, Tensor]


@final
@frozen(eq=False, kw_only=True)
class Task:
    model: Callable[[], nn.Module]
    batch: Callable[[int], Batch]
    schedule: Schedule
    distinct_batches: int = 32
    loss: Callable[[Tensor, Tensor], Tensor] = functional.cross_entropy
    optimiser: str = "Adam"
    """A name that both we and torch.optim have."""
    settings: Mapping[str, Any] = field(factory=lambda: {"lr": 1e-3})


def labelled(shape: Shape, classes: int, number: int) -> Batch:
    return uniform(2 * number, shape), integers(2 * number + 1, shape[:1], classes)


def text(shape: tuple[int, int], vocabulary: int, number: int) -> Batch:
    tokens = integers(number, (shape[0], shape[1] + 1), vocabulary)
    return tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()


@final
class Sides:
    """One task's weights and batches, from which both sides start."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._model = built(task.model)
        self._batches = [task.batch(number) for number in range(task.distinct_batches)]

    def ours(self, steps: int) -> Action[Trained, object]:
        task = self._task
        batches = [self._batches[step % len(self._batches)] for step in range(steps)]
        return fit(
            self._model, task.loss, batches, getattr(optimisers, task.optimiser)(**task.settings)
        )

    def peer(self, implementation: str, where: torch.device, mode: Mode) -> Step:
        """Its batches are pinned beforehand, as a DataLoader's thread would have done."""
        task, model = self._task, copy.deepcopy(self._model).to(where)
        settings = {**task.settings, implementation: True}
        optimiser = getattr(torch.optim, task.optimiser)(model.parameters(), **settings)
        batches = self._batches
        if where.type == "cuda":
            batches = [(inputs.pin_memory(), targets.pin_memory()) for inputs, targets in batches]

        def objective(inputs: Tensor, targets: Tensor) -> Tensor:
            return task.loss(model(inputs), targets)

        forward = compiled_if(mode, objective)
        if mode is Mode.BF16:
            forward = torch.autocast(where.type, torch.bfloat16)(forward)

        def step(number: int) -> Tensor:
            inputs, targets = batches[number % len(batches)]
            optimiser.zero_grad()
            loss: Tensor = forward(
                inputs.to(where, non_blocking=True), targets.to(where, non_blocking=True)
            )
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            return loss

        return step

    def work(self) -> Work:
        """The products as PyTorch counts them, and reading and writing the weights once."""
        with torch.device("meta"):
            model = self._task.model()
        with FlopCounterMode(display=False) as counter:
            model(self._batches[0][0].to("meta")).sum().backward()
        return Work(counter.get_total_flops(), 2 * sum(each.nbytes for each in model.parameters()))


def training_row(name: str, targets: Targets, task: Task) -> Benchmark:
    def setup(device: Device) -> Contest:
        sides = Sides(task)
        return Contest(
            ours=lambda steps: sides.ours(steps).map(lambda trained: trained.digest),
            peers={
                f"eager, {kind} {task.optimiser}": functools.partial(sides.peer, kind)
                for kind in ("fused", "foreach")
            },
            schedule=task.schedule,
            work=sides.work(),
        )

    return contested(name, targets, setup)


def benchmarks(device: Device) -> Iterator[Benchmark]:
    on_gpu = isinstance(device, Gpu)
    mlp = Task(
        model=functools.partial(models.mlp, 784, 256, 256, 10),
        batch=functools.partial(labelled, (128, 784), 10),
        schedule=Schedule(32, 7, 128),
    )
    yield training_row("mlp", Targets(speed=3 if on_gpu else 1.2, memory=1.25), mlp)

    images = 64 if on_gpu else 8
    resnet = Task(
        model=models.resnet18,
        batch=functools.partial(labelled, (images, 3, 224, 224), 1000),
        distinct_batches=2,
        schedule=Schedule(4, 5, 4) if on_gpu else Schedule(2, 5, 1),
        optimiser="SGD",
        settings={"lr": 0.01, "momentum": 0.9},
    )
    targets = Targets(speed=0.6 if on_gpu else 0.7, memory=1.25)
    ready = evolve(targets, cold_ready_seconds=60, warm_ready_seconds=10)
    yield training_row(f"resnet18-batch{images}", ready, resnet)

    tokens = (8, 1024) if on_gpu else (1, 256)
    gpt2 = Task(
        model=models.Gpt2,
        batch=functools.partial(text, tokens, 50257),
        distinct_batches=2,
        schedule=Schedule(3, 3, 2) if on_gpu else Schedule(2, 3, 1),
        optimiser="AdamW",
        settings={"lr": 1e-4},
    )
    yield training_row(f"gpt2-{tokens[0]}x{tokens[1]}", Targets(speed=0.8, memory=1.25), gpt2)
