"""An optimiser's loop over its parameters, recorded as one operation for each of them.

PyTorch's own loop is rehearsed once a step, on stand-ins for one parameter and its state. The
pointwise operations that it asks for are then joined, so the bits are those of the loop itself.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, final

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from effects.graph import ops
from effects.layers.complex import packed
from interpreters.capture.recording.structure import map_arguments, tensors_in
from interpreters.lazy import optimiser_steps
from interpreters.lazy.dispatch import Operations
from interpreters.lazy.fragments import Builder, Fragment, Result, fragment_of
from interpreters.lazy.memories import storage_of
from interpreters.lazy.patches import Patches
from interpreters.lazy.signatures import Arguments
from interpreters.lazy.tape import applied

aten = torch.ops.aten
Loop: TypeAlias = Callable[..., object]
"""It takes lists with a tensor for each parameter, and then settings by name."""

_OPTIMISERS = "adadelta", "adagrad", "adam", "adamax", "radam", "rmsprop", "sgd"
"""Their loops treat each parameter alike and apart from the rest."""
_COUNTS = "state_steps"
_PLAIN = Tensor, torch.nn.Parameter


def install(operations: Operations, patches: Patches) -> None:
    def unfused(loop: Loop, *lists: Any, **settings: Any) -> None:
        modes = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
        if modes == (1, 1):
            together(loop, *lists, **settings)
        else:  # a further mode would not see what is joined
            loop(*lists, **settings)

    def together(loop: Loop, *lists: Any, **settings: Any) -> None:
        with operations.recorder.aside():
            is_done = _recorded(operations, _Step(loop, lists, settings))
        if not is_done:
            loop(*lists, **settings)

    for name in _OPTIMISERS:
        module = importlib.import_module(f"torch.optim.{name}")
        patches.around(module, f"_single_tensor_{name}", unfused)
    for fused, loop in optimiser_steps.FUSED_LOOPS.items():
        operations.define(fused, functools.partial(together, loop))


class _Step(NamedTuple):
    loop: Loop
    lists: Sequence[Any]
    settings: Mapping[str, Any]

    def rows(self) -> list[tuple[Tensor, ...]]:
        """For each parameter, its tensors but for its count of steps."""
        counting = _position_of_counts(self.loop)
        return list(
            zip(*(x for at, x in enumerate(self.lists) if x and at != counting), strict=True)
        )

    def counts(self) -> list[Tensor]:
        counting = _position_of_counts(self.loop)
        return [] if counting is None else list(self.lists[counting])

    def take_for(self, row: Sequence[Tensor], count: Tensor | None) -> None:
        counting, others = _position_of_counts(self.loop), iter(row)
        lists = (
            x and [count if at == counting else next(others)] for at, x in enumerate(self.lists)
        )
        self.loop(*lists, **self.settings)


def _recorded(operations: Operations, step: _Step) -> bool:
    """If not, nothing has been done."""
    recorder = operations.recorder
    if recorder.provenance:  # a receipt names each operation
        return False
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return False
    if tensors_in(list(step.settings.values())) or not all(type(x) is list for x in step.lists):
        return False
    rows, counts = step.rows(), step.counts()
    if not all(map(_is_plain, rows)) or (counts and not _is_plain(counts)):
        return False
    if not recorder.are_only_on_host(counts):
        return False
    with torch._C._DisableTorchDispatch():
        taken: list[object] = [(x.dtype, x.item()) for x in counts] if counts else [0] * len(rows)
    kinds = [(row[0].dtype, steps) for row, steps in zip(rows, taken, strict=True)]
    rehearsals: dict[Hashable, _Rehearsal] = {}
    for kind, at in {kind: at for at, kind in enumerate(kinds)}.items():
        rehearsals[kind] = _Rehearsal(operations, rows[at], counts[at] if counts else None)
        if not rehearsals[kind].follows(step):
            return False
    for row, kind in zip(rows, kinds, strict=True):
        rehearsals[kind].record(row)
    with torch._C._DisableTorchDispatch():
        for count, kind in zip(counts, kinds, strict=False):
            rehearsals[kind].advance(count)
    return True


@functools.cache
def _position_of_counts(loop: Loop) -> int | None:
    names = list(inspect.signature(loop).parameters)
    return names.index(_COUNTS) if _COUNTS in names else None


def _is_plain(row: Sequence[Any]) -> bool:
    """Whether they are dense real tensors of one type and shape, each with its own storage."""
    first = row[0]
    for each in row:
        if type(each) not in _PLAIN or each.layout is not torch.strided or not each.is_cpu:
            return False
        if each.dtype is not first.dtype or each.shape != first.shape or each.is_neg():
            return False
    are_apart = len({storage_of(each)._cdata for each in row}) == len(row)
    return are_apart and first.dtype.is_floating_point and first.numel() > 0


class _Rehearsed(NamedTuple):
    func: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sorted: Arguments
    operands: tuple[int, ...]
    """Their positions among the stand-ins."""


@final
class _CannotJoin(Exception):
    pass


@final
class _Rehearsal(TorchDispatchMode):
    """What the loop does to any parameter of one type and one count of steps."""

    def __init__(self, operations: Operations, row: Sequence[Tensor], count: Tensor | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._operations = operations
        with torch._C._DisableTorchDispatch():
            self._stand_ins = [each.new_empty(2) for each in row]
            self._count = None if count is None else count.clone()
        self._counts = False
        self._calls: list[_Rehearsed] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def follows(self, step: _Step) -> bool:
        try:
            with self:
                step.take_for(list(self._stand_ins), self._count)
        except _CannotJoin:
            return False
        self._key = repr([(x.func, x.sorted.key, x.operands) for x in self._calls])
        self._numbers = [number for call in self._calls for number in call.sorted.numbers]
        return True

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if args and args[0] is self._count:
            is_step = func is aten.add_.Tensor and type(args[1]) is int and not kwargs
            if not is_step and func not in (aten.item.default, aten._local_scalar_dense.default):
                raise _CannotJoin
            self._counts |= is_step
            return func(*args)
        signature = self._operations.pointwise_signature(func)
        if signature is None:
            raise _CannotJoin
        arguments = signature.sorted(args, kwargs)
        positions = {id(each): at for at, each in enumerate(self._stand_ins)}
        if not all(id(each) in positions for each in arguments.tensors):
            raise _CannotJoin
        operands = tuple(positions[id(each)] for each in arguments.tensors)
        self._calls.append(_Rehearsed(func, args, kwargs, arguments, operands))
        if func._schema.is_mutable:
            return kwargs.get("out", args[0])
        with torch._C._DisableTorchDispatch():
            self._stand_ins.append(self._stand_ins[0].new_empty(2))
        return self._stand_ins[-1]

    def record(self, row: Sequence[Tensor]) -> None:
        operations, key = self._operations, (self._key, row[0].shape, *map(Tensor.stride, row))
        fragment = operations.fragment(key, lambda: self._joined(row))
        operations.recorder.perform(fragment, row, self._numbers)
        torch.autograd.graph.increment_version([row[at] for at in fragment.writes])

    def advance(self, count: Tensor) -> None:
        if self._counts and self._count is not None:
            self._operations.recorder.overwrite(count, self._count)

    def _joined(self, row: Sequence[Tensor]) -> Fragment:
        builder, tensors, numbers = Builder("an optimiser's update", row), list(row), 0
        elements = [packed(builder.read(at)) for at in range(len(row))]
        positions = {id(each): at for at, each in enumerate(self._stand_ins)}
        for func, args, kwargs, arguments, operands in self._calls:
            real = map_arguments(lambda each: tensors[positions[id(each)]], (args, kwargs))
            part = fragment_of(func, real[0], real[1], arguments.varying)
            inputs = {f"operand/{n}": elements[at] for n, at in enumerate(operands)}
            for name, at, dtype in part.numbers:
                inputs[name] = ops.placeholder(f"number/{numbers + at}/{dtype}", dtype)
            made, numbers = applied(part, inputs), numbers + len(arguments.numbers)
            for n in part.writes:
                elements[operands[n]] = made[f"written/{n}"]
                if operands[n] < len(row):
                    builder.write(operands[n], elements[operands[n]])
            if isinstance(result := part.results[0], Result):
                tensors.append(result.allocated())
                elements.append(made["result/0"])
        return builder.finish([0], None)
