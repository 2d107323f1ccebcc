"""The suite's kernels, compiled by the vendors' compilers and inspected. No GPU is involved."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from amd.stand_in import DEVICES
from toolchains import inspection
from typer.testing import CliRunner

from effects.compute import Infer
from effects.graph import DType, Graph, ops
from interpreters.backend.compilation import usable_cores
from interpreters.bytecode.routines import Function
from interpreters.compiler.kernel import Kernel
from interpreters.gpu.general_kernels import INTERPRETER, general_source
from interpreters.gpu.toolchain import GpuCompiler
from interpreters.gpu.vendors import CUDA, ROCM, vendor_for
from interpreters.render.gpu_target import named_target
from spectralmc import cross_compilation
from spectralmc.checks.proof.suite import CASES
from spectralmc.cli import app

pytestmark = [pytest.mark.toolchains, pytest.mark.usefixtures("gpu_compilers")]


def compiled(architecture, *options):
    """The command's report, the code object of each module's source, and the kernels by name."""
    modules, kernels = {}, {}
    real_code, real_plan = GpuCompiler.code, cross_compilation.compile_plan

    def code(self, source, architecture):
        modules[source] = real_code(self, source, architecture)
        return modules[source]

    def compile_plan(plan, *rest):
        built = real_plan(plan, *rest)
        for call, (_, name, _) in zip(plan.calls, built, strict=True):
            kernels[name] = call.kernel
        return built

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GpuCompiler, "code", code)
        patch.setattr(cross_compilation, "compile_plan", compile_plan)
        # As a device names itself, which also shares the code with the tests that interpret it.
        reported = DEVICES.get(architecture, architecture)
        command = ["prove", "--compile-for", reported, "--json", *options]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), modules, kernels


@pytest.mark.parametrize("architecture", ["gfx90a", "gfx942", "gfx1100", "sm_80", "sm_90"])
def test_every_kernel_compiles_to_sound_code(architecture):
    report, modules, kernels = compiled(architecture, *(f"--case={case}" for case in CASES))
    flags = vendor_for(architecture).flags

    def inspected(source):
        return inspection.faults(source, modules[source], kernels, architecture, flags)

    # These tests are the last to end, and would otherwise leave cores idle.
    with ThreadPoolExecutor(usable_cores()) as pool:
        found = [each for faults in pool.map(inspected, modules) for each in faults.items()]
    assert len(dict(found)) == report["kernels"] > 0
    assert {name: faults for name, faults in found if faults} == {}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_general_tier_compiles_to_sound_code_with_no_local_memory(architecture):
    others = [Function("product", dtype) for dtype in (DType.F16, DType.F32, DType.F64)]
    for kernel in INTERPRETER, *others, Function("scatter_add", DType.F32):
        source = general_source(kernel, "cuda")
        assert inspection.general_faults(source, architecture, CUDA.flags) == set(), kernel


def test_contraction_is_seen_in_the_general_tier():
    source = general_source(Function("product", DType.F32), "cuda")
    flags = tuple(each.replace("fmad=false", "fmad=true") for each in CUDA.flags)
    assert inspection.general_faults(source, "sm_90", flags) == {inspection.CONTRACTS}


def faults_with(architecture, case, *, flag="", rewrite=lambda source: source):
    """`flag` is the product's flag and its replacement."""
    vendor = vendor_for(architecture)
    old, _, new = flag.partition(" ")
    flags = tuple(new if each == old else each for each in vendor.flags)
    _, modules, kernels = compiled(architecture, "--case", case)
    found = set()
    for source in map(rewrite, modules):
        target = inspection.specific(DEVICES.get(architecture, architecture), source)
        code = GpuCompiler(vendor, flags).code(source, target)
        found.update(*inspection.faults(source, code, kernels, architecture, flags).values())
    return found


AMD_ROUGH = "-fhip-fp32-correctly-rounded-divide-sqrt -fno-hip-fp32-correctly-rounded-divide-sqrt"
AMD_FLUSH = "-fno-gpu-flush-denormals-to-zero -fgpu-flush-denormals-to-zero"
WRONG_FLAGS = [
    ("sm_90", "loops", "--fmad=false --fmad=true", {inspection.CONTRACTS}),
    ("sm_90", "loops", "--ftz=false --ftz=true", {inspection.FLUSHES}),
    ("sm_90", "float-arithmetic", "--prec-div=true --prec-div=false", {inspection.DIVIDES_ROUGHLY}),
    ("sm_90", "float-arithmetic", "--prec-sqrt=true --prec-sqrt=false", {inspection.ROOTS_ROUGHLY}),
    *(
        (architecture, *rest)
        for architecture in ("gfx90a", "gfx1100")
        for rest in (
            ("loops", "-ffp-contract=off -ffp-contract=fast", {inspection.CONTRACTS}),
            ("loops", AMD_FLUSH, {inspection.FLUSHES}),
            ("float-arithmetic", AMD_ROUGH, {inspection.DIVIDES_ROUGHLY, inspection.ROOTS_ROUGHLY}),
        )
    ),
]


@pytest.mark.parametrize(("architecture", "case", "flag", "expected"), WRONG_FLAGS)
def test_a_wrong_flag_is_seen_in_the_code(architecture, case, flag, expected):
    assert faults_with(architecture, case, flag=flag) >= expected


@pytest.mark.parametrize("architecture", ["gfx90a", "gfx1100", "sm_90"])
def test_a_floating_point_atomic_is_seen_in_the_code(architecture):
    def rewrite(source):
        return "#define atomicAdd(to, x) atomicAdd((float*)(to), float(x))\n" + source

    assert inspection.FLOAT_ATOMICS in faults_with(architecture, "scatters", rewrite=rewrite)


@pytest.mark.parametrize(("architecture", "instruction"), [("sm_80", "HMMA"), ("sm_90", "HGMMA")])
def test_matrix_units_are_used_by_exact_products_and_allowed_in_no_other(
    architecture, instruction, monkeypatch
):
    _, modules, _ = compiled(architecture, "--case", "products-exact-unusual")
    assert any(f"{instruction}." in inspection.sass(code) for code in modules.values())
    monkeypatch.setattr(Kernel, "has_exact_sums", False)
    assert faults_with(architecture, "products-exact-unusual") == {inspection.MATRIX_UNITS}


def test_amds_products_keep_their_totals_behind_the_caches():
    def bypasses_caches(source):
        code = GpuCompiler(ROCM, ROCM.flags).code(source, DEVICES["gfx942"])
        return " sc0 sc1" in inspection.amd_listing(code)

    _, modules, _ = compiled("gfx942", "--case", "products-large")
    assert not any(map(bypasses_caches, modules))
    as_on_cuda = (each.replace("#define PARKED", "#define PARKED volatile") for each in modules)
    assert any(map(bypasses_caches, as_on_cuda))


def test_hip_is_asked_for_wavefronts_where_cuda_is_asked_for_blocks():
    for architecture, expected in ("sm_90", [2, 2, 2]), ("gfx942", [1, 2, 4]):
        target = named_target(architecture)
        assert [target.residency(threads, 2) for threads in (128, 256, 512)] == expected


def test_mfma_is_used_by_exact_products_and_allowed_in_no_other(monkeypatch):
    monkeypatch.setattr(Kernel, "has_exact_sums", False)
    assert faults_with("gfx90a", "products-exact-unusual") == {inspection.MATRIX_UNITS}


@pytest.mark.parametrize(
    ("architecture", "advice"),
    [
        ("gfx999", "no gfx999, only gfx600"),
        ("gfx1100:xnack+", "its gfx1100 cannot have the features xnack+"),
        ("gfx90a:xnack+:xnack-", "invalid target ID"),
        ("sm_70", "install a build of torch for an older CUDA"),
        ("sm_990", "install a build of torch for a newer CUDA"),
    ],
)
def test_an_architecture_that_the_compiler_lacks_is_refused(architecture, advice):
    command = ["prove", "--compile-for", architecture, "--case", "loops"]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 2
    assert advice in result.stderr


def test_a_launch_that_is_too_large_for_rocm_is_refused():
    ends = ops.loop(3, [ops.iota(1 << 32)], lambda _, x: [x * x])
    refused = cross_compilation.compile_for(Infer(Graph.of({"ends": ends[0]})), "gfx942")
    assert "4,294,967,296 threads, which is more than ROCm can launch" in str(refused.failure())
