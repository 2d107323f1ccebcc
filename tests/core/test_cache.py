import os

import pytest

from interpreters.backend import kernel_cache
from interpreters.refusal import Refusal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECTRALMC_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def test_an_entry_is_built_once_for_its_key():
    assert kernel_cache.cached(["a", "b"], lambda: b"first")[1] == b"first"
    assert kernel_cache.cached(["a", "b"], lambda: b"second")[1] == b"first"
    assert kernel_cache.cached(["ab"], lambda: b"other")[1] == b"other"


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-1], lambda data: b"X" + data[1:]]
)
def test_a_damaged_entry_is_built_again(damage):
    path, _ = kernel_cache.cached(["key"], lambda: b"code")
    path.write_bytes(damage(path.read_bytes()))
    assert kernel_cache.cached(["key"], lambda: b"rebuilt")[1] == b"rebuilt"


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(kernel_cache, "LIMIT_BYTES", 3500)
    paths = [kernel_cache.cached([name], lambda: bytes(1000))[0] for name in "abc"]
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    kernel_cache.cached(["a"], bytes)
    newest, _ = kernel_cache.cached(["d"], lambda: bytes(1000))
    assert set(folder.iterdir()) == {paths[0], paths[2], newest}


def test_the_folder_is_private(folder):
    kernel_cache.cached(["key"], bytes)
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    with pytest.raises(Refusal, match="other users can write to it"):
        kernel_cache.cached(["key"], bytes)
