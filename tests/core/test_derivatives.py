import inspect

import numpy as np
import pytest
import scipy.special
import torch

import spectralmc as smc
from effects.arrays import Array
from effects.derivatives import derivatives
from effects.graph import DType, Graph, GraphError, ops
from effects.numerics import functions
from spectralmc.graphs import evaluate

X = np.array([[0.2, 0.45, 0.7], [0.9, 0.3, 0.6]])
POSITIVE = {"log", "log2", "log10", "acosh", "normal_quantile", "pow"}
ORACLES = {
    "normal_cdf": torch.special.ndtr,
    "normal_quantile": torch.special.ndtri,
    "softplus": torch.nn.functional.softplus,
}


def slope(function, at=X, order=1):
    x = ops.placeholder("x", DType.F64, at.shape)
    y = function(x)
    for _ in range(order):
        (y,) = derivatives([y], {x: ops.constant(1, DType.F64)})
    program = evaluate(Graph.of({"y": y}), {"x": Array.of(at)})
    return smc.unwrap(smc.run(program, smc.Reference()))["y"].data


def torch_slope(function, at=X):
    x = torch.tensor(at)
    return torch.autograd.functional.jvp(function, x, torch.ones_like(x))[1].numpy()


@pytest.mark.parametrize("name", sorted(set(functions.__all__) - {"integer_power"}))
@pytest.mark.parametrize("sign", [1, -1])
def test_every_function_has_its_true_derivative(name, sign):
    function = getattr(functions, name)
    at = (X if name in POSITIVE else sign * X) + (name == "acosh")
    two = len(inspect.signature(function).parameters) == 2

    def applied(each):
        return lambda x: each(3 * x, 1.5 - x * x) if two else each(x)

    if name.startswith("sincos"):
        factor = np.pi if name.endswith("pi") else 1

        def own(x):
            return function(x)[0] + 2 * function(x)[1]

        def oracle(x):
            return (factor * x).sin() + 2 * (factor * x).cos()

    else:
        own, oracle = applied(function), applied(ORACLES.get(name, getattr(torch, name, None)))
    np.testing.assert_allclose(slope(own, at), torch_slope(oracle, at), rtol=1e-11)


def test_the_gamma_function_has_two_derivatives_far_from_one():
    at = np.array([-30.25, -1.5, 1e-3, 2.5, 11.9, 40, 1e6])
    for order in 1, 2:
        expected = scipy.special.polygamma(order - 1, at)
        np.testing.assert_allclose(slope(functions.lgamma, at, order), expected, rtol=1e-12)


def test_a_bit_cast_is_refused():
    with pytest.raises(GraphError, match="bit cast"):
        slope(lambda x: (x.bitcast(DType.U64) >> 1).bitcast(DType.F64))


def test_folds_products_and_views():
    def own(x):
        joined = ops.concatenate([abs(x - 0.5), ops.sqrt(x) / (1 + x)], 0)
        product = ops.matmul(ops.maximum(joined, 0.25), ops.transpose(x * x))
        return ops.reduce_max(product, 1) * ops.reduce_sum(
            ops.select(product < 0.5, -product, 1), 1
        )

    def oracle(x):
        joined = torch.cat([abs(x - 0.5), x.sqrt() / (1 + x)])
        product = joined.clamp(min=0.25) @ (x * x).T
        return product.amax(1) * torch.where(product < 0.5, -product, 1).sum(1)

    np.testing.assert_allclose(slope(own), torch_slope(oracle), rtol=1e-13)


def test_a_derivative_can_be_differentiated():
    expected = -X * np.exp(-X * X / 2) / np.sqrt(2 * np.pi)
    np.testing.assert_allclose(slope(functions.normal_cdf, order=2), expected, rtol=1e-13)
