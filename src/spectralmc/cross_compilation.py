"""The entry point that compiles a program's kernels for a GPU, and needs none to be present."""

from __future__ import annotations

from typing import TypeVar, final

from attrs import frozen
from returns.result import Failure, Success

from effects.errors import InvalidInput, ToolchainUnavailable
from effects.program import Action, drive
from interpreters.ahead_of_time import rehearsing
from interpreters.compiler.plan import Plan
from interpreters.gpu.modules import compile_plan
from interpreters.gpu.toolchain import gpu_compiler
from interpreters.gpu.vendors import Vendor, vendor_for
from interpreters.refusal import answered
from interpreters.render.gpu_target import named_target
from interpreters.runtime.float_mode import ieee_mode

E = TypeVar("E")


@final
@frozen
class Compiled:
    compiler: str
    kernels: frozenset[str]
    """Their names. The code is in the kernel cache."""


def compile_for(
    program: Action[object, E], architecture: str
) -> Success[Compiled] | Failure[E | InvalidInput | ToolchainUnavailable]:
    """The program is rehearsed as in a dry run, where every tensor reads as zeros."""
    vendor = vendor_for(architecture)
    if vendor is None:
        reason = f"{architecture!r} is not a name such as sm_90 or gfx942"
        return Failure(InvalidInput("architecture", reason))
    plans: list[Plan] = []
    with ieee_mode():
        rehearsed = drive(program, rehearsing(plans))
    if isinstance(rehearsed, Failure):
        return rehearsed
    return answered(
        lambda: _compiled(plans, vendor, architecture), ToolchainUnavailable | InvalidInput
    )


def _compiled(plans: list[Plan], vendor: Vendor, architecture: str) -> Compiled:
    compiler, target = gpu_compiler(vendor), named_target(architecture)
    kernels = (each for plan in plans for each in compile_plan(plan, compiler, target))
    return Compiled(str(compiler), frozenset(name for _, name, _ in kernels))
