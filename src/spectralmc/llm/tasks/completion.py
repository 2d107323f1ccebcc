"""What a request gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import final

import numpy as np
from attrs import evolve, field, frozen
from numpy.typing import NDArray

from spectralmc.llm.loading.folder import Folder
from spectralmc.llm.scheduling.jobs import Finish, Job, Run
from spectralmc.llm.text.transcript import Transcript


@final
@frozen(kw_only=True)
class Completion:
    prompt_tokens: tuple[int, ...] = field(repr=False)
    tokens: tuple[int, ...]
    """Those generated, with the stop token if there was one."""
    text: str
    """What they add to the prompt's text, without special tokens. Empty without a tokeniser.

    Of harmony's channels, it has only `final`.
    """
    reasoning: str
    """The text of harmony's other channels."""
    log_probabilities: tuple[float, ...] = field(repr=False)
    """Of each token under the model itself, before temperature, top-k and top-p."""
    finish: Finish
    digest: str | None
    """If it or the logits were asked for: `hashlib.sha256(logits.tobytes()).hexdigest()`."""
    logits: NDArray[np.float32] | None = field(default=None, eq=False, repr=False)
    """If asked for: the row that each token was chosen from."""


def completion_of(folder: Folder, run: Run) -> Completion:
    assert run.finish is not None
    tokens = run.tokens[run.job.first :]
    made = completed(folder, run.job, tokens, run.log_probabilities, run.digest)
    return evolve(made, logits=np.stack(run.logits)) if run.logits else made


def completed(
    folder: Folder,
    job: Job,
    tokens: Sequence[int],
    log_probabilities: Sequence[float],
    digest: str | None,
) -> Completion:
    stopped, text, reasoning = tokens[-1] in job.stops, "", ""
    if folder.tokeniser is not None:
        transcript = Transcript(folder.tokeniser, job.prompt, apart=job.apart)
        transcript.extend(tokens[:-1] if stopped else tokens)
        text, reasoning = transcript.answer, transcript.reasoning
    return Completion(
        prompt_tokens=job.prompt,
        tokens=tuple(tokens),
        text=text,
        reasoning=reasoning,
        log_probabilities=tuple(log_probabilities),
        finish="stop" if stopped else "length",
        digest=digest,
    )
