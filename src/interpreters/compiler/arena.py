"""Fit values with known lifetimes into one block of memory."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np


def packed(
    lifetimes: Mapping[int, tuple[int, int]], sizes: Mapping[int, int]
) -> tuple[dict[int, int], int]:
    """An offset for each value, and the block's size. Lifetimes include both their ends.

    The largest go first, each into the lowest gap among the values that are alive with it.
    """
    order = sorted(lifetimes, key=lambda value: -sizes[value])
    first, last = np.array([lifetimes[value] for value in order], np.int64).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(order)), np.int64)
    for number, value in enumerate(order):
        (rivals,) = np.nonzero((first[:number] <= last[number]) & (last[:number] >= first[number]))
        rivals = rivals[np.argsort(starts[rivals], kind="stable")]
        free_from = np.concatenate([[0], np.maximum.accumulate(ends[rivals])])
        fits = np.append(starts[rivals] - free_from[:-1] >= sizes[value], True)
        starts[number] = free_from[fits.argmax()]
        ends[number] = starts[number] + sizes[value]
    return dict(zip(order, starts.tolist(), strict=True)), int(ends.max(initial=0))
