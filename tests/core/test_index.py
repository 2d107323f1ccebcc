"""Simplifying an index never changes its value."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from interpreters.compiler.index import (
    Axis,
    Clamped,
    Index,
    Quotient,
    Remainder,
    flattened,
    strided,
)

AXES = Axis("a", 6), Axis("b", 4), Axis("c", 5)
POINTS = [
    dict(zip(AXES, at, strict=True)) for at in itertools.product(range(6), range(4), range(5))
]


def value(index, point):
    def of(atom):
        match atom:
            case Quotient():
                return value(atom.of, point) // atom.by
            case Remainder():
                return value(atom.of, point) % atom.by
            case Clamped():
                return min(max(value(atom.of, point), 0), atom.extent - 1)
        return point[atom]

    return index.offset + sum(factor * of(atom) for atom, factor in index.terms)


def combined(inner):
    """Each expression is an index, with the plain integers that it should equal at every point."""
    sizes, factors = st.integers(1, 24), st.integers(-12, 24)

    def lifted(symbolic, plain):
        return lambda drawn: (
            symbolic(drawn[0][0], drawn[1]),
            [plain(x, drawn[1]) for x in drawn[0][1]],
        )

    def both(function):
        return lifted(function, function)

    def added(pair):
        return pair[0][0] + pair[1][0], [x + y for x, y in zip(pair[0][1], pair[1][1], strict=True)]

    return st.one_of(
        st.tuples(inner, inner).map(added),
        st.tuples(inner, factors).map(both(lambda x, n: x * n)),
        st.tuples(inner, factors).map(both(lambda x, n: x + n)),
        st.tuples(inner, sizes).map(both(lambda x, n: x // n)),
        st.tuples(inner, sizes).map(both(lambda x, n: x % n)),
        st.tuples(inner, sizes).map(both(lambda x, n: x // n * n + x % n)),
        st.tuples(inner, sizes).map(lifted(Index.clamped, lambda x, n: min(max(x, 0), n - 1))),
    )


starts = [*map(Index.of, AXES), flattened(AXES), flattened(AXES[::-1])]
expressions = st.recursive(
    st.sampled_from([(index, [value(index, p) for p in POINTS]) for index in starts]), combined
)


@settings(max_examples=400)
@given(expressions)
def test_an_index_equals_the_integer_arithmetic_it_stands_for(expression):
    index, expected = expression
    assert [value(index, point) for point in POINTS] == expected
    assert index.lowest <= min(expected) and max(expected) <= index.highest


def test_a_transposition_and_its_inverse_leave_no_division():
    position = Index.of(Axis("i", 35))
    assert strided(strided(position, (7, 5), (1, 7)), (5, 7), (1, 5)) == position
