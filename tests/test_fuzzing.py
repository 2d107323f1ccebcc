"""A sound document with one part replaced by anything at all gives a value or a refusal."""

import copy
import json
from pathlib import Path, PurePath

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from returns.result import Failure, Success

from spectralmc import llm, pricing
from spectralmc.checks.benchmarks.llm_shapes import GPT_OSS_20B
from spectralmc.llm.batch import files
from spectralmc.llm.loading import shards
from spectralmc.llm.loading.config import config_of
from spectralmc.llm.readers import checked
from spectralmc.pricing.settings.fields import recorded
from spectralmc.pricing.settings.run_file import parse_run_file, parse_settings
from spectralmc.runs.checkpoint import RECORD, checkpoint_from
from spectralmc.runs.encoding import sealed, unsealed

TESTS = Path(__file__).parent
RUN_FILE = (TESTS.parent / "examples/bates.toml").read_bytes()
CHECKPOINT = {p.name: p.read_bytes() for p in TESTS.glob("runs/format-1/fit/step-*3/*")}

WORDS = st.sampled_from(["add", "exp", "constant", "input", "asian", "heston", "alpha", "dt"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | WORDS
ANYTHING = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=4
)


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


@st.composite
def damaged(draw, document):
    document = copy.deepcopy(document)
    node, key = draw(st.sampled_from(list(places(document))))
    if draw(st.integers(0, 4)):
        node[key] = draw(ANYTHING)
    else:
        del node[key]
    return document


def is_an_answer(outcome):
    return isinstance(outcome, Success) or (isinstance(outcome, Failure) and str(outcome.failure()))


def own_model_settings():
    def step(x, dt, dw):
        return np.where(x.price < 1, x.level, x.alpha), {"level": np.exp(-x.level) * dt + 0.1 * dw}

    model = pricing.sde(step, parameters={"alpha": (0.1, 1)}, start={"level": "alpha"})
    made = pricing.Settings(model=model, box={"alpha": (0.1, 0.5), "expiry": (0.1, 1.0)})
    return json.loads(json.dumps(recorded(made)))


@pytest.mark.slow
@settings(max_examples=400)
@given(damaged(own_model_settings()))
def test_stored_settings_with_a_users_equations(document):
    assert is_an_answer(parse_settings(document, "settings"))


@pytest.mark.slow
@settings(max_examples=300)
@given(
    st.integers(0, len(RUN_FILE)),
    st.integers(0, 9),
    st.binary(max_size=3) | st.from_regex(rb"\A[-0-9e.=\[\]{},\"infa]{1,8}\Z"),
)
def test_a_run_file(at, removed, inserted):
    assert is_an_answer(parse_run_file(RUN_FILE[:at] + inserted + RUN_FILE[at + removed :], "run"))


@pytest.mark.slow
@settings(max_examples=150)
@given(damaged(unsealed(CHECKPOINT[RECORD])))
def test_a_checkpoints_record_with_a_sound_checksum(record):
    assert is_an_answer(checkpoint_from(PurePath("run"), CHECKPOINT | {RECORD: sealed(record)}))


ROPE = {"rope_type": "yarn", "factor": 32, "beta_fast": 32, "truncate": False}
CONFIG = GPT_OSS_20B | {"num_hidden_layers": 2, "rope_scaling": ROPE, "swiglu_limit": 7}
CONFIG |= {"layer_types": ["sliding_attention", "full_attention"], "rope_theta": 1e5}
HEADER = {
    "a": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
    "b": {"dtype": "U8", "shape": [4], "data_offsets": [12, 16]},
}
CHAT = {"id": 1, "messages": [{"role": "user", "content": "a"}], "date": "2025-01-02"}
CHAT |= {"variables": {"a": 1}}
LINES = [CHAT | {"top_k": 3}, CHAT | {"text": [1]}, {"prompt": [1, 2]}, {"tokens": [1, 2]}]
DEFAULTS = files.Defaults(llm.Sampling(), llm.Chat(), templated=False)


@pytest.mark.slow
@settings(max_examples=300)
@given(damaged(CONFIG))
def test_a_models_config(document):
    assert is_an_answer(checked("config", lambda: config_of(document)))


@pytest.mark.slow
@settings(max_examples=300)
@given(damaged(HEADER), st.integers(0, 20))
def test_a_shards_header(header, body_bytes):
    text = json.dumps(header).encode()
    data = np.frombuffer(len(text).to_bytes(8, "little") + text + bytes(body_bytes), np.uint8)
    assert is_an_answer(checked("shard", lambda: shards._tensors_in(data)))


@pytest.mark.slow
@settings(max_examples=400)
@given(st.one_of(map(damaged, LINES)).map(json.dumps) | st.text('012{}[], \r\n"a'))
def test_a_file_of_requests_passages_or_ids(text):
    assert is_an_answer(checked("requests", lambda: files.requests_in(text, DEFAULTS)))
    assert is_an_answer(checked("passages", lambda: files.passages_in(text, DEFAULTS)))
    assert is_an_answer(checked("ids", lambda: files.ids_in(text)))
