"""Policies through the CPU engine and the checker."""

import pytest

import tracekit


@pytest.fixture
def replayed(tmp_path):
    def replay(rows, policy):
        (tmp_path / "rows.csv").write_text("thread,op,addr,size,order,site\n" + rows)
        tracekit.ingest([tmp_path / "rows.csv"], tmp_path / "trace", force=True)
        return tracekit.replay(tmp_path / "trace", [policy], schedule="recorded", jobs=1)

    return replay


def test_pad_removes_the_false_sharing_of_a_real_trace_and_leaves_the_true(fixtures, tmp_path):
    trace = tracekit.ingest([fixtures / "lackey/counters-sched.log.xz"], tmp_path / "trace")
    baseline, padded = tracekit.replay(trace, ["pad"], check=False)
    assert baseline.counters["false_sharing_hits"] > 0 == padded.counters["false_sharing_hits"]
    assert {0x4BB400, 0x4BB3C0} <= set(tracekit.sql(trace, "from true_sharing where policy = 'pad'")["line"])


def test_padding_the_lock_stripes_gives_their_aligned_layout(tmp_path):
    settings = {"workers": 4, "iterations": 20}
    packed = tracekit.emulate("lock-stripes", tmp_path / "packed", settings=settings)
    aligned = tracekit.emulate("lock-stripes", tmp_path / "aligned", settings=settings | {"layout": "aligned"})
    padded = tracekit.replay(packed, ["pad"])[1]
    assert (padded.bytes_added, padded.verdict) == (2048 * (64 - 40), "safe")
    assert padded.counters == tracekit.replay(aligned, check=False)[0].counters


def test_privatize_leaves_the_readers_misses(replayed):
    # Each of the ten adds misses, as the other thread has the line. With copies only the first of each thread does.
    baseline, private = replayed(
        "0,atomic,0x100,8,,\n1,atomic,0x100,8,,\n" * 5 + "2,load,0x100,8,relaxed,\n", "privatize"
    )
    assert (baseline.counters["l1_misses"], private.counters["l1_misses"]) == (10 + 1, 2 + 2)
    assert private.verdict == "unproven"


def test_a_streaming_store_needs_a_store_fence(replayed):
    rows = "0,store,0x100,8,,data\n0,store,0x200,4,release,flag\n1,load,0x200,4,acquire,poll\n1,load,0x100,8,,read\n"
    assert replayed(rows, "nt-stores")[1].visibility == "stale"
    assert replayed(rows, "nt-stores+fence-before=store@flag")[1].visibility == "fresh"


def test_padding_keeps_a_race(replayed):
    _, padded = replayed("0,store,0x100,8,,a\n1,store,0x108,8,,b\n" * 3 + "1,store,0x104,4,,c\n", "pad")
    assert (padded.bytes_added > 0, padded.verdict) == (True, "race")
