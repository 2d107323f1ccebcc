"""The named operations, which stand above the primitives, and the types of their results.

An operation says what is computed. How it is rounded is for a contract to say: see `contract.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import TypeAlias, assert_never, final

from attrs import frozen

from effects.graph.types import DType, GraphError, Shape, TensorType, broadcast_shapes


@final
@frozen
class Call:
    """One of `effects.numerics.functions`, on each element of its broadcast operands."""

    function: str
    results: int = 1


@final
@frozen
class MatrixProduct:
    """A model's product, with the operands of the primitive `Product`."""


@final
@frozen
class Geometry:
    """Where a convolution's windows lie. Each tuple has an entry for each axis of space."""

    lengths: Shape
    counts: Shape
    """The number of windows."""
    taps: Shape
    strides: tuple[int, ...]
    paddings: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int


@final
@frozen
class Convolution:
    """Of [batch, in, *lengths] by a weight [out, in / groups, *taps]."""

    geometry: Geometry


@final
@frozen
class ConvolutionInputGradient:
    """From the result's gradient and the weight. It is also the transposed convolution."""

    geometry: Geometry


@final
@frozen
class ConvolutionWeightGradient:
    """From the result's gradient and the input."""

    geometry: Geometry


@final
@frozen
class Attention:
    """Scaled dot-product attention. `layers.attention.AttentionOperands` describes the operands."""

    scale: float
    causal: bool
    extras: tuple[str, ...]
    """The names of the operands that follow the query, key and value."""


@final
@frozen
class AttentionGradient:
    """From attention's operands, its result and that result's gradient.

    It gives the gradients of the query, the key, the value and the scores.
    """

    forward: Attention


@final
@frozen
class PagedAttention:
    """Causal attention over a cache. `layers.paging.PagedOperands` describes the operands."""

    scale: float
    window: int | None


class Cell(Enum):
    LSTM = "lstm"
    GRU = "gru"
    TANH = "rnn_tanh"
    RELU = "rnn_relu"

    @property
    def states(self) -> int:
        return 2 if self is Cell.LSTM else 1


@final
@frozen
class Recurrence:
    """A recurrent layer. `layers.recurrence.RecurrenceOperands` describes the operands.

    It gives the hidden state after every step, and then the last state.
    """

    cell: Cell
    backwards: bool
    has_bias: bool
    has_projection: bool


@final
@frozen
class RecurrenceGradient:
    """From a recurrence's operands, and the gradients of its results whose numbers are `given`.

    It gives a term of a gradient for each use of an operand, in the order of `uses`. They are left
    apart because autograd adds them, one by one, to those of the operand's uses elsewhere.
    """

    forward: Recurrence
    given: tuple[int, ...]

    def uses(self, steps: int) -> list[int]:
        """The operands' numbers: what is fed, the state, and each step's weights from the last."""
        forward = self.forward
        state = {Cell.LSTM: [1, 2], Cell.GRU: [1, 1]}.get(forward.cell, [1])
        weights = range(1 + forward.has_bias + forward.has_projection)
        return [0, *state, *[1 + forward.cell.states + each for each in weights] * steps]


Operation: TypeAlias = (
    Call
    | MatrixProduct
    | Convolution
    | ConvolutionInputGradient
    | ConvolutionWeightGradient
    | Attention
    | AttentionGradient
    | PagedAttention
    | Recurrence
    | RecurrenceGradient
)


def result_types(operation: Operation, operands: Sequence[TensorType]) -> list[TensorType]:
    """Raises `GraphError` if the operation does not apply to these operands."""

    def need(condition: bool, expected: str) -> None:
        if not condition:
            name = operation.function if isinstance(operation, Call) else type(operation).__name__
            raise GraphError(f"{name} needs {expected}; received ({', '.join(map(str, operands))})")

    dtype, shapes = operands[0].dtype, [each.shape for each in operands]
    need(dtype.is_float, "float32 or float64")
    need(all(each.dtype is dtype for each in operands if each.dtype.is_float), "one float type")
    found: list[Shape]
    match operation:
        case Call():
            need(all(each.dtype is dtype for each in operands), "one float type")
            found = [broadcast_shapes(*shapes)] * operation.results
        case MatrixProduct():
            left, right = shapes[:2]
            need(len(left) == len(right) == 3 and left[::2] == right[:2], "[b, m, k] and [b, k, n]")
            need(list(operands[2:]) in ([], [TensorType(DType.I32, left[:1])]), "row counts [b]")
            found = [(*left[:2], right[2])]
        case Convolution(geometry):
            x, weight = shapes
            need(x[1] == weight[1] * geometry.groups, "the weight's input channels")
            found = [(x[0], weight[0], *geometry.counts)]
        case ConvolutionInputGradient(geometry):
            gradient, weight = shapes
            need(gradient[1] == weight[0], "the weight's output channels")
            found = [(gradient[0], weight[1] * geometry.groups, *geometry.lengths)]
        case ConvolutionWeightGradient(geometry):
            gradient, x = shapes
            need(gradient[0] == x[0], "one batch")
            found = [(gradient[1], x[1] // geometry.groups, *geometry.taps)]
        case Attention() | AttentionGradient():
            query, key, value = shapes[:3]
            need(min(map(len, shapes[:3])) >= 2, "at least two axes each")
            fits = query[:-2] == key[:-2] and query[-1] == key[-1] and key[:-1] == value[:-1]
            need(fits, "a query [..., L, E], a key [..., S, E] and a value [..., S, V]")
            if isinstance(operation, Attention):
                found = [(*query[:-1], value[-1])]
            else:
                found = [query, key, value, (*query[:-1], key[-2])]
        case PagedAttention():
            query, keys, values = shapes[:3]
            need(keys == values and query[3] == keys[2], "a cache of the query's width")
            need(query[2] % keys[0] == 0, "equally many query heads for each key head")
            found = [query]
        case Recurrence(cell):
            fed, *state, weight = shapes[: 2 + cell.states]
            need(len(fed) == 3 and state[0] == (fed[1], weight[0]), "a state [batch, hidden]")
            need(weight[1:] == fed[2:], "a weight [hidden, gates]")
            found = [(fed[0], *state[0]), *state]
        case RecurrenceGradient():
            need(min(operation.given) < 2, "the gradient of a hidden state")
            return [operands[number] for number in operation.uses(shapes[0][0])]
        case _:
            assert_never(operation)
    return [TensorType(dtype, shape) for shape in found]
