"""Capturing a constructor: it builds a module of stand-ins, which later get their elements."""

from __future__ import annotations

import functools
import random
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from effects.arrays import Array, Arrays
from effects.capture import Blueprint, Construct
from effects.errors import InvalidInput
from effects.graph import Graph, Value
from effects.graph.primitives import Input
from effects.layers.complex import packed
from interpreters.capture.initialisers import adapted_initialisers
from interpreters.capture.recording.conversion import tensor_of
from interpreters.capture.recording.recorder import Recorder
from interpreters.capture.recording.structure import Replacement
from interpreters.capture.tracing import recording
from interpreters.isolation.reachability import global_aliases
from interpreters.isolation.routing import substituted
from interpreters.isolation.sources import NUMPY, PYTHON, routed_sources, state_of, watch_globals
from interpreters.refusal import Refusal

M = TypeVar("M")


def construct(effect: Construct[M]) -> Blueprint[M]:
    if isinstance(effect.factory, torch.nn.Module) or not callable(effect.factory):
        kind = type(effect.factory).__name__
        reason = f"expected a function that builds a module, received a {kind}"
        raise Refusal(InvalidInput("the factory", reason))
    recorder = Recorder(effect.definitions)
    names: dict[int, str] = {}
    outputs: dict[str, Value] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        value = packed(recorder.read(tensor))
        source = (
            recorder.constants.get(value.primitive.name)
            if isinstance(value.primitive, Input)
            else None
        )
        # A real tensor that the factory has not changed stays as it is.
        if (
            isinstance(tensor, FakeTensor)
            or not source
            or source[1] is not recorder.stand_in(tensor)
        ):
            outputs[names.setdefault(id(tensor), f"tensor/{len(names)}")] = value
        return tensor

    definitions = {torch.Tensor.__deepcopy__: _deep_copy, **effect.definitions}
    with (
        _without_other_generators(effect.factory),
        recording(recorder, definitions),
        adapted_initialisers(),
    ):
        built = effect.factory()
    _replace_tensors(built, note)
    outputs |= recorder.fault_output()

    def assemble(arrays: Arrays) -> M:
        @functools.cache  # by identity, so that tied weights stay tied
        def real(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in names:
                return tensor
            return _like(tensor, arrays[names[id(tensor)]], recorder.stand_in(tensor).dtype)

        return _replace_tensors(built, real)

    graph = Graph.of(outputs)
    return Blueprint(
        graph,
        {
            name: array
            for name, (array, _) in recorder.constants.items()
            if name in graph.input_types
        },
        tuple(fault for _, fault in recorder.checks),
        assemble,
    )


def _deep_copy(tensor: torch.Tensor, memo: dict[int, object]) -> torch.Tensor:
    copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    vars(copy).update(_own_attributes(tensor), _is_param=isinstance(tensor, torch.nn.Parameter))
    return copy


def _like(stand_in: torch.Tensor, array: Array, dtype: torch.dtype) -> torch.Tensor:
    with torch.inference_mode(False):
        tensor = tensor_of(array, dtype)
        if isinstance(stand_in, torch.nn.Parameter):
            tensor = torch.nn.Parameter(tensor, stand_in.requires_grad)
    vars(tensor).update(_own_attributes(stand_in))
    return tensor


def _own_attributes(stand_in: torch.Tensor) -> dict[str, object]:
    """The marks that a library puts on its parameters, such as `_no_weight_decay`."""
    return {name: mark for name, mark in vars(stand_in).items() if name not in _fake_attributes()}


@functools.cache
def _fake_attributes() -> frozenset[str]:
    with _disable_current_modes(), FakeTensorMode():
        return frozenset(vars(torch.nn.Parameter(torch.empty(0))))


def _replace_tensors(built: M, replace: Callable[[torch.Tensor], torch.Tensor]) -> M:
    """Modules and closures change in place, because hooks and lambdas refer to them."""
    seen: set[int] = set()

    def visit(node: Any) -> object:
        if isinstance(node, torch.Tensor):
            return replace(node)
        if id(node) not in seen:
            seen.add(id(node))
            if isinstance(node, torch.nn.Module):
                vars(node).update({name: walk(part) for name, part in vars(node).items()})
            for cell in getattr(node, "__closure__", None) or ():
                with suppress(ValueError):  # an empty cell
                    if isinstance(cell.cell_contents, FakeTensor):
                        cell.cell_contents = replace(cell.cell_contents)
        return node

    walk = Replacement((torch.Tensor, torch.nn.Module, types.FunctionType), visit)
    replaced: M = walk(built)
    return replaced


@contextmanager
def _without_other_generators(factory: object) -> Iterator[None]:
    """What NumPy's and Python's global generators give depends on whatever ran before."""
    python, numpy = random.Random(0), np.random.RandomState(0)
    python.random(), numpy.random()  # so that seeding with 0 is a change
    before, moved = state_of(python, numpy), watch_globals()
    with (
        routed_sources(global_aliases(factory)),
        substituted([(PYTHON, python), (NUMPY, numpy)]),
    ):
        yield
    drew = [name for name, state in state_of(python, numpy).items() if state != before[name]]
    for name in drew or moved():  # the latter by an alias that was not found
        reason = f"it uses the global generator of {name}: draw with torch, which follows the seed"
        raise Refusal(InvalidInput("the factory", reason))
