import numpy as np
import pytest

from effects.arrays import Array, digest
from effects.graph import DType, Equation, Graph, GraphError, TensorType, ops
from effects.graph import primitives as p

X = ops.placeholder("x", DType.F32, (2, 3))


def test_the_printed_form():
    graph = Graph.of({"y": ops.reduce_sum(X * 2.0, 1, keepdims=True)})
    assert str(graph).splitlines() == [
        '%0: float32[2,3] = input "x"',
        "%1: float32[] = constant 0x40000000",
        "%2: float32[2,3] = multiply %0 %1",
        '%3: float32[2,1] = reduce["add"] %2',
        'output "y" %3',
    ]


def test_the_digest_follows_content_alone():
    shared = X + 1.0
    assert (
        Graph.of({"a": shared, "b": -shared}).digest == Graph.of({"b": -(X + 1), "a": X + 1}).digest
    )
    variations = [
        X + 0.0,
        X + -0.0,
        X - 0.0,
        X.astype(DType.F64) + 0.0,
        X + ops.table(0, DType.F32),
    ]
    assert len({Graph.of({"y": each}).digest for each in variations}) == len(variations)


def test_a_digest_of_arrays_covers_names_types_and_shapes_but_not_layout():
    data = np.arange(6, dtype=np.int32).reshape(2, 3)
    plain = digest({"a": Array.of(data)})
    assert digest({"a": Array.of(np.asfortranarray(data))}) == plain
    others = [{"b": data}, {"a": data.reshape(3, 2)}, {"a": data.view(np.uint32)}, {"a": data + 1}]
    assert plain not in {digest({n: Array.of(a) for n, a in each.items()}) for each in others}


def escaped_from_a_loop():
    seen = []
    ops.loop(2, [X], lambda _, value: seen.append(value) or [value])
    return seen[0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: X + X.astype(DType.F64), "one element type"),
        (lambda: X + ops.transpose(X), "do not broadcast"),
        (lambda: X.astype(DType.F16) + 1, "another element type"),
        (lambda: ops.iota(3) + 0.5, "not a value of int32"),
        (lambda: ops.view(X, (7,), (1,)), "stay in bounds"),
        (lambda: ops.view(X, (2,), (-1,)), "stay in bounds"),
        (lambda: ops.matmul(X, X), "cannot multiply"),
        (lambda: X if X < 0 else -X, "no truth"),
        (lambda: X + ops.placeholder("x", DType.F32), "more than one type"),
        (lambda: ops.loop(2, [X], lambda _, x: [ops.flip(x, 0)])[0], "from inside a loop"),
        (lambda: ops.loop(2, [X], lambda step, _: [step])[0], "unchanging types"),
        (escaped_from_a_loop, "outside its loop"),
    ],
)
def test_an_ill_formed_graph_is_named(build, message):
    with pytest.raises(GraphError, match=message):
        Graph.of({"y": build()})


def test_the_checker_does_not_trust_declared_types_or_order():
    scalar, vector = TensorType(DType.F32, ()), TensorType(DType.F32, (9,))
    one = Equation(p.Constant(DType.F32, 1), (), scalar)
    with pytest.raises(GraphError, match="is declared"):
        Graph((one, Equation(p.Pointwise.NEGATE, (0,), vector)), (("y", 1),))
    with pytest.raises(GraphError, match="does not come before"):
        Graph((Equation(p.Pointwise.NEGATE, (1,), scalar), one), (("y", 0),))
