"""The dispatch mode that sees every ATen operation, and notes it as graph values."""

from __future__ import annotations

import functools
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, final

import torch
from attrs import frozen
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from effects.arrays import Array
from effects.capture import Definitions, Unsupported
from effects.errors import InvalidInput
from effects.graph import DType, GraphError, Shape, TensorType, Value, ops
from effects.graph.primitives import Table
from effects.graph.value import apply
from effects.layers.complex import Complex, Number, packed
from effects.numerics.philox import Key
from interpreters.capture.derived import DERIVED
from interpreters.capture.recording import data_dependence
from interpreters.capture.recording.aliases import Alias, Lens, geometry_of, viewing
from interpreters.capture.recording.ambient import DefaultType, next_stream
from interpreters.capture.recording.calls import TensorCall
from interpreters.capture.recording.conversion import array_of, is_representable, part_type
from interpreters.capture.recording.inputs import Inputs
from interpreters.capture.recording.locations import Locations
from interpreters.capture.recording.lowering import Operation, fitted, involves_complex, lowered
from interpreters.capture.recording.origins import Origins
from interpreters.capture.recording.repeated_shapes import RepeatedShapes
from interpreters.capture.recording.structure import map_arguments, tensors_in
from interpreters.capture.rules.rule import Kind, NotSupported, Piece, Rule

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_DEVICE, _EMPTY = torch.ops.prim.device.default, torch.ops.aten.empty.memory_format
_MOST_REPEATS = 100
"""A loop on a made-up answer may never end, so one line is refused only this many times."""


class Abandoned(Exception):
    """The trace cannot go on past a refused operation."""


class RuleFailed(Exception):
    """A bug of ours, which must not be taken for an error in the user's function."""


@final
class Recorder(TorchDispatchMode):
    """The function runs on stand-ins: fake tensors, which have shapes and types but no data."""

    def __init__(self, definitions: Definitions) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.fake_mode = fake_tensor.FakeTensorMode()
        self.constants: dict[str, tuple[Array, torch.Tensor]] = {}
        self.refused: Counter[Unsupported] = Counter()
        self.checks: list[tuple[Value, InvalidInput]] = []
        self.locations = Locations()
        self.origins: Origins | None = None
        self.inputs = Inputs()
        self.default_type = DefaultType()
        self.operations: list[tuple[str, Number]] = []
        """The user's line for each result so far."""
        self.guess: float | None = None
        """What Python is told, after the refusal, when it reads a tensor."""
        self.records_every_step = True
        self.lacks_steps = False
        """Whether a gradient has needed the steps of a recurrence that were not recorded."""
        self._shapes = RepeatedShapes(self.fake_mode)
        self._warned: set[str] = set()
        self.definitions = definitions
        # Keyed by identity. Each entry holds its tensor, so that no identity is used twice.
        self._aliases: dict[int, tuple[torch.Tensor, Alias]] = {}
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def tensor(self, content: Number, dtype: torch.dtype) -> torch.Tensor:
        """A new, contiguous stand-in."""
        with _disable_current_modes(), torch._C.DisableTorchFunction(), self.fake_mode:
            settings = {"dtype": dtype, "device": torch.device("cpu")}
            tensor: torch.Tensor = self._shapes.results(_EMPTY, (content.shape,), settings)
        self._bind(tensor, Alias.fresh(tensor, content))
        return tensor

    def input(self, name: str, held: TensorType, dtype: torch.dtype, real: object) -> torch.Tensor:
        tensor = self.tensor(_unpacked(ops.placeholder(name, held.dtype, held.shape), dtype), dtype)
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            try:
                self.inputs.add(name, tensor, self._alias(tensor), real)
            except NotSupported as refusal:
                self.refuse(name, str(refusal))
        return tensor

    def adopt(
        self, real: torch.Tensor, name: str, dtype: torch.dtype | None = None
    ) -> tuple[Array, torch.Tensor]:
        """Make `real`, in `dtype`, the input `name`. Gives its elements and its stand-in."""
        given = real if dtype is None else real.detach().to(dtype)
        array = _elements(given, name)
        stand_in = self.input(name, array.type, given.dtype, given)
        with torch._C.DisableTorchFunction():
            stand_in.requires_grad_(real.requires_grad and real.is_leaf)
            for hook in (real._backward_hooks or {}).values() if stand_in.requires_grad else ():
                stand_in.register_hook(hook)  # type: ignore[no-untyped-call]
        vars(stand_in)["_is_param"] = isinstance(real, torch.nn.Parameter)
        self._stand_ins[id(real)] = real, stand_in
        return array, stand_in

    def stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        """A real tensor that the function reaches by itself becomes a constant input."""
        if isinstance(tensor, fake_tensor.FakeTensor) or is_functorch_wrapped_tensor(tensor):
            return tensor
        if id(tensor) not in self._stand_ins:
            name = f"constant/{len(self.constants)}"
            self.constants[name] = self.adopt(tensor, name)
        return self._stand_ins[id(tensor)][1]

    def read(self, tensor: torch.Tensor) -> Number:
        return self._alias(self.stand_in(tensor)).read()

    def rebind(self, tensor: torch.Tensor, source: torch.Tensor) -> None:
        """`tensor.data = source`."""
        self._bind(tensor, self._alias(source))

    def end_call(self, changes: Callable[[str], bool]) -> None:
        """Get ready for another call, given which inputs have another value in each."""
        memories = (alias.memory for _, alias in self._aliases.values())
        for tensor, alias in self.inputs.rewind(memories, changes):
            self._bind(tensor, alias)
        self.operations = []

    def warn(self, message: str) -> None:
        if (located := f"{message}\n    at {self.locations.current()}") not in self._warned:
            self._warned.add(located)
            logging.getLogger("spectralmc").warning(located)

    def key(self) -> Key:
        seed, step = (ops.placeholder(name, DType.U64) for name in ("seed", "step"))
        return Key(seed, step, next_stream())

    def require(self, operation: str, holds: Value, otherwise: str) -> None:
        holds = ops.reduce_all(holds)
        if not data_dependence.constant_elements(holds):
            fault = InvalidInput(f"{operation} at {self.locations.current()}", otherwise)
            self.checks.append((holds, fault))

    def fault_output(self) -> dict[str, Value]:
        """The graph's output `fault`, if there is anything to check."""
        fault = ops.constant(-1, DType.I32)
        for position, (holds, _) in reversed(list(enumerate(self.checks))):
            fault = ops.select(holds, fault, position)
        return {"fault": fault} if self.checks else {}

    def refuse(self, operation: str, reason: str) -> None:
        """Note it and go on, so that one failure can list everything."""
        entry = Unsupported(operation, self.locations.current(), reason)
        self.refused[entry] += 1
        if self.refused[entry] > _MOST_REPEATS:
            raise Abandoned

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is _DEVICE and type(args[0]) is fake_tensor.FakeTensor:
            return args[0].fake_device  # autograd asks this twice for each operation
        with torch._C.DisableTorchFunction():
            return self._dispatch(func, args, dict(kwargs or {}))

    def _dispatch(self, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func.namespace == "profiler" or func is _DEVICE:
            return func(*args, **kwargs)
        if func is torch.ops.aten.lift_fresh.default:
            return self._literal(args[0])
        location = self.locations.current()
        self.default_type.check()
        args, kwargs = map_arguments(self.stand_in, (args, kwargs))
        if kwargs.get("device") is not None:
            kwargs["device"] = torch.device("cpu")
        instead = self.definitions.get(func) or self.definitions.get(func.overloadpacket)
        instead = instead or DERIVED.get(func)
        if instead is None and Operation.of(func).is_composite:
            instead = functools.partial(func._op_dk, _COMPOSITE)
        if instead is not None:
            try:
                with self:
                    return instead(*args, **kwargs)
            except NotSupported as refusal:
                self.refuse(str(func.overloadpacket), str(refusal))
                raise Abandoned from refusal
        answer = data_dependence.answer(self, func, args, kwargs)
        if answer is not NotImplemented:
            return answer
        return self._record(func, args, kwargs, location)

    def _record(
        self, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], location: str
    ) -> Any:
        operation = Operation.of(func)
        arguments = operation.named(args, kwargs)
        shapes = {id(tensor): tensor.shape for tensor in tensors_in(arguments)}
        name = str(func.overloadpacket)
        try:
            returned = self._shapes.results(func, args, kwargs)
        except (
            fake_tensor.DynamicOutputShapeException,
            fake_tensor.DataDependentOutputException,
        ) as error:
            self.refuse(name, data_dependence.SHAPE_DEPENDS_ON_DATA)
            raise Abandoned from error
        except (fake_tensor.UnsupportedOperatorException, NotImplementedError) as error:
            self.refuse(name, "it is not among the supported operations")
            raise Abandoned from error
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        tensors = tensors_in(results)
        if not all(map(is_representable, tensors)):
            self.refuse(name, "the layout or element type of its result is not supported")
            raise Abandoned
        if not tensors and not func._schema.is_mutable:
            return returned  # a question about shapes or types
        call = _TracedCall(arguments, results, self, name)
        try:
            if arguments.get("generator") is not None:
                raise NotSupported("it has a generator of its own: leave it out, and give a seed")
            self._lower(operation, call, shapes)
        except NotSupported as refusal:
            self.refuse(name, str(refusal))
            for tensor in tensors:
                unknown = ops.placeholder("refused", part_type(tensor).dtype, tuple(tensor.shape))
                self._bind(tensor, Alias.fresh(tensor, fitted(unknown, tensor)))
        except (GraphError, Abandoned):
            raise
        except Exception as error:
            raise RuleFailed(f"the rule for {func} failed") from error
        self.default_type.check()
        made = [self.read(tensor) for tensor in tensors]
        self.operations += [(location, each) for each in made]
        if self.origins is not None:
            self.origins.note(name, self.locations.current(), map(packed, made))
        return returned

    def _lower(self, operation: Operation, call: _TracedCall, shapes: Mapping[int, object]) -> None:
        arguments, results = call.arguments, call.returned
        if operation.name == "as_strided":
            (result,) = tensors_in(results)
            self._bind(result, self._alias(arguments["self"]).strided(geometry_of(result)))
            return
        rule = operation.rule(involves_complex(arguments, results))
        if rule.kind in (Kind.VIEW, Kind.REINTERPRET):
            self._view(operation, rule, call)
            return
        tensors = tensors_in(results)
        if any(tensor.numel() for tensor in tensors):
            values = lowered(operation, rule, call, arguments, results, self.read)
        else:
            nothing = ops.constant(0, DType.U8)
            values = [None if each is None else fitted(nothing, each) for each in results]
        for tensor, value in zip(results, values, strict=True):
            if tensor is None or value is None:
                continue
            if operation.written and shapes.get(id(tensor)) == tensor.shape:
                self._write(tensor, value)
            else:
                self._bind(tensor, Alias.fresh(tensor, value))

    def _view(self, operation: Operation, rule: Rule, call: _TracedCall) -> None:
        source, *settings = (call.arguments[each.name] for each in operation.parameters)
        parent = self._alias(source)
        if rule.kind is Kind.REINTERPRET:
            forward, back = rule.function(parent.read(), *settings)
            lens = Lens(forward, lambda _, new: back(new))
            self._bind(tensors_in(call.returned)[0], parent.view(lens, forward(parent.read())))
            return

        def view_number(position: int, shape: Shape) -> Callable[[Value], Value]:
            return lambda x: rule.function(Piece(position, shape), x, *settings)

        for position, tensor in enumerate(tensors_in(call.returned)):
            lens = viewing(view_number(position, tuple(tensor.shape)))
            self._bind(tensor, parent.view(lens, lens.get(parent.read()), geometry_of(tensor)))

    def _literal(self, real: torch.Tensor) -> torch.Tensor:
        """What `torch.tensor(...)` made from Python's numbers."""
        if isinstance(real, fake_tensor.FakeTensor):
            return real
        array = _elements(real, f"the tensor made at {self.locations.current()}")
        data = array.bytes_view().tobytes()
        if array.type.shape:
            value = apply(Table(array.type, data))
        else:
            value = ops.from_bits(int.from_bytes(data, "little"), array.dtype)
        return self.tensor(_unpacked(value, real.dtype), real.dtype)

    def _write(self, tensor: torch.Tensor, elements: Number) -> None:
        alias = self._alias(tensor)
        alias.write(elements)
        self.inputs.written(alias.memory)

    def _bind(self, tensor: torch.Tensor, alias: Alias) -> None:
        self._aliases[id(tensor)] = tensor, alias

    def _alias(self, tensor: torch.Tensor) -> Alias:
        if id(tensor) not in self._aliases:
            raise NotSupported("it reads a tensor that is left over from another trace")
        alias = self._aliases[id(tensor)][1]
        self.inputs.reached(alias.memory)
        return alias


@final
@frozen(eq=False)
class _TracedCall(TensorCall):
    recorder: Recorder
    name: str

    def key(self) -> Key:
        return self.recorder.key()

    def require(self, holds: Value, otherwise: str) -> None:
        self.recorder.require(self.name, holds, otherwise)

    def write(self, tensor: torch.Tensor, elements: Number) -> None:
        self.recorder._write(tensor, elements)


def _elements(real: torch.Tensor, name: str) -> Array:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        return array_of(real, name)


def _unpacked(value: Value, dtype: torch.dtype) -> Number:
    return Complex.from_pairs(value) if dtype.is_complex else value
