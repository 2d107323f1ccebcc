import errno
import os

import pytest
from returns.result import Failure, Success

import spectralmc as smc
from effects.storage import CheckWritable, ReadFile, WriteFile, WriteFolder


def performed(effect):
    return smc.run(effect, smc.Reference())


def test_files_and_folders_round_trip(tmp_path):
    folder = tmp_path / "new" / "run"
    assert performed(WriteFolder(folder, {"a": b"1", "b": b"2"})) == Success(None)
    assert performed(WriteFile(folder / "a", b"three")) == Success(None)
    assert [performed(ReadFile(folder / name, 5)).unwrap() for name in "ab"] == [b"three", b"2"]
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "new", "run"]


@pytest.mark.parametrize(
    ("effect", "reason"),
    [
        (lambda at: ReadFile(at / "absent", 9), "No such file"),
        (lambda at: ReadFile(at / "kept", 3), "it has 4 bytes, and the limit is 3"),
        (lambda at: ReadFile(at, 9), "not a regular file"),
        (lambda at: WriteFile(at, b""), "not a regular file"),
        (lambda at: WriteFolder(at, {}), "exists already"),
        (lambda at: WriteFolder(at / "run", {"../kept": b""}), "not a plain file name"),
        (lambda at: CheckWritable(at / "kept" / "below", folder=False), "is not a folder"),
    ],
)
def test_refusals_name_the_cause_and_lose_nothing(effect, reason, tmp_path):
    (tmp_path / "kept").write_bytes(b"kept")
    assert reason in str(performed(effect(tmp_path)).failure())
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("kept", b"kept")]


@pytest.mark.parametrize("trouble", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_write_that_breaks_off_leaves_no_trace(trouble, tmp_path, monkeypatch):
    def broken(_):
        raise trouble

    (tmp_path / "kept").write_bytes(b"kept")
    monkeypatch.setattr(os, "fsync", broken)
    for effect in WriteFile(tmp_path / "kept", b"new"), WriteFolder(tmp_path / "run", {"a": b"1"}):
        if isinstance(trouble, OSError):
            assert isinstance(performed(effect), Failure)
        else:
            with pytest.raises(KeyboardInterrupt):
                performed(effect)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("kept", b"kept")]
