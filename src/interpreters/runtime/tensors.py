"""The interpreter of placement, transfer and compute effects, the same for every device."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, final

from attrs import define

from effects.arrays import Array, Arrays
from effects.compute import Resident
from effects.devices import Pageable, Placement, TransferPolicy
from effects.errors import InvalidInput, StateConsumed, TransferRejected, WrongPlacement
from effects.graph import Graph, TensorType
from effects.transfers import Stay, TransferPlan, plan_transfer
from interpreters.refusal import Refusal
from interpreters.runtime.engine import Engine, Launch, Location
from interpreters.runtime.memory import Block, Layout, array_over, layout_of

PREPARED_GRAPHS = 128
"""How many graphs stay ready to launch."""


@final
@define(eq=False)
class _Storage:
    layout: Layout
    block: Block | None
    """None once a step has taken the block over."""


def _resident(layout: Layout, block: Block) -> Resident:
    return Resident(block.placement, layout.types, _Storage(layout, block))


def _opened(tensors: Resident) -> tuple[_Storage, Block]:
    storage = tensors.storage
    if not isinstance(storage, _Storage):
        raise TypeError("a Resident comes from an effect, and cannot be built by hand")
    if storage.block is None:
        raise Refusal(StateConsumed())
    return storage, storage.block


def _taken_over(state: Resident) -> Resident:
    storage, block = _opened(state)
    storage.block = None
    return _resident(storage.layout, block)


def prefixed(prefix: str, tensors: Resident) -> Resident:
    """The same memory under longer names."""
    layout = layout_of({prefix + name: each for name, each in tensors.types.items()})
    return _resident(layout, _opened(tensors)[1])


def bytes_of(tensors: Resident, name: str) -> Any:
    """One tensor's stretch of its block's `data`."""
    storage, block = _opened(tensors)
    start = storage.layout.offsets[name]
    return block.data[start : start + tensors.types[name].size_bytes]


def fetched_spans(layout: Layout, names: Sequence[str] | None) -> list[tuple[int, int]]:
    """The offset and size of each copy that a fetch makes."""
    if names is None:
        return [(0, layout.size_bytes)]
    unknown = [name for name in names if name not in layout.types]
    if unknown:
        raise KeyError(f"cannot fetch {unknown}: the tensors are {list(layout.types)}")
    return [(layout.offsets[name], layout.types[name].size_bytes) for name in names]


@final
class Tensors:
    """Each method answers the effect of its name, or raises `Refusal`."""

    def __init__(self, engine: Engine, home: Placement, policy: TransferPolicy) -> None:
        self._engine = engine
        self._home = home
        self._policy = policy
        self._prepared: OrderedDict[object, Launch] = OrderedDict()

    def allocate(self, types: Mapping[str, TensorType], placement: Placement) -> Resident:
        layout = layout_of(types)
        return _resident(layout, self._engine.memory.allocate(placement, layout.size_bytes))

    def place(self, arrays: Arrays) -> Resident:
        layout = layout_of({name: array.type for name, array in arrays.items()})
        plan = self._plan(Pageable(), self._home, layout.size_bytes)
        pieces = [(layout.offsets[name], array.bytes_view()) for name, array in arrays.items()]
        block = self._engine.memory.write(plan, pieces, self._home, layout.size_bytes)
        return _resident(layout, block)

    def transfer(self, tensors: Resident, destination: Placement) -> Resident:
        storage, block = _opened(tensors)
        plan = self._plan(block.placement, destination, storage.layout.size_bytes)
        if isinstance(plan, Stay):
            return tensors
        return _resident(storage.layout, self._engine.memory.copy(plan, block, destination))

    def fetch(self, tensors: Resident, names: Sequence[str] | None) -> dict[str, Array]:
        storage, block = _opened(tensors)
        layout = storage.layout
        spans = fetched_spans(layout, names)
        plan = self._plan(block.placement, Pageable(), sum(size for _, size in spans))
        copies = [self._engine.memory.read(plan, block, *span) for span in spans]
        if names is None:
            names = list(layout.types)
            copies = [copies[0][layout.offsets[name] :] for name in names]
        return {n: array_over(c, layout.types[n]) for n, c in zip(names, copies, strict=True)}

    def infer(self, graph: Graph, inputs: Sequence[Resident]) -> Resident:
        outputs = self.allocate(graph.output_types, self._home)
        self._launch(graph, (*inputs, outputs), written=1, read=len(inputs))
        return outputs

    def train_step(self, graph: Graph, state: Resident, inputs: Sequence[Resident]) -> Resident:
        return self.infer_step(graph, (state,), inputs)[0]

    def infer_step(
        self, graph: Graph, states: Sequence[Resident], inputs: Sequence[Resident]
    ) -> tuple[Resident, ...]:
        given = (*inputs, *states)
        self._launch(graph, given, written=len(states), read=len(given))
        return tuple(map(_taken_over, states))

    def _plan(self, source: Placement, destination: Placement, size_bytes: int) -> TransferPlan:
        plan = plan_transfer(source, destination, size_bytes, self._policy)
        if isinstance(plan, TransferRejected):
            raise Refusal(plan)
        return plan

    def _launch(self, graph: Graph, given: Sequence[Resident], *, written: int, read: int) -> None:
        """The first `read` of `given` hold the inputs, and the last `written` take the outputs."""
        layouts, blocks = [], []
        for tensors in given:
            storage, block = _opened(tensors)
            if block.placement != self._home:
                raise Refusal(WrongPlacement(block.placement, self._home))
            layouts.append(storage.layout)
            blocks.append(block)
        key = (graph.digest, written, read, *layouts)
        if key not in self._prepared:
            inputs = {
                name: _location(f"the graph's input {name}", name, wanted, layouts[:read], 0)
                for name, wanted in graph.input_types.items()
            }
            first = len(given) - written
            outputs = {
                name: _location(f"the step's output {name}", name, made, layouts, first)
                for name, made in graph.output_types.items()
            }
            self._prepared[key] = self._engine.prepare(graph, inputs, outputs)
            if len(self._prepared) > PREPARED_GRAPHS:
                self._prepared.popitem(last=False)
        self._prepared.move_to_end(key)
        self._prepared[key](blocks)


def _location(
    subject: str, name: str, expected: TensorType, layouts: Sequence[Layout], first: int
) -> Location:
    """Where a tensor lies, among the blocks from `first` on."""
    holders = [block for block in range(first, len(layouts)) if name in layouts[block].types]
    if len(holders) != 1:
        reason = "it was given more than once" if holders else "it was not given"
        raise Refusal(InvalidInput(subject, reason))
    layout = layouts[holders[0]]
    if layout.types[name] != expected:
        raise Refusal(InvalidInput(subject, f"expected {expected}, received {layout.types[name]}"))
    return Location(holders[0], layout.offsets[name])
