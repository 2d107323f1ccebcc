"""The GPU engine's bookkeeping, against a driver and a stream that only keep records."""

import contextlib
import functools
import itertools
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

import spectralmc as smc
from effects.errors import OutOfMemory
from effects.graph import DType, Graph, ops
from effects.graph.primitives import ExactProduct
from effects.graph.value import apply
from interpreters.capture.recording.conversion import gpu_array_of, tensor_of
from interpreters.compiler.plan import plan
from interpreters.gpu import driver, engine, memory, pacing
from interpreters.gpu.vendors import CUDA
from interpreters.refusal import Refusal
from interpreters.render.gpu_target import MatrixInstructions, named_target
from interpreters.runtime.dry_engine import DryEngine
from interpreters.runtime.engine import Abandoned, Location
from interpreters.runtime.memory import Block, layout_of

STREAM, BASES = 7, (0, 1 << 20, 2 << 20, 3 << 20)


class Gpu:
    """Stands for the driver's library and for torch's stream."""

    cuda_stream = STREAM

    def __init__(self):
        self.calls, self.live, self.failing = [], set(), {}
        self._handles = itertools.count(100)

    def __getitem__(self, name):
        if name == CUDA.error_name_function:
            return lambda status, out: setattr(out._obj, "value", b"CUDA_ERROR_%d" % status)
        role = next(role for role, each in CUDA.driver_functions.items() if each == name)
        return lambda *arguments: self._call(role, arguments)

    def _call(self, role, arguments):
        if role in self.failing:
            return self.failing[role]
        if role.startswith(("destroy", "unload")):
            self.live.remove(arguments[0].value)
        for out in (each._obj for each in arguments if hasattr(each, "_obj")):
            out.value = next(self._handles)
            self.live |= {out.value} if role != "get_function" else set()
        recorded = role == "launch_kernel" and arguments[8] != STREAM
        self.calls.append("record_kernel" if recorded else role)
        return 0

    def synchronize(self):
        self.calls.append("wait")

    def record_event(self):
        return self

    def taken(self, *roles):
        calls, self.calls = self.calls, []
        return [each for each in calls if each in roles]


@pytest.fixture
def gpu():
    return Gpu()


@pytest.fixture
def backend(gpu, monkeypatch):
    def compile_plan(planned, *_):
        kernel = SimpleNamespace(
            blocks=1, threads=1, partial_bytes=0, phases=(), bulk=None, variant=""
        )
        return [(kernel, "name", str(call.kernel.axes).encode()) for call in planned.calls]

    monkeypatch.setattr(driver, "load_library", lambda *_: (gpu, None))
    monkeypatch.setattr(engine, "streams", lambda _: (gpu, gpu))
    monkeypatch.setattr(engine, "GpuMemory", lambda _: DryEngine.memory)
    monkeypatch.setattr(engine.Workspace, "of", lambda *_: SimpleNamespace(address=0))
    monkeypatch.setattr(engine, "compile_plan", compile_plan)
    monkeypatch.setattr(engine, "target_of", lambda _: None)
    monkeypatch.setattr(engine.GpuBackend, "current", contextlib.nullcontext)
    return engine.GpuBackend(smc.Cuda(0), Mock(vendor=CUDA))


def products(side, count):
    x = y = ops.placeholder("x", DType.F32, (side, side))
    for _ in range(count):
        y = ops.matmul(y, x)
    return plan(Graph.of({"y": y}), {"x": Location(0, 0)}, {"y": Location(1, 0)})


def test_a_plan_that_repeats_is_recorded_off_the_shared_stream(backend, gpu):
    loaded = backend.load(products(512, 3))
    gpu.taken()
    for expected in (
        ["launch_kernel"] * 3,
        ["record_kernel"] * 3 + ["launch_graph"],
        ["launch_graph"],
    ):
        loaded.run(BASES)
        assert gpu.taken("launch_kernel", "record_kernel", "launch_graph", "wait") == expected
    backend.finish()
    assert not gpu.live


@pytest.mark.parametrize(
    ("passes", "used"), [(True, MatrixInstructions.WARPGROUP), (False, MatrixInstructions.NONE)]
)
def test_matrix_units_are_tested_once_and_only_for_a_plan_that_needs_them(
    backend, monkeypatch, passes, used
):
    tests, targets = [], []
    monkeypatch.setattr(engine, "tested_target", functools.cache(engine.tested_target.__wrapped__))
    monkeypatch.setattr(engine, "target_of", lambda _: named_target("sm_90"))
    monkeypatch.setattr(engine, "adds_exactly", lambda *_: tests.append(1) or passes)
    x, scales = ops.placeholder("x", DType.F16, (1, 1, 1)), ops.full((1, 1, 1), 1, DType.F32)
    graph = Graph.of({"y": apply(ExactProduct(64), x, x, scales, scales)})
    compile_plan = engine.compile_plan
    monkeypatch.setattr(engine, "compile_plan", lambda *a: targets.append(a[2]) or compile_plan(*a))
    backend.load(products(8, 1))
    assert not tests
    for _ in range(2):
        backend.load(plan(graph, {"x": Location(0, 0)}, {"y": Location(1, 0)}))
        assert (len(tests), targets[-1].matrix_instructions) == (1, used)


def test_a_long_plan_is_queued_two_stretches_at_a_time(backend, gpu):
    loaded = backend.load(products(1 << 14, 4))
    gpu.taken()
    loaded.run(BASES)
    ahead, paced = ["launch_kernel"] * 2, ["wait", "launch_kernel"] * 2
    assert gpu.taken("launch_kernel", "wait") == ahead + paced


def test_stretches_cover_every_call_once():
    whole = pacing.STRETCH_WORK
    assert pacing.stretches([]) == []
    assert pacing.stretches([1, whole, whole, 2, 3]) == [
        (slice(0, 2), whole + 1),
        (slice(2, 3), whole),
        (slice(3, 5), 5),
    ]


def test_a_dropped_plan_takes_its_graphs_and_unshared_modules_with_it(backend, gpu):
    kept, sharing, alone = (
        backend.load(products(*each)) for each in ((512, 2), (512, 3), (640, 2))
    )
    for loaded in [kept, sharing, alone] * 2:
        loaded.run(BASES)
    del sharing, alone, loaded
    gpu.taken()
    backend.load(products(512, 2))
    freed = ["wait", "destroy_instance", "destroy_instance", "unload_module"]
    assert gpu.taken("load_module", *freed) == freed
    kept.run(BASES)
    assert gpu.taken("launch_graph", "launch_kernel") == ["launch_graph"]


def test_a_failed_capture_loses_nothing_and_a_failed_launch_says_that_it_may_have(backend, gpu):
    loaded = backend.load(products(512, 2))
    for gpu.failing in {}, {"instantiate_graph": driver.OUT_OF_MEMORY}, {"end_capture": 901}:
        loaded.run(BASES)
        assert gpu.taken("launch_kernel") == ["launch_kernel"] * 2
    gpu.failing = {"launch_kernel": driver.OUT_OF_MEMORY}
    with pytest.raises(Refusal) as raised:
        loaded.run(BASES)
    assert isinstance(raised.value, Abandoned) and isinstance(raised.value.error, OutOfMemory)
    backend.finish()
    assert not gpu.live


class Stream(contextlib.nullcontext):
    def __init__(self, name, waits):
        super().__init__()
        self.name, self._waits = name, waits

    def wait_stream(self, other):
        self._waits.append((self.name, other.name))


def test_tensors_come_and_go_whole_between_waits_for_each_others_stream(monkeypatch):
    """The host's tensors stand for the GPU's."""
    waits, gpu = [], smc.Cuda(0)
    monkeypatch.setattr(memory, "streams", lambda _: [Stream(n, waits) for n in ("ours", "upload")])
    monkeypatch.setattr(memory, "_own_handle", lambda stream: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: Stream("callers", waits))
    monkeypatch.setattr(
        memory.GpuMemory,
        "_allocated",
        lambda _, placement, size: Block(placement, 0, torch.empty(size, dtype=torch.uint8)),
    )
    base = torch.arange(48.0).reshape(6, 8)
    pairs = torch.complex(base, -base)
    layouts = [base.T, base[1::2, 3:], base[0].expand(3, 8), base[2, 3], base[:0]]
    types = [base.bfloat16().T, base.double(), base > 9, pairs.conj().T, pairs[0, 1], pairs[:0]]
    given = {str(number): each for number, each in enumerate(layouts + types)}
    arrays = {name: gpu_array_of(each, gpu, name) for name, each in given.items()}
    layout, held = layout_of({n: each.type for n, each in arrays.items()}), memory.GpuMemory(gpu)
    block = held.imported(arrays, layout, gpu)
    back = held.exported(block, layout)
    block.data.zero_()
    for name, each in given.items():
        torch.testing.assert_close(tensor_of(back[name], each.dtype), each, rtol=0, atol=0)
    assert waits == [("callers", "ours"), ("ours", "callers")] * 2
