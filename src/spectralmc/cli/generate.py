"""`spectralmc generate` and `spectralmc chat`."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spectralmc.cli.llm_options import (
    MAX_TOKENS,
    ChatOption,
    DateOption,
    MaxTokensOption,
    ModelArgument,
    SamplingSeedOption,
    SystemOption,
    TemperatureOption,
    TopKOption,
    TopPOption,
    VariableOption,
    chosen_defaults,
    show,
    wants_json,
)
from spectralmc.cli.options import (
    DeviceOption,
    InstructionSetOption,
    RequireGpuOption,
    ThreadsOption,
    chosen_device,
    chosen_policy,
)
from spectralmc.cli.output import Report, Status, complain, refuse

if TYPE_CHECKING:
    from spectralmc.llm import Completion


def generate(
    context: typer.Context,
    model: ModelArgument,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="What to continue.")] = None,
    prompt_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The prompt, from a file.")
    ] = None,
    max_tokens: MaxTokensOption = MAX_TOKENS,
    temperature: TemperatureOption = 0.0,
    top_p: TopPOption = 1.0,
    top_k: TopKOption = 0,
    seed: SamplingSeedOption = 0,
    templated: ChatOption = False,
    system: SystemOption = None,
    date: DateOption = None,
    variable: VariableOption = None,
    logits: Annotated[
        Path | None, typer.Option(metavar="FILE.npy", help="For each token's row of logits.")
    ] = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    instruction_set: InstructionSetOption = None,
    require_gpu: RequireGpuOption = False,
) -> Report:
    """Continue a prompt with a language model, showing the text as it comes."""
    import numpy as np

    from effects.storage import CheckWritable, WriteFile
    from spectralmc import llm
    from spectralmc.cli.computing import computed
    from spectralmc.llm.batch.files import completion_fields
    from spectralmc.llm.readers import read_text
    from spectralmc.session import run, unwrap

    chosen = chosen_device(device, threads, instruction_set)
    defaults = chosen_defaults(
        templated,
        system,
        date,
        variable,
        max_tokens=max_tokens,
        temperature=temperature,
        top_p=top_p,
        top_k=top_k,
        seed=seed,
    )
    if (date or variable) and not defaults.templated:
        refuse("--date and --variable", "they are for the chat template: add --chat")
    if prompt is None and prompt_file is not None:
        prompt = unwrap(run(read_text(prompt_file), chosen))
    elif prompt is None or prompt_file is not None:
        refuse("--prompt", "give either this or --prompt-file")
    if logits is not None:
        unwrap(run(CheckWritable(logits, folder=False), chosen))
    generating = llm.generate(
        model,
        defaults.prompt(prompt),
        defaults.sampling,
        digest=True,
        logits=logits is not None,
        on_text=None if wants_json(context) else show,
    )
    completion = computed(generating, chosen, require_gpu)
    if logits is not None and completion.logits is not None:
        np.save(saved := io.BytesIO(), completion.logits)
        unwrap(run(WriteFile(logits, saved.getvalue()), chosen))
    if not wants_json(context):
        _conclude(completion, max_tokens)
        typer.echo(f"digest {completion.digest}", err=True)
    fields = {"prompt_tokens": completion.prompt_tokens, "device": str(chosen)}
    return Report("", completion_fields(completion) | fields)


def chat(
    context: typer.Context,
    model: ModelArgument,
    max_tokens: MaxTokensOption = MAX_TOKENS,
    temperature: TemperatureOption = 0.0,
    top_p: TopPOption = 1.0,
    top_k: TopKOption = 0,
    seed: SamplingSeedOption = 0,
    system: SystemOption = None,
    date: DateOption = None,
    variable: VariableOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    instruction_set: InstructionSetOption = None,
    require_gpu: RequireGpuOption = False,
) -> Report:
    """Talk to a language model. Each line of standard input is a message; Ctrl-D ends."""
    from returns.result import Failure

    from spectralmc import llm
    from spectralmc.llm.batch.files import completion_fields
    from spectralmc.llm.scheduling.jobs import joined_digest
    from spectralmc.llm.tasks.generation import load_for_chat
    from spectralmc.session import run, unwrap

    chosen, policy = chosen_device(device, threads, instruction_set), chosen_policy(require_gpu)
    defaults = chosen_defaults(
        True,
        system,
        date,
        variable,
        max_tokens=max_tokens,
        temperature=temperature,
        top_p=top_p,
        top_k=top_k,
        seed=seed,
    )
    loaded = unwrap(run(load_for_chat(model), chosen, policy=policy))
    on_text = None if wants_json(context) else show
    last: llm.Turn | llm.Chat = defaults.chat
    answers, status, refusal = [], Status.DONE, {}
    for message in _messages():
        turn = llm.chat(loaded, message, last, defaults.sampling, digest=True, on_text=on_text)
        outcome = run(turn, chosen, policy=policy)
        if isinstance(outcome, Failure):
            error = complain(outcome.failure())
            if sys.stdin.isatty():
                continue  # a person can try a shorter message
            status, refusal = Status.REFUSED, error
            break
        last = outcome.unwrap()
        answers.append(last.completion)
        if on_text:
            _conclude(last.completion, max_tokens)
    digest = joined_digest([answer.digest for answer in answers])
    if on_text:
        typer.echo(f"digest {digest}", err=True)
    turns = list(map(completion_fields, answers))
    return Report("", {"turns": turns, "digest": digest, "device": str(chosen), **refusal}, status)


def _messages() -> Iterator[str]:
    from spectralmc.llm.readers import MOST_SETTINGS_BYTES

    while True:
        if sys.stdin.isatty():
            typer.echo("> ", nl=False, err=True)
        line = sys.stdin.buffer.readline(MOST_SETTINGS_BYTES)
        if not line:
            typer.echo(nl=sys.stdin.isatty(), err=True)
            return
        if len(line) == MOST_SETTINGS_BYTES:
            refuse("standard input", f"a line has more than {MOST_SETTINGS_BYTES:,} bytes")
        if message := line.decode("utf-8-sig", "surrogateescape").strip():
            yield message


def _conclude(completion: Completion, max_tokens: int) -> None:
    show("\n")
    if completion.finish == "length":
        limit = "--max-tokens" if len(completion.tokens) == max_tokens else "the context length"
        early = (
            ", before the final answer began"
            if completion.reasoning and not completion.text
            else ""
        )
        typer.echo(f"[cut off by {limit}{early}]", err=True)
