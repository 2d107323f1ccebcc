"""Put steps that do not depend on each other into one launch.

A tensor that is rounded by rows, rounded by columns and summed for a bias then comes from memory
once, since the three go through it side by side and find it in the cache. And a step too small to
fill a device waits for a larger one, so that it costs no launch of its own.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from attrs import evolve

from interpreters.compiler import kernel as k
from interpreters.compiler.chaining import PRIVATE_BYTES, Step
from interpreters.compiler.index import point_count

_Launch: TypeAlias = list[Step]

_SMALL = 1 << 16
_NEAR = 4
"""A step moves back over this many launches, since its results then take memory for longer."""
_MOST_MEMBERS = 8
_MOST_BUFFERS = 96
_MOST_INSTRUCTIONS = 120
"""A rounding has about 90. What has many more is not held up by memory, and runs faster alone."""


def share_launches(steps: Sequence[Step]) -> list[Step]:
    """Only where operands are rounded: beside slower products, these passes hardly count."""
    if not any(isinstance(step.kernel.order, k.Rowwise) for step in steps):
        return list(steps)
    launches: list[_Launch] = []
    waiting: list[Step] = []
    for step in steps:
        if _can_share(step) and _elements(step.kernel) <= _SMALL and not _tensors_read(step):
            waiting.append(step)
            continue
        due, waiting = _split_off_needed(waiting, step)
        for each in due:
            _place(each, launches)
        if _place(step, launches) is launches[-1]:
            waiting = _left_behind(waiting, launches[-1])
    for each in waiting:
        _place(each, launches)
    return [_merged(launch) if launch[1:] else launch[0] for launch in launches]


def _can_share(step: Step) -> bool:
    order = step.kernel.order
    simple = isinstance(order, k.Independent | k.Folded | k.Phased | k.Rowwise) or (
        isinstance(order, k.Swept) and _elements(step.kernel) <= _SMALL
    )
    longest = max(len(part.instructions) for part in step.kernel.parts)
    is_light = longest <= _MOST_INSTRUCTIONS or _elements(step.kernel) <= _SMALL
    return simple and is_light and not step.kernel.has_loop


def _elements(kernel: k.Kernel) -> int:
    order, points = kernel.order, point_count(kernel.axes)
    if isinstance(order, k.Phased):
        return points * max(map(_elements, order.phases))
    if isinstance(order, k.Folded | k.Rowwise):
        return kernel.axes[0].extent * order.inner.extent
    return points * order.inner.extent if isinstance(order, k.Swept) else points


def _tensors_read(step: Step) -> set[Hashable]:
    """The large ones."""
    loads = (each for part in step.kernel.parts for each in part.accesses())
    large = {each.buffer for each in loads if each.index.highest >= _SMALL}
    return {memory for at, memory in enumerate(step.memories) if at in large} - step.written


def _split_off_needed(waiting: list[Step], step: Step) -> tuple[list[Step], list[Step]]:
    """Those that have to run before `step`, and the others."""
    due, others = [step], list[Step]()
    for each in reversed(waiting):
        (others if all(map(each.commutes_with, due)) else due).append(each)
    return due[:0:-1], others[::-1]


def _left_behind(waiting: list[Step], launch: _Launch) -> list[Step]:
    """Moves those that are ready into the last launch."""
    left: list[Step] = []
    for step in waiting:
        is_ready = all(map(step.commutes_with, left + launch))
        (launch if is_ready and _has_room(launch, step) else left).append(step)
    return left


def _place(step: Step, launches: list[_Launch]) -> _Launch:
    host = _host_for(step, launches) if _can_share(step) else None
    if host is None:
        launches.append(host := [])
    host.append(step)
    return host


def _host_for(step: Step, launches: list[_Launch]) -> _Launch | None:
    rounds, read = isinstance(step.kernel.order, k.Rowwise), _tensors_read(step)
    needs_no_sibling = rounds or _elements(step.kernel) <= _SMALL
    nearest = None
    for distance, launch in enumerate(reversed(launches if rounds else launches[-_NEAR:])):
        if not all(map(step.commutes_with, launch)):
            break
        near = distance < _NEAR
        siblings = (each for each in launch if near or isinstance(each.kernel.order, k.Rowwise))
        sharing = [each for each in siblings if not read.isdisjoint(each.memories)]
        if any(not read.isdisjoint(_tensors_read(each)) for each in sharing):
            if _has_room(launch, step):
                return launch
        elif nearest is None and near and needs_no_sibling and _has_room(launch, step):
            nearest = launch
    return nearest


def _has_room(launch: _Launch, step: Step) -> bool:
    members = [*launch, step]
    orders = [each.kernel.order for each in members]
    return (
        _can_share(launch[0])
        and len(members) <= _MOST_MEMBERS
        and sum(len(each.memories) for each in members) <= _MOST_BUFFERS
        and sum(sum(o.private_bytes) for o in orders if isinstance(o, k.Phased)) <= PRIVATE_BYTES
    )


def _merged(members: Sequence[Step]) -> Step:
    members = sorted(members, key=lambda step: -_elements(step.kernel))
    typed = (zip(each.memories, each.kernel.buffers, strict=True) for each in members)
    numbers = {key: at for at, key in enumerate(dict.fromkeys(k for each in typed for k in each))}
    buffers = tuple(dtype for _, dtype in numbers)

    def renumbered(kernel: k.Kernel, shared: list[int]) -> k.Kernel:
        """A phase's private buffers stay after the others."""
        private = kernel.buffers[len(shared) :]
        places = [*shared, *range(len(buffers), len(buffers) + len(private))]
        moved = kernel.with_accesses(lambda access: evolve(access, buffer=places[access.buffer]))
        if isinstance(order := kernel.order, k.Phased):
            order = evolve(order, phases=tuple(renumbered(each, shared) for each in order.phases))
        return evolve(moved, order=order, buffers=buffers + private)

    kernels = tuple(
        renumbered(
            s.kernel, [numbers[key] for key in zip(s.memories, s.kernel.buffers, strict=True)]
        )
        for s in members
    )
    whole = k.Kernel((), k.Alongside(kernels), buffers, (), ())
    values = tuple(value for step in members for value in step.values)
    return Step(whole, tuple(memory for memory, _ in numbers), values)
