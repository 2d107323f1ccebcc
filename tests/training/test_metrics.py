"""What a step reports beside its loss."""

import collections
import copy
import dataclasses
import json
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from training.fitting_support import batches_of, mlp, on_reference

import spectralmc as smc

BATCHES = batches_of([4, 4, 2])
Pair = collections.namedtuple("Pair", ["loss", "hits"])


@dataclasses.dataclass
class Parts:
    total: object
    hits: object


def hits(outputs, targets):
    return (outputs.argmax(1) == targets).sum()


@pytest.mark.parametrize("shards", [1, 2])
def test_entries_and_the_gradients_norm_are_torchs(tmp_path, shards):
    def loss_fn(outputs, targets):
        spread = {"peak": outputs.max(), "rms": outputs.square().mean().sqrt()}
        return {"loss": F.cross_entropy(outputs, targets), "hits": hits(outputs, targets), **spread}

    model, wanted, seen = mlp(), [], []
    stock = copy.deepcopy(model)
    optimiser = torch.optim.SGD(stock.parameters(), 0.5)
    for step, (inputs, targets) in enumerate(BATCHES):
        optimiser.zero_grad()
        entries = loss_fn(stock(inputs), targets)
        entries["loss"].backward()
        entries["grad_norm"] = nn.utils.clip_grad_norm_(stock.parameters(), 0.1)
        optimiser.step()
        wanted.append({"step": step} | {name: each.item() for name, each in entries.items()})
    options = {"shards": shards, "on_metrics": seen.append, "grad_norm": True}
    keeping = smc.Checkpoints(tmp_path)
    sgd = smc.SGD(0.5, clip_norm=0.1)
    trained = on_reference(smc.fit(model, loss_fn, BATCHES, sgd, checkpoints=keeping, **options))
    assert seen == [pytest.approx(row, rel=1e-10) for row in wanted]
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert list(trained.metrics) == list(map(json.loads, lines)) == seen
    plain = on_reference(smc.fit(model, F.cross_entropy, BATCHES, sgd, shards=shards))
    assert plain.digest == trained.digest


@pytest.mark.parametrize(
    ("wrap", "names", "warning"),
    [
        (lambda loss, n, y: (loss, n, y), ["1"], "only single numbers are reported: not 2"),
        (lambda loss, n, y: (loss, {"hits": n[None], "text": "a"}), ["hits"], ""),
        (lambda loss, n, y: Pair(loss, n), ["hits"], ""),
        (lambda loss, n, y: Parts(loss, n), ["hits"], ""),
        (lambda loss, n, y: {"total": loss, "by": {"class": [n]}}, ["by.class.0"], ""),
        (lambda loss, n, y: {"loss": loss, "step": n}, ["loss_fn.step"], ""),
        (lambda loss, n, y: {"total": loss, "loss": n}, ["loss_fn.loss"], "'total', is minimised"),
        (lambda loss, n, y: (loss, n, y.dtype, None, y.sum() * 1j), ["1"], "not 4"),
    ],
)
def test_entries_are_named_by_their_place(caplog, wrap, names, warning):
    def loss_fn(outputs, targets):
        return wrap(F.cross_entropy(outputs, targets), targets.sum(), outputs)

    seen = []
    on_reference(smc.fit(mlp(), loss_fn, BATCHES[:1], smc.SGD(), on_metrics=seen.append))
    assert list(seen[0]) == ["step", "loss", *names]
    assert seen[0][names[0]] == BATCHES[0][1].sum()
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_each_step_has_its_own_entries_and_none_can_end_the_run(caplog):
    def loss_fn(y, given):
        return {"loss": y.sum(), **given, "length": len(given)}

    x, model = torch.ones(1), nn.Linear(1, 1)
    batches = [(x, {"n": torch.tensor(float(step))}) for step in range(258)]
    batches[1] = x, {"other": torch.tensor(math.inf), "half": torch.tensor(0.5).bfloat16()}
    rows = on_reference(smc.fit(model, loss_fn, batches, smc.SGD(0))).metrics
    assert [row.get("n") for row in rows] == [0, None, *range(2, 258)]
    assert [rows[1][name] for name in ("other", "half", "length")] == [math.inf, 0.5, 2]

    unforeseen = collections.UserList(batches[:3])
    rows = on_reference(smc.fit(model, loss_fn, unforeseen, smc.SGD(0))).metrics
    assert list(rows[1]) == ["step", "loss", "length"]
    assert "other is not reported" in caplog.text


def test_an_entry_that_the_shards_cannot_share_is_right_and_gets_a_warning(caplog):
    def fit(entry):
        loss_fn = lambda y, targets: (F.cross_entropy(y, targets), entry(y))  # noqa: E731
        return on_reference(smc.fit(mlp(), loss_fn, BATCHES[:1], smc.SGD(), shards=2))

    fit(torch.mean)
    assert not caplog.text
    middle = lambda y: y[:, 0].sort().values[2]  # noqa: E731
    assert fit(middle).metrics[0]["1"] == pytest.approx(middle(mlp()(BATCHES[0][0])).item())
    assert "the whole batch at once" in caplog.text


def test_an_entry_for_each_sample_is_no_metric_in_a_batch_of_one():
    fitting = smc.fit(mlp(), lambda y, _: (y.sum(), y[:, 0]), batches_of([2, 1]), smc.SGD())
    assert [list(row) for row in on_reference(fitting).metrics] == [["step", "loss"]] * 2


def test_the_outputs_of_transformers_are_entries():
    from transformers.modeling_outputs import MoeCausalLMOutputWithPast

    def loss_fn(logits, targets):
        loss = F.cross_entropy(logits, targets)
        return MoeCausalLMOutputWithPast(loss=loss, aux_loss=loss * 2, logits=logits)

    (row,) = on_reference(smc.fit(mlp(), loss_fn, BATCHES[:1], smc.SGD())).metrics
    assert row == {"step": 0, "loss": row["loss"], "aux_loss": 2 * row["loss"]}
