"""The laws of programs, and what a failure does to one."""

import contextlib

import pytest
from attrs import frozen
from hypothesis import given
from hypothesis import strategies as st
from returns.result import Failure, Success

import spectralmc as smc
from effects.program import Effect, attempt, drive, fail, program, pure, require


@frozen
class Ask(Effect):
    number: int


def observed(action):
    """The outcome, and the effects that led to it. Multiples of seven fail."""
    asked = []

    def perform(effect):
        asked.append(effect.number)
        answer = 3 * effect.number + len(asked)
        return effect.reply(Success(answer) if effect.number % 7 else Failure(effect.number))

    return drive(action, perform), asked


numbers = st.integers(-50, 50)
leaves = st.sampled_from([pure, Ask, fail]).flatmap(
    lambda make: numbers.map(lambda offset: lambda value: make(value + offset))
)
arrows = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(inner, inner).map(lambda pair: lambda value: pair[0](value).bind(pair[1]))
        | inner.map(lambda f: lambda value: attempt(f(value)).map(lambda r: r.value_or(1)))
    ),
)


@given(numbers, arrows)
def test_left_identity(value, f):
    assert observed(pure(value).bind(f)) == observed(f(value))


@given(numbers, arrows)
def test_right_identity(value, f):
    assert observed(f(value).bind(pure)) == observed(f(value))


@given(numbers, arrows, arrows, arrows)
def test_associativity(value, f, g, h):
    nested = f(value).bind(lambda result: g(result).bind(h))
    assert observed(f(value).bind(g).bind(h)) == observed(nested)


@given(numbers, arrows)
def test_a_failure_skips_what_follows(error, f):
    assert observed(fail(error).bind(f)) == (Failure(error), [])


@given(numbers, arrows)
def test_require_undoes_attempt(value, f):
    assert observed(attempt(f(value)).bind(require)) == observed(f(value))


def test_a_program_is_suspended_and_can_run_again():
    started = []

    @program
    def twice(number):
        started.append(number)
        return (yield from Ask((yield from Ask(number))))

    suspended = twice(1)
    assert started == []
    assert observed(suspended) == observed(suspended) == (Success(14), [1, 4])


def test_nesting_is_not_bounded_by_the_python_stack():
    @program
    def count_down(depth):
        return 0 if depth == 0 else 1 + (yield from count_down(depth - 1))

    assert observed(count_down(20_000))[0] == Success(20_000)


@pytest.mark.parametrize("ending", [lambda: fail("no"), lambda: pure(0).map(lambda n: 1 // n)])
def test_abandoned_programs_are_closed_from_the_inside_out(ending):
    closed = []

    @program
    def level(depth):
        try:
            yield from level(depth - 1) if depth else ending()
        finally:
            closed.append(depth)

    with contextlib.suppress(ZeroDivisionError):
        assert observed(level(2))[0] == Failure("no")
    assert closed == [0, 1, 2]


def test_mistakes_in_writing_a_program_are_named():
    @program
    def bare_yield():
        yield Ask(1)

    with pytest.raises(TypeError, match="write `yield from`"):
        observed(bare_yield())
    with pytest.raises(TypeError, match="must contain a `yield from`"):
        observed(program(lambda: 1)())
    with pytest.raises(TypeError, match="expected a device"):
        smc.run(pure(1), "cpu")


def test_unwrap_raises_with_the_cause():
    error = smc.errors.InvalidInput("width", "it must be positive")
    with pytest.raises(smc.Failed, match="width: it must be positive") as raised:
        smc.unwrap(Failure(error))
    assert raised.value.error is error
