"""Turning the lazy mode on and off, in one thread and in the threads and processes it starts."""

from __future__ import annotations

import functools
import logging
import multiprocessing.process
import multiprocessing.spawn
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, final

import torch
from attrs import frozen
from torch.jit._fuser import optimized_execution
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from effects.capture import Definitions
from effects.errors import InvalidInput, ToolchainUnavailable
from effects.graph.contract import Contract
from effects.program import Action, fail
from effects.script_events import Event
from interpreters.capture.initialisers import truncated_normal
from interpreters.capture.recording.ambient import without_mkldnn
from interpreters.lazy import exports, gpu_names, raw_memory, signals, updates
from interpreters.lazy.data_parallel import Reducers
from interpreters.lazy.dispatch import OperationMode, Operations
from interpreters.lazy.executor import Run
from interpreters.lazy.functions import FunctionMode
from interpreters.lazy.generators import can_count_streams
from interpreters.lazy.locks import can_lock, met_a_lock
from interpreters.lazy.patches import Patches
from interpreters.lazy.provenance import Provenance
from interpreters.lazy.recorder import Recorder
from interpreters.lazy.threads import ScriptThreads

T = TypeVar("T")
Original = Callable[..., Any]

_ONE_AT_A_TIME = threading.Lock()
_LOCKED_MEMORY = (
    "SpectralMC: this code reads or writes the memory of a tensor that lives on the run's device. "
    "It is a C++ extension, or a thread that was started before `exact`: give it `x.numpy()`"
)


@final
@frozen
class Children:
    """How a process that the script starts goes on being exact."""

    forked: Callable[[], Run]
    """It opens a session in a forked child."""
    spawned: Callable[[bool], object]
    """Given whether the process is a daemon. Unpickling what it gives turns the mode on."""


@final
class _Thread(threading.local):
    functions: FunctionMode | None = None
    is_in_session = False
    is_suspended = False
    starts_daemon = False


@final
class LazyMode:
    def __init__(
        self,
        run: Run,
        contract: Contract,
        taught: Definitions,
        children: Children,
        note: Callable[[Event], None] | None,
    ) -> None:
        """`note` hears the events of a receipt."""
        self._run = run
        self.recorder = Recorder(self._in_session, contract, Provenance(note) if note else None)
        self._operations = Operations(self.recorder, taught)
        self._taught = taught
        self._children = children
        self._thread = _Thread()
        self.threads = ScriptThreads(self.recorder, self._in_this_thread)
        self._reducers = Reducers(self.recorder)
        self._inherited: list[object] = []

    @contextmanager
    def on(self) -> Iterator[Patches]:
        """At the end, every tensor has its elements in its own memory again."""
        recorder = self.recorder
        if not _ONE_AT_A_TIME.acquire(blocking=False):
            reason = "this process is in one already, perhaps that of `spectralmc run`"
            recorder.executor.run(fail(InvalidInput("exact", reason)))
        with ExitStack() as undo:
            undo.callback(_ONE_AT_A_TIME.release)
            if not (can_lock() and can_count_streams()):
                reason = "its storages or generators are laid out in a way that `exact` cannot use"
                recorder.executor.run(
                    fail(ToolchainUnavailable(f"torch {torch.__version__}", reason))
                )
            patches = Patches(recorder, undo)
            raw_memory.install(recorder, patches)
            gpu_names.install(recorder, patches)
            exports.install(recorder, patches, self.suspending)
            if not self._taught:
                updates.install(self._operations, patches)
            self._reducers.install(patches)
            self._fix_settings(patches, undo)
            patches.around(torch.autograd, "_engine_run_backward", self._backward)
            self.threads.install(patches)
            patches.around(multiprocessing.process.BaseProcess, "start", self._start_process)
            patches.around(multiprocessing.spawn, "get_preparation_data", self._preparation)
            patches.around(os, "fork", self._fork)
            signals.install(self._may_handle_signal, patches, undo)
            undo.callback(self._close)
            undo.enter_context(self._in_this_thread())
            try:
                yield patches
            except RuntimeError as error:
                if met_a_lock(error):
                    error.add_note(_LOCKED_MEMORY)
                raise

    def suspending(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        """For code that reads memory directly, and is exact already or computes nothing."""
        recorder = self.recorder
        with recorder.aside():
            recorder.executor.release_all()
        recorder.thread.is_aside = self._thread.is_suspended = True
        try:
            return original(*args, **kwargs)
        finally:
            recorder.thread.is_aside = self._thread.is_suspended = False

    def _in_session(self, action: Action[T, object]) -> T:
        self._thread.is_in_session = True
        try:
            with torch._C._DisableTorchDispatch():  # a GPU's transfers are torch operations
                return self._run(action)
        finally:
            self._thread.is_in_session = False

    def _may_handle_signal(self, handler: object) -> bool:
        thread = self._thread
        if self.recorder.thread.is_aside:
            # Compiling can take long, and Ctrl-C there leaves the tape as it was.
            return thread.is_suspended or (
                thread.is_in_session
                and handler is signal.default_int_handler
                and not self.recorder.executor.is_overwriting
            )
        modes = *_get_current_dispatch_mode_stack(), *_get_current_function_mode_stack()  # type: ignore[no-untyped-call]
        return thread.functions is None or {OperationMode, FunctionMode} <= set(map(type, modes))

    def cut(self, *_: object, is_update: bool = False) -> None:
        if self.recorder.is_on:
            with self.recorder.aside():
                self.recorder.executor.cut(is_update=is_update)

    def _close(self) -> None:
        with self.recorder.aside():
            self.recorder.is_closed = True
            self.recorder.executor.release_all()

    @contextmanager
    def _in_this_thread(self) -> Iterator[None]:
        functions = self._thread.functions = FunctionMode(self._operations, self._taught)
        # TorchScript's optimiser would fuse operations into kernels of its own.
        with optimized_execution(False), OperationMode(self._operations), functions:
            try:
                yield
            finally:
                self._thread.functions = None

    def _fix_settings(self, patches: Patches, undo: ExitStack) -> None:
        """Each of these would change, with the machine, which operations PyTorch asks for."""
        backends: Any = torch.backends
        patches.answer(backends.opt_einsum.m, "is_available", False)
        patches.answer(backends.mha, "get_fastpath_enabled", False)
        patches.instead(torch.nn.init, "_no_grad_trunc_normal_", truncated_normal)
        select, recorder = torch._C._select_conv_backend, self.recorder

        def selected(*args: Any, **kwargs: Any) -> object:
            if recorder.thread.is_aside and sys._getframe(1).f_globals["__name__"].startswith(
                "torch."
            ):
                return without_mkldnn(select, *args, **kwargs)
            return select(*args, **kwargs)

        patches.value(torch._C, "_select_conv_backend", selected)
        # It prints a traceback for each mistake of shape, which is raised anyway.
        log = logging.getLogger("torch._subclasses.fake_tensor")
        log.addFilter(quiet := lambda _: not recorder.thread.is_aside)
        undo.callback(log.removeFilter, quiet)
        updated = functools.partial(self.cut, is_update=True)
        undo.enter_context(register_optimizer_step_post_hook(updated))

        def compiled(original: Original, *args: Any, **kwargs: Any) -> Any:
            if not stances:
                stances.append(undo.enter_context(torch.compiler.set_stance("force_eager")))
            chosen = {"backend": "eager", "mode": None, "options": None}
            return original(*args, **kwargs | chosen)

        stances: list[object] = []
        if "torch._dynamo" in sys.modules:  # something may have been compiled already
            stances.append(undo.enter_context(torch.compiler.set_stance("force_eager")))
        patches.around(torch, "compile", compiled)

    def _backward(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        """Hooks and checkpoints run the script's code, which needs the function mode again."""
        if self._thread.functions is None:  # a thread that is older than the mode
            return original(*args, **kwargs)
        with self._thread.functions:
            gradients = original(*args, **kwargs)
        if kwargs.get("accumulate_grad") and torch._C._current_autograd_node() is None:
            self._reducers.finish()
            self.cut()
        return gradients

    def _start_process(self, original: Original, process: Any) -> None:
        self._thread.starts_daemon = process.daemon
        original(process)

    def _preparation(self, original: Original, name: str) -> dict[str, object]:
        """A spawned child unpickles this before it imports the script again."""
        return {**original(name), "exact": self._children.spawned(self._thread.starts_daemon)}

    def _fork(self, original: Callable[[], int]) -> int:
        recorder = self.recorder
        with recorder.aside():
            recorder.executor.fetch_all()
            child = original()
            if not child:
                self._inherited += self._run, recorder.executor.forked()
                self._run, recorder.provenance = self._children.forked(), None
        return child
