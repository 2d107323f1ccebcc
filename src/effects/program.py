"""Programs: generators over effects, and the one loop that drives them.

This module knows no particular effect and no interpreter.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING, Any, Generic, Never, ParamSpec, TypeAlias, TypeVar, cast, final

from attrs import define, frozen
from returns.result import Failure, Success

T = TypeVar("T")
U = TypeVar("U")
E = TypeVar("E")
F = TypeVar("F")
T_co = TypeVar("T_co", covariant=True)
E_co = TypeVar("E_co", covariant=True)
P = ParamSpec("P")

Outcome: TypeAlias = Success[T] | Failure[E]
"""A result, spelled as a union so that `match` on it is exhaustive."""


class Action(Generic[T_co, E_co]):
    """What `yield from` accepts in a program: it gives a `T`, or ends the program with an `E`."""

    __slots__ = ()

    def __iter__(self) -> Generator[Request[E_co], object, T_co]:
        return cast(T_co, (yield Request(self)))

    if TYPE_CHECKING:
        # With mypy's `unused-awaitable` code, this reports a forgotten `yield from`.
        def __await__(self) -> Generator[Never, None, T_co]: ...

    def map(self, function: Callable[[T_co], U]) -> Program[U, E_co]:
        """Apply a function to the value."""
        return self.bind(lambda value: pure(function(value)))

    def bind(self, function: Callable[[T_co], Action[U, F]]) -> Program[U, E_co | F]:
        """Go on with the action that `function` makes from the value."""

        def steps() -> Generator[Request[E_co | F], object, U]:
            return (yield from function((yield from self)))

        return Program(steps)


@final
@define  # one is made for each effect, and a frozen class is slower to make
class Request(Generic[E_co]):
    """What a program yields. The wrapper carries the error type through mypy's inference."""

    action: Action[object, E_co]


# An alias orders its parameters by first appearance, so the value type has to come first.
if TYPE_CHECKING:
    from typing_extensions import TypeAliasType

    Steps = TypeAliasType("Steps", Generator[Request[E], object, T], type_params=(T, E))
else:

    class Steps(Generic[T, E]):
        """The return type of a function under `@program`: gives a `T`, or fails with an `E`."""


@final
@define
class Reply:
    """An interpreter's answer. `Effect.reply` makes it, and so checks its type."""

    outcome: Outcome[object, object]


class Effect(Action[T_co, E_co]):
    """A frozen description of one piece of work, which an interpreter answers."""

    __slots__ = ()

    def reply(self, outcome: Success[T_co] | Failure[E_co]) -> Reply:
        return Reply(outcome)


@final
@frozen(eq=False)
class Program(Action[T_co, E_co]):
    """A suspended computation. Nothing happens until it is run, and it can be run again."""

    start: Callable[[], Generator[Request[E_co], object, T_co]]


@final
@frozen
class _Fail(Action[Never, E_co]):
    error: E_co


@final
@frozen
class _Attempt(Action[Success[T_co] | Failure[E_co], Never]):
    action: Action[T_co, E_co]


def program(function: Callable[P, Steps[T, E]]) -> Callable[P, Program[T, E]]:
    """Make a generator function return a `Program` in place of a one-shot generator."""

    @functools.wraps(function)
    def suspended(*args: P.args, **kwargs: P.kwargs) -> Program[T, E]:
        return Program(lambda: function(*args, **kwargs))

    return suspended


def pure(value: T) -> Program[T, Never]:
    """The program that does nothing and gives `value`."""

    def steps() -> Steps[T, Never]:
        yield from ()
        return value

    return Program(steps)


def fail(error: E) -> Action[Never, E]:
    """End the program with `error`."""
    return _Fail(error)


def require(outcome: Outcome[T, E]) -> Action[T, E]:
    """The value of a Success; a Failure ends the program."""
    return fail(outcome.failure()) if isinstance(outcome, Failure) else pure(outcome.unwrap())


def attempt(action: Action[T, E]) -> Action[Outcome[T, E], Never]:
    """The outcome of an action as a value, so that the program can go on after a failure."""
    return _Attempt(action)


def handled(
    action: Action[T, E], instead: Callable[[Action[Any, Any]], Action[Any, Any] | None]
) -> Action[T, E]:
    """`action`, with each action in it for which `instead` gives another replaced by that one."""
    if (other := instead(action)) is not None:
        return other
    if isinstance(action, _Attempt):
        return cast("Action[T, E]", _Attempt(handled(action.action, instead)))
    if not isinstance(action, Program):
        return action

    def steps() -> Generator[Request[E], object, T]:
        with closing(_started(action)) as inner:
            answers: list[object] = [None]  # popped, so that no tensor is held for longer here
            while True:
                try:
                    asked = [handled(_requested(inner.send(answers.pop())), instead)]
                except StopIteration as finished:
                    return cast(T, finished.value)
                answers.append((yield Request(cast("Action[object, E]", asked.pop()))))

    return Program(steps)


def drive(action: Action[T, E], perform: Callable[[Any], Reply]) -> Outcome[T, E]:
    """Run an action, handing each effect to `perform`.

    The stack is explicit because native delegation overflows on deeply nested programs.
    """
    stack: list[Generator[Request[object], object, object] | None] = []  # None marks an attempt
    current: Action[object, object] = action
    try:
        while True:
            outcome = _enter(current, stack, perform)
            while True:
                if not stack:
                    return cast("Outcome[T, E]", outcome)
                waiting = stack[-1]
                if waiting is None:
                    outcome = Success(outcome)
                elif type(outcome) is Failure:  # `isinstance` is slow on abstract classes
                    waiting.close()
                else:
                    try:
                        current = _requested(waiting.send(outcome.unwrap()))
                        del outcome  # or tensors that the program dropped would outlive an effect
                        break
                    except StopIteration as finished:
                        outcome = Success(finished.value)
                stack.pop()
    finally:
        for abandoned in reversed(stack):
            if abandoned is not None:
                abandoned.close()


def _enter(
    action: Action[object, object],
    stack: list[Generator[Request[object], object, object] | None],
    perform: Callable[[Any], Reply],
) -> Outcome[object, object]:
    """Begin an action, and give the outcome that the top of the stack is to receive."""
    while isinstance(action, _Attempt):
        stack.append(None)
        action = action.action
    if isinstance(action, Effect):
        return perform(action).outcome
    if isinstance(action, _Fail):
        return Failure(action.error)
    if not isinstance(action, Program):
        raise TypeError(f"expected a program or an effect, received {type(action).__name__}")
    stack.append(_started(action))
    return Success(None)


def _started(program: Program[object, object]) -> Generator[Request[object], object, object]:
    steps = program.start()
    if not isinstance(steps, Generator):
        raise TypeError("a function under @program must contain a `yield from`")
    return steps


def _requested(yielded: object) -> Action[object, object]:
    if not isinstance(yielded, Request):
        raise TypeError(f"a program yielded a {type(yielded).__name__}: write `yield from`")
    return yielded.action
