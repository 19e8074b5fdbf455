"""Long work says how far it is, and how long is left."""

import io
import sys
import time
from contextlib import contextmanager

import pytest

import tracekit
from tests.traces import neighbours
from tracekit.cli import progress
from tracekit.runs.pool import run_tasks
from tracekit.store import connection
from tracekit_replay.compiled.decorators import compiled, inlined
from tracekit_replay.progress import listening, stage


def after(reports, total, monkeypatch):
    """A stage that began at second 100, and was told of these (second, amount)."""
    one = progress.Stage("work", total, 100.0)
    for second, amount in reports:
        monkeypatch.setattr(progress.time, "monotonic", lambda second=second: second)
        one.advance(amount)
    return one


@pytest.mark.parametrize(
    ("reports", "total", "now", "words"),
    [
        ([], None, 107, "7 s so far"),
        ([], 10, 107, "7 s so far"),
        ([(104, 1)], 10, 104, "10%, about 36 s left"),
        ([(104, 1)], 10, 110, "10%, about 30 s left"),
        ([(160, 1), (162, 1)], 10, 162, "20%, about 16 s left"),  # a minute of compiling does not set the rate
        ([(160, 1)], 11, 160, "9%, about 10 min left"),
        ([(101, 9)], 10, 120, "90%, 20 s so far"),
        ([(101, 12)], 10, 102, "100%, 2 s so far"),
    ],
)
def test_the_time_left_follows_from_the_rate(reports, total, now, words, monkeypatch):
    assert after(reports, total, monkeypatch).words(now) == words


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("kind", [Terminal, io.StringIO])
def test_a_stage_that_reports_nothing_is_shown_but_only_on_a_terminal(kind, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", errors := kind())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.showing_progress(), stage("[b]slow\x1b", 3):
        deadline = time.monotonic() + (60 if kind is Terminal else 0.3)
        while "so far" not in errors.getvalue() and time.monotonic() < deadline:
            time.sleep(0.02)
    assert sys.stderr is errors
    assert "[b]slow\\x1b" in errors.getvalue() if kind is Terminal else not errors.getvalue()


@pytest.fixture
def stages():
    """Each one's description, total and amounts."""
    heard = []

    @contextmanager
    def listener(description, total):
        heard.append((description, total, amounts := []))
        yield amounts.append

    with listening(listener):
        yield heard


def shares(stages, description):
    return [sum(amounts) / total for said, total, amounts in stages if said.startswith(description)]


@pytest.mark.parametrize("jobs", [1, 2])
def test_runs_report_as_a_whole_and_each_its_own_stages(stages, jobs):
    def task():
        with stage("inner", 8) as advance:
            advance(2)

    assert len(list(run_tasks("outer", [task] * 3, jobs, None))) == 3
    assert shares(stages, "outer") == [pytest.approx(1)] and shares(stages, "inner") == [0.25] * 3


def test_an_emulated_loop_reports_all_its_iterations(stages, tmp_path):
    tracekit.emulate("lock-stripes", tmp_path / "trace", settings={"iterations": 7})
    assert set(shares(stages, "the loop at lock_stripes.py")) == {1}


def test_a_query_reports_its_share(stages, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_POLL_SECONDS", 0.001)
    tracekit.sql(neighbours(tmp_path / "trace"), "select sum(hash(i)) from range(200_000_000) t(i)")
    [share] = shares(stages, "running a query")
    assert 0 < share <= 1


@inlined
def _doubled(number):
    return 2 * number


def test_compiling_reports_each_function(stages, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert compiled(lambda number: _doubled(number) + 1)(3) == 7
    ((_, total, amounts),) = (one for one in stages if one[0] == "compiling")
    assert len([amount for amount in amounts if amount]) == 2 and sum(amounts) < total
