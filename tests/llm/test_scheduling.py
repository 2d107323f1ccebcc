"""The scheduler's accounts, over a decoder that computes nothing and checks every step."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llm.llm_support import SHAPE, on_host

from effects.devices import Cuda, Pageable
from effects.layers.paging import PAGE
from effects.process import Room
from effects.program import pure
from spectralmc.llm.decoder import step
from spectralmc.llm.loading.config import config_of
from spectralmc.llm.loading.weights import Weights
from spectralmc.llm.scheduling import scheduler
from spectralmc.llm.scheduling.budget import Budget
from spectralmc.llm.scheduling.jobs import Job, Logits
from spectralmc.llm.scheduling.sampling import Choice


@settings(max_examples=60)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 1500), st.integers(1, 40)), min_size=1, max_size=12),
    window=st.sampled_from([1, 128, 256, 257, 700]),
    batch_size=st.integers(1, 12),
    free_bytes=st.sampled_from([2_000_000, 6_000_000, 20_000_000, 10**10]),
    placement=st.sampled_from([Pageable(), Cuda(0)]),
)
def test_each_query_finds_its_own_keys(sizes, window, batch_size, free_bytes, placement):
    """Every token of a job is the job's number."""
    config = config_of({"model_type": "gpt_oss", **SHAPE, "sliding_window": window})
    budget = Budget(config.architecture, Room(placement, free_bytes), sliding=True)
    jobs = [Job((n,) * size, size, size + more) for n, (size, more) in enumerate(sizes)]

    def forward(architecture, turns, ends, layers, caches, tiles, span):
        def slots(tile, pool, first):
            positions = np.arange(max(first, 0), tile.start + len(tile.tokens))
            pages = [tile.pages[pool][page] for page in (positions // PAGE).tolist()]
            return np.array(pages) * PAGE + positions % PAGE, 10_000 * tile.tokens[0] + positions

        longest = max(tile.start + len(tile.tokens) for tile in tiles)
        cost = step.working_bytes(architecture, len(tiles), span, longest)
        assert len(tiles) == 1 or cost <= budget.step_bytes
        assert len({tile.tokens[0] for tile in tiles}) <= batch_size
        for pool, cache in zip(architecture.windows, caches, strict=True):
            for tile in tiles:
                np.put(cache, *slots(tile, pool, tile.start))
            for tile in tiles:
                where, owners = slots(tile, pool, tile.start - pool + 1 if pool else 0)
                assert (cache[where] == owners).all()
        return pure((caches, [tile.tokens[0] for tile in tiles for _ in range(span)]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "MeasureRoom", lambda: pure(budget.room))
        patch.setattr(step, "empty_cache", lambda _, pages: pure(np.full(pages * PAGE, -1)))
        patch.setattr(step, "forward", forward)
        patch.setattr(step, "logits", lambda *given: pure([given[2][row] for row in given[3]]))
        patch.setattr(scheduler, "choose", lambda rows, _: pure([Choice(n, 0, True) for n in rows]))
        started = scheduler.scheduled(Weights(config, None, ()), jobs, Logits.DROPPED, batch_size)
        runs = on_host(started.bind(lambda scheduler: scheduler.finished()))
    for number, (run, job) in enumerate(zip(runs, jobs, strict=True)):
        assert (run.fault is None) == budget.holds(job.length)
        assert run.fault or run.tokens == [number] * job.end
