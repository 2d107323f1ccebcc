"""Running the user's code under the recorder, and turning what goes wrong into refusals."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from effects.capture import Definitions, NotCapturable, Unsupported
from effects.errors import InvalidInput
from interpreters.capture.composites import composites
from interpreters.capture.interception import Interceptor
from interpreters.capture.recording.ambient import fixed_settings
from interpreters.capture.recording.autocasting import ignoring_gpu_autocast
from interpreters.capture.recording.locations import where_raised
from interpreters.capture.recording.recorder import Recorder, RuleFailed
from interpreters.refusal import Refusal

_READS_MEMORY = "its data is not allocated yet"
"""What PyTorch says when its C++ reaches past the dispatcher for a stand-in's elements."""


@contextmanager
def recording(
    recorder: Recorder, definitions: Definitions, *, forgiving: bool = False
) -> Iterator[None]:
    """Inside, torch computes nothing. Raises `Refusal` if the code fails or is not supported.

    `forgiving` leaves it to the caller to judge code that ran to its end on made-up answers.
    """
    interceptor = Interceptor(recorder, {**composites(recorder), **definitions})
    try:
        with (
            fixed_settings(),
            ignoring_gpu_autocast(recorder.warn),
            recorder.default_type.followed(),
            recorder.fake_mode,
            recorder,
            interceptor,
        ):
            yield
        if forgiving:
            return
    except (RuleFailed, Refusal):
        raise
    except Exception as error:  # the user's code may raise anything
        if _READS_MEMORY in str(error) and not recorder.refused:
            reason = "it reads a tensor's elements on the host: use Python numbers, or torch.stack"
            recorder.refused[Unsupported("an operation", where_raised(error), reason)] += 1
        # After a refusal the code ran on made-up answers, so its errors mean nothing.
        if not recorder.refused:
            reason = f"{type(error).__name__}: {error}\n    at {where_raised(error)}"
            raise Refusal(InvalidInput("the function failed", reason)) from error
    if recorder.refused:
        raise Refusal(NotCapturable(tuple(recorder.refused)))
