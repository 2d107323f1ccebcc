"""The script that renders chat templates as transformers does, within limits.

It reads JSON lines: the template, and then `[variables, date]` for each case. It writes one line
once it is ready, and `[text, fault]` for each case. A case that overruns ends the process.
"""

from __future__ import annotations

import datetime
import functools
import json
import os
import resource
import signal
import sys
from typing import Any, NoReturn, final

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

MOST_SECONDS = 2
MOST_MEMORY_BYTES = 1 << 30
MOST_ADDED_CHARACTERS = 1 << 20
"""The text may be this much longer than four times its variables."""


@final
class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.cache
def _compiled(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    del environment.filters["random"], environment.globals["lipsum"]  # neither is repeatable
    return environment.from_string(source)


def _rendered(source: str, case: str) -> str:
    variables, date = json.loads(case)
    midnight = datetime.datetime.fromisoformat(date)
    text = _compiled(source).render(
        {**variables, "strftime_now": lambda form: midnight.strftime(form)}
    )
    if len(text) > MOST_ADDED_CHARACTERS + 4 * len(case):
        raise TemplateError(f"it wrote {len(text):,} characters")
    return text


def _limit(kind: int, most: int) -> None:
    present = resource.getrlimit(kind)[0]
    most = most if present == resource.RLIM_INFINITY else min(most, present)
    resource.setrlimit(kind, (most, most))


def main() -> None:
    _limit(resource.RLIMIT_AS, MOST_MEMORY_BYTES)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # it ends the process, even inside C code
    source = json.loads(sys.stdin.readline())
    print("ready", flush=True)
    for case in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            answer = [_rendered(source, case), None]
        except MemoryError:
            os._exit(1)
        except Exception as error:  # a template can raise anything
            answer = ["", str(error)[:400] or type(error).__name__]
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
