"""Enforcing a compute policy, as a wrapper around any interpreter."""

from __future__ import annotations

from returns.result import Failure

from effects.compute import Infer, InferStep, TrainStep
from effects.devices import ComputePolicy, Device, Gpu, GpuRequired
from effects.errors import PolicyViolation
from effects.interpreter import AnyEffect, Interpreter
from effects.program import Reply


def forbids_work(policy: ComputePolicy, device: Device) -> bool:
    return isinstance(policy, GpuRequired) and not isinstance(device, Gpu)


def enforcing(policy: ComputePolicy, device: Device, inner: Interpreter) -> Interpreter:
    def perform(effect: AnyEffect) -> Reply:
        if isinstance(effect, TrainStep):
            return effect.reply(Failure(PolicyViolation("training", device)))
        if isinstance(effect, Infer | InferStep):
            return effect.reply(Failure(PolicyViolation("inference or simulation", device)))
        return inner(effect)

    return perform if forbids_work(policy, device) else inner
