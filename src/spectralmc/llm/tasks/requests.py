"""What users ask for, and turning it into tokens."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from attrs import evolve, field, frozen

from effects.errors import ToolchainUnavailable
from effects.hub import RenderTemplate
from effects.program import Steps, program
from spectralmc.llm.loading.folder import Folder
from spectralmc.llm.readers import Unusable, json_object, shown
from spectralmc.llm.scheduling.jobs import Job
from spectralmc.llm.scheduling.sampling import GREEDY, Sampling, plain_sampling
from spectralmc.llm.text.tokeniser import TOKENISER_FILE, Tokeniser

DEFAULT_DATE = datetime.date(2025, 1, 1)
MOST_CHARACTERS_A_TOKEN = 256
"""A text longer than this times the context is refused without being tokenised."""


@final
@frozen
class Chat:
    """Messages for the model's chat template, each with a `role` and usually a `content`."""

    messages: Sequence[Mapping[str, Any]] = ()
    date: datetime.date = field(default=DEFAULT_DATE, kw_only=True)
    """What the template takes to be today."""
    variables: Mapping[str, Any] = field(factory=dict, kw_only=True)
    """Further JSON values for the template, such as `tools` or `reasoning_effort`."""

    def followed_by(self, role: str, content: str) -> Chat:
        return evolve(self, messages=(*self.messages, {"role": role, "content": content}))


Prompt: TypeAlias = str | Sequence[int] | Chat


@final
@frozen
class Request:
    prompt: Prompt
    sampling: Sampling = GREEDY


@program
def jobs_for(
    folder: Folder, requests: Sequence[Request]
) -> Steps[list[Job | Unusable], ToolchainUnavailable]:
    prompts = yield from tokenised(folder, [request.prompt for request in requests])
    jobs: list[Job | Unusable] = []
    for request, prompt in zip(requests, prompts, strict=True):
        try:
            jobs.append(prompt if isinstance(prompt, Unusable) else _job(folder, request, prompt))
        except Unusable as fault:
            jobs.append(fault)
    return jobs


def _job(folder: Folder, request: Request, prompt: tuple[int, ...]) -> Job:
    sampling, context, stops = plain_sampling(request.sampling), folder.config.context, folder.stops
    if not prompt:
        raise Unusable("the prompt has no tokens")
    if len(prompt) >= context:
        raise Unusable(
            f"the prompt has {len(prompt):,} tokens, which leaves no room in the model's "
            f"context length of {context:,}"
        )
    if isinstance(request.prompt, Chat):
        stops |= tokeniser_of(folder).end_of_turn
    return Job(
        prompt, len(prompt), min(len(prompt) + sampling.max_tokens, context), sampling, stops
    )


@program
def tokenised(
    folder: Folder, prompts: Sequence[Prompt]
) -> Steps[list[tuple[int, ...] | Unusable], ToolchainUnavailable]:
    chats = {number: each for number, each in enumerate(prompts) if isinstance(each, Chat)}
    texts = yield from _rendered(folder, chats)
    results: list[tuple[int, ...] | Unusable] = []
    for number, prompt in enumerate(prompts):
        try:
            if not isinstance(prompt, Chat):
                results.append(tokens_of(folder, prompt))
            elif isinstance(text := texts[number], str):
                results.append(tokens_of(folder, text, framed=False))
            else:
                results.append(text)
        except Unusable as fault:
            results.append(fault)
    return results


def tokeniser_of(folder: Folder) -> Tokeniser:
    if folder.tokeniser is None:
        raise Unusable(f"{folder.name} has no {TOKENISER_FILE}, so it takes token ids only")
    return folder.tokeniser


def tokens_of(
    folder: Folder, given: str | Sequence[int], *, framed: bool = True, any_length: bool = False
) -> tuple[int, ...]:
    """May raise `Unusable`."""
    context = folder.config.context
    if isinstance(given, str):
        if len(given) > MOST_CHARACTERS_A_TOKEN * context and not any_length:
            raise Unusable(
                f"its {len(given):,} characters are past the model's context length of {context:,}"
            )
        given = tokeniser_of(folder).encode(given, framed=framed)
    return token_ids(given, folder.config.architecture.vocabulary)


def token_ids(given: Any, vocabulary: int) -> tuple[int, ...]:
    """From a sequence, an array or a tensor. May raise `Unusable`."""
    listed = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(listed, Sequence) or isinstance(listed, str | bytes):
        raise Unusable(f"{shown(given)} is neither text nor a list of token ids")
    for token in listed:
        if not (type(token) is int or isinstance(token, np.integer)) or not 0 <= token < vocabulary:
            raise Unusable(f"{shown(token)} is not a token id from 0 to {vocabulary - 1:,}")
    return tuple(map(int, listed))


@program
def _rendered(
    folder: Folder, chats: Mapping[int, Chat]
) -> Steps[dict[int, str | Unusable], ToolchainUnavailable]:
    texts: dict[int, str | Unusable] = {}
    cases = {}
    for number, chat in chats.items():
        try:
            cases[number] = _variables(folder, chat), chat.date
        except Unusable as fault:
            texts[number] = fault
    if cases:
        template = tokeniser_of(folder).template or ""
        answers = yield from RenderTemplate(template, list(cases.values()))
        for number, answer in zip(cases, answers, strict=True):
            texts[number] = answer if isinstance(answer, str) else Unusable(str(answer))
    return texts


def require_template(folder: Folder) -> Tokeniser:
    tokeniser = tokeniser_of(folder)
    if tokeniser.template is None:
        raise Unusable(f"{folder.name} has no chat template")
    return tokeniser


def _variables(folder: Folder, chat: Chat) -> dict[str, Any]:
    usual = {"tools": None, "documents": None, "add_generation_prompt": True}
    special_tokens = require_template(folder).special_tokens
    if not isinstance(chat.date, datetime.date) or isinstance(chat.date, datetime.datetime):
        raise Unusable(f"the date is {shown(chat.date)}, and must be a datetime.date")
    try:
        given = {**special_tokens, **usual, **chat.variables, "messages": chat.messages}
        variables = json_object(json.dumps(given))
    except (TypeError, ValueError, RecursionError) as error:
        raise Unusable(f"messages and variables must be JSON values ({error})") from None
    messages = variables["messages"]
    if not isinstance(messages, list) or not messages:
        raise Unusable("a chat needs a list of one or more messages")
    for number, message in enumerate(messages, 1):
        has_role = isinstance(message, dict) and isinstance(message.get("role"), str)
        if not has_role or not {"content", "tool_calls"} & message.keys():
            raise Unusable(f"message {number} must be an object with a role and a content")
        if not re.fullmatch("[a-z_]+", role := message["role"]):  # a template might skip it
            raise Unusable(f"message {number} has the role {shown(role)}, not one such as 'user'")
    return variables
