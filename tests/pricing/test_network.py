import numpy as np
import torch

import spectralmc as smc
from effects.graph import DType
from effects.numerics.philox import Key
from spectralmc.pricing import NetworkSettings
from spectralmc.pricing.inference import weight_types
from spectralmc.pricing.initial import initial_weights
from spectralmc.pricing.layers import ComplexLinear
from spectralmc.pricing.network import build_network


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
