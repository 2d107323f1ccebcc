"""Between text and token ids."""

from __future__ import annotations

from collections.abc import Sequence

from effects.errors import InvalidInput
from effects.program import Steps, fail, program, require
from spectralmc.llm.loading.folder import Source, open_tokeniser
from spectralmc.llm.loading.model import LlmError, Model, folder_of
from spectralmc.llm.readers import Unusable, checked
from spectralmc.llm.tasks.requests import Prompt, token_ids, tokenised, tokeniser_of


@program
def encode(model: Model, prompt: Prompt) -> Steps[tuple[int, ...], LlmError]:
    """The ids that `generate` would start from."""
    [encoded] = yield from tokenised((yield from folder_of(model)), [prompt])
    if isinstance(encoded, Unusable):
        return (yield from fail(InvalidInput("the prompt", str(encoded))))
    return encoded.tokens


@program
def decode(
    model: Model | Source, sequences: Sequence[Sequence[int]], *, special: bool = False
) -> Steps[list[str], LlmError]:
    """The text of each sequence. `special` keeps the special tokens. No weights are fetched."""
    if isinstance(model, Model):
        folder = yield from folder_of(model)
        tokeniser = yield from require(checked("the model", lambda: tokeniser_of(folder)))
        vocabulary = model.vocabulary
    else:
        tokeniser, vocabulary = yield from open_tokeniser(model)
    texts = []
    for number, given in enumerate(sequences, 1):
        try:
            tokens = token_ids(given, vocabulary)
        except Unusable as fault:
            return (yield from fail(InvalidInput(f"sequence {number}", str(fault))))
        texts.append(tokeniser.decode(tokens, special=special))
    return texts
