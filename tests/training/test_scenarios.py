"""Ways in which a training run loses its bits. The committed digests are the reference's.

Those that concern one operation are in test_scenarios_arithmetic.py and capture/test_same_bits.py.
"""

import functools
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from training.fitting_support import on_reference

import spectralmc as smc
from interpreters.cpu.toolchain import INSTRUCTION_SETS, host_instruction_sets

DIGESTS = {
    50: "4fbbabc1441f3f3d29e133c3df7a17eb6e68e0d11b40a5be55a9b58b2838e828",
    200: "4151af9367ae6593b62d08f25d1e2fe91e89d8d9d52283eb533ba3025614c125",
}


def odd_mlp():
    return nn.Sequential(nn.Linear(261, 131), nn.Tanh(), nn.Dropout(0.25), nn.Linear(131, 7))


@functools.cache
def samples():
    def draw():
        return torch.randn(257, 261), torch.randint(7, (257,))

    return on_reference(smc.call(draw))


@smc.program
def training(batches=None, **options):
    """One graph serves every test here, so that it is compiled once."""
    model = yield from smc.initialise(odd_mlp, 1)
    batches = batches or smc.Loader(samples(), 37, epochs=40, drop_last=True)
    adam = smc.Adam(1e-2, schedule=smc.Cosine(200, warmup=10))
    return (yield from smc.fit(model, F.cross_entropy, batches, adam, seed=2, **options))


def digest_on(device, steps):
    return smc.unwrap(smc.run(training(stop_after=steps), device)).digest


@pytest.mark.slow
@pytest.mark.parametrize("steps", DIGESTS)
def test_the_committed_digests_are_those_of_the_reference(steps):
    assert digest_on(smc.Reference(), steps) == DIGESTS[steps]


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_thread_count(threads):
    assert digest_on(smc.Cpu(threads), 50) == DIGESTS[50]


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_instruction_set(name):
    if name not in host_instruction_sets():
        pytest.skip(f"this processor cannot run {name} code")
    assert digest_on(smc.Cpu(instruction_set=name), 50) == DIGESTS[50]


def test_host_arithmetic_stays_out_of_two_hundred_adam_steps_under_a_cosine(run):
    assert run(training(stop_after=200)).digest == DIGESTS[200]


def test_dropout_when_the_run_changes_interpreter_twice(run):
    first = run(training(stop_after=20))
    second = on_reference(training(start=first, stop_after=22))
    moved, unmoved = run(training(start=second, stop_after=50)), run(training(stop_after=50))
    assert (moved.digest, moved.losses) == (DIGESTS[50], unmoved.losses)


class Augmented:
    def __len__(self):
        return 111

    def __getitem__(self, index):
        row, label = (column[index] for column in samples())
        return row.roll(random.randrange(9)) * np.random.rand() + torch.rand(261), label


def test_loader_workers(run):
    samples()  # before the workers begin
    loaders = [smc.Loader(Augmented(), 37, epochs=2, shuffle=False, workers=n) for n in (0, 1, 3)]
    results = [run(training(loader)) for loader in loaders]
    assert len({(trained.digest, trained.data_digest) for trained in results}) == 1
    first, second = (run(smc.Load(loaders[1], step)).value for step in (0, 3))
    assert torch.equal(first[1], second[1])
    assert (first[0] != second[0]).any(1).all()


@pytest.mark.parametrize(
    "size", [7, 257, *(pytest.param(size, marks=pytest.mark.slow) for size in (2, 64))]
)
def test_batch_size(run, size):
    torch.manual_seed(0)
    model, rows = odd_mlp().eval(), samples()[0]
    batch, places = rows[:size].clone(), [0, size // 2, size - 1]
    batch[places] = rows[9]
    alone, among_others = run(smc.call(model, rows[9:10])), run(smc.call(model, batch))[places]
    assert among_others.numpy().tobytes() == alone.numpy().tobytes() * 3
