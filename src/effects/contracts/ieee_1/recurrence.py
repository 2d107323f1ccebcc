"""Recurrent layers, one step after another. The gradient is autograd's, term for term."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, final

from attrs import frozen

from effects.graph import Value, ops
from effects.graph.contract import ENCLOSING, Named
from effects.graph.operations import Cell, MatrixProduct, Recurrence, RecurrenceGradient
from effects.graph.reductions import batched
from effects.layers.recurrence import RecurrenceOperands
from effects.numerics.functions import sigmoid, tanh


@final
@frozen(eq=False)
class _CellGradient:
    fed: Value
    recalled: Value
    """Of the hidden state's product."""
    hidden: Sequence[Value] = ()
    """What reaches the hidden state other than through that product."""
    memory: Sequence[Value] = ()


_Pullback: TypeAlias = Callable[[Value, Sequence[Value]], _CellGradient]
"""From the gradients of the new hidden state and, if it has one, of the new memory."""


@final
@frozen(eq=False)
class _Step:
    number: int
    hidden: Value
    """As it was before the step."""
    unprojected: Value
    state: Sequence[Value]
    pullback: _Pullback


def recurrence(operation: Recurrence, *tensors: Value) -> list[Value]:
    steps = list(_steps(RecurrenceOperands.of(operation, tensors)))
    outputs = [step.state[0] for step in sorted(steps, key=lambda step: step.number)]
    return [ops.stack(outputs, 0), *steps[-1].state]


def recurrence_gradient(operation: RecurrenceGradient, *tensors: Value) -> list[Value]:
    count = len(tensors) - len(operation.given)
    operands = RecurrenceOperands.of(operation.forward, tensors[:count])
    given = dict(zip(operation.given, tensors[count:], strict=True))
    by_output = ops.unstack(given[0], 0) if 0 in given else None
    hidden, memory = ([given[result]] if result in given else [] for result in (1, 2))
    by_fed, by_parameters = {}, []
    for later, step in enumerate(reversed(list(_steps(operands)))):
        if by_output is not None:
            hidden.insert(0 if later else len(hidden), by_output[step.number])
        gradient, by_projection = _total(hidden), []
        if operands.projection is not None:
            by_projection = [_by_weight(gradient, step.unprojected)]
            gradient = _product(gradient, ops.transpose(operands.projection))
        found = step.pullback(gradient, memory)
        by_fed[step.number], memory = found.fed, list(found.memory)
        hidden = [*found.hidden, _product(found.recalled, ops.transpose(operands.weight))]
        by_parameters += [_by_weight(found.recalled, step.hidden)]
        by_parameters += [ops.reduce_sum(found.recalled, 0)] * (operands.bias is not None)
        by_parameters += by_projection
    return [ops.stack([by_fed[n] for n in sorted(by_fed)], 0), *hidden, *memory, *by_parameters]


def _steps(operands: RecurrenceOperands) -> Iterator[_Step]:
    fed, state = ops.unstack(operands.fed, 0), operands.state
    for number in operands.order:
        hidden = state[0]
        recalled = _product(hidden, operands.weight)
        recalled = recalled if operands.bias is None else recalled + operands.bias
        (unprojected, *memory), pullback = _CELLS[operands.cell](fed[number], recalled, state)
        projection = operands.projection
        state = [unprojected if projection is None else _product(unprojected, projection), *memory]
        yield _Step(number, hidden, unprojected, state, pullback)


def _product(left: Value, right: Value) -> Value:
    return batched(Named(MatrixProduct(), ENCLOSING), left, right, None)


def _by_weight(gradient: Value, x: Value) -> Value:
    return ops.transpose(_product(ops.transpose(gradient), x))


def _lstm(fed: Value, recalled: Value, state: Sequence[Value]) -> tuple[list[Value], _Pullback]:
    gates = _pieces(fed + recalled, 4)
    admit, forget, emit = (sigmoid(gates[number]) for number in (0, 1, 3))
    candidate = tanh(gates[2])
    memory = forget * state[1] + admit * candidate
    shown = tanh(memory)

    def pullback(by_hidden: Value, later: Sequence[Value]) -> _CellGradient:
        by_memory = _total([*later, _through_tanh(by_hidden * emit, shown)])
        by_gate = [
            _through_sigmoid(by_memory * candidate, admit),
            _through_sigmoid(by_memory * state[1], forget),
            _through_tanh(by_memory * admit, candidate),
            _through_sigmoid(by_hidden * shown, emit),
        ]
        joined = ops.concatenate(by_gate, 1)
        return _CellGradient(joined, joined, memory=[by_memory * forget])

    return [emit * shown, memory], pullback


def _gru(fed: Value, recalled: Value, state: Sequence[Value]) -> tuple[list[Value], _Pullback]:
    fed_reset, fed_keep, fed_new = _pieces(fed, 3)
    recalled_reset, recalled_keep, recalled_new = _pieces(recalled, 3)
    reset, keep = sigmoid(fed_reset + recalled_reset), sigmoid(fed_keep + recalled_keep)
    candidate = tanh(fed_new + reset * recalled_new)
    gap = state[0] - candidate

    def pullback(gradient: Value, _: Sequence[Value]) -> _CellGradient:
        by_gap, by_keep = gradient * keep, _through_sigmoid(gradient * gap, keep)
        by_new = _through_tanh(gradient + -by_gap, candidate)
        by_reset = _through_sigmoid(by_new * recalled_new, reset)
        by_fed = ops.concatenate([by_reset, by_keep, by_new], 1)
        by_recalled = ops.concatenate([by_reset, by_keep, by_new * reset], 1)
        return _CellGradient(by_fed, by_recalled, hidden=[by_gap])

    return [candidate + keep * gap], pullback


def _plain(
    activation: Callable[[Value], Value],
    through: Callable[[Value, Value], Value],
    fed: Value,
    recalled: Value,
    _: Sequence[Value],
) -> tuple[list[Value], _Pullback]:
    hidden = activation(fed + recalled)

    def pullback(gradient: Value, _: Sequence[Value]) -> _CellGradient:
        by_sum = through(gradient, hidden)
        return _CellGradient(by_sum, by_sum)

    return [hidden], pullback


def _through_sigmoid(gradient: Value, y: Value) -> Value:
    return gradient * (1 - y) * y


def _through_tanh(gradient: Value, y: Value) -> Value:
    return gradient * ops.fma(-y, y, 1)


def _pieces(gates: Value, count: int) -> list[Value]:
    width = gates.shape[1] // count
    return [ops.narrow(gates, 1, number * width, width) for number in range(count)]


def _total(terms: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, terms)


_CELLS: Mapping[Cell, Callable[[Value, Value, Sequence[Value]], tuple[list[Value], _Pullback]]] = {
    Cell.LSTM: _lstm,
    Cell.GRU: _gru,
    Cell.TANH: functools.partial(_plain, tanh, _through_tanh),
    Cell.RELU: functools.partial(
        _plain, lambda x: ops.maximum(x, 0), lambda gradient, y: ops.select(y <= 0, 0, gradient)
    ),
}
