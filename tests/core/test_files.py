import contextlib
import errno
import os
import resource

import pytest
from returns.result import Failure, Success

import spectralmc as smc
from effects.storage import (
    BeginDraft,
    CheckWritable,
    ExtendDraft,
    MapFile,
    PublishDraft,
    ReadFile,
    WriteFile,
    WriteFolder,
    write_pieces,
)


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
        (lambda at: MapFile(at / "kept", 3), "it has 4 bytes, and the limit is 3"),
        (lambda at: MapFile(at, 9), "not a regular file"),
        (lambda at: BeginDraft(at), "not a regular file"),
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


@pytest.mark.parametrize("contents", [b"", b"mapped"])
def test_a_map_is_read_only_and_outlives_its_file(contents, tmp_path):
    (tmp_path / "file").write_bytes(contents)
    mapped = performed(MapFile(tmp_path / "file", 6)).unwrap()
    performed(WriteFile(tmp_path / "file", b"other")).unwrap()
    assert (mapped.dtype, mapped.tobytes(), mapped.flags.writeable) == ("uint8", contents, False)


def test_a_map_reads_only_what_is_touched(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(300 << 30)
        file.write(b"end")
    assert performed(MapFile(tmp_path / "sparse", 1 << 40)).unwrap()[-3:].tobytes() == b"end"


@pytest.fixture(params=["nameless", "hidden"])
def drafts(request, monkeypatch):
    if request.param == "hidden":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@pytest.mark.usefixtures("drafts")
def test_pieces_appear_together(tmp_path):
    path = tmp_path / "new" / "out"

    def pieces():
        yield b"one "
        assert not path.parent.exists()
        yield memoryview(b"two")

    assert smc.dry_run(write_pieces(path, pieces), smc.Cpu()).failure is None
    assert list(tmp_path.iterdir()) == []
    assert performed(write_pieces(path, pieces)) == Success(None)
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]
    assert path.read_bytes() == b"one two"


@pytest.mark.usefixtures("drafts")
@pytest.mark.parametrize("ending", ["forgotten", "failed", "interrupted"])
def test_an_unpublished_draft_leaves_no_trace(ending, tmp_path):
    @smc.program
    def unfinished():
        draft = yield from BeginDraft(tmp_path / "kept")
        yield from ExtendDraft(draft, b"new")
        if ending == "failed":
            yield from smc.fail("no")
        if ending == "interrupted":
            raise KeyboardInterrupt

    (tmp_path / "kept").write_bytes(b"kept")
    with contextlib.suppress(KeyboardInterrupt):
        performed(unfinished())
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("kept", b"kept")]


@pytest.mark.usefixtures("drafts")
def test_a_draft_with_a_piece_missing_cannot_be_published(tmp_path):
    draft = performed(BeginDraft(tmp_path / "out")).unwrap()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4, limits[1]))
    try:
        extended = performed(ExtendDraft(draft, b"too long"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in str(extended.failure())
    assert "a write to it failed" in str(performed(PublishDraft(draft)).failure())
    assert list(tmp_path.iterdir()) == []
