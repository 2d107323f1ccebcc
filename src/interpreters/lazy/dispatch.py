"""The dispatch mode, through which every ATen operation passes.

PyTorch computes only those that cannot round.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, final

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from effects.capture import Definitions
from effects.graph import DType
from effects.layers.complex import packed
from interpreters.capture.derived import DERIVED
from interpreters.capture.recording.lowering import Operation
from interpreters.capture.recording.structure import tensors_in
from interpreters.capture.rules.rule import NotSupported
from interpreters.lazy import data_dependent, optimiser_steps
from interpreters.lazy.collectives import Collectives
from interpreters.lazy.fragments import Builder, Fragment, Resized, fragment_of
from interpreters.lazy.generators import take_streams
from interpreters.lazy.host_work import HostWork, host_work, names
from interpreters.lazy.memories import storage_of
from interpreters.lazy.recorder import Recorder
from interpreters.lazy.signatures import Signature, described

aten = torch.ops.aten
_Keys = torch._C.DispatchKey
Handler = Callable[[OpOverload, tuple[Any, ...], dict[str, Any]], Any]

_MOST_FRAGMENTS = 16384
_WITHOUT_ELEMENTS = names(
    "_unsafe_view unsafe_split unsafe_split_with_sizes is_same_size is_set_to is_pinned "
    "_has_compatible_shallow_copy_type sym_size sym_stride sym_numel sym_storage_offset "
    "sym_is_contiguous is_contiguous _has_same_storage_numel"
)
_MADE_OF_OTHERS = names(
    "_pack_padded_sequence _new_zeros_with_same_feature_meta view_copy permute_copy t_copy "
    "transpose_copy slice_copy select_copy squeeze_copy unsqueeze_copy expand_copy"
)
"""As for each `_foreach_` operation, ATen's own kernel only calls other operations."""


@final
class Operations:
    """What all threads' modes share."""

    def __init__(self, recorder: Recorder, taught: Definitions) -> None:
        self.recorder = recorder
        self._taught = taught
        self._definitions = {**DERIVED, **optimiser_steps.DEFINITIONS, **data_dependent.DEFINITIONS}
        self._handlers: dict[OpOverload, Handler] = {}
        self._pointwise: dict[OpOverload, Signature] = {}
        self._fragments: dict[Hashable, tuple[Fragment, HostWork]] = {}

    def define(self, operation: Callable[..., Any], definition: Callable[..., Any]) -> None:
        """Before the operation is first met."""
        self._definitions[operation] = definition

    def handler(self, func: OpOverload) -> Handler:
        return self._handlers.get(func) or self._handlers.setdefault(func, self._chosen(func))

    def _chosen(self, func: OpOverload) -> Handler:
        if not isinstance(func, OpOverload):
            self.recorder.refuse(str(func), "it is not among the supported operations")
        for known in self._taught, self._definitions:
            if (instead := known.get(func) or known.get(func.overloadpacket)) is not None:
                return functools.partial(self._defined, instead)
        if func.namespace == "c10d":
            return Collectives(self.recorder, self.apply)
        operation = Operation.of(func)
        name = operation.name
        own = {
            "_local_scalar_dense": self._item,
            "_assert_async": self._assertion,
            "set": self._set,
            "resize": self._resize,
            "resize_as": self._resize,
            **dict.fromkeys(data_dependent.BY_STOCK, self._on_host),
        }
        if name in own:
            return own[name]
        if func.namespace in ("profiler", "prim") or name in _WITHOUT_ELEMENTS or _is_query(func):
            return _by_stock
        if operation.is_composite:
            kernel = functools.partial(func._op_dk, _Keys.CompositeImplicitAutograd)
            return functools.partial(self._defined, kernel)
        if func.namespace == "aten" and (func.is_view or torch.Tag.inplace_view in func.tags):
            return _by_stock
        if name.startswith("_foreach_") or name in _MADE_OF_OTHERS:
            kernel = functools.partial(func._op_dk, _explicit(func))
            return functools.partial(self._defined, kernel)
        signature = Signature.of(operation)
        computed = functools.partial(self._computed, signature)
        if name in data_dependent.SOMETIMES:
            rewrite = data_dependent.SOMETIMES[name]
            return functools.partial(self._rewritten, rewrite, computed)
        if signature.is_pointwise:
            self._pointwise[func] = signature
        return computed

    def _defined(
        self,
        definition: Callable[..., Any],
        func: OpOverload,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        thread = self.recorder.thread
        thread.is_aside = False
        try:
            with OperationMode(self):
                return definition(*args, **kwargs)
        except NotSupported as refusal:
            self.recorder.refuse(str(func.overloadpacket), str(refusal))
        finally:
            thread.is_aside = True

    def _rewritten(
        self,
        rewrite: data_dependent.Rewrite,
        otherwise: Handler,
        func: OpOverload,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if rewrite.applies(args, kwargs):
            return self._defined(functools.partial(rewrite.instead, func), func, args, kwargs)
        return otherwise(func, args, kwargs)

    def _computed(
        self, signature: Signature, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        key, tensors, numbers, varying, generator = signature.sorted(args, kwargs)
        found = self._fragments.get(known := (func, key))
        if found is None:
            device = kwargs.get("device")
            if not all(each.is_cpu for each in tensors) or (device and device.type != "cpu"):
                return self._elsewhere(func, args, kwargs)
            try:
                found = self._lowered(known, func, args, kwargs, varying)
            except Resized as resized:
                self._resize(
                    aten.resize_.default, (tensors[resized.position], resized.result.shape), {}
                )
                return self._computed(signature, func, args, kwargs)
        fragment, work = found
        if fragment.draws:
            numbers += take_streams(generator, fragment.draws)
        return self.recorder.perform(
            fragment, tensors, numbers, work, lambda: func(*args, **kwargs)
        )

    def _lowered(
        self,
        key: Hashable,
        func: OpOverload,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        varying: Sequence[str],
    ) -> tuple[Fragment, HostWork]:
        tensors, arguments = tensors_in([args, kwargs]), [*args, *kwargs.values()]
        try:
            fragment = fragment_of(func, args, kwargs, varying)
        except NotSupported as refusal:
            self.recorder.refuse(str(func.overloadpacket), str(refusal))
        work = host_work(Operation.of(func).name, fragment, tensors, arguments)
        return self._remembered(key, fragment, work)

    def _remembered(
        self, key: Hashable, fragment: Fragment, work: HostWork
    ) -> tuple[Fragment, HostWork]:
        if len(self._fragments) >= _MOST_FRAGMENTS:
            self._fragments.clear()
        return self._fragments.setdefault(key, (fragment, work))

    def apply(
        self,
        name: str,
        build: Callable[..., Fragment],
        tensors: Sequence[torch.Tensor],
        settings: tuple[Hashable, ...],
        numbers: Sequence[int] = (),
    ) -> Any:
        """An operation of our own, whose fragment is `build(builder, tensors, *settings)`."""
        with self.recorder.aside():
            if not all(each.is_cpu for each in tensors):
                self.recorder.refuse(name, _NOT_ON_THE_HOST)
            fragment = self.fragment(
                (build, settings, described(tensors, [])),
                lambda: build(Builder(name, tensors), tensors, *settings),
            )
            return self.recorder.perform(fragment, tensors, numbers)

    def fragment(self, key: Hashable, build: Callable[[], Fragment]) -> Fragment:
        return (self._fragments.get(key) or self._remembered(key, build(), HostWork.NONE))[0]

    def pointwise_signature(self, func: OpOverload) -> Signature | None:
        """None unless it is recorded as it is, by a pointwise rule."""
        self.handler(func)
        return self._pointwise.get(func)

    def _elsewhere(self, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Tensors on the device `meta` have no elements, and so there is nothing to compute."""
        tensors, device = tensors_in([args, kwargs]), kwargs.get("device")
        kinds = {each.device.type for each in tensors} | ({device.type} if device else set())
        name = Operation.of(func).name
        if not kinds <= {"cpu", "meta"}:
            self.recorder.refuse(str(func.overloadpacket), _NOT_ON_THE_HOST)
        if device and device.type == "cpu" and (name.endswith("_like") or name.startswith("new_")):
            model = torch.empty_like(args[0], device="cpu")
            return self.handler(func)(func, (model, *args[1:]), kwargs)
        return func(*args, **kwargs)

    def _item(self, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.executor.fetch(self.recorder.memories(args))
        return func(*args)

    def _assertion(self, _: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.apply("an assertion", _asserting, args[:1], args[1:] or ("it does not hold",))

    def _on_host(self, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        memories = recorder.memories(tensors_in(args))
        recorder.executor.fetch(memories)
        if tensors_in(kwargs):
            recorder.refuse(str(func.overloadpacket), "its form `out` is not supported")
        results = func(*args, **kwargs)
        recorder.adopt(tensors_in(results), on_gpu=any(each.on_gpu for each in memories))
        return results

    def _set(self, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A storage that was unpickled cannot be resized, and yet nothing else has its bytes."""
        source = args[1] if args[1:] else None
        if isinstance(source, torch.UntypedStorage) and not hasattr(source, "_exact_memory"):
            self.recorder.memory(source).is_lent = False
        return func(*args, **kwargs)

    def _resize(self, func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not args[0].is_cpu:
            return func(*args, **kwargs)
        storage = storage_of(args[0])
        memory, before = self.recorder.memory(storage), storage.nbytes()
        self.recorder.executor.release(memory)
        result = func(*args, **kwargs)
        if storage.nbytes() > before:
            memory.host_bytes(storage)[before:] = 0
        return result


_NOT_ON_THE_HOST = "a tensor was put on a GPU outside `exact`: move it to the CPU beforehand"


@final
class OperationMode(TorchDispatchMode):
    def __init__(self, operations: Operations) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._operations = operations
        self._recorder = operations.recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it compiles nothing here, and takes seconds to import

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        recorder = self._recorder
        thread = recorder.thread
        if thread.is_aside or recorder.is_closed:
            return func(*args, **(kwargs or {}))
        if types and any(_dispatches_itself(each) for each in types):
            return NotImplemented  # we then see what it does with its parts
        with recorder.lock, torch._C.DisableTorchFunction():  # `aside`, but quicker
            thread.is_aside = True
            try:
                return self._operations.handler(func)(func, args, kwargs or {})
            finally:
                thread.is_aside = False


def _by_stock(func: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return func(*args, **kwargs)


def _is_query(func: OpOverload) -> bool:
    """Whether it is an extension's, and meets no tensor. torchvision asks its version so."""
    parts = *func._schema.arguments, *func._schema.returns
    return func.namespace != "aten" and not any("Tensor" in str(each.type) for each in parts)


def _explicit(func: OpOverload) -> torch._C.DispatchKey:
    keys = _Keys.CompositeExplicitAutograd, _Keys.CompositeExplicitAutogradNonFunctional
    return next(filter(func.has_kernel_for_dispatch_key, keys))


def _dispatches_itself(kind: Any) -> bool:
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _asserting(builder: Builder, _: Sequence[torch.Tensor], otherwise: str) -> Fragment:
    builder.require(packed(builder.read(0)).astype(DType.BOOL), otherwise)
    return builder.finish([None], None)
