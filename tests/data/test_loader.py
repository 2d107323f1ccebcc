import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.data import TensorDataset
from training.fitting_support import failure_of, on_reference

import spectralmc as smc
from effects.shuffling import shuffled


class Noisy:
    """Each sample is its index, and a draw from each global generator."""

    def __init__(self, length, trouble=lambda index: None):
        self.length, self.trouble = length, trouble

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.trouble(index)
        draws = [random.random(), np.random.rand(), torch.rand(()).item()]
        return torch.tensor(draws), index


@smc.program
def load(source, steps=None):
    batches = []
    for step in range(len(source)) if steps is None else steps:
        batches.append((yield from smc.Load(source, step)))
    return batches


def indices(loader):
    return [batch.value[1].tolist() for batch in on_reference(load(loader))]


def digests(source, steps=None):
    return [batch.digest for batch in on_reference(load(source, steps))]


def fit(batches):
    torch.manual_seed(0)
    return smc.fit(nn.Linear(3, 1), lambda y, _: y.sum(), batches, smc.SGD())


@pytest.fixture(autouse=True)
def nothing_outlives_a_run():
    yield
    assert not multiprocessing.active_children()
    assert not [each for each in threading.enumerate() if each.name.startswith("spectralmc-data")]


@pytest.mark.parametrize("count", [1, 2, 3, 10, 257, 20_000])
def test_a_shuffle_is_a_permutation_whichever_part_is_asked_for(count):
    whole = shuffled(range(count), count, 1, 2)
    assert sorted(whole) == list(range(count))
    assert (shuffled(range(count // 2, count), count, 1, 2) == whole[count // 2 :]).all()


def test_shuffles_are_uniform():
    orders = Counter(tuple(shuffled(range(4), 4, 0, epoch)) for epoch in range(720))
    assert len(orders) == 24
    assert stats.chisquare(list(orders.values())).pvalue > 1e-3
    order = shuffled(range(20_000), 20_000, 0, 0)
    for earlier, later in (np.arange(20_000), order), (order[:-1], order[1:]):
        pairs = np.histogram2d(earlier, later, 10)[0]
        assert stats.chisquare(pairs.ravel()).pvalue > 1e-3


def test_each_epoch_holds_every_sample_once_in_an_order_of_its_own():
    batches = indices(smc.Loader(Noisy(10), 4, epochs=2))
    assert list(map(len, batches)) == [4, 4, 2] * 2
    first, second = np.concatenate(batches).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert indices(smc.Loader(Noisy(10), 4, epochs=2, drop_last=True)) == batches[:2] + batches[3:5]
    assert indices(smc.Loader(Noisy(10), 4, epochs=2, seed=1)) != batches
    assert indices(smc.Loader(Noisy(5), 3, shuffle=False)) == [[0, 1, 2], [3, 4]]


def test_the_order_does_not_depend_on_the_batch_size():
    column = np.arange(20_000)
    orders = [np.concatenate(indices(smc.Loader((column, column), size))) for size in (999, 9000)]
    assert (orders[0] == orders[1]).all()
    assert (np.sort(orders[0]) == column).all()


def test_a_samples_draws_depend_on_seed_epoch_and_index_alone():
    def draws(size, **options):
        batches = on_reference(load(smc.Loader(Noisy(6), size, epochs=2, **options)))
        values, order = (torch.cat([batch.value[part] for batch in batches]) for part in (0, 1))
        return values[(order + 6 * (torch.arange(12) // 6)).argsort()]

    assert torch.equal(draws(4), draws(1, shuffle=False))
    assert torch.cat([draws(4), draws(4, seed=1)]).unique().numel() == 2 * 12 * 3


def test_the_callers_generators_are_left_alone():
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return Noisy(1)[0][0].tolist()

    assert draws(lambda: digests(smc.Loader(Noisy(4), 2))) == draws(lambda: None)


def test_a_dataset_sees_one_thread_with_or_without_workers():
    class Threads(Noisy):
        def __getitem__(self, index):
            return 0, torch.get_num_threads()

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert [indices(smc.Loader(Threads(1), 1, workers=n)) for n in (0, 1)] == [[[1]]] * 2
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("workers", [0, 2])
def test_any_step_can_be_loaded_at_any_time(workers):
    loader = smc.Loader(Noisy(10), 2, epochs=4, workers=workers)
    in_order, steps = digests(loader), [17, 3, 3, 4, 19, 0]
    assert digests(loader, steps) == [in_order[step] for step in steps]
    assert "there are 20 batches" in str(failure_of(smc.Load(loader, 20)))


def test_memory_maps_tensors_datasets_and_lists_give_the_same_batches(tmp_path):
    rows, labels = np.random.default_rng(0).random((400, 4096), np.float32), np.arange(400)
    np.save(tmp_path / "rows.npy", rows)
    mapped, tensors = (
        np.load(tmp_path / "rows.npy", mmap_mode="r"),
        TensorDataset(*map(torch.from_numpy, (rows, labels))),
    )
    datasets = (mapped, labels.astype(">i8")), tensors, list(zip(rows, labels, strict=True))
    loaders = [smc.Loader(dataset, 16, epochs=2) for dataset in datasets]
    listed = [(rows[batch], labels[batch]) for batch in indices(loaders[0])]
    assert [digests(loader) for loader in loaders] == [digests(listed)] * 3


def test_fit_takes_a_loader_as_it_takes_the_list_of_its_batches():
    loader = smc.Loader(Noisy(10), 4, epochs=2, workers=1)
    listed = [batch.value for batch in on_reference(load(loader))]
    ours, expected = on_reference(fit(loader)), on_reference(fit(listed))
    assert (ours.digest, ours.data_digest, ours.steps) == (expected.digest, expected.data_digest, 6)


def test_the_data_digest_notices_an_element_the_order_and_a_python_number():
    a, b = torch.zeros(1, 3), torch.tensor([[0.0, 0.0, -0.0]])
    runs = [[(a, 0), (a, 0)], [(a, 0), (b, 0)], [(b, 0), (a, 0)], [(a, 0), (a, 1)], [(a, 0)]]
    assert len({on_reference(fit(batches)).data_digest for batches in runs}) == len(runs)


def test_a_shape_that_was_not_foreseen_is_captured_when_it_comes():
    def collate(samples):
        return torch.ones(samples[0], 3), None

    loader = smc.Loader([1, 2, 3, 2, 1], 1, shuffle=False, collate=collate)
    expected = on_reference(fit([collate([size]) for size in loader.dataset]))
    assert on_reference(fit(loader)).digest == expected.digest
    assert [each.effect for each in smc.dry_run(fit(loader), smc.Cuda(0)).effects].count(
        "Capture"
    ) == 3


def raising():
    raise OSError("the file is gone")


@pytest.mark.parametrize(
    ("workers", "trouble", "reason"),
    [
        (0, raising, "OSError: the file is gone"),
        (2, raising, "OSError: the file is gone"),
        (2, lambda: os._exit(3), "its worker died (exit status 3)"),
        (1, lambda: os.kill(os.getpid(), signal.SIGKILL), "its worker died (signal 9"),
    ],
)
def test_a_failing_sample_is_named_when_its_step_comes(workers, trouble, reason):
    dataset = Noisy(12, lambda index: index == 7 and trouble())
    loader = smc.Loader(dataset, 2, shuffle=False, workers=workers)
    error = failure_of(fit(loader))
    assert isinstance(error, smc.errors.LoadFailed)
    assert (error.step, error.sample) == (3, 7)
    assert reason in str(error)
    assert len(digests(loader, range(3))) == 3


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"dataset": [(torch.ones(1), 0), (torch.ones(2), 0)]}, "equal size"),
        ({"collate": lambda _: (threading.Lock(), 0), "workers": 1}, "cannot leave its worker"),
        ({"dataset": (np.array(["a", "b"]), None)}, "TypeError"),
        ({"dataset": [torch.ones(2)] * 2}, "expected a pair"),
    ],
)
def test_a_batch_that_cannot_be_made_is_a_failure(options, reason):
    loader = smc.Loader(**{"dataset": Noisy(2), "batch_size": 2} | options)
    assert reason in str(failure_of(fit(loader)))


def test_an_interrupt_ends_a_worker_that_hangs():
    loader = smc.Loader(
        Noisy(9, lambda index: index and signal.pause()), 1, shuffle=False, workers=2
    )

    @smc.program
    def interrupted():
        yield from smc.Load(loader, 0)
        assert len(multiprocessing.active_children()) == 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        on_reference(interrupted())
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": iter([1])}, "needs a length"),
        ({"dataset": []}, "0 samples"),
        ({"dataset": (np.ones(2), np.ones(3))}, "differ in length"),
        ({"dataset": ([1], [2])}, "holds arrays"),
        ({"dataset": (np.ones(2),), "collate": list}, "collate"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 3, "drop_last": True}, "too few"),
        ({"workers": -1}, "workers"),
    ],
)
def test_bad_settings_raise(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        smc.Loader(**{"dataset": Noisy(2), "batch_size": 1} | options)


KILLED_RUN = """
import os, signal, spectralmc as smc

@smc.program
def killed():
    yield from smc.Load(smc.Loader([(1, 2)] * 99, 1, workers=3), 0)
    os.kill(os.getpid(), signal.SIGKILL)

smc.run(killed(), smc.Reference())
"""


@pytest.mark.slow
def test_workers_end_when_their_run_is_killed():
    # They hold the output pipes open, so this returns only when the last has ended.
    ended = subprocess.run([sys.executable, "-c", KILLED_RUN], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (-signal.SIGKILL, b"")
