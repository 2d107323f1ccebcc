"""Stamps that floats have rounded, put back on the wanted times that they stand for.

Frame k of a 30 Hz camera, stamped in `float32`, is as often just after k/30 as just before it. A
method that picks a sample would then pick its neighbour for half of the frames.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, final

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from spectralmc.streams.stream import INTERPOLATING, Stream
from spectralmc.streams.times import Times, repeats

_ROUNDINGS_IN_A_PRODUCT = 3
"""`k * period` errs by less than this many half steps, the period having been rounded too."""


@final
@frozen(eq=False)
class Rounded:
    """Times in order, and how far each may be from the time that it stands for."""

    times: Times
    rounding: Times | None
    """None if they are exact."""
    origin_rounding: int = 0
    """Of a grid that starts at a rounded stamp."""

    def __getitem__(self, kept: slice | NDArray[Any]) -> Rounded:
        rounding = None if self.rounding is None else self.rounding[kept]
        return Rounded(self.times[kept], rounding, self.origin_rounding)

    def rounding_at(self, positions: NDArray[np.intp] | int) -> Times:
        return np.zeros_like(positions) if self.rounding is None else self.rounding[positions]


def leeway(streams: Sequence[Rounded], start: int) -> tuple[int, int]:
    """For a grid from that stamp: its rounding, and how far a last stamp may be drawn forwards."""
    floats = [each for each in streams if each.rounding is not None and len(each.times)]
    origin = max((int(e.rounding_at(0)) for e in floats if e.times[0] == start), default=0)
    return origin, max((int(_ample(each.rounding_at(-1), origin)) for each in floats), default=0)


def snapped(rule: Stream, stamps: Rounded, wanted: Rounded) -> Times:
    """The stamps, each moved onto a wanted time if just those two are a rounding apart."""
    are_exact = stamps.rounding is None and wanted.rounding is None and not wanted.origin_rounding
    if are_exact or rule.method in INTERPOLATING or not len(stamps.times) or not len(wanted.times):
        return stamps.times
    is_first = ~repeats(stamps.times)
    own, theirs = np.flatnonzero(is_first), np.flatnonzero(~repeats(wanted.times))
    times, targets = stamps.times[own], wanted.times[theirs]
    near = _nearest(targets, times)
    slack = stamps.rounding_at(own) + wanted.rounding_at(theirs[near])
    hits = _paired(times, targets, near, _ample(slack, wanted.origin_rounding))
    # Only a stream that keeps time with the grid throughout is granted more than one rounding.
    if 2 * np.count_nonzero(hits) <= min(
        _count_within(times, targets), _count_within(targets, times)
    ):
        hits = _paired(times, targets, near, slack)
    if rule.method == "nearest" and rule.tolerance_ns is None:
        # It picks the right sample anyway, but for the two ends.
        hits[1:-1] = False
        hits &= (targets[near] < times[0]) | (targets[near] > times[-1])
    moved: Times = np.where(hits, targets[near], times)[np.cumsum(is_first) - 1]
    return moved


def _ample(rounding: Times, origin_rounding: int) -> Times:
    return _ROUNDINGS_IN_A_PRODUCT * rounding + origin_rounding + 1


def _nearest(among: Times, times: Times) -> NDArray[np.intp]:
    right = np.minimum(np.searchsorted(among, times), len(among) - 1)
    left = np.maximum(right - 1, 0)
    return np.where(times - among[left] <= among[right] - times, left, right)


def _paired(
    times: Times, targets: Times, near: NDArray[np.intp], slack: Times
) -> NDArray[np.bool_]:
    def is_alone(among: Times, centres: Times) -> NDArray[np.bool_]:
        low, high = centres - slack, centres + slack
        alone: NDArray[np.bool_] = among.searchsorted(high, "right") - among.searchsorted(low) == 1
        return alone

    return is_alone(targets, times) & is_alone(times, targets[near])


def _count_within(times: Times, span: Times) -> int:
    return int(times.searchsorted(span[-1], "right") - times.searchsorted(span[0]))
