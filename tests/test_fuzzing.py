"""A sound document with one part replaced by anything at all gives a value or a refusal."""

import copy
import json
from pathlib import Path, PurePath

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from returns.result import Failure, Success

from spectralmc import pricing
from spectralmc.pricing.fields import recorded
from spectralmc.pricing.run_file import parse_run_file, parse_settings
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
