"""The options that the language-model commands share, and how they show a model's text."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from spectralmc.cli.output import refuse

if TYPE_CHECKING:
    from spectralmc.llm.batch.files import Defaults

MAX_TOKENS = 512

ModelArgument: TypeAlias = Annotated[
    str, typer.Argument(metavar="MODEL", help="A Hugging Face folder, or owner/model[@revision].")
]
MaxTokensOption: TypeAlias = Annotated[
    int, typer.Option("--max-tokens", metavar="N", help="The most to generate for a request.")
]
TemperatureOption: TypeAlias = Annotated[
    float, typer.Option("--temperature", metavar="T", help="0 takes the likeliest token.")
]
TopPOption: TypeAlias = Annotated[
    float, typer.Option("--top-p", metavar="P", help="Sample from the likeliest that add up to P.")
]
TopKOption: TypeAlias = Annotated[
    int, typer.Option("--top-k", metavar="K", help="Sample from the K likeliest; 0 is all.")
]
SamplingSeedOption: TypeAlias = Annotated[
    int, typer.Option("--seed", metavar="N", help="With the prompt, it decides what is sampled.")
]
ChatOption: TypeAlias = Annotated[
    bool, typer.Option("--chat", help="Put a prompt in the chat template, as a user's message.")
]
SystemOption: TypeAlias = Annotated[
    str | None, typer.Option("--system", metavar="TEXT", help="A system message for the chat.")
]
DateOption: TypeAlias = Annotated[
    str | None,
    typer.Option(
        "--date", metavar="YYYY-MM-DD", help="The chat template's today; else 2025-01-01."
    ),
]
VariableOption: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        "--variable", metavar="NAME=VALUE", help="For the chat template: JSON, or else plain text."
    ),
]
BatchSizeOption: TypeAlias = Annotated[
    int | None,
    typer.Option(
        "--batch-size",
        metavar="B",
        min=1,
        max=4096,
        help="The most requests at a time; by default 16, or 512 on a GPU. It changes no result.",
    ),
]


def chosen_defaults(
    templated: bool = False,
    system: str | None = None,
    date: str | None = None,
    variables: Sequence[str] | None = None,
    **sampling: float,
) -> Defaults:
    from spectralmc.llm.batch.files import Defaults, date_of
    from spectralmc.llm.readers import checked
    from spectralmc.llm.scheduling.sampling import Sampling, plain_sampling
    from spectralmc.llm.text.chat import DEFAULT_DATE, Chat
    from spectralmc.session import unwrap

    asked = Sampling(**sampling)  # type: ignore[arg-type]
    settings = unwrap(checked("the options", lambda: plain_sampling(asked)))
    today = DEFAULT_DATE if date is None else unwrap(checked("--date", lambda: date_of(date)))
    chat = Chat(date=today, variables=dict(map(_variable, variables or ())))
    if system is None:
        return Defaults(settings, chat, templated)
    return Defaults(settings, chat.followed_by("system", system), templated=True)


def _variable(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        refuse("--variable", f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value


def wants_json(context: typer.Context) -> bool:
    return bool(context.params["as_json"])


def show(text: str) -> None:
    """Write a model's text at once. On a terminal it may not move the cursor or send commands."""
    if sys.stdout.isatty():
        text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
