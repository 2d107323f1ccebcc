import hashlib
import json

import pytest
import safetensors.torch
from support import assert_same_bytes

import spectralmc as smc
from spectralmc import pricing
from spectralmc.pricing.pricer import blank_network

FILES = ["manifest.json", "metrics.safetensors", "run.json", "weights.safetensors"]


@pytest.fixture
def folder(run, pricer, tmp_path):
    run(pricing.save(pricer, tmp_path / "run"))
    return tmp_path / "run"


def refusal(folder):
    return str(smc.run(pricing.load(folder), smc.Reference()).failure())


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(change(manifest)))


def test_a_saved_pricer_loads_unchanged(run, pricer, folder):
    loaded = run(pricing.load(folder))
    assert (loaded.settings, loaded.digest) == (pricer.settings, pricer.digest)
    assert_same_bytes(loaded.losses, pricer.losses)
    assert sorted(path.name for path in folder.iterdir()) == FILES


def test_the_weights_file_is_a_plain_state_dict(pricer, folder):
    state_dict = safetensors.torch.load_file(folder / "weights.safetensors")
    assert blank_network(pricer.settings).unwrap().load_state_dict(state_dict) == ([], [])


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm", ["flipped", "cut", "lost"])
def test_damage_is_reported_by_file_name(folder, name, harm):
    data = bytearray((folder / name).read_bytes())
    data[len(data) // 2] ^= 1
    (folder / name).write_bytes(data[:40] if harm == "cut" else data)
    if harm == "lost":
        (folder / name).unlink()
    assert name in refusal(folder)


@pytest.mark.parametrize(("key", "value"), [("format_version", 2), ("contract", "ieee-2")])
def test_another_format_or_contract_is_refused(folder, key, value):
    edit_manifest(folder, lambda manifest: manifest | {key: value})
    assert f"{key} is {value!r}" in refusal(folder)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("run.json", b'"width": 16', b'"width": 17', "the weights are not those of its network"),
        ("run.json", b'"width": 16', b'"width": null', "network.width is None"),
        ("run.json", b'"step": 1500', b'"step": 7', "its step is not the number of losses"),
        ("run.json", b'"digest": "', b'"digest": "0', "the weights do not have its digest"),
        ("weights.safetensors", b'"F32"', b'"F33"', "its tensors cannot be read"),
    ],
)
def test_matching_checksums_do_not_excuse_nonsense(folder, name, old, new, message):
    data = (folder / name).read_bytes().replace(old, new)
    (folder / name).write_bytes(data)
    checksum = {name: hashlib.sha256(data).hexdigest()}
    edit_manifest(folder, lambda manifest: manifest | {"sha256": manifest["sha256"] | checksum})
    assert message in refusal(folder)
