"""The interpreter of capture: PyTorch runs on tensors without data, and we note what it asks for.

PyTorch supplies shapes, types and the backward formulas. The arithmetic is all in `rules`.
"""

from __future__ import annotations

from effects.capture import CaptureEffect, CaptureError, Construct
from effects.program import Reply
from interpreters.capture.constructors import construct
from interpreters.capture.functions import capture
from interpreters.capture.recording.result_shapes import bound_shape_cache
from interpreters.refusal import answered


def perform(effect: CaptureEffect, *, with_origins: bool) -> Reply:
    """`with_origins` notes the line of the user's code behind each value, for a profile."""
    bound_shape_cache()
    if isinstance(effect, Construct):
        return effect.reply(answered(lambda: construct(effect), CaptureError))
    return effect.reply(answered(lambda: capture(effect, with_origins=with_origins), CaptureError))
