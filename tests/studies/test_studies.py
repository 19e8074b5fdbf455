"""Each study, shrunk so that it is quick. The kernels' own tests have the counts at full size."""

import pytest

import tracekit
from tracekit.emulator.run import emulate
from tracekit.kernels import kernel_files
from tracekit.studies import lab

SMALL = {
    "allreduce": {"ranks": 2, "channels": 1, "bytes": 16_384, "fifo_bytes": 16_384},
    "dslash": {"lattice": "4x4x4x4"},
    "lock-stripes": {"workers": 8, "iterations": 50, "elements": 1024},
    "team-atomics": {"threads": 128},
    "warp-put": {"groups": 1, "bytes": 8192},
}


@pytest.fixture(autouse=True)
def _shrunk(monkeypatch):
    monkeypatch.setattr(
        lab, "emulate", lambda name, path, settings: emulate(name, path, settings=settings | SMALL[name])
    )


def run_of(study, table, variant):
    return next(run for run in study.runs if table in run.table and run.variant == variant)


def test_every_kernel_has_a_study_tested_here():
    assert set(SMALL) == set(kernel_files())


def test_allreduce_charges_the_flushes_to_the_fence():
    study = tracekit.study("allreduce", None)
    assert "issues 8 L2 write-backs and 8 L2 invalidates" in study.answer[1] and "allreduce.py:" in study.answer[1]
    assert "A cached FIFO is stale on mi300x and mi300x-cpx without the fence" in study.answer[0]
    shown = {(run.policy, run.machine) for run in study.runs}
    for policy in ("bypass-stores", "bypass-stores+nt-stores", "cheap-fence"):
        assert {(policy, "mi300x"), (policy, "mi300x-cpx")} <= shown


def test_lock_stripes_finds_the_read_only_victim_and_what_padding_leaves():
    study = tracekit.study("lock-stripes", None)
    for table, growth in (("mutexes", 49_152), ("stripes", 16_384)):
        hits = [run_of(study, table, name).figures["false_sharing_hits"] for name in ("packed", "pad", "spaced")]
        assert hits[0] > 0 and hits[1:] == [0, 0]
        assert run_of(study, table, "pad").bytes_added == growth
    assert "100% of the hits are on fields that nobody writes (stripes[]." in study.answer[1]
    assert run_of(study, "gather", "pad").figures["true_sharing_hits"] > 0 and " to 0. " in study.answer[-1]


def test_dslash_moves_the_same_bytes_in_every_order():
    study = tracekit.study("dslash", None)
    assert {run.machine for run in study.runs} == {"b200", "mi250x"}
    single = {run.counters["dram_read_bytes"] for run in study.runs if "precision" not in run.settings}
    assert single == {128 * (576 + 96)}
    assert all(0 < run.figures["peak_share"] < 1 and run.verdict == "safe" for run in study.runs)


def test_team_atomics_charges_the_gap_to_flushes_and_not_to_retries(cli):
    study = cli("study", "team-atomics", "--json").json
    old, new = (run for run in study["runs"] if run["variant"] == "baseline")
    assert "both retry 63,488 times" in study["answer"][0]
    assert new["figures"]["flush_ns"] - old["figures"]["flush_ns"] == pytest.approx(
        new["time_ns"] - old["time_ns"], 0.25
    )
    assert [row["reported"] for row in study["reported"][:2]] == ["136x", "14.5x"]


def test_warp_put_is_printed_with_both_verdicts_in_every_row_and_written_as_a_page(cli, tmp_path):
    outcome = cli("study", "warp-put", "-o", "put.html")
    rows = {line.split()[0]: line for line in outcome.out.splitlines() if line.endswith(("fresh", "stale"))}
    assert rows["correct"].endswith("safe, fresh") and rows["device-scope"].endswith("race, stale")
    assert " 4,096 " in rows["barrier-only"] and " 3,968 " in rows["fence-first"]
    assert max(map(len, outcome.out.splitlines())) <= 80
    page = (tmp_path / "put.html").read_text()
    assert (
        page.index("The cheapest safe way is signal=correct") < page.index("What differs") < page.index("leader.atomic")
    )
    assert "give --force" in cli("study", "warp-put", "-o", "put.html").err


def test_an_unknown_study_gets_the_nearest_name(cli):
    outcome = cli("study", "warp_put")
    assert outcome.status == 2 and "Did you mean 'warp-put'?" in outcome.err
