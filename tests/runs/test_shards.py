import math
import weakref

import numpy as np
import pytest
import torch
from runs.runs_support import small_fit
from torch import nn
from torch.nn import functional as F
from training.fitting_support import assert_trained_like, batches_of, failure_of, mlp, on_reference

import spectralmc as smc
from effects.arrays import Array
from effects.compute import Infer
from effects.graph import DType, Graph, ops
from effects.graph.primitives import Pointwise
from effects.sharding.splitting import PART, split
from effects.sharding.stages import FIRST_SHARD, multiplications, share, staged, tree
from effects.workers import Merge
from spectralmc.graphs import evaluate
from spectralmc.training.objective import Objective

ROWS = 8


class Tagger(nn.Module):
    def __init__(self, mixer):
        super().__init__()
        self.embed, self.mixer, self.read = nn.Embedding(11, 8), mixer, nn.Linear(8, 11)

    def forward(self, tokens):
        mixed = self.mixer(self.embed(tokens))
        return self.read(mixed[0] if isinstance(mixed, tuple) else mixed).transpose(1, 2)


def sentences():
    tokens = torch.randint(11, (ROWS, 6))
    lengths = torch.tensor([6, 5, 0, 0, 1, 2, 6, 1])  # one shard has no label at all
    return tokens, tokens.roll(1, 1).masked_fill(torch.arange(6) >= lengths[:, None], -100)


def vectors():
    return torch.randn(ROWS, 5).double(), torch.randn(ROWS, 3).double()


def pictures():
    return torch.randn(ROWS, 2, 6, 6).double(), torch.randint(3, (ROWS,))


def masked_mean(outputs, targets):
    return ((outputs - targets).square() * (targets > 0)).sum() / (targets > 0).sum()


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, 2, groups=2), nn.Dropout2d(0.3), nn.Flatten(), nn.Linear(16, 3)),
    )


def attending():
    return Tagger(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True))


def recurrent():
    return Tagger(nn.GRU(8, 8, batch_first=True))


def noisy():
    return nn.Sequential(nn.Linear(5, 8), nn.Dropout(0.5), nn.Linear(8, 3))


# The model, the loss, a batch, and whether a shard can be computed without the others.
CASES = {
    "masked mean": (noisy, masked_mean, vectors, True),
    "sum and mean": (noisy, lambda y, t: (y - t).abs().sum() + y.square().mean(), vectors, True),
    "convolution": (convolutional, F.cross_entropy, pictures, True),
    "attention": (attending, F.cross_entropy, sentences, True),
    "recurrence": (recurrent, F.cross_entropy, sentences, True),
    "root": (noisy, lambda y, t: F.mse_loss(y, t).sqrt(), vectors, False),
    "contrastive": (
        noisy,
        lambda y, t: F.cross_entropy(y @ y.T, torch.arange(ROWS)),
        vectors,
        False,
    ),
}


NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "recurrence")) for name in CASES]


def case(name):
    torch.manual_seed(0)
    make, loss_fn, batch, _ = CASES[name]
    return make().double(), loss_fn, batch()


@pytest.mark.parametrize("name", NAMES)
def test_shards_give_the_whole_batchs_loss_gradient_and_random_numbers(name, caplog):
    model, loss_fn, batch = case(name)
    whole, sharded = (
        on_reference(smc.fit(model, loss_fn, [batch] * 2, smc.SGD(0.1), shards=shards))
        for shards in (1, 4)
    )
    assert_trained_like(sharded, whole.state_dict, whole.losses)
    assert ("needs the whole batch" not in caplog.text) == CASES[name][-1]


@pytest.mark.parametrize("name", NAMES)
def test_a_block_has_the_bits_of_its_shards_and_does_only_their_work(name):
    model, loss_fn, batch = case(name)
    captured = on_reference(smc.Capture(model, batch, gradients=True, through=Objective(loss_fn)))
    arguments = {f"argument/{n}": Array.of(each.numpy()) for n, each in enumerate(batch)}
    graph = split(captured.graph, arguments, 4)
    counters = dict.fromkeys(("seed", "step"), Array.of(3, DType.U64))

    def outputs(graph, first=0):
        given = {**captured.state, **arguments, **counters, FIRST_SHARD: Array.of(first, DType.I32)}
        return on_reference(evaluate(graph, given))

    single, double, whole = (staged(graph, count, 1).block for count in (1, 2, 4))
    (packed,) = (each for each in whole.output_types if each.startswith("packed/add/float"))
    a, b, c, d = (outputs(single, first)[packed].data for first in range(4))
    assert outputs(double, 2)[packed].data.tobytes() == (c + d).tobytes()
    assert outputs(whole)[packed].data.tobytes() == ((a + b) + (c + d)).tobytes()
    parts = outputs(Graph.of({n: x for n, x in graph.apply({}).items() if n.startswith(PART)}))
    own = [each.data[1].ravel() for n, each in parts.items() if n.startswith(f"{PART}add/")]
    assert np.concatenate([x for x in own if x.dtype == b.dtype]).tobytes() == b.tobytes()
    if CASES[name][-1]:
        stages = staged(graph, 1, 1)
        assert 4 * multiplications(stages.block) == multiplications(captured.graph)
        assert multiplications(stages.finish) == 0


@pytest.mark.parametrize("workers", range(1, 17))
def test_any_number_of_workers_fold_in_the_same_tree(workers):
    leaves = [ops.placeholder(f"{shard}", DType.F32) for shard in range(16)]
    shares = [share(16, rank, workers) for rank in range(workers)]
    joined = tree(Pointwise.ADD, [tree(Pointwise.ADD, leaves[r.start : r.stop]) for r in shares])
    while len(leaves) > 1:
        leaves = [left + right for left, right in zip(leaves[::2], leaves[1::2], strict=True)]
    assert Graph.of({"sum": joined}).digest == Graph.of({"sum": leaves[0]}).digest


def test_batch_norm_takes_each_shards_own_statistics():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)).double()
    ((inputs, labels),) = batches = batches_of([12])
    trained = on_reference(smc.fit(model, F.cross_entropy, batches, smc.SGD(0.1), shards=4))
    hidden = model[0](inputs).chunk(4)
    normalised = [F.batch_norm(h, None, None, model[1].weight, model[1].bias, True) for h in hidden]
    F.cross_entropy(model[2](torch.cat(normalised)), labels).backward()
    wanted = {name: each - 0.1 * each.grad for name, each in model.named_parameters()}
    wanted["1.running_mean"] = 0.1 * torch.cat(hidden).mean(0)
    wanted["1.running_var"] = 0.9 + 0.1 * sum(each.var(0) for each in hidden) / 4
    wanted["1.num_batches_tracked"] = torch.tensor(1)
    torch.testing.assert_close(dict(trained.state_dict), wanted, rtol=1e-9, atol=1e-11)


def test_batches_that_the_shards_do_not_divide_still_train(caplog):
    def trained(shards):
        batches = batches_of([6, 8, 3, 1])
        return on_reference(smc.fit(mlp(), F.cross_entropy, batches, smc.Adam(), shards=shards))

    assert_trained_like(trained(4), trained(1).state_dict, trained(1).losses)
    assert "4 shards do not divide the batch" in caplog.text


def test_a_fault_in_one_shard_stops_the_step():
    batches = batches_of([8, 8])
    batches[1][1][6] = 3
    error = failure_of(smc.fit(mlp(), F.cross_entropy, batches, smc.Adam(), shards=4))
    assert "step 1" in str(error) and "outside the 3 classes" in str(error)


def test_a_worker_holds_a_gradient_for_each_level_of_the_tree():
    alive, most = weakref.WeakSet(), 0

    def counting(inner):
        def perform(effect):
            nonlocal most
            reply = inner(effect)
            if isinstance(effect, Infer | Merge):
                alive.add(reply.outcome.unwrap().storage.block)
                most = max(most, len(alive))
            return reply

        return perform

    training = smc.fit(mlp(), F.cross_entropy, batches_of([32] * 2), smc.SGD(0.1), shards=16)
    smc.unwrap(smc.run(training, smc.Reference(), wrappers=[counting]))
    assert most == math.log2(16) + 1


@pytest.mark.parametrize("shards", [0, 3, 2.0, True, 1 << 20])
def test_shards_must_be_a_power_of_two(shards):
    assert "shards: expected a power of two" in str(failure_of(small_fit(shards=shards)))
