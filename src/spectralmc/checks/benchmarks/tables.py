"""Results as rows of text and as JSON fields, for `bench` and `validate` alike."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import asdict

from spectralmc.checks.benchmarks.results import (
    FP32_PEER,
    Limits,
    Measurement,
    Result,
    Targets,
    Timing,
)
from spectralmc.checks.benchmarks.suite import Results
from spectralmc.units import duration, size

TEXT_COLUMNS = 2
HEADER = (
    *("benchmark", "against", "ours", "peer", "speed", "target", "of limit"),
    *("memory", "peer", "ratio", "target", "ready", "digest", "targets"),
)


def _timing(timing: Timing | None) -> str:
    return f"{duration(timing.seconds)} ±{timing.spread / 2:.0%}" if timing else ""


def _number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _share(measured: Measurement, limits: Limits | None) -> float | None:
    if limits is None or measured.work is None:
        return None
    return limits.least_seconds(measured.work) / measured.ours.seconds


def cells(row: Result, limits: Limits | None) -> list[str]:
    measured, targets = row.measured, row.targets
    if measured is None:
        return [row.name, *[""] * (len(HEADER) - 2), "FAILED"]
    longest = f"< {duration(targets.seconds)}" if targets.seconds else ""
    largest = f"< {size(targets.most_bytes)}" if targets.most_bytes else ""
    ready = ""
    if measured.ready_seconds is not None:
        ready = f"{measured.ready_seconds:.1f} s {'cold' if measured.compiled else 'warm'}"
        ready += f" (< {row.ready_target:g})" if row.ready_target else ""
    return [
        *(row.name, measured.peer_name, _timing(measured.ours), _timing(measured.peer)),
        _number(measured.speed, ".2f"),
        ", ".join(filter(None, [_number(targets.speed, ".4g"), longest])),
        _number(_share(measured, limits), ".0%"),
        *(size(each) if each else "" for each in (measured.our_bytes, measured.peer_bytes)),
        _number(measured.memory, ".2f"),
        ", ".join(filter(None, [_number(targets.memory, "g"), largest])),
        *(ready, row.digest_status or ""),
        f"MISSED {', '.join(row.missed)}" if row.missed else "met" if row.has_targets else "none",
    ]


def other_peers(results: Results) -> tuple[list[str], list[list[str]]]:
    """The header and rows of our speed over each further peer."""
    measured = {r.name: r.measured for r in results.rows if r.measured and r.measured.others}
    peers = list(dict.fromkeys(peer for each in measured.values() for peer in each.others))

    def cell(each: Measurement, peer: str) -> str:
        other = each.others.get(peer, "")
        return f"{each.speed_over(other):.2f}" if isinstance(other, Timing) else other and "failed"

    rows = [[name, *(cell(each, peer) for peer in peers)] for name, each in measured.items()]
    return ["our speed over", *peers], rows


def notes(results: Results) -> list[str]:
    """The limits, the rates, and the cause of each failure."""
    lines = []
    if limits := results.limits:
        lines.append(
            f"Measured limits: {limits.operations / 1e9:,.0f} GFLOP/s "
            f"and {limits.moved_bytes / 1e9:,.0f} GB/s."
        )
    for row in results.rows:
        if row.measured is None:
            lines.append(f"{row.name} failed: {row.error}")
            continue
        lines += [f"{row.name} {rate}." for rate in _rates(row.measured, row.targets, limits)]
        absent = ((p, why) for p, why in row.measured.others.items() if isinstance(why, str))
        lines += [f"{row.name} has no figure for {peer}: {why}" for peer, why in absent]
    return lines


def _rates(measured: Measurement, targets: Targets, limits: Limits | None) -> Iterator[str]:
    if measured.fp32_speed and targets.fp32_speed:
        yield f"runs at {measured.fp32_speed:.2f} times {FP32_PEER} (target {targets.fp32_speed:g})"
    if measured.items and measured.rate:
        text = f"gives {measured.rate:,.1f} {measured.items.unit}/s"
        text += f" (target {targets.rate:,.10g})" if targets.rate else ""
        share = _share(measured, limits)
        yield text + (f", where its limit allows {measured.rate / share:,.1f}" if share else "")
    if measured.copy_share and measured.copy_bandwidth:
        text = f"moves its bytes at {measured.copy_share:.0%} of a copy's "
        text += f"{measured.copy_bandwidth / 1e9:,.0f} GB/s"
        yield text + (f" (target {targets.copy_share:.0%})" if targets.copy_share else "")


def fields(results: Results) -> dict[str, object]:
    return {
        "limits": results.limits and asdict(results.limits),
        "benchmarks": [_row_fields(row, results.limits) for row in results.rows],
    }


def _row_fields(row: Result, limits: Limits | None) -> dict[str, object]:
    common = {"name": row.name, "targets": asdict(row.targets), "faults": row.faults}
    if row.measured is None:
        return {**common, "error": row.error}
    return {
        **common,
        **asdict(row.measured),
        "speed": row.measured.speed,
        "fp32_speed": row.measured.fp32_speed,
        "memory": row.measured.memory,
        "rate": row.measured.rate,
        "copy_share": row.measured.copy_share,
        "share_of_limit": _share(row.measured, limits),
        "digest_status": row.digest_status,
    }
