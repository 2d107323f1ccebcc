"""Options that several commands share, each group defined once as a frozen class.

A command takes a group as one parameter. Typer sees the group's fields in its place.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import attrs


def flat_parameters(taker: Callable[..., object]) -> list[inspect.Parameter]:
    """Those of a command or a group, with each group among them spelled out."""
    flat = []
    for each in _parameters(taker):
        if attrs.has(each.annotation):
            flat += flat_parameters(each.annotation)
        else:
            flat.append(each.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    return flat


def grouped(taker: Callable[..., object], flat: Mapping[str, object]) -> dict[str, Any]:
    """The arguments for `taker`, from the values of its `flat_parameters`."""
    return {
        each.name: each.annotation(**grouped(each.annotation, flat))
        if attrs.has(each.annotation)
        else flat[each.name]
        for each in _parameters(taker)
    }


def _parameters(taker: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(taker, eval_str=True).parameters.values())
