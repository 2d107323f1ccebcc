"""The findings, the verdict that follows from them, and the report as Markdown and as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import final

from attrs import asdict, frozen

from spectralmc.checks.benchmarks import tables
from spectralmc.checks.benchmarks.suite import Results
from spectralmc.checks.validation.nvidia import METRICS, ToolResult


@final
@frozen
class Proved:
    case: str
    outputs: int
    fault: str | None
    """Which outputs differ, or why the case did not run."""


@final
@frozen
class Validation:
    device: str
    environment: Mapping[str, str]
    proof: Sequence[Proved]
    benchmarks: Results
    tools: Sequence[ToolResult]

    @property
    def faults(self) -> list[str]:
        return [
            *(f"proof case {each.case}: {each.fault}" for each in self.proof if each.fault),
            *(f"{r.name}: {', '.join(r.faults)}" for r in self.benchmarks.rows if r.faults),
            *(f"{each.tool}: {each.outcome}" for each in self.tools if each.passed is False),
        ]

    @property
    def verdict(self) -> str:
        return "FAIL" if self.faults else "PASS"

    def fields(self) -> dict[str, object]:
        facts = {
            "verdict": self.verdict,
            "faults": self.faults,
            "device": self.device,
            "environment": dict(self.environment),
            "proof": [asdict(each) for each in self.proof],
            **tables.fields(self.benchmarks),
            "tools": [asdict(each) for each in self.tools],
            "digest": self.benchmarks.digest,
        }
        return dict(json.loads(_without_folders(json.dumps(facts))))

    def markdown(self) -> str:
        proof = [[each.case, str(each.outputs), each.fault or "same"] for each in self.proof]
        results = self.benchmarks
        parts = [
            f"# Validation of {self.device}",
            f"Written by `spectralmc validate --device {self.device}`.",
            "## Environment",
            _table(["subject", "found"], self.environment.items()),
            "## Proof suite",
            _table(["case", "outputs", "against the committed bits"], proof),
            "## Benchmarks",
            "Times are medians of one step, with half their interquartile range. `speed` is ours "
            "over the peer's, and `ratio` is our peak memory over the peer's.",
            _table(tables.HEADER, (tables.cells(row, results.limits) for row in results.rows)),
            _table(*tables.other_peers(results)),
            *tables.notes(results),
        ]
        columns = ["kernel", *METRICS.values()]
        for tool in self.tools:
            launches = ([kernel.get(column, "") for column in columns] for kernel in tool.kernels)
            parts += [f"## {tool.tool}", tool.outcome, _table(columns, launches)]
        parts += ["## Verdict", "\n".join(f"- {fault}" for fault in self.faults), self.verdict]
        return _without_folders("\n\n".join(filter(None, parts))) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (header, ["---"] * len(header), *rows)
    ]
    return "\n".join(lines) if len(lines) > 2 else ""


def _without_folders(text: str) -> str:
    """Messages name files of this machine, and a report is for publishing."""
    return re.sub(r"(?<![\w.])(?:/[\w.+@~-]+)+/", "", text)
