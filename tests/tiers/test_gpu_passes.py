"""What the host prepares for a GPU's general tier. No compiler is involved."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import plan_of

import spectralmc as smc
from effects.graph import DType, Graph, ops
from interpreters.bytecode.routines import NoBytecode
from interpreters.gpu.assembly import divisor
from interpreters.gpu.passes import Passes

TOP = (1 << 31) - 1


def passes_of(outputs):
    return [Passes(call.kernel) for call in plan_of(Graph.of(outputs), specialised=False).calls]


@given(st.integers(1, TOP) | st.integers(1, 70), st.integers(0, TOP))
def test_a_multiplier_divides_every_position_exactly(by, x):
    multiplier, shift = divisor(by)
    assert multiplier < 1 << 32 and shift < 32
    for each in x, TOP, TOP // by * by, TOP // by * by - 1:
        assert 2 * each * multiplier >> 32 >> shift == each // by


def test_the_widest_kernel_that_fusion_makes_fits_what_cuda_gives_unasked():
    total, outputs = ops.placeholder("x", DType.F32, (5000,)), {}
    for n in range(120):
        total = outputs[f"y{n}"] = total * ops.placeholder(f"x{n}", DType.F32, (5000,))
    launches = [each for passes in passes_of(outputs) for each in passes.launches]
    assert min(each.threads for each in launches) < 64
    assert all(x.shared_bytes <= 48 << 10 and len(x.program) % 16 == 0 for x in launches)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1,
        lambda x: ops.narrow(x, 0, x.shape[0] - 9, 9) + 1,
        lambda x: ops.gather(x, ops.placeholder("at", DType.I64, (9,))),
    ],
)
def test_places_that_outgrow_a_word_are_left_to_the_compiler(function):
    assert passes_of({"y": function(ops.placeholder("x", DType.U8, (1 << 30,)))})
    with pytest.raises(NoBytecode):
        passes_of({"y": function(ops.placeholder("x", DType.U8, (1 << 32,)))})


@pytest.mark.parametrize("kind", [smc.Cuda, smc.Rocm])
def test_a_tier_names_no_other_memory_and_an_unknown_one_is_refused(kind):
    assert kind(0, tier="general") == kind(0)
    with pytest.raises(ValueError, match="specialised"):
        kind(0, tier="fast")
