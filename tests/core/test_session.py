"""A session that stays open: what lasts, what is given back, and what is refused."""

import contextlib
import functools
import gc
import os
import signal
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from returns.result import Failure, Success
from torch._subclasses.fake_tensor import FakeTensorMode

import spectralmc as smc
from effects.devices import Gpu
from effects.graph import DType, Graph, ops
from effects.process import HoldSignals, Notify, TakeSignal
from effects.program import pure
from interpreters.backend import compiled_engine
from interpreters.capture.recording import result_shapes
from interpreters.cpu import engine as cpu
from interpreters.gpu import pacing
from interpreters.runtime import tensors
from spectralmc import errors
from spectralmc.graphs import evaluate

X = ops.placeholder("x", DType.I32, (4,))
INCREMENT = Graph.of({"x": X + 1})
ZEROS = {"x": smc.Array.of(np.zeros(4), DType.I32)}
CLOSED = Failure(errors.SessionUnavailable("the session is closed: open another"))


def first_of(session, held):
    return smc.unwrap(session.run(smc.Fetch(held)))["x"].data.flat[0]


def stepped(session, held, graph=INCREMENT):
    return smc.unwrap(session.run(smc.TrainStep(graph, held)))


def placed(session, arrays=ZEROS):
    return smc.unwrap(session.run(smc.Place(arrays)))


@pytest.fixture
def session(device):
    with smc.Session(device) as opened:
        yield opened


@pytest.fixture
def prepared(monkeypatch):
    """The graphs that a compiling engine has been asked to prepare."""
    graphs, real = [], compiled_engine.CompiledEngine.prepare

    def prepare(self, graph, *rest):
        graphs.append(graph)
        return real(self, graph, *rest)

    monkeypatch.setattr(compiled_engine.CompiledEngine, "prepare", prepare)
    return graphs


def test_memory_and_kernels_last_from_program_to_program(session, prepared):
    held = placed(session)
    for _ in range(5):
        held = stepped(session, held)
    assert first_of(session, held) == 5
    assert prepared.count(INCREMENT) == (session.device != smc.Reference())


def test_closing_frees_the_tensors_and_refuses_all_that_follows(session, device):
    held = placed(session)
    block = weakref.ref(held.storage.block)
    session.close()
    session.close()
    assert block() is None and session.closed
    assert session.run(pure(None)) == CLOSED
    assert "freed when their session closed" in str(smc.run(smc.Fetch(held), device).failure())


def test_tensors_belong_to_their_session_but_those_of_run_to_none(session, device):
    held = placed(session)
    with smc.Session(device) as other:
        for effect in smc.Fetch(held), smc.TrainStep(INCREMENT, held):
            assert "belong to another session" in str(other.run(effect).failure())
    assert first_of(session, held) == 0
    assert first_of(session, stepped(session, smc.unwrap(smc.run(smc.Place(ZEROS), device)))) == 1


def test_failures_and_exceptions_leave_it_usable(session):
    held = placed(session)
    misfit = Graph.of({"x": ops.placeholder("y", DType.I32, (4,))})
    assert isinstance(session.run(smc.TrainStep(misfit, held)).failure(), errors.InvalidInput)
    with pytest.raises(KeyError):
        session.run(smc.Fetch(held, ("absent",)))
    with pytest.raises(ZeroDivisionError):
        session.run(Notify(lambda: 1 / 0))
    assert first_of(session, stepped(session, held)) == 1


def test_an_absent_device_is_each_programs_failure():
    with smc.Session(smc.Cuda(999)) as session:
        for _ in range(2):
            assert isinstance(session.run(pure(None)).failure(), errors.DeviceUnavailable)


def test_a_dry_run_leaves_the_sessions_tensors_alone(session):
    held = placed(session)
    twice = smc.TrainStep(INCREMENT, held).bind(lambda _: smc.Fetch(held))
    rehearsal = session.dry_run(twice)
    assert [each.effect for each in rehearsal.effects] == ["TrainStep", "Fetch"]
    assert rehearsal.failure == errors.StateConsumed()
    assert first_of(session, held) == 0


def test_each_program_gives_back_signals_locks_and_the_float_mode(session, tmp_path):
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    assert session.run(HoldSignals(True)) == Success(None)
    assert [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)] == handlers
    try:
        torch.set_flush_denormal(True)
        tiny = np.array([71362], np.uint32).view(np.float32)
        inside = smc.unwrap(session.run(pure(None).map(lambda _: tiny * np.float32(1))))
        assert inside.view(np.uint32)[0] and not (tiny * np.float32(1)).view(np.uint32)[0]
    finally:
        torch.set_flush_denormal(False)
    batches = [(torch.ones(2, 1), torch.ones(2, 1))] * 2
    model, checkpoints = torch.nn.Linear(1, 1), smc.Checkpoints(tmp_path / "run", resume=True)
    training = smc.fit(model, torch.nn.MSELoss(), batches, smc.SGD(lr=0.1), checkpoints=checkpoints)
    with smc.Session(smc.Reference()) as holder:
        digest = smc.unwrap(holder.run(training)).digest
        assert smc.unwrap(smc.run(training, smc.Reference())).digest == digest


def test_a_profile_that_is_handed_over_watches_every_thread(device):
    with smc.profile() as profile:
        pass
    with smc.Session(device, profile=profile) as session, ThreadPoolExecutor(1) as pool:
        held = placed(session, {"x": ZEROS["x"], "large": smc.Array.of(np.zeros(1000))})
        pool.submit(stepped, session, held).result()
    (step,) = (each for each in profile.effects if each.name.startswith("TrainStep"))
    assert step.count == 1 and step.peak_bytes > 8000


def test_threads_may_share_a_session_or_have_their_own(session, device):
    """Two kernels, so that a GPU records a graph while other threads launch."""
    graph = Graph.of({"x": X + 1, "total": ops.reduce_sum(X)})

    def count(shares):
        with contextlib.nullcontext(session) if shares else smc.Session(device) as own:
            held = placed(own, ZEROS | {"total": smc.Array.of(0, DType.I32)})
            for _ in range(50):
                held = stepped(own, held, graph)
            return first_of(own, held)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, [True, True, False] * 4)) == [50] * 12


def test_a_callback_may_use_the_session_even_through_another_thread(session):
    seen = []

    def inner():
        seen.append(smc.unwrap(session.run(evaluate(INCREMENT, ZEROS)))["x"].data[0])

    with ThreadPoolExecutor(1) as pool:
        session.run(Notify(inner).bind(lambda _: Notify(lambda: pool.submit(inner).result(60))))
    assert seen == [1, 1]


def test_a_program_fails_once_its_session_has_closed(session):
    assert session.run(Notify(session.close).bind(lambda _: smc.Place(ZEROS))) == CLOSED


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused_and_closes_nothing():
    with smc.Session(smc.Cpu(2)) as session:
        held = placed(session)
        if (child := os.fork()) == 0:
            refused = False
            try:
                signal.alarm(20)
                refused = "forked" in str(session.run(smc.Fetch(held)))
                session.close()
            finally:
                os._exit(0 if refused else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert first_of(session, stepped(session, held)) == 1


def test_a_forgotten_session_ends_its_threads():
    def threads():
        return {each.name for each in Path("/proc/self/task").iterdir()}

    smc.unwrap(smc.run(pure(None), smc.Cpu(1)))
    before, session = threads(), smc.Session(smc.Cpu(4))
    placed(session)
    own = threads() - before
    del session
    gc.collect()
    assert len(own) == 3
    assert len(own & threads()) < 3  # one that has been joined may be listed a moment longer


def test_calls_leave_no_memory_behind(device):
    with smc.compile(torch.nn.Linear(4, 4), device) as forward:
        x, traced = torch.ones(2, 4), []
        tracemalloc.start()
        try:
            for _ in range(2):
                for _ in range(500):
                    smc.unwrap(forward(x))
                gc.collect()
                traced.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
    assert traced[1] - traced[0] < 500 * 32  # less than the least object for each call


def test_ever_new_shapes_do_not_fill_pytorchs_cache(monkeypatch):
    monkeypatch.setattr(result_shapes, "MOST_CACHED", 10)
    with smc.Session(smc.Reference()) as session:
        for size in range(1001, 1031):
            smc.unwrap(session.run(smc.call(torch.neg, torch.ones(size))))
    assert len(FakeTensorMode.cache) < 20


def test_the_code_of_old_graphs_is_unloaded_and_loaded_again(session, monkeypatch):
    def mapped():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line.split()[-1] for line in lines if "/kernels/" in line}

    monkeypatch.setattr(tensors, "PREPARED_GRAPHS", 1)
    monkeypatch.setattr(cpu, "_kernels", functools.lru_cache(maxsize=1)(cpu._Kernels))
    held, before = placed(session), mapped()
    for amount in 1001, 1002, 1003, 1001:
        for _ in range(3):
            held = stepped(session, held, Graph.of({"x": X + amount + ops.reduce_sum(X) * 0}))
    assert first_of(session, held) == 3 * 4007
    assert len(mapped() - before) == isinstance(session.device, smc.Cpu)


class LongStep:
    """A step of many kernels, and a signal that arrives during the first of them."""

    def __init__(self, device, monkeypatch):
        side = 2048 if isinstance(device, Gpu) else 64
        x = later = ops.placeholder("x", DType.F32, (side, side))
        for _ in range(30):
            later = ops.matmul(later, x)
        self.graph = Graph.of({"x": later})
        self.start = {"x": smc.Array.of(-np.eye(side), DType.F32)}
        self.parts, self.signal = 0, None
        if isinstance(device, Gpu):
            monkeypatch.setattr(pacing, "STRETCH_WORK", 1)
            monkeypatch.setattr(pacing.Pacer, "before", self._counted(pacing.Pacer.before))
        else:
            runtime = cpu._runtime(cpu.find_compiler())
            monkeypatch.setattr(cpu, "_PATIENCE_MILLISECONDS", 0)
            monkeypatch.setattr(runtime, "run", self._counted(runtime.run))

    def _counted(self, part):
        def counted(*arguments):
            result = part(*arguments)
            self.parts += 1
            if self.signal and self.parts == 2:
                signal.raise_signal(self.signal)
            return result

        return counted

    def on(self, held, number):
        self.parts, self.signal = 0, number
        return smc.TrainStep(self.graph, held)


@pytest.fixture
def long_step(device, monkeypatch):
    if device == smc.Reference() or threading.current_thread() != threading.main_thread():
        pytest.skip("it needs kernels, and the thread that handles signals")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield LongStep(device, monkeypatch)
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_graph_between_kernels_and_its_state_is_refused(session, long_step):
    held, other = placed(session, long_step.start), placed(session)
    with pytest.raises(KeyboardInterrupt):
        session.run(long_step.on(held, signal.SIGINT))
    assert long_step.parts == 2
    assert "a step was interrupted" in str(session.run(smc.Fetch(held)).failure())
    assert first_of(session, other) == 0
    held = placed(session, long_step.start)
    for _ in range(3):
        held = smc.unwrap(session.run(long_step.on(held, None)))
        assert first_of(session, held) == -1 and long_step.parts >= 30


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_held_signal_lets_the_step_end(number, session, long_step):
    @smc.program
    def training():
        yield from HoldSignals(True)
        held = yield from long_step.on((yield from smc.Place(long_step.start)), number)
        return held, (yield from TakeSignal())

    held, noted = smc.unwrap(session.run(training()))
    assert (first_of(session, held), noted) == (-1, number)


def test_a_users_handler_runs_at_once_and_cannot_break_in(session, long_step):
    seen = []
    signal.signal(
        signal.SIGINT, lambda *_: seen.append((long_step.parts, session.run(smc.Place(ZEROS))))
    )
    held = smc.unwrap(session.run(long_step.on(placed(session, long_step.start), signal.SIGINT)))
    assert first_of(session, held) == -1
    ((parts, outcome),) = seen
    assert parts == 2 and "from a signal handler" in str(outcome.failure())

    signal.signal(signal.SIGINT, lambda *_: session.close())
    assert session.run(long_step.on(held, signal.SIGINT).bind(smc.Fetch)) == CLOSED
    assert long_step.parts >= 30
