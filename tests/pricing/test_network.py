import numpy as np
import pytest
import torch
from attrs import evolve
from pricing_support import BLACK, SMALL, on_reference, random_contracts
from support import assert_same_bytes

import spectralmc as smc
from effects.arrays import Array
from effects.graph import DType, Graph, ops
from effects.numerics.philox import Key
from effects.sharding.stages import multiplications, staged
from spectralmc import pricing
from spectralmc.graphs import evaluate
from spectralmc.pricing import NetworkSettings
from spectralmc.pricing.network.inference import mixture, weight_types
from spectralmc.pricing.network.initial_weights import initial_weights
from spectralmc.pricing.network.layers import ComplexBatchNorm, ComplexLinear, ModRelu, ZRelu
from spectralmc.pricing.network.mixture import build_network
from spectralmc.pricing.network.pricer import as_inputs
from spectralmc.runs.folder import read_newest

VARIANTS = {
    "default": {},
    "modrelu": {"activation": "modrelu", "batch_norm": True},
    "zrelu": {"activation": "zrelu", "residual": True},
}
Z = torch.randn(64, 3, dtype=torch.complex128, generator=torch.Generator().manual_seed(1))


def randomised(module):
    generator = torch.Generator().manual_seed(0)
    for parameter in module.double().parameters():
        parameter.data.normal_(0, 0.2, generator=generator)
    return module


def test_a_complex_layer_is_the_complex_product():
    layer = randomised(ComplexLinear(3, 5))
    z = torch.randn(4, 3, dtype=torch.complex128, generator=torch.Generator().manual_seed(1))
    weight = torch.complex(layer.weight_real, layer.weight_imag)
    expected = z @ weight.T + torch.complex(layer.bias_real, layer.bias_imag)
    torch.testing.assert_close(torch.complex(*layer(z.real, z.imag)), expected)


def test_any_weights_give_a_martingale():
    network = randomised(build_network(NetworkSettings(width=8), 2).unwrap())
    deviation = torch.tensor([[0.02], [0.3], [1.5]], dtype=torch.float64)
    weights, means, scales = network(deviation.expand(3, 2), deviation)
    growth = (deviation * means - deviation**2 / 2 + (deviation * scales) ** 2 / 2).exp()
    for expectation in (weights.sum(1), (weights * growth).sum(1)):
        torch.testing.assert_close(expectation, torch.ones(3, dtype=torch.float64))


def test_the_factory_refuses_nonsense_and_draws_no_random_number():
    before = torch.get_rng_state()
    assert "layers is 0" in str(build_network(NetworkSettings(layers=0), 2).failure())
    assert len(build_network(NetworkSettings(layers=3), 2).unwrap().layers) == 3
    assert torch.equal(before, torch.get_rng_state())


def test_initial_matrices_have_the_stable_rank_of_random_ones():
    types = weight_types(NetworkSettings(layers=2, width=256), 4)
    weights = smc.unwrap(
        smc.run(smc.Initialise(initial_weights(types, Key.of(5))), smc.Reference())
    )
    assert all(array.dtype is DType.F32 for array in weights.values())
    real, imag = (weights[f"layers.1.weight_{part}"].data for part in ("real", "imag"))
    for matrix in (real, imag, real - imag):
        assert (matrix**2).sum() / np.linalg.norm(matrix, 2) ** 2 > 58
    assert abs(256 * real.var() - 1) < 0.02


def test_modrelu_shrinks_the_modulus_and_zrelu_keeps_one_quadrant():
    layer = ModRelu(3).double()
    layer.bias.data.fill_(-0.5)
    expected = torch.polar((10 * Z.abs() - 0.5).relu(), Z.angle())
    found = torch.complex(*layer(10 * Z.real, 10 * Z.imag))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    inside = (Z.angle() >= 0) & (Z.angle() <= torch.pi / 2)
    assert torch.equal(torch.complex(*ZRelu()(Z.real, Z.imag)), Z * inside)


def test_batch_normalisation_whitens_each_shard():
    layer = ComplexBatchNorm(3, shards=2).double()
    layer.gain_real.data.fill_(1), layer.gain_imag.data.fill_(1)
    real, imag = layer(10 * Z.real + 3, 8 * Z.real + 4 * Z.imag)
    for shard in (slice(0, 32), slice(32, 64)):
        pair = torch.stack([real[shard, 0], imag[shard, 0]])
        assert abs(pair.mean(1)).max() < 1e-12
        assert abs(pair.cov(correction=0) - torch.eye(2)).max() < 1e-3


@pytest.mark.parametrize("variant", VARIANTS)
def test_pricing_computes_the_bytes_of_the_torch_module(variant):
    settings = NetworkSettings(layers=2, width=3, components=2, **VARIANTS[variant])
    module = randomised(build_network(settings, 3).unwrap()).float()
    features, deviation = Z.real.float(), Z.imag[:, :1].abs() + 0.1
    module(features, deviation)  # it gives the running statistics values
    expected = on_reference(smc.call(module.eval(), features, deviation))
    weights = {name: Array.of(each.numpy()) for name, each in module.state_dict().items()}
    assert {name: each.type for name, each in weights.items()} == weight_types(settings, 3)
    given = ops.table(features.T, DType.F32), ops.table(deviation[:, 0], DType.F64)
    graph = Graph.of(dict(zip("abc", mixture(settings, *given), strict=True)))
    found = on_reference(evaluate(graph, as_inputs(weights)))
    for name, each in zip("abc", expected, strict=True):
        assert_same_bytes(found[name].data.T.copy(), each.numpy())


@pytest.mark.slow
def test_a_variant_resumes_and_its_shards_share_the_work(tmp_path):
    network = evolve(BLACK.settings.network, layers=2, residual=True, **VARIANTS["modrelu"])
    settings = evolve(
        BLACK.settings,
        network=network,
        simulation=pricing.SimulationSettings(contracts=16, paths=4),
        training=pricing.TrainingSettings(steps=4, shards=2),
    )
    unbroken = on_reference(pricing.train(settings))
    for stop in (2, None):
        checkpoints = smc.Checkpoints(tmp_path, resume=True)
        on_reference(pricing.train(settings, stop_after=stop, checkpoints=checkpoints))
    assert on_reference(pricing.load(tmp_path)).digest == unbroken.digest
    assert unbroken.weights["norms.1.running_moments"].data[0].all()
    graph = on_reference(read_newest(tmp_path)).snapshot.recipes[0].graph
    half, whole = (multiplications(staged(graph, shards, 1).block) for shards in (1, 2))
    assert 2 * half == whole


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["modrelu", "zrelu"])
def test_a_variant_learns_and_prices_each_row_alone(run, pricer, variant):
    trained = run(pricing.train(evolve(SMALL, network=evolve(SMALL.network, **VARIANTS[variant]))))
    contracts = random_contracts(SMALL, 200)
    prices = run(pricing.price(trained, contracts))
    assert np.std(prices - run(pricing.price(pricer, contracts))) < 0.1
    some = {name: column[:5] for name, column in contracts.items()}
    assert_same_bytes(run(pricing.price(trained, some)), prices[:5])
