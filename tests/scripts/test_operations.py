"""What scripts use and OpInfo has no samples of. tools/conformance.py has the rest."""

import itertools

import pytest
import scipy.stats
import torch
from capture.oracle import failure_of, numbers, on_reference, with_gradients
from torch import distributions, nn

import spectralmc as smc
from effects.sharding.stages import multiplications


def both_ways(function, *arguments):
    with smc.exact(smc.Reference(), seed=3):
        scripted = function(*arguments)
    called = on_reference(smc.call(function, *arguments, seed=3))
    torch.testing.assert_close(scripted, called, rtol=0, atol=0)
    return called


def grouped(rows, weights, ends):
    return torch._grouped_mm(rows, weights, ends)


def one_by_one(rows, weights, ends):
    bounds = itertools.pairwise([0, *ends.tolist()])
    return torch.cat([rows[a:b] @ weight for (a, b), weight in zip(bounds, weights, strict=True)])


@pytest.mark.parametrize("ends", [[3, 3, 11, 12], [0, 0, 0, 12], [1, 2, 3, 12]])
def test_each_expert_gets_its_own_rows_forwards_and_backwards(ends):
    rows, weights, ends = numbers(12, 4), numbers(4, 4, 8), torch.tensor(ends, dtype=torch.int32)
    actual = both_ways(with_gradients(grouped), rows.float(), weights.float(), ends)
    expected = with_gradients(one_by_one)(rows, weights, ends)
    torch.testing.assert_close(actual, [each.float() for each in expected])


def test_experts_cost_at_most_twice_the_routed_work():
    arguments = torch.ones(256, 8), torch.ones(32, 8, 8), torch.full((32,), 256, dtype=torch.int32)
    assert multiplications(on_reference(smc.Capture(grouped, arguments)).graph) <= 2 * 256 * 8 * 8


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda x: distributions.Gamma(x * 0.6, 1.0).sample(), scipy.stats.gamma(0.6)),
        (lambda x: distributions.Beta(x * 2, x * 0.5).sample(), scipy.stats.beta(2, 0.5)),
        (lambda x: torch.poisson(x * 14), scipy.stats.poisson(14)),
        (lambda x: torch.binomial(x * 30, x * 0.3), scipy.stats.binom(30, 0.3)),
    ],
)
def test_a_draw_has_its_law(draw, law):
    drawn = both_ways(draw, torch.ones(2000))
    for point in law.ppf([0.1, 0.5, 0.9]):
        assert (drawn <= point).double().mean() == pytest.approx(law.cdf(point), abs=0.04)


def test_a_variate_moves_with_its_shape_as_its_quantile_does():
    grid = itertools.product([0.05, 0.7, 3, 400], [0.3, 2, 900], [0.01, 0.4, 0.6, 0.97])
    a, b, q = torch.tensor(list(grid), dtype=torch.float64).T.numpy()
    gamma, beta = (lambda a: scipy.stats.gamma.ppf(q, a)), (lambda a: scipy.stats.beta.ppf(q, a, b))

    def slopes(a, b, x, y):
        return torch._standard_gamma_grad(a, x), torch._dirichlet_grad(y, a, a + b) * (1 - y)

    actual = both_ways(slopes, *map(torch.tensor, (a, b, gamma(a), beta(a))))
    for found, quantile in zip(actual, (gamma, beta), strict=True):
        expected = (quantile(a * (1 + 1e-5)) - quantile(a * (1 - 1e-5))) / (2e-5 * a)
        assert found.numpy() == pytest.approx(expected, rel=1e-4, abs=0)


def test_draws_and_margins_have_gradients():
    def loss(x):
        drawn = distributions.Beta(x, x * 2).rsample() + distributions.Gamma(x, 1.0).rsample()
        return nn.functional.multi_margin_loss(drawn, torch.tensor([0]), margin=50)

    _, gradient = both_ways(with_gradients(loss), torch.ones(1, 3))
    assert gradient.isfinite().all() and gradient.ne(0).all()


def test_an_orthogonal_weight_is_orthogonal():
    weight = both_ways(lambda: nn.init.orthogonal_(torch.empty(3, 5), gain=2))
    torch.testing.assert_close(weight @ weight.T, 4 * torch.eye(3))


def test_a_check_of_a_tensor_is_made_when_the_graph_runs():
    def checked(x):
        torch._check_tensor_all_with(ValueError, x > 0, lambda: "not positive")
        return x + 1

    assert both_ways(checked, torch.ones(2)).tolist() == [2, 2]
    assert "outside its domain" in str(failure_of(smc.call(checked, -torch.ones(2))))


def test_a_case_that_a_derived_operation_lacks_is_refused_by_name():
    def third(x):
        return torch.polygamma(2, x)

    assert failure_of(smc.call(third, torch.ones(2))).operations[0].operation == "aten.polygamma"
    with smc.exact(smc.Reference()), pytest.raises(smc.Failed, match=r"aten\.polygamma.*orders"):
        third(torch.ones(2))


@pytest.mark.parametrize("factorised", [torch.linalg.cholesky, torch.linalg.inv])
def test_a_script_catches_a_singular_matrix_where_pytorch_raises(factorised):
    with smc.exact(smc.Reference()):
        singular = torch.full((3, 3), 0.5) * 2
        with pytest.raises(torch.linalg.LinAlgError, match="singular"):
            factorised(singular)
        found = factorised(singular + torch.eye(3))
    torch.testing.assert_close(found, factorised(singular + torch.eye(3)))
    assert "singular" in str(failure_of(smc.call(factorised, singular)))


@pytest.mark.parametrize(
    "function",
    [torch.linalg.det, lambda x: x.slogdet()[1], lambda x: torch.linalg.solve(x, x.mT * 2 + 1)],
    ids=["det", "slogdet", "solve"],
)
@pytest.mark.parametrize("turned", [False, True])
def test_gradients_through_lu_are_right_for_either_layout(function, turned):
    matrices = numbers(2, 4, 4) + torch.eye(4).roll(1, 0)
    laid_out = with_gradients(lambda x: function(x.mT if turned else x))
    torch.testing.assert_close(both_ways(laid_out, matrices), laid_out(matrices))


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("extents", [(4, 5), (2, 3, 4)])
def test_a_spatial_transformer_agrees_with_pytorch(extents, padding, corners):
    @with_gradients
    def warped(image, theta):
        grid = nn.functional.affine_grid(theta, image.shape, align_corners=corners)
        return nn.functional.grid_sample(image, grid, "bilinear", padding, corners)

    arguments = numbers(2, 3, *extents), numbers(2, len(extents), len(extents) + 1)
    torch.testing.assert_close(both_ways(warped, *arguments), warped(*arguments))


def test_renorm_in_place_and_a_modes_gradient():
    @with_gradients
    def function(x):
        return x.clone().renorm_(2, 0, 0.5), x.round().mode(0).values, x.mode().values

    torch.testing.assert_close(both_ways(function, numbers(5, 4)), function(numbers(5, 4)))


@pytest.mark.parametrize("key", [torch.ops.aten.linalg_cross, torch.ops.aten.linalg_cross.default])
def test_a_users_definition_comes_before_ours(key):
    taught, x = {key: lambda left, right, **_: left + right}, torch.ones(3)
    with smc.exact(smc.Reference(), definitions=taught):
        assert torch.linalg.cross(x, x).tolist() == [2, 2, 2]
    called = smc.call(lambda x: torch.linalg.cross(x, x), x, definitions=taught)
    assert on_reference(called).tolist() == [2, 2, 2]


def test_a_mode_is_the_least_of_the_commonest_at_its_last_place():
    value, place = both_ways(lambda x: tuple(x.mode()), torch.tensor([7.0, 2, 7, 2, 9, 2, 7, 1]))
    assert (value.item(), place.item()) == (2, 5)
