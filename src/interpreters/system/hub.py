"""The interpreter of downloads and chat templates."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, assert_never

from effects.errors import InvalidInput, StorageFailed, ToolchainUnavailable
from effects.hub import Download, HubEffect, RenderTemplate
from effects.program import Reply
from interpreters.refusal import Refusal, answered

_RENDERER = Path(__file__).with_name("template_process.py")
_MOST_STOPS = 3
"""A template that has hit a limit this often in a row is not tried on the remaining cases."""


def perform(effect: HubEffect, *, dry: bool) -> Reply:
    match effect:
        case Download():
            return effect.reply(answered(lambda: _download(effect, dry), StorageFailed))
        case RenderTemplate():
            return effect.reply(answered(lambda: _render(effect), ToolchainUnavailable))
        case _:
            assert_never(effect)


def _download(effect: Download, dry: bool) -> Path:
    from huggingface_hub import snapshot_download  # late, because it is an extra
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options["disable"] = True
            super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]

    try:
        folder = snapshot_download(
            effect.name,
            revision=effect.revision,
            allow_patterns=list(effect.files),
            local_files_only=dry,
            tqdm_class=None if effect.show_progress else Silent,
        )
    except Exception as error:  # the HTTP client's own errors come through, and vary by version
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        reason = f"this is no folder here, and the Hugging Face hub did not supply it: {cause}"
        raise Refusal(StorageFailed(effect.name, reason)) from error
    return Path(folder)


def _render(effect: RenderTemplate) -> list[str | InvalidInput]:
    """Jinja's sandbox bounds neither time nor memory, so it runs in a process that has limits."""
    cases = [json.dumps([variables, date.isoformat()]) for variables, date in effect.cases]
    stopped = InvalidInput("the chat template", "it went past its limit of time or memory")
    texts: list[str | InvalidInput] = []
    while len(texts) < len(cases) and texts[-_MOST_STOPS:] != [stopped] * _MOST_STOPS:
        for text, fault in _answers([json.dumps(effect.template), *cases[len(texts) :]]):
            texts.append(text if fault is None else InvalidInput("the chat template", fault))
        if len(texts) < len(cases):
            texts.append(stopped)
    return texts + [stopped] * (len(cases) - len(texts))


def _answers(lines: list[str]) -> list[tuple[str, str | None]]:
    command = [sys.executable, "-P", str(_RENDERER)]
    repeatable = os.environ | {"PYTHONHASHSEED": "0", "TZ": "UTC"}
    try:
        ended = subprocess.run(
            command, input="\n".join(lines), env=repeatable, capture_output=True, text=True
        )
    except OSError as error:
        raise Refusal(ToolchainUnavailable(sys.executable, str(error))) from error
    answers = ended.stdout.split("\n")[:-1]
    if not answers:
        cause = ended.stderr.strip().rpartition("\n")[2]
        raise Refusal(ToolchainUnavailable("jinja2", f"its process did not start: {cause}"))
    return [json.loads(answer) for answer in answers[1:]]
