"""Effects that place tensors, move them, and run graphs on them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias, final

from attrs import field, frozen

from effects.arrays import Arrays
from effects.devices import Placement
from effects.errors import (
    DeviceUnavailable,
    InvalidInput,
    OutOfMemory,
    PolicyViolation,
    StateConsumed,
    ToolchainUnavailable,
    TransferRejected,
    WrongPlacement,
)
from effects.graph import Graph, TensorType
from effects.program import Effect


@final
@frozen(eq=False)
class Resident:
    """Named tensors that live somewhere. Their memory is freed with the last handle to them."""

    placement: Placement
    types: Mapping[str, TensorType]
    storage: object = field(repr=False)
    """The interpreters' own; a program has no use for it."""


TransferError: TypeAlias = (
    DeviceUnavailable | OutOfMemory | TransferRejected | WrongPlacement | StateConsumed
)
ComputeError: TypeAlias = (
    InvalidInput
    | ToolchainUnavailable
    | OutOfMemory
    | PolicyViolation
    | WrongPlacement
    | StateConsumed
)


@final
@frozen(eq=False)
class Place(Effect[Resident, TransferError]):
    """Copy host arrays to where the run computes. They may be overwritten straight afterwards."""

    arrays: Arrays


@final
@frozen(eq=False)
class Transfer(Effect[Resident, TransferError]):
    """The same tensors at `destination`: a copy, unless they are there already."""

    tensors: Resident
    destination: Placement


@final
@frozen(eq=False)
class Fetch(Effect[Arrays, TransferError]):
    """A complete snapshot on the host of the named tensors, or of all."""

    tensors: Resident
    names: tuple[str, ...] | None = None


@final
@frozen(eq=False)
class Initialise(Effect[Arrays, ComputeError]):
    """Make starting values on the host's CPU, whichever device the run names."""

    graph: Graph
    inputs: Arrays = field(factory=dict)


@final
@frozen(eq=False)
class Infer(Effect[Resident, ComputeError]):
    """Run a graph. Each of its inputs is found by name in exactly one of `inputs`."""

    graph: Graph
    inputs: tuple[Resident, ...] = ()


@final
@frozen(eq=False)
class TrainStep(Effect[Resident, ComputeError]):
    """Run a graph whose outputs replace, in place, the tensors of the same names in `state`.

    The answer is the new state, and the old handle is consumed.
    """

    graph: Graph
    state: Resident
    inputs: tuple[Resident, ...] = ()


@final
@frozen(eq=False)
class InferStep(Effect[tuple[Resident, ...], ComputeError]):
    """Inference that keeps state. Each output replaces the tensor of its name in one of `states`.

    The answer is the new states, and the old handles are consumed.
    """

    graph: Graph
    states: tuple[Resident, ...]
    inputs: tuple[Resident, ...] = ()
