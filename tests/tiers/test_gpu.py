"""The general tier on the GPU that `--device` names, or else in the AMD interpreter."""

import threading
import time
import uuid

import numpy as np
import pytest
import torch
from amd.stand_in import amd_gpu, find_compilers
from attrs import evolve
from random_graphs import RandomGraph
from tiers.tiers_support import assert_agrees, assert_swaps_agree
from torch import nn

import spectralmc as smc
from effects import devices
from effects.graph import DType, Graph, ops
from effects.program import pure
from interpreters.backend import kernel_cache, tiers
from interpreters.gpu import engine
from interpreters.gpu.driver import Driver
from interpreters.gpu.toolchain import GpuCompiler
from spectralmc.checks.proof.checking import check
from spectralmc.checks.proof.suite import CASES
from spectralmc.graphs import evaluate

INTERPRETED_CASES = (
    *("float-arithmetic", "integer-arithmetic", "narrow-division", "conversions", "copies"),
    *("loops", "folds", "scans", "products-unusual", "products-sparing", "state-in-place"),
    *("functions-float64", "products-exact-unusual"),
)
ON_A_CARD_AND_INTERPRETED = {
    "case": (CASES, INTERPRETED_CASES),
    "seed": (range(120), range(12)),
    "step_seed": (range(4), [1]),
    "contract": (["ieee-1", "matrix-1"], ["ieee-1"]),
    "size": ([3000, (1 << 31) - (1 << 13), (1 << 31) + 6], [3000]),
}


def pytest_generate_tests(metafunc):
    is_card = isinstance(devices.parse_device(metafunc.config.getoption("--device")), devices.Gpu)
    where = "card" if is_card else pytest.param("interpreted", marks=pytest.mark.toolchains)
    metafunc.parametrize("gpu", [where], indirect=True)
    for name in ON_A_CARD_AND_INTERPRETED.keys() & metafunc.fixturenames:
        metafunc.parametrize(name, list(ON_A_CARD_AND_INTERPRETED[name][not is_card]))


@pytest.fixture
def gpu(request, device):
    if request.param == "card":
        yield device
        return
    find_compilers()
    with amd_gpu("gfx942") as runtime:
        yield smc.Rocm(0, graphs=True)
    assert not runtime.leaks()


@pytest.fixture
def general(gpu, monkeypatch):
    smc.unwrap(smc.run(pure(None), gpu))  # opening it checks the compiler
    monkeypatch.setattr(engine, "compile_plan", lambda *_: pytest.fail("it was specialised"))
    return evolve(gpu, tier="general")


@pytest.fixture
def choosing(gpu, monkeypatch):
    monkeypatch.setattr(kernel_cache, "holds", lambda _: False)
    return gpu


def test_it_passes_the_proof_suite(case, general):
    assert smc.unwrap(smc.run(check(case), general)).differing == []


def test_it_agrees_on_random_graphs(seed, general):
    made = RandomGraph(seed)
    assert_agrees(evaluate(made.graph, made.inputs), general)


def test_a_new_shape_of_a_known_model_needs_no_compiler(contract, general, monkeypatch):
    def layers():
        return nn.Sequential(nn.Embedding(9, 16), nn.TransformerEncoderLayer(16, 2, 24))

    def digest(device, *shape):
        tokens = (torch.arange(np.prod(shape)) ** 2 % 9).reshape(shape)
        batches = [(tokens, torch.ones(*shape, 16))] * 3
        made = smc.initialise(layers, seed=1)
        fit = made.bind(lambda model: smc.fit(model, nn.MSELoss(), batches, smc.AdamW()))
        return smc.unwrap(smc.run(smc.using(contract, fit), device)).digest

    digest(general, 2, 5)
    monkeypatch.setattr(GpuCompiler, "code", lambda *_: pytest.fail("the compiler was asked"))
    assert digest(general, 13, 21) == digest(smc.Reference(), 13, 21)


def test_places_are_right_up_to_2_to_the_31_and_beyond(size, gpu):
    count, picked = size // 6 * 6, np.array([0, 1, 1025, size // 2, size - 7])
    x = ops.placeholder("x", DType.U8, (count,))
    filling = Graph.of({"x": ops.iota(count, DType.I64).astype(DType.U8)})
    turning = Graph.of({"x": ops.reshape(ops.transpose(ops.reshape(x, (-1, 6))), (count,))})
    picking = Graph.of({"y": ops.gather(x, ops.placeholder("at", DType.I64, picked.shape))})

    @smc.program
    def turned():
        held = yield from smc.Infer(turning, ((yield from smc.Infer(filling, ())),))
        at = yield from smc.Place({"at": smc.Array.of(picked, DType.I64)})
        return (yield from smc.Fetch((yield from smc.Infer(picking, (held, at)))))

    column, row = np.divmod(picked, count // 6)
    found = smc.unwrap(smc.run(turned(), evolve(gpu, tier="general")))["y"].data
    assert found.tolist() == ((6 * row + column) % 256).tolist()


def test_a_swap_at_any_step_changes_nothing(step_seed, choosing, monkeypatch):
    assert_swaps_agree(step_seed, choosing, monkeypatch)


def test_only_the_compiler_runs_in_the_background(choosing, monkeypatch):
    smc.unwrap(smc.run(pure(None), choosing))
    name, threads = uuid.uuid4().hex, {"compile": [], "load": [], "load_module": []}
    graph = Graph.of({name: ops.placeholder(name, DType.U32, (3000,)) + 1})

    def note(owner, method):
        def noting(*arguments, real=getattr(owner, method)):  # noqa: B008
            threads[method].append(threading.current_thread())
            return real(*arguments)

        monkeypatch.setattr(owner, method, noting)

    note(engine.GpuBackend, "compile"), note(engine.GpuBackend, "load"), note(Driver, "load_module")
    monkeypatch.setattr(tiers, "_WHEN_ALONE", 0)

    @smc.program
    def counting():
        held = yield from smc.Place({name: smc.Array.of(np.zeros(3000), DType.U32)})
        steps, deadline = 0, time.monotonic() + 120
        while not threads["load"] and time.monotonic() < deadline:
            held, steps = (yield from smc.TrainStep(graph, held)), steps + 1
            time.sleep(0.01)
        return steps, (yield from smc.Fetch(held))[name].data

    steps, counted = smc.unwrap(smc.run(counting(), choosing))
    assert steps > 2 and (counted == steps).all()
    assert {*threads["load"], *threads["load_module"]} == {threading.current_thread()}
    assert threads["load"] and threading.current_thread() not in threads["compile"]


def test_both_tiers_are_proved_unless_one_is_named(gpu):
    def tiers_opened(asked):
        for device in devices.each_tier(asked):
            opened = engine.open_gpu(device)
            opened.finish()
            yield "general" if opened._tiers else "specialised"

    assert list(tiers_opened(gpu)) == ["specialised", "general"]
    assert list(tiers_opened(evolve(gpu, tier="general"))) == ["general"]


@pytest.mark.parametrize(("free_bytes", "is_compiled"), [(1 << 30, False), (1000, True)])
def test_a_graph_that_is_short_of_memory_is_compiled(
    free_bytes, is_compiled, choosing, monkeypatch
):
    smc.unwrap(smc.run(pure(None), choosing))
    compiled, real = [], engine.compile_plan
    monkeypatch.setattr(engine, "compile_plan", lambda *x: compiled.append(x) or real(*x))
    monkeypatch.setattr(engine, "free_bytes", lambda _: free_bytes)
    x = ops.reshape(ops.iota(900).astype(DType.F32), (30, 30))
    assert_agrees(evaluate(Graph.of({"y": ops.matmul(ops.matmul(x, x), x)}), {}), choosing)
    assert bool(compiled) == is_compiled
