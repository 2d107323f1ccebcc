"""The direct sockets between workers, here between threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from effects.workers import Team
from interpreters.distributed import transport


def joined(size, timeout=20):
    barrier, given = threading.Barrier(size), [b""] * size

    def join(rank):
        def share(data):
            given[rank] = data
            barrier.wait()
            found = list(given)
            barrier.wait()
            return found

        return transport.neighbours_of(Team(rank, size), share, timeout)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(join, range(size)))


@pytest.mark.parametrize(("size", "length"), [(1, 5), (2, 1), (3, 3_000_001)])
def test_each_row_reaches_its_worker_however_long(size, length):
    sent = np.random.default_rng(0).integers(0, 256, (size, size, length), np.uint8)
    received = np.zeros_like(sent)

    def exchange(worker, into, out_of):
        with closing(worker):
            worker.all_to_all(into, out_of)

    with ThreadPoolExecutor(size) as pool:
        list(pool.map(exchange, joined(size), received, sent))
    assert np.array_equal(received, sent.transpose(1, 0, 2))


def test_a_silent_worker_and_an_ended_one_are_named():
    first, second = joined(2, timeout=0.5)
    rows = np.zeros((2, 4), np.uint8)
    with closing(first):
        with closing(second), pytest.raises(TimeoutError, match="worker 1 was silent"):
            first.all_to_all(rows.copy(), rows)
        with pytest.raises(ConnectionError, match="worker 1 closed its connection"):
            first.all_to_all(rows.copy(), rows)


def test_another_users_socket_is_no_neighbour(monkeypatch):
    other = transport.os.geteuid() + 1
    monkeypatch.setattr(transport.os, "geteuid", lambda: other)
    assert joined(3) == [None] * 3
