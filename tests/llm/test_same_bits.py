"""A request's logits are the same bytes however it is run."""

import hashlib

import numpy as np
import pytest
from llm.llm_support import (
    assert_close,
    noting,
    on_host,
    oracle,
    random_tokens,
    with_room,
)
from safetensors.torch import load_file, save_file
from support import assert_same_bytes

import spectralmc as smc
from effects.compute import InferStep
from effects.contracts.choice import under
from effects.contracts.ieee_1 import IEEE_1
from effects.graph.contract import Contract
from spectralmc import llm

SHORT = llm.Sampling(max_tokens=6)
SAMPLED = llm.Sampling(max_tokens=9, temperature=1.5, top_k=50, top_p=0.9, seed=3)


def completions(run, model, requests, **options):
    wrappers = options.pop("wrappers", ())
    outcomes = run(llm.generate_batch(model, requests, digest=True, **options), wrappers=wrappers)
    return [outcome.unwrap() for outcome in outcomes]


def test_alone_and_in_any_batch_or_order(run, model):
    requests = [
        llm.Request(random_tokens(length), sampling)
        for length, sampling in [(30, SHORT), (1, SAMPLED), (64, SAMPLED), (17, SHORT), (2, SHORT)]
    ]
    alone = [run(llm.generate(model, r.prompt, r.sampling, digest=True)) for r in requests]
    assert len({each.digest for each in alone}) == 5
    assert completions(run, model, requests, batch_size=4) == alone
    assert completions(run, model, requests[::-1], batch_size=3) == alone[::-1]


def test_by_prefill_and_token_by_token(run, model):
    made = run(llm.generate(model, [5], llm.Sampling(max_tokens=60), logits=True))
    [read] = run(llm.score(model, [llm.Passage(made.tokens, prompt=[5])], logits=True))
    assert len(made.tokens) > 24  # the window
    assert_same_bytes(read.logits, made.logits)
    assert read.log_probabilities == made.log_probabilities
    assert read.digest == made.digest == hashlib.sha256(made.logits.tobytes()).hexdigest()


def test_on_this_device_and_the_reference(run, folder):
    generating = llm.generate(folder, random_tokens(30), SAMPLED, digest=True)
    assert run(generating) == on_host(generating)


def test_at_any_thread_count(folder):
    generating = llm.generate(folder, random_tokens(60), SHORT, digest=True)
    assert len({smc.unwrap(smc.run(generating, smc.Cpu(n))) for n in (1, 2, 5)}) == 1


def test_a_longer_completion_extends_a_shorter_and_the_seed_matters(run, model):
    def tokens(**settings):
        sampling = llm.Sampling(temperature=1.5, top_k=50, top_p=0.9, **settings)
        return run(llm.generate(model, [5], sampling)).tokens

    assert tokens(max_tokens=9)[:4] == tokens(max_tokens=4)
    assert tokens(max_tokens=9) != tokens(max_tokens=9, seed=1)


@pytest.mark.slow
def test_new_lengths_and_batch_sizes_need_no_new_graphs(run, model):
    def graphs(*lengths):
        effects, requests = [], [llm.Request(random_tokens(n), SHORT) for n in lengths]
        completions(run, model, requests, wrappers=[noting(effects)])
        return {each.graph.digest for each in effects if isinstance(each, smc.Infer | InferStep)}

    assert graphs(3) == graphs(61)
    assert graphs(3, 9, 20) == graphs(50, 31) == graphs(7, 8, 40, 64)


def test_a_chat_reuses_its_cache_without_changing_a_bit(run, model):
    first = run(llm.chat(model, "Hello", None, SHORT, digest=True))
    assert first.reused_tokens == 0
    second = run(llm.chat(model, "More", first, SHORT, digest=True))
    assert second.reused_tokens >= len(first.completion.prompt_tokens)
    whole = llm.Chat(second.chat.messages[:-1])
    assert [each["role"] for each in whole.messages] == ["user", "assistant", "user"]
    assert second.completion == run(llm.generate(model, whole, SHORT, digest=True))

    again = run(llm.chat(model, "More", first, SHORT, digest=True))  # that cache is now gone
    assert (again, again.reused_tokens) == (second, 0)


@pytest.mark.slow
def test_a_chat_reuses_no_cache_of_another_contract(run, model):
    first = run(llm.chat(model, "Hello", None, SHORT))
    again = run(under(Contract("twin", IEEE_1.expansions), llm.chat(model, "More", first, SHORT)))
    assert again.reused_tokens == 0
    # The twin has no replacements, so this also holds attention by page to its definition.
    assert again.completion == run(llm.chat(model, "More", first, SHORT)).completion


def test_logits_that_are_not_finite_fail_only_their_request(run, model, copy):
    tensors = load_file(copy / "model.safetensors")
    tensors["model.embed_tokens.weight"][270] = float("nan")
    save_file(tensors, copy / "model.safetensors")
    # The third takes over the pages in which the first left its NaNs.
    requests = [llm.Request(prompt, SHORT) for prompt in ([270] * 40, [1, 2], [3, 4])]
    bad, *good = run(llm.generate_batch(copy, requests, batch_size=2, digest=True))
    assert str(bad.failure()) == "request 1: the model's logits after token 40 are not finite"
    assert [each.unwrap() for each in good] == completions(run, model, requests[1:])


def test_bad_requests_do_not_lose_the_batch(run, model):
    prompts = [[], [1] * 2048, [8300], [1.0], b"bytes", "\ud800", "x" * 600_000, "fine"]
    requests = [llm.Request(prompt, SHORT) for prompt in prompts]
    *bad, good = run(
        llm.generate_batch(model, [llm.Request("a", llm.Sampling(top_p=2)), *requests])
    )
    causes = ["top_p", "no tokens", "context length of 2,048", "8300 is not a token id", "1.0 is"]
    causes += ["neither text nor", "not valid UTF-8", "context length"]
    for outcome, cause in zip(bad, causes, strict=True):
        assert cause in str(outcome.failure())
    assert good.unwrap() == run(
        llm.generate(model, np.array(run(llm.encode(model, "fine"))), SHORT)
    )


@pytest.mark.slow
def test_long_sequences(run, model, folder):
    """Decoding crosses a page and a block of the sum."""
    requests = [llm.Request(random_tokens(length), SHORT) for length in (1021, 254)]
    together = completions(run, model, requests, logits=True)
    tokens = requests[0].prompt + list(together[0].tokens)
    assert_close(together[0].logits, oracle(folder), tokens[:-1])
    assert together[1] == run(llm.generate(model, requests[1].prompt, SHORT, digest=True))


@pytest.mark.slow
def test_many_short_prompts_are_read_a_token_a_tile(run, model):
    requests = [
        llm.Request(random_tokens(3, seed), llm.Sampling(max_tokens=1)) for seed in range(5)
    ]
    effects = []
    together = completions(run, model, requests, wrappers=[noting(effects)])
    assert together == completions(run, model, requests, batch_size=1)
    steps = (each for each in effects if isinstance(each, InferStep))
    assert {each.states[0].types["hidden"].shape[0] for each in steps} == {16}


def test_a_request_that_memory_cannot_hold_fails_alone(run, model):
    prompts = [random_tokens(2000), random_tokens(20)]
    generating = llm.generate_batch(model, prompts, SHORT, digest=True)
    long, short = run(generating, wrappers=[with_room(4_000_000)])
    assert "2,006 tokens need" in str(long.failure())
    assert short.unwrap() == run(llm.generate(model, prompts[1], SHORT, digest=True))


@pytest.mark.slow
def test_chunks_score_each_token_once(run, model):
    tokens = random_tokens(150)
    [whole] = run(llm.score(model, [llm.Passage(tokens)], chunk=60, batch_size=1))
    pieces = [llm.Passage(tokens[start : start + 60]) for start in (0, 59, 118)]
    apart = run(llm.score(model, pieces, batch_size=1))
    assert whole.tokens == tuple(tokens[1:])
    assert whole.log_probabilities == sum((each.log_probabilities for each in apart), ())
