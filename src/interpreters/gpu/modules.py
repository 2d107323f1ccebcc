"""A plan's kernels as machine code for one GPU target. This needs no device and no torch."""

from __future__ import annotations

import functools

from effects.errors import InvalidInput
from interpreters.backend.compilation import compile_modules, kernel_name
from interpreters.compiler.plan import Plan
from interpreters.gpu.toolchain import GpuCompiler
from interpreters.refusal import Refusal
from interpreters.render.gpu import GpuKernel, module_source, render
from interpreters.render.gpu_target import GpuTarget

_render = functools.lru_cache(maxsize=4096)(render)


def compile_plan(
    plan: Plan, compiler: GpuCompiler, target: GpuTarget
) -> list[tuple[GpuKernel, str, bytes]]:
    """For each call: its kernel, the kernel's name, and the module that holds it."""

    def build(definitions: dict[str, str]) -> bytes:
        members = {name: by_definition[text] for name, text in definitions.items()}
        # Hopper's own instructions, which no later architecture has, need the name sm_90a.
        is_specific = any("gpu_warpgroups" in kernel.headers for kernel in members.values())
        architecture = "sm_90a" if is_specific else target.architecture
        return compiler.code(module_source(target, members), architecture)

    kernels = [_render(call.kernel, target) for call in plan.calls]
    by_definition = {kernel.definition: kernel for kernel in kernels}
    for kernel in kernels:
        threads = kernel.blocks * kernel.threads
        if kernel.blocks >= 1 << 31 or threads > compiler.vendor.most_threads:
            reason = f"it needs {threads:,} threads, which is more than"
            raise Refusal(
                InvalidInput("a tensor", f"{reason} {compiler.vendor.name} can launch at once")
            )
    modules = compile_modules((kernel.definition for kernel in kernels), build)
    names = [kernel_name(kernel.definition) for kernel in kernels]
    return [(kernel, name, modules[name]) for kernel, name in zip(kernels, names, strict=True)]
