import os
import shutil
import tempfile

import pytest

import tracekit
from tracekit_replay.folders import cache_folder


def test_a_read_only_copy_gives_its_stored_runs_and_refuses_others(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("op,addr\nstore,0\n")
    runs = tracekit.replay(tracekit.ingest(tmp_path / "t.csv", tmp_path / "t"), check=False)
    copy = shutil.copytree(tmp_path / "t", tmp_path / "copy")
    before = {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    # Permissions do not bind root, who may be running the tests.
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != copy and access(path, mode))
    assert tracekit.replay(copy, check=False) == runs
    with pytest.raises(tracekit.TracekitError, match="copy is read-only, and the run of nt-stores on zen3"):
        tracekit.replay(copy, ["nt-stores"], check=False)
    assert {path: path.stat().st_mtime_ns for path in copy.rglob("*")} == before


def test_the_cache_moves_to_a_private_folder_if_it_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = cache_folder()
    assert (folder.parent, folder.stat().st_mode & 0o777) == (tmp_path, 0o700)
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    with pytest.raises(tracekit.TracekitError, match="another user's"):
        cache_folder()
