import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import spectralmc as smc


def mlp(dtype=torch.float64):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)).to(dtype)


def batches_of(sizes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(1)
    return [
        (
            torch.randn(size, 5, generator=generator).to(dtype),
            torch.randint(3, (size,), generator=generator),
        )
        for size in sizes
    ]


def stock_fit(model, loss_fn, batches, factor=lambda step: 1, **options):
    model = copy.deepcopy(model)
    optimiser = torch.optim.Adam(model.parameters(), **options)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, factor)
    losses = []
    for inputs, targets in batches:
        optimiser.zero_grad()
        loss = loss_fn(model(inputs), targets)
        loss.backward()
        optimiser.step()
        scheduler.step()
        losses.append(loss.item())
    return model.state_dict(), losses


def on_reference(program):
    return smc.unwrap(smc.run(program, smc.Reference()))


def assert_trained_like(trained, state_dict, losses):
    torch.testing.assert_close(trained.state_dict, state_dict, rtol=1e-9, atol=1e-11)
    assert trained.losses == pytest.approx(losses, rel=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"betas": (0.0, 0.5), "eps": 1e-3, "amsgrad": True},
        {"weight_decay": 0.1, "maximize": True},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
)
def test_adam_means_what_torch_means(options):
    batches = batches_of([4, 4, 4, 3, 4])
    fitting = smc.fit(mlp(), F.cross_entropy, batches, smc.Adam(lr=0.05, **options))
    expected = stock_fit(mlp(), F.cross_entropy, batches, lr=0.05, **options)
    assert_trained_like(on_reference(fitting), *expected)


def test_cosine_warms_up_falls_and_stays_at_its_floor():
    def factor(step):
        falling = 0.1 + 0.45 * (1 + math.cos(math.pi * min(step - 2, 4) / 4))
        return (step + 1) / 2 if step < 2 else falling

    batches = batches_of([4] * 8)
    adam = smc.Adam(lr=0.05, schedule=smc.Cosine(6, warmup=2, floor=0.1))
    trained = on_reference(smc.fit(mlp(), F.cross_entropy, batches, adam))
    assert_trained_like(trained, *stock_fit(mlp(), F.cross_entropy, batches, factor, lr=0.05))


def test_the_device_trains_to_the_bits_of_the_reference_and_leaves_the_model_alone(run):
    model = mlp(torch.float32)
    fitting = smc.fit(model, F.cross_entropy, batches_of([4] * 3, torch.float32), smc.Adam())
    trained, expected = run(fitting), on_reference(fitting)
    assert (trained.digest, trained.losses) == (expected.digest, expected.losses)
    torch.testing.assert_close(model.state_dict(), mlp(torch.float32).state_dict(), rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_tied_frozen_and_unused_weights():
    model = nn.Sequential(nn.Linear(5, 5), nn.GELU(), nn.Linear(5, 5), nn.Linear(5, 3)).double()
    model[2].weight = model[0].weight
    model[3].bias.requires_grad_(False)
    model[1].unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
    batches = batches_of([4] * 3)
    trained = on_reference(smc.fit(model, F.cross_entropy, batches, smc.Adam(weight_decay=0.1)))
    assert_trained_like(trained, *stock_fit(model, F.cross_entropy, batches, weight_decay=0.1))
    assert trained.state_dict["0.weight"] is trained.state_dict["2.weight"]


def test_a_loss_may_close_over_the_model_and_hold_tensors_of_its_own():
    model, batches = mlp(), batches_of([4] * 3)
    weighted = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 0.5], dtype=torch.float64))

    def loss_fn(outputs, targets):
        return weighted(outputs, targets) + sum(p.square().sum() for p in model.parameters())

    trained = on_reference(smc.fit(model, loss_fn, batches, smc.Adam()))
    optimiser = torch.optim.Adam(model.parameters())
    for inputs, targets in batches:
        optimiser.zero_grad()
        loss_fn(model(inputs), targets).backward()
        optimiser.step()
    torch.testing.assert_close(trained.state_dict, model.state_dict(), rtol=1e-9, atol=1e-11)


def test_sixteen_bit_weights_keep_updates_too_small_for_them():
    model = nn.Linear(1, 1, bias=False).bfloat16()
    nn.init.ones_(model.weight)
    batches = [(torch.ones(1, 1, dtype=torch.bfloat16), None)] * 20
    trained = on_reference(smc.fit(model, lambda y, _: y.sum(), batches, smc.Adam(lr=1e-3)))
    assert trained.state_dict["weight"] == torch.tensor(0.98).bfloat16()


def test_losses_are_fetched_once_a_ring_and_none_is_lost():
    batches = [(torch.tensor([[float(step)]]), None) for step in range(300)]
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    fitting = smc.fit(model, lambda y, _: y.sum(), batches, smc.Adam(lr=0))
    assert on_reference(fitting).losses == tuple(range(300))
    performed = [each.effect for each in smc.dry_run(fitting, smc.Cuda(0)).effects]
    assert [performed.count(name) for name in ("Capture", "TrainStep", "Fetch")] == [1, 300, 3]


def test_several_inputs_are_spread_over_the_models_arguments():
    class Pair(nn.Linear):
        def forward(self, left, right):
            return super().forward(left - right)

    model, ((x, y),) = Pair(5, 3).double(), batches_of([4])
    for inputs in ((x, -x), {"right": -x, "left": x}):
        trained = on_reference(smc.fit(model, F.cross_entropy, [(inputs, y)], smc.Adam()))
        assert trained.losses[0] == pytest.approx(F.cross_entropy(model(x, -x), y).item())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batches": []}, "received none"),
        ({"batches": iter(batches_of([4]))}, "expected a list"),
        ({"batches": [torch.ones(2, 5)]}, "batch 0: expected a pair"),
        ({"batches": batches_of([4], torch.float32)}, "the function failed"),
        ({"batches": [*batches_of([1]), (batches_of([1])[0][0], torch.tensor([3]))]}, "step 1"),
        ({"loss_fn": lambda y, _: y}, "expected one real number"),
        ({"loss_fn": lambda y, _: y.detach().sum()}, "depends on no parameter"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"loss_fn": F.cross_entropy, "batches": batches_of([4])} | change
    outcome = smc.run(smc.fit(mlp(), optimiser=smc.Adam(), **arguments), smc.Reference())
    assert message in str(outcome.failure())


@pytest.mark.parametrize("options", [{"lr": -1}, {"lr": math.nan}, {"betas": (0.9, 1.0)}])
def test_bad_settings_raise(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        smc.Adam(**options)
