"""`compile`: `call` for a function that is called often. Its graphs and weights are kept."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, Never, ParamSpec, Self, TypeAlias, TypeVar, final

from attrs import define, frozen
from returns.result import Failure, Success

from effects import FIRST_CONTRACT
from effects.arrays import Array
from effects.capture import Capture, Captured, Definitions, Interface
from effects.compute import Export, Fetch, GpuArray, Import, Infer, Place, Resident, TransferError
from effects.contracts.choice import using
from effects.devices import Device, Gpu, home
from effects.errors import InvalidInput, SessionUnavailable, WrongPlacement
from effects.graph import Graph, ops
from effects.process import Warn
from effects.program import Action, Steps, fail, program, require
from interpreters.capture.interface import Arguments, bound_in_place
from interpreters.capture.reuse.guards import Guards
from interpreters.capture.reuse.weights import Weights, replacements, saved_tensors, tensor_behind
from interpreters.refusal import answered
from interpreters.runtime.owner import FORKED
from interpreters.runtime.tensors import PREPARED_GRAPHS
from spectralmc.session import OpenError, Session, is_profiled
from spectralmc.training.calling import CallError, counters, reporting_faults, require_no_fault

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

CompiledError: TypeAlias = CallError | OpenError

_CLOSED = SessionUnavailable("this compiled function is closed: compile it again")
_CHANGES_BEFORE_WARNING = 8


@final
@define(eq=False)
class _Group:
    """Weights that go to the device together. They stay while a graph needs them."""

    weights: Weights
    placed: tuple[Resident, ...] | None = None


@final
@frozen(eq=False)
class _Specialisation:
    """The function for one signature."""

    graph: Graph
    groups: tuple[_Group, ...]
    own: tuple[Resident, ...]
    """The constants that the function made from NumPy's arrays while it was captured."""
    faults: tuple[InvalidInput, ...]
    interface: Interface


def compile(
    model: Callable[P, R],
    device: Device | Session,
    numerics: str = FIRST_CONTRACT,
    *,
    seed: int = 0,
    definitions: Definitions | None = None,
) -> Compiled[P, R]:
    """`model` as a callable with the bits of `call`, which is captured once for each signature.

    Given a `Session`, it runs there, under that session's options.
    """
    if not callable(model):
        raise TypeError(f"expected a module or a function, received {type(model).__name__}")
    return Compiled(model, device, numerics, seed, definitions or {})


@final
class Compiled(Generic[P, R]):
    """What `compile` gives. Calls from several threads take turns."""

    def __init__(
        self,
        function: Callable[P, R],
        device: Device | Session,
        numerics: str,
        seed: int,
        definitions: Definitions,
    ) -> None:
        self._function = function
        self._session = device if isinstance(device, Session) else Session(device)
        self._shares_session = isinstance(device, Session)
        self._home = home(self._session.device)
        self._numerics = numerics
        self._seed = seed
        self._definitions = dict(definitions)
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._closed = False
        self._numbers = itertools.count()
        self._changes, self._warned = 0, False
        self._forget()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Success[R] | Failure[CompiledError]:
        """The results are on the session's GPU if any argument is, and otherwise on the host."""
        return self._run(self._called(args, kwargs))

    def load_state_dict(self, weights: Mapping[str, Any]) -> Success[None] | Failure[CompiledError]:
        """Use a copy of these in place of the module's, until `reload`. The module is not changed.

        Their names, shapes and types must be the module's. After a failure the old ones remain.
        """
        return self._run(self._loaded(weights))

    def reseed(self, seed: int) -> None:
        """Later calls draw the random numbers of `call(..., seed=seed)`."""
        self._seed = seed

    def reload(self) -> None:
        """Forget every graph and weight, so that the next call reads the model afresh."""
        if os.getpid() == self._process:
            with self._lock:
                self._forget()

    def close(self) -> None:
        """Free the weights, and close the session unless it was given."""
        self._closed = True
        self.reload()
        if not self._shares_session:
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Never:
        raise TypeError(
            "a compiled function cannot be copied or pickled, or kept in a captured model"
        )

    def __repr__(self) -> str:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        return f"<{'closed ' * self._closed}{name}, compiled for {self._session.device}>"

    def _forget(self) -> None:
        self._guards: Guards | None = None
        self._saved: _Group | None = None
        self._given: tuple[Resident, ...] | None = None
        self._seeded: tuple[int, Resident] | None = None
        self._groups: weakref.WeakSet[_Group] = weakref.WeakSet()
        self._graphs: OrderedDict[Hashable, _Specialisation] = OrderedDict()

    def _run(self, action: Action[T, CallError]) -> Success[T] | Failure[CompiledError]:
        if os.getpid() != self._process:  # asked first, since the lock may have been forked held
            return Failure(FORKED)
        with self._lock:
            return Failure(_CLOSED) if self._closed else self._session.run(action)

    @program
    def _called(
        self, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Steps[R, CallError]:
        # A warm call enters as few programs as it can, since each takes microseconds.
        looked = answered(lambda: self._looked_up(args, kwargs), InvalidInput)
        if type(looked) is Failure:
            yield from fail(looked.failure())
        bound, found = looked.unwrap()
        arrays = bound.arrays
        gpus = {each.placement for each in arrays.values() if isinstance(each, GpuArray)}
        for gpu in gpus - {self._home}:
            yield from fail(WrongPlacement(gpu, self._home))
        seed, seeded = self._seed, self._seeded
        if seeded is None or seeded[0] is not seed:
            seeded = self._seeded = seed, (yield from counters(seed).bind(Place))
        found = found or (yield from self._specialised(bound, args, kwargs))
        inputs = [seeded[1], *found.own]
        for group in found.groups:
            placed = self._given if group is self._saved and self._given else group.placed
            if placed is None:
                read = yield from _checked(functools.partial(group.weights.read, self._home))
                placed = group.placed = yield from _placed(read)
            inputs += placed
        for effect in _placing(arrays):
            inputs.append((yield from effect))
        outputs = yield from Infer(found.graph, tuple(inputs))
        results: Mapping[str, Array | GpuArray]
        if isinstance(self._home, Gpu) and not gpus:
            results = fetched = yield from Fetch(outputs)
        else:
            fetched = (yield from Fetch(outputs, ("fault",))) if found.faults else {}
            results = yield from Export(outputs)
        if found.faults:
            yield from require_no_fault(fetched, found.faults)
        returned: R = found.interface.results(results, fresh=True)
        return returned

    @program
    def _loaded(self, weights: object) -> Steps[None, CallError]:
        arrays = yield from _checked(lambda: replacements(self._function, weights, self._home))
        self._given = yield from _placed(arrays)
        if self._saved is not None:
            self._saved.placed = None

    def _looked_up(
        self, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> tuple[Arguments, _Specialisation | None]:
        """The arguments taken apart, and the graph for them if there is one."""
        bound = bound_in_place(args, kwargs)
        guards = self._guards = self._guards or Guards(self._function)
        changed = guards.look()
        found = self._graphs.get(key := self._key(bound, guards.changes))
        if found is None or not _still_typed(found.groups):
            self._changes += changed
            return bound, None
        self._graphs.move_to_end(key)
        return bound, found

    def _key(self, bound: Arguments, changes: Hashable) -> Hashable:
        return bound.signature, changes, is_profiled(self._session)  # which needs the user's lines

    @program
    def _specialised(
        self, bound: Arguments, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Steps[_Specialisation, CallError]:
        guards = self._guards or Guards(self._function)
        if self._changes >= _CHANGES_BEFORE_WARNING and guards.changes and not self._warned:
            self._warned, path = True, min((path for path, _ in guards.changes), key=len)
            advice = "give what varies as a tensor argument, or change a buffer in place"
            yield from Warn(f"{self!r} is captured again whenever {path} changes: {advice}")
        saved = yield from _checked(lambda: self._surveyed(guards))
        before = guards.changes
        capture = Capture(
            self._function,
            args,
            keywords=kwargs,
            through=bound.through,
            definitions=self._definitions,
            repeated=True,
        )
        captured = yield from using(self._numerics, capture)
        guards.excuse_capture()
        made = yield from self._adopted(captured, saved, guards)
        for changes in before, guards.changes:
            self._graphs[self._key(bound, changes)] = made
        while len(self._graphs) > PREPARED_GRAPHS:
            self._graphs.popitem(last=False)
        return made

    def _surveyed(self, guards: Guards) -> _Group:
        """The module's saved weights. Graphs of tensors that are no longer there are dropped."""
        if guards.has_other_tensors or not _still_typed(self._groups):
            self._graphs.clear()
            self._groups.clear()
            guards.restart()
        tensors, saved = saved_tensors(self._function), self._saved
        if saved is None or not saved.weights.are(tensors) or not _still_typed([saved]):
            self._graphs.clear()
            self._groups.clear()
            saved = self._saved = _Group(Weights(tensors))
        self._groups.add(saved)
        return saved

    @program
    def _adopted(
        self, captured: Captured, saved: _Group, guards: Guards
    ) -> Steps[_Specialisation, CallError]:
        """Names each weight by the tensor that it is, since each capture numbers its constants."""
        graph = reporting_faults(captured.graph)
        graph = Graph.of({n: v for n, v in graph.apply({}).items() if n not in captured.state})
        read = [name for name in graph.input_types if name in captured.state]
        sources = {name: tensor_behind(self._function, name, captured.state[name]) for name in read}
        own = {name: captured.state[name] for name, source in sources.items() if source is None}
        known = {
            id(tensor): (name, group)
            for group in self._groups
            for name, tensor in group.weights.tensors.items()
        }
        new = {
            f"tensor/{next(self._numbers)}": source
            for source in sources.values()
            if source is not None and id(source) not in known
        }
        if new:
            self._groups.add(added := _Group(Weights(new, guards.batch_counters())))
            known |= {id(tensor): (name, added) for name, tensor in new.items()}
        groups, renamed = {saved: None}, {}
        for name in (name for name in read if name not in own):
            shared_name, group = known[id(sources[name])]
            groups[group], (held, _) = None, group.weights.types[shared_name]
            # The types differ if the module converts itself in `forward`.
            given = ops.placeholder(shared_name, held.dtype, held.shape)
            renamed[name] = given.astype(graph.input_types[name].dtype)
        return _Specialisation(
            Graph.of(graph.apply(renamed)),
            tuple(groups),
            (yield from _placed(own)),
            captured.faults,
            captured.interface,
        )


def _still_typed(groups: Iterable[_Group]) -> bool:
    """Whether their graphs still apply. The device's copies of changed weights are dropped."""
    for group in groups:
        if group.weights.changed():
            group.placed = None
            if group.weights.retyped():
                return False
            group.weights.mark()
    return True


def _checked(work: Callable[[], T]) -> Action[T, InvalidInput]:
    return require(answered(work, InvalidInput))


def _placing(arrays: Mapping[str, Array | GpuArray]) -> list[Place | Import]:
    on_host = {name: each for name, each in arrays.items() if isinstance(each, Array)}
    on_gpu = {name: each for name, each in arrays.items() if isinstance(each, GpuArray)}
    return [*([Place(on_host)] if on_host else []), *([Import(on_gpu)] if on_gpu else [])]


@program
def _placed(arrays: Mapping[str, Array | GpuArray]) -> Steps[tuple[Resident, ...], TransferError]:
    placed = []
    for effect in _placing(arrays):
        placed.append((yield from effect))
    return tuple(placed)
