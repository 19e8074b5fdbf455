import threading

import pytest

import tracekit
from tests.traces import neighbours
from tracekit.runs import compute, pool, unstored
from tracekit.runs.meanwhile import meanwhile
from tracekit_replay.progress import stage


def test_its_error_comes_out_where_the_result_is_asked_for():
    with meanwhile(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_a_task_that_nobody_waits_for_stops():
    ended = threading.Event()

    def endless():
        try:
            with stage("waiting") as advance:
                while not ended.wait(0.001):
                    advance(1)
        finally:
            ended.set()

    with meanwhile(endless):
        assert not ended.wait(0.01)
    stopped = ended.wait(30)
    ended.set()
    assert stopped


@pytest.fixture
def checking_threads(monkeypatch):
    threads, judge = [], compute.judge
    monkeypatch.setattr(compute, "judge", lambda *given: threads.append(threading.current_thread()) or judge(*given))
    return threads


@pytest.mark.parametrize(("jobs", "least", "beside"), [(1, 0, False), (2, 0, True), (2, 1 << 30, False)])
def test_a_large_run_is_checked_beside_the_engine_if_it_may_have_two_cores(
    jobs, least, beside, checking_threads, tmp_path, monkeypatch
):
    monkeypatch.setattr(compute, "LEAST_ROWS_FOR_TWO_CORES", least)
    neighbours(tmp_path / "trace")
    assert tracekit.replay(tmp_path / "trace", jobs=jobs)[0].verdict == "safe"
    assert [thread is not threading.current_thread() for thread in checking_threads] == [beside]


@pytest.mark.parametrize(("jobs", "room", "side_by_side"), [(None, 3, False), (None, 4, True), (2, 1, True)])
def test_by_default_runs_go_side_by_side_only_if_their_streams_fit_together(
    jobs, room, side_by_side, checking_threads, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool.pl, "thread_pool_size", lambda: 64)
    monkeypatch.setattr(unstored, "MOST_STREAMS_AT_ONCE", room)
    assert tracekit.info(neighbours(tmp_path / "trace")).threads == 2
    tracekit.replay(tmp_path / "trace", ["pad"], jobs=jobs)
    assert [thread is not threading.current_thread() for thread in checking_threads] == [side_by_side] * 2
