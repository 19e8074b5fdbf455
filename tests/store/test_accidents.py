"""A kill or a full disk, at any moment, leaves the earlier trace and the user's files whole."""

import itertools
import os
import random
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import tracekit
from tests.store.probes import RACE, SAFE, addresses, file_of, ingested, leftovers, shell
from tracekit.cli.main import main
from tracekit.store.reader import read_table

# A command that is killed at its n-th change to the disk.
KILLER = """
import os, sys
from tracekit.cli.main import main

def count(event, arguments):
    global moment
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link"):
        moment -= 1
        if moment == 0:
            os.kill(os.getpid(), 9)

moment = int(sys.argv[1])
sys.addaudithook(count)
main(sys.argv[2:])
"""


def killed_at(moment, *command):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    words = [sys.executable, "-c", KILLER, str(moment), *command]
    return subprocess.run(words, capture_output=True, env=environment).returncode


@contextmanager
def files_up_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        # Python would keep the cut-off bytecode of what is imported meanwhile, and fail on it ever after.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "dont_write_bytecode", True)
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The safe trace with a note in each folder, and a table that races."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "race.csv").write_text(RACE)
    trace = ingested(tmp_path, "tracekit.data", SAFE)
    notes = [folder / "notes.txt" for folder in (trace, file_of(trace, "events").parent)]
    for path in notes:
        path.write_text("mine")
    return notes


@pytest.mark.slow
@pytest.mark.shell
def test_a_kill_at_drawn_moments(work, tmp_path):
    trace, old, whole = Path("tracekit.data"), Path("tracekit.data.old"), shutil.copytree("tracekit.data", "whole")
    draw, outcomes = random.Random(5), set()
    for moment in itertools.accumulate(draw.randrange(14, 30) for _ in itertools.count()):
        status = killed_at(moment, "ingest", "race.csv", "--no-analyze")
        replaced = addresses(trace) == [0x1000]
        assert addresses(old if replaced else trace) == [0x1000, 0x2000]
        assert [path.read_text() for path in work] == ["mine", "mine"]
        assert shell(trace / "trace.duckdb", "select count(*) as n from accesses", tmp_path) == [{"n": 2}]
        assert leftovers(tmp_path) == []
        outcomes.add((status, replaced))
        if status == 0:
            break
        shutil.rmtree(trace)
        shutil.rmtree(old, ignore_errors=True)
        shutil.copytree(whole, trace)
    assert outcomes == {(-9, False), (-9, True), (0, True)}


def test_counters_are_added_in_one_step(fixtures, tmp_path, monkeypatch):
    trace, replace, seen = tracekit.ingest(fixtures / "cuda/handover", tmp_path / "t"), Path.replace, []

    def replace_and_look(path, target):
        replace(path, target)
        seen.append(len(read_table(trace, "measured")) > 0)

    monkeypatch.setattr(Path, "replace", replace_and_look)
    tracekit.ingest(fixtures / "cuda/handover.csv", trace)
    assert seen == [False, True, True]


@pytest.mark.shell
@pytest.mark.parametrize("draws", [0, pytest.param(8, marks=pytest.mark.slow)])
def test_a_disk_that_fills_at_drawn_sizes(work, tmp_path, capsys, draws):
    def status_within(size, *command):
        capsys.readouterr()
        with files_up_to(size), pytest.raises(SystemExit) as stop:
            main(list(command))
        error = capsys.readouterr().err
        assert (stop.value.code, error.count("\n"), "File too large" in error) in ((0, 0, False), (2, 1, True)), error
        return stop.value.code

    tracekit.replay(ingested(tmp_path, "warm", SAFE), ["nt-stores"])
    draw = random.Random(3)
    for size in [1024, 102_400] if not draws else sorted(int(2 ** draw.uniform(0, 18)) for _ in range(draws)):
        assert status_within(size, "ingest", "race.csv", "--no-analyze") == 2
        assert status_within(size, "check", "--policy", "nt-stores") == 2 or size > 1024
        assert addresses("tracekit.data") == [0x1000, 0x2000]
        assert [path.read_text() for path in work] == ["mine", "mine"]
        assert leftovers(tmp_path) == []
    assert tracekit.check("tracekit.data").passed
    assert shell("tracekit.data/trace.duckdb", "select count(*) as n from accesses", tmp_path) == [{"n": 2}]
