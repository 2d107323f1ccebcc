import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runs.runs_support import STEPS, checkpoint, forge, small_fit, small_loader, small_model
from training.fitting_support import failure_of, on_reference

import spectralmc as smc
from effects.compute import Fetch, Place, TrainStep
from effects.graph import GraphError
from effects.graph.plain import from_plain, to_plain
from effects.program import drive
from spectralmc.runs.checkpoint import FILES
from spectralmc.runs.folder import read_newest


def damage_in(folder):
    return [str(each) for each in on_reference(smc.verify(folder, replay=False)).damage]


def test_a_run_replays_on_another_device_without_its_model(run, unbroken):
    trained, folder = unbroken
    found = run(smc.verify(folder, small_loader()))
    assert (found.ok, found.replayed, found.digest) == (True, range(STEPS), trained.digest)
    stretch = on_reference(smc.verify(folder, small_loader(), start=4, stop=8))
    assert (stretch.ok, stretch.replayed) == (True, range(4, 8))
    assert "[0, 4, 8, 12]" in str(failure_of(smc.verify(folder, small_loader(), start=5)))
    assert "needs its data" in str(failure_of(smc.verify(folder)))


def test_other_data_are_a_difference(run, unbroken):
    found = run(smc.verify(unbroken[1], small_loader(seed=2)))
    assert (found.ok, found.difference) == (False, "the batch of step 0 differs")


def flipping_a_bit(step, name):
    """A machine that corrupts one tensor just before that step."""

    def wrap(inner):
        steps = iter(range(STEPS))

        def perform(effect):
            if isinstance(effect, TrainStep) and next(steps) == step:
                state = drive(Fetch(effect.state), inner).unwrap()
                state[name].data.reshape(-1).view("u1")[1] ^= 1
                effect = TrainStep(effect.graph, drive(Place(state), inner).unwrap(), effect.inputs)
            return inner(effect)

        return perform

    return wrap


def test_a_faulty_machine_is_found_out(run, unbroken, tmp_path):
    run(small_fit(tmp_path), wrappers=[flipping_a_bit(5, "buffer/1.num_batches_tracked")])
    found = run(smc.verify(tmp_path, small_loader()))
    assert found.difference == "after 8 steps, buffer/1.num_batches_tracked differs"
    assert run(smc.verify(tmp_path, small_loader(), start=8)).ok
    parted = run(smc.diff(unbroken[1], tmp_path))
    assert (parted.step, parted.tensors, parted.inputs) == (
        8,
        ("buffer/1.num_batches_tracked",),
        (),
    )


@pytest.mark.slow
def test_diff_names_the_step_and_the_inputs(run, unbroken, tmp_path):
    def against_unbroken(name, run=run, **changes):
        run(small_fit(tmp_path / name, **changes))
        return run(smc.diff(unbroken[1], tmp_path / name))

    assert against_unbroken("shorter", stop_after=6, every=3).same
    faster = against_unbroken("faster", on_reference, optimiser=smc.Adam(0.02), stop_after=4)
    assert (faster.step, faster.checkpoint) == (1, 4)
    assert faster.inputs == ("optimiser.lr was 0.01 and is 0.02", "the graph differs")

    model = small_model()
    model[4].bias.data[0] += 1
    moved = against_unbroken("moved", model=model)
    assert (moved.step, moved.tensors) == (0, ("parameter/4.bias",))
    assert moved.inputs == ("the initial weights differ, first in parameter/4.bias",)

    batches = [run(smc.Load(small_loader(), step % 7)).value for step in range(STEPS)]
    repeating = against_unbroken("repeating", batches=batches)
    assert (repeating.step, repeating.checkpoint) == (7, 8)
    assert "the data differ, first in the batch of step 7" in repeating.inputs


@pytest.mark.parametrize("harm", ["flipped", "cut", "lost", "linked"])
@pytest.mark.parametrize("name", [*FILES, "../receipt.json", "../metrics.jsonl"])
def test_damage_is_reported_by_file_name(folder, tmp_path, name, harm):
    path = (checkpoint(folder, 8) / name).resolve()
    data = bytearray(path.read_bytes())
    path.rename(tmp_path / "outside")
    data[len(data) // 2] ^= 1
    if harm == "linked":
        path.symlink_to(tmp_path / "outside")
    elif harm != "lost":
        path.write_bytes(data[:40] if harm == "cut" else data)
    (report,) = damage_in(folder)
    assert report.startswith(f"{path} is damaged")


def test_a_missing_or_foreign_checkpoint_is_damage(run, folder, tmp_path):
    run(small_fit(tmp_path / "other", seed=6))
    shutil.rmtree(checkpoint(folder, STEPS))
    assert "receipt.json" in damage_in(folder)[0]
    shutil.copytree(checkpoint(tmp_path / "other", STEPS), checkpoint(folder, STEPS))
    assert "does not go on from the checkpoint of step 8" in damage_in(folder)[0]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda data: data[:-1] + b"\1", "another digest of the weights"),
        ("state.safetensors", lambda data: data.replace(b"F32", b"F33"), "cannot be read"),
        ("history.safetensors", lambda data: data.replace(b"U64", b"I64"), "not the history"),
        ("graphs.json", lambda data: data.replace(b'"sqrt"', b'"abs"'), "digest of the graph"),
        ("graphs.json", lambda data: data.replace(b'"sqrt"', b'"exec"'), "ill-formed"),
        ("graphs.json", lambda data: b"[" * 100_000, "not JSON"),
        (
            "checkpoint.json",
            lambda record: record.update(x=json.loads("[" * 99 + "]" * 99)),
            "deep",
        ),
        ("checkpoint.json", lambda record: record.update(chain=[]), "does not rise"),
        ("checkpoint.json", lambda record: record.update(identity=3), "not the record"),
    ],
)
def test_matching_checksums_do_not_excuse_nonsense(folder, name, change, message):
    forge(checkpoint(folder, STEPS) / name, change)
    (report,) = damage_in(folder)
    assert name in report and message in report


@pytest.mark.parametrize(("key", "value"), [("format_version", 2), ("contract", "ieee-2")])
def test_another_format_or_contract_is_refused_and_left_alone(folder, key, value):
    forge(checkpoint(folder, STEPS) / "checkpoint.json", lambda record: record.update({key: value}))
    for opening in smc.verify(folder, replay=False), small_fit(folder, resume=True):
        assert f"{key} is {value!r}" in str(failure_of(opening))
    assert checkpoint(folder, STEPS).exists()


@pytest.fixture(scope="module")
def graph(unbroken):
    return on_reference(read_newest(unbroken[1])).snapshot.recipes[0].graph


_SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["add", "bool"])
)


@settings(max_examples=25)
@given(st.randoms(), st.recursive(_SCALARS, st.lists, max_leaves=4))
def test_a_stored_graph_is_checked_or_refused(graph, random, nonsense):
    document, tables = to_plain(graph)
    row = random.choice(document["equations"])
    row[random.randrange(len(row))] = nonsense
    try:
        read = from_plain(json.loads(json.dumps(document)), tables)
    except GraphError:
        return
    assert json.dumps(to_plain(read)[0]) == json.dumps(document)


@pytest.mark.parametrize(
    "rows",
    [
        [["iota", [], "int32", 4], ["view", [0], [5], [1], 0]],
        [["iota", [], "int32", 4], ["view", [0], [1 << 40, 1 << 40], [0, 0], 0]],
        [["iota", [], "int32", 4], ["view", [0], ["1); abort("], [1], 0]],
        [["iota", [], "int32", 4], ["negate", [-1]]],
        [["table", [], ["float32", [3]]]],
    ],
)
def test_a_graph_that_could_leave_its_tensors_is_refused(rows):
    with pytest.raises(GraphError):
        from_plain({"equations": rows, "outputs": [["y", len(rows) - 1]]}, {})
