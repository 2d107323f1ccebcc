import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from training.fitting_support import batches_of, failure_of, mlp, on_reference, refusal_of

import spectralmc as smc
from effects.arrays import digest

TRAINING, HELD_OUT = batches_of([4] * 5), batches_of([7, 7, 1])
INPUTS, TARGETS = map(torch.cat, zip(*HELD_OUT, strict=True))


def noisy():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3)).double()


def evaluated(model, state_dict):
    model = copy.deepcopy(model).eval()
    model.load_state_dict(state_dict)
    return model(INPUTS)


def test_it_measures_the_whole_set_in_evaluation_mode_and_changes_no_bit():
    def loss_fn(outputs, targets):
        return F.cross_entropy(outputs, targets), {
            "size": outputs.abs().mean(),
            "each": outputs[:, 0],
        }

    def fit(**options):
        jitter = lambda x, y: (x + torch.rand_like(x), y)  # noqa: E731
        return on_reference(
            smc.fit(model, loss_fn, TRAINING, smc.Adam(0.1), augment=jitter, **options)
        )

    model, seen = noisy(), []
    metrics = {"accuracy": lambda y, t: y.argmax(1) == t, "first": lambda y, _: y[:, 0].mean()}
    trained = fit(validation=smc.Validation(HELD_OUT, 2, metrics=metrics), on_metrics=seen.append)
    plain = fit()
    assert (digest(trained.state), trained.losses) == (digest(plain.state), plain.losses)
    assert (plain.best, plain.validations, plain.stopped_early) == (None, (), False)
    assert all(module.training for module in model.modules())
    assert [row["step"] for row in seen if "val_loss" in row] == [1, 3]
    for found in trained.validations:
        outputs = evaluated(model, fit(stop_after=found["step"] + 1).state_dict)
        wanted = {
            "step": found["step"],
            "val_loss": F.cross_entropy(outputs, TARGETS).item(),
            "val_size": outputs.abs().mean().item(),
            "val_accuracy": (outputs.argmax(1) == TARGETS).sum().item() / 15,
            "val_first": outputs[:, 0].mean().item(),
        }
        assert found == pytest.approx(wanted, rel=1e-12)
        assert found.items() <= seen[found["step"]].items()


def test_a_weight_gives_the_mean_over_labels_even_if_a_batch_has_none():
    labels = TARGETS.index_fill(0, torch.tensor([0, 1, 2, 14]), -100)
    validation = smc.Validation(
        smc.Loader((INPUTS / 2, labels), 7, shuffle=False),
        weight=lambda _, targets: (targets != -100).sum(),
        augment=lambda x, y: (2 * x, y),
    )
    trained = on_reference(
        smc.fit(mlp(), F.cross_entropy, TRAINING, smc.SGD(), validation=validation)
    )
    wanted = F.cross_entropy(evaluated(mlp(), trained.state_dict), labels).item()
    assert trained.validations == ({"step": 4, "val_loss": pytest.approx(wanted, rel=1e-12)},)


def test_a_bound_method_and_what_the_loss_reaches_by_closure_are_in_evaluation_mode():
    def loss_fn(outputs, targets):
        return F.cross_entropy(model[2](outputs), targets)

    model, validation = noisy(), smc.Validation(HELD_OUT)
    trained = on_reference(
        smc.fit(model.forward, loss_fn, TRAINING, smc.SGD(), validation=validation)
    )
    wanted = F.cross_entropy(evaluated(model, trained.state_dict), TARGETS).item()
    assert trained.best.metrics == {"val_loss": pytest.approx(wanted, rel=1e-12)}
    assert model[2].training


def test_random_numbers_are_the_same_in_each_validation_and_differ_between_batches():
    def drawn(count):
        metrics = {"draw": lambda *_: torch.rand(())}
        validation = smc.Validation(HELD_OUT[:1] * count, 2, metrics=metrics)
        fitting = smc.fit(mlp(), F.cross_entropy, TRAINING, smc.SGD(), validation=validation)
        return {each["val_draw"] for each in on_reference(fitting).validations}

    assert len(drawn(1) | drawn(2)) == 2


def scripted(scores, steps=None, start=None, **options):
    """A run whose weight counts its steps, and whose score after `n` steps is `scores[n - 1]`."""
    model, table = nn.Linear(1, 1, bias=False), torch.tensor([0, *scores], dtype=torch.float64)
    nn.init.zeros_(model.weight)
    batch = torch.ones(1), None
    settings = {"metrics": {"score": lambda y, _: table[y.long()]}, "monitor": "score"} | options
    return smc.fit(
        model,
        lambda y, _: -y.sum(),
        [batch] * len(scores),
        smc.SGD(1),
        validation=smc.Validation([batch], 1, **settings),
        stop_after=steps,
        start=start,
    )


@pytest.mark.parametrize(
    ("scores", "options", "steps", "best"),
    [
        ([5, 3, 4, 2, 2, 3, 1], {}, 7, 7),
        ([5, 3, 4, 2, 2, 3, 1], {"patience": 2}, 6, 4),
        ([5, 3, 4, 2, 2, 3, 1], {"patience": 1, "monitor": "val_score"}, 3, 2),
        ([1, 3, 2, 4, 3, 3, 9], {"patience": 2, "mode": "max"}, 6, 4),
        ([9, 8.5, 7.75, 7.5, 6.75, 0], {"patience": 2, "min_delta": 1}, 5, 5),
        ([math.nan, 2, math.nan, math.nan, 1], {"patience": 2}, 4, 2),
        ([math.nan, math.nan, 1], {"patience": 2}, 2, None),
    ],
)
def test_early_stopping_and_the_best_weights(scores, options, steps, best):
    trained = on_reference(scripted(scores, **options))
    assert (trained.steps, trained.stopped_early) == (steps, steps < len(scores))
    assert trained.state_dict["weight"] == steps
    if best is None:
        assert trained.best is None
    else:
        assert trained.best.steps == trained.best.state_dict["weight"] == best
        assert trained.best.metrics["val_score"] == scores[best - 1]
        assert trained.best.digest == on_reference(scripted(scores, best)).digest


def test_start_keeps_the_best_while_it_can_be_compared(caplog):
    scores = [5, 1, 4, 3, 2, 6]
    stopped = on_reference(scripted(scores, patience=1))
    assert on_reference(scripted(scores, start=stopped, patience=1)).steps == 3
    patient = on_reference(scripted(scores, start=stopped, patience=3))
    assert (patient.steps, patient.best.digest, caplog.text) == (5, stopped.best.digest, "")
    other = on_reference(scripted(scores, start=stopped, mode="max"))
    assert ([each["step"] for each in other.validations], other.best.steps) == ([3, 4, 5], 6)
    assert "begin anew" in caplog.text


def test_divergence_keeps_the_best_weights():
    spoilt = [*TRAINING[:3], (TRAINING[3][0] * math.nan, TRAINING[3][1])]
    options = {"optimiser": smc.SGD(0.1), "validation": smc.Validation(HELD_OUT, 2)}
    last_good = failure_of(smc.fit(mlp(), F.cross_entropy, spoilt, **options)).last_good
    early = on_reference(smc.fit(mlp(), F.cross_entropy, spoilt, stop_after=2, **options))
    assert (last_good.steps, last_good.best.digest) == (3, early.digest)


def test_a_dry_run_plans_every_step_and_fetches_the_weights_only_at_the_end():
    wide = nn.Sequential(nn.Linear(5, 1000), nn.Linear(1000, 3)).double()
    validation = smc.Validation(HELD_OUT, 1, patience=1)
    fitting = smc.fit(wide, F.cross_entropy, TRAINING, smc.SGD(), validation=validation)
    rehearsal = smc.dry_run(fitting, smc.Cuda(0))
    assert rehearsal.failure is None
    assert sum(each.effect == "TrainStep" for each in rehearsal.effects) == len(TRAINING)
    moved = [each.effect for each in rehearsal.effects if each.plan and each.size_bytes > 64_000]
    assert moved == ["Place", "Fetch", "Fetch"]


class Drifting:
    reads = 0

    def __len__(self):
        return 1

    def __getitem__(self, _):
        self.reads += 1
        return INPUTS[0] * self.reads, TARGETS[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batches": []}, "validation batches: expected a list"),
        ({"batches": iter(HELD_OUT)}, "validation batches: expected a list"),
        ({"batches": (INPUTS, TARGETS)}, "validation batch 0: expected a pair"),
        ({"batches": [HELD_OUT[0], (INPUTS, TARGETS + 3)]}, "validation batch 1, "),
        ({"batches": smc.Loader(Drifting(), 1)}, "validation batch 0: it is not what it was"),
        ({"monitor": "accuracy"}, "expected one of val_loss, received 'accuracy'"),
        ({"metrics": {"loss": F.cross_entropy}}, "the metric loss: that name is taken"),
        ({"metrics": {"none": lambda *_: None}}, "the metric none: it must return real numbers"),
        ({"metrics": {"item": lambda y, _: y.sum().item()}}, "test_validation.py"),
        ({"weight": lambda _, targets: targets}, "weight: it must return one real number"),
        ({"weight": lambda *_: -1}, "weight: it is negative"),
    ],
)
def test_bad_validation_is_named(change, message):
    validation = smc.Validation(**{"batches": HELD_OUT} | change)
    fitting = smc.fit(mlp(), F.cross_entropy, TRAINING[:1], smc.SGD(), validation=validation)
    assert message in refusal_of(fitting)


@pytest.mark.parametrize(
    "change",
    [{"every": 0}, {"mode": "low"}, {"patience": 0}, {"min_delta": -1}, {"metrics": [abs]}],
)
def test_bad_settings_raise(change):
    with pytest.raises((ValueError, TypeError), match=next(iter(change))):
        smc.Validation(HELD_OUT, **change)
