"""Each `type: ignore` names an error that mypy must find: strict mode reports an unused one."""

from typing import assert_never, assert_type

from returns.result import Failure, Success

import spectralmc as smc
from effects.arrays import Arrays
from effects.compute import TransferError
from effects.errors import InvalidInput, OutOfMemory, StorageFailed
from effects.graph import Graph
from effects.interpreter import AnyEffect
from effects.program import Reply
from effects.storage import ReadFile


@smc.program
def round_trip(arrays: Arrays) -> smc.Steps[Arrays, TransferError]:
    placed = yield from smc.Place(arrays)
    assert_type(placed, smc.Resident)
    return (yield from smc.Fetch(placed))


@smc.program
def forgets_yield_from(arrays: Arrays) -> smc.Steps[None, TransferError]:
    smc.Place(arrays)  # type: ignore[unused-awaitable]
    round_trip(arrays)  # type: ignore[unused-awaitable]
    yield smc.Place(arrays)  # type: ignore[misc]


@smc.program
def hides_an_error(arrays: Arrays) -> smc.Steps[None, OutOfMemory]:
    yield from smc.Place(arrays)  # type: ignore[misc]
    yield from round_trip(arrays)  # type: ignore[misc]
    yield from smc.fail(InvalidInput("a", "b"))  # type: ignore[misc]


@smc.program
def handles_an_error(arrays: Arrays) -> smc.Steps[bool, OutOfMemory]:
    return isinstance((yield from smc.attempt(round_trip(arrays))), Success)


@smc.program
def returns_the_wrong_type(arrays: Arrays) -> smc.Steps[int, TransferError]:
    return (yield from round_trip(arrays))  # type: ignore[return-value]


def computes_on_host_arrays(graph: Graph, arrays: Arrays) -> object:
    return smc.Infer(graph, (arrays,))  # type: ignore[arg-type]


def mutates_an_effect(effect: smc.Place) -> None:
    effect.arrays = {}  # type: ignore[misc]


def answers_with_the_wrong_types(effect: ReadFile) -> list[Reply]:
    return [
        effect.reply(Success(b"right")),
        effect.reply(Failure(StorageFailed("also", "right"))),
        effect.reply(Success("text")),  # type: ignore[arg-type]
        effect.reply(Failure(InvalidInput("not", "in the union"))),  # type: ignore[arg-type]
    ]


def misses_an_effect(effect: AnyEffect) -> None:
    match effect:
        case smc.Place():
            pass
        case _:
            assert_never(effect)  # type: ignore[arg-type]


def misses_an_error(error: TransferError) -> None:
    match error:
        case OutOfMemory():
            pass
        case _:
            assert_never(error)  # type: ignore[arg-type]


def uses_a_result_unchecked() -> None:
    outcome = smc.run(round_trip({}), smc.Cpu())
    outcome.keys()  # type: ignore[union-attr]
    assert_type(smc.unwrap(outcome), Arrays)
    smc.run(round_trip({}), "cpu")  # type: ignore[arg-type]
    smc.run(round_trip, smc.Cpu())  # type: ignore[arg-type]
    smc.run(round_trip(3), smc.Cpu())  # type: ignore[arg-type]


def takes_a_device_for_a_placement(tensors: smc.Resident) -> object:
    return smc.Transfer(tensors, smc.Cpu())  # type: ignore[arg-type]


def scaled(text: str, *, times: int = 1) -> list[str]:
    return [text] * times


def calls_a_compiled_function_wrongly(session: smc.Session) -> None:
    forward = smc.compile(scaled, session)
    assert_type(smc.unwrap(forward("right", times=2)), list[str])
    forward(3)  # type: ignore[arg-type]
    forward("a", seed=1)  # type: ignore[call-arg]
    forward("a").append("b")  # type: ignore[union-attr]
    smc.compile(scaled, "cpu")  # type: ignore[arg-type]
    assert_type(smc.unwrap(session.run(round_trip({}))), Arrays)
    session.run(round_trip)  # type: ignore[arg-type]
