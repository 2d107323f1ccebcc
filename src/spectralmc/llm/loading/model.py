"""A model that is ready to run."""

from __future__ import annotations

from typing import TypeAlias, final

from attrs import field, frozen

from effects.errors import StorageFailed
from effects.program import Steps, program
from spectralmc.llm.decoder.step import StepError
from spectralmc.llm.loading.folder import Folder, Source, open_folder
from spectralmc.llm.loading.weights import Weights, stored_weights

LlmError: TypeAlias = StepError | StorageFailed


@final
@frozen(eq=False)
class Model:
    """It serves any number of runs on the device that loaded it, and is freed when dropped."""

    name: str
    context: int
    """The most tokens in a prompt and its completion together."""
    vocabulary: int
    _folder: Folder = field(repr=False)
    _weights: Weights = field(repr=False)


@program
def load(source: Source) -> Steps[Model, LlmError]:
    """From a Hugging Face folder, or a hub name: `owner/model` or `owner/model@revision`."""
    return (yield from loaded((yield from open_folder(source))))


@program
def loaded(folder: Folder) -> Steps[Model, LlmError]:
    weights = yield from weights_of(folder)
    config = folder.config
    return Model(folder.name, config.context, config.architecture.vocabulary, folder, weights)


@program
def folder_of(model: Model | Source) -> Steps[Folder, LlmError]:
    """With `weights_of`, this lets a program check its requests before it loads anything."""
    return model._folder if isinstance(model, Model) else (yield from open_folder(model))


@program
def weights_of(folder: Folder, model: Model | Source | None = None) -> Steps[Weights, LlmError]:
    if isinstance(model, Model):
        return model._weights
    return (yield from stored_weights(folder.name, folder.config, folder.stored))
