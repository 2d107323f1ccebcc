"""The global generators as a Dataset sees them: seeded for each sample, and its thread's alone."""

from __future__ import annotations

import ctypes
import functools
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, final

import numpy as np
import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from interpreters.isolation.reachability import global_aliases
from interpreters.isolation.routing import is_alone, substituted
from interpreters.isolation.sources import (
    NUMPY,
    PYTHON,
    TORCH,
    routed_sources,
    routed_torch_generator,
)

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@final
class Generators:
    """For the code that can be reached from `readers`."""

    def __init__(self, *readers: object) -> None:
        self._always_private = False
        self._own = random.Random(0), np.random.RandomState(0), torch.Generator()
        # Not a `cached_property`, whose lock another thread might hold when a worker is forked.
        self._aliases = functools.cache(lambda: global_aliases(*readers))

    def before_fork(self) -> None:
        """A child must not wait for the lock of a generator that another thread was using."""
        self._always_private = not is_alone()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Torch has one thread meanwhile, since its sums depend on the number."""
        with _borrowed() if is_alone() and not self._always_private else self._private():
            yield

    @contextmanager
    def _private(self) -> Iterator[None]:
        python, numpy, of_torch = self._own
        with (
            routed_sources(self._aliases()),
            routed_torch_generator(),
            substituted([(PYTHON, python), (NUMPY, numpy), (TORCH, of_torch)]),
            _one_thread_here(),
            _DrawingFrom(of_torch),
        ):
            yield


def seed_globals(seed: int) -> None:
    """The three are all Mersenne twisters, so each gets a seed of its own."""
    random.seed(seed)
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed & 0xFFFF_FFFF)


@contextmanager
def _borrowed() -> Iterator[None]:
    """The quick way, when there is nobody to disturb."""
    python, numpy, of_torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(of_torch)


@contextmanager
def _one_thread_here() -> Iterator[None]:
    """`torch.set_num_threads` would also hold every thread that starts meanwhile to one."""
    threads, library = torch.get_num_threads(), _torch_library()
    with ExitStack() as undo:
        library.omp_set_num_threads(1)
        undo.callback(library.omp_set_num_threads, threads)
        if torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
            undo.callback(library.MKL_Set_Num_Threads_Local, library.MKL_Set_Num_Threads_Local(1))
        yield


@functools.cache
def _torch_library() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)


@final
class _DrawingFrom(TorchDispatchMode):
    """Hands `generator` to each of this thread's operations that would use the global one."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = generator

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or each worker would spend seconds on importing it

    # The inherited pair also saves and restores flags that all threads share.
    def __enter__(self) -> None:
        torch._C._push_on_torch_dispatch_stack(self)

    def __exit__(self, *_: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        seeded, name = _with_generator(func), func._name
        if seeded is None and torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE):
            with self:  # such as `dropout`, which is not taken apart in inference mode
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if seeded is None:
            if func is torch.ops.aten.native_dropout.default:
                raise NotImplementedError(f"{func} takes no generator: use `dropout`")
            return func(*args, **kwargs)  # attention and the like, which draw only on a GPU
        names = [each.name for each in func._schema.arguments]
        named = dict(zip(names, args, strict=False)) | kwargs
        given = named.get("generator")
        if given is None or given._cdata == TORCH._cdata:  # type: ignore[attr-defined]
            named["generator"] = self._generator
        return seeded(**named)


@functools.cache
def _with_generator(operation: OpOverload) -> Callable[..., object] | None:
    """The overload that has the same arguments, and a generator."""

    def others(overload: OpOverload) -> list[tuple[str, str]]:
        arguments = overload._schema.arguments
        return [(each.name, str(each.type)) for each in arguments if each.name != "generator"]

    packet = operation.overloadpacket
    for overload in (getattr(packet, name) for name in packet.overloads()):
        if others(overload) == others(operation) and "generator" in str(overload._schema):
            return overload._op  # type: ignore[no-any-return]
    return None
