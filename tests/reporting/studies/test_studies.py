"""Each study, shrunk so that it is quick. The kernels' own tests have the counts at full size."""

import re
from importlib import import_module

import pytest

import tracekit
from tests.reporting.reader import cells, run_commands, unbacked, unbacked_figures
from tracekit.emulator.kernels import kernel_files
from tracekit.reporting.page import Chart, Sql, Table, within
from tracekit.reporting.studies.lab import Lab

pytestmark = pytest.mark.shell

# What a variant was set to is no result.
SETTINGS = re.compile(r"\d ahead|by 8|at 4 MiB|lane 0")
SMALL = {
    "allreduce": {"ranks": 2, "channels": 1, "bytes": 16_384, "fifo_bytes": 16_384},
    "dslash": {"lattice": "4x4x4x4"},
    "lock-stripes": {"workers": 8, "iterations": 50, "elements": 1024},
    "team-atomics": {"threads": 128},
    "warp-put": {"groups": 1, "bytes": 8192},
}


@pytest.fixture(autouse=True)
def _shrunk(monkeypatch):
    """In the settings themselves, so that the page's commands make the small traces too."""
    trace = Lab.trace
    monkeypatch.setattr(Lab, "trace", lambda lab, settings: trace(lab, settings | SMALL[lab.kernel]))


@pytest.fixture
def read(cli, monkeypatch):
    """A study, once every command on its page has run and every figure has been found in a query's result."""

    def read(name):
        pages = []
        monkeypatch.setattr("tracekit.reporting.studies.study.write_page", lambda page, _: pages.append(page))
        study, page = tracekit.study(name), pages[0]
        case = import_module(f"tracekit.reporting.studies.cases.{name.replace('-', '_')}")
        assert len({run.table for run in study.runs}) == case.TABLES
        run_commands(page, cli)
        shown, variants, *_ = page.sections
        own = within([*shown.blocks, *variants.blocks])
        numbers = [number for block in own if isinstance(block, Sql) for number in cells(page, block)]
        sentences = [*study.answer, *(row.model for row in study.reported)]
        assert unbacked([SETTINGS.sub("", sentence) for sentence in sentences], numbers) == []
        for table in (block for block in variants.blocks if isinstance(block, Table)):
            query = next(block for block in variants.blocks[variants.blocks.index(table) :] if isinstance(block, Sql))
            assert unbacked([str(cell) for row in table.rows for cell in row[1:]], cells(page, query)) == []
        details = next(place for place, section in enumerate(page.sections) if section.title == "One trace in detail")
        assert unbacked_figures(page, page.sections[details:]) == []
        charts = "".join(str(block.spec) for block in variants.blocks if isinstance(block, Chart))
        assert charts.count("\N{BALLOT X} race") == sum(run.verdict == "race" for run in study.runs)
        assert ("race" in page.answer) == any(run.verdict == "race" for run in study.runs)
        return study

    return read


def run_of(study, table, variant):
    return next(run for run in study.runs if table in run.table and run.variant == variant)


def test_every_kernel_has_a_study_tested_here():
    assert set(SMALL) == set(kernel_files())


@pytest.mark.slow
def test_allreduce_charges_the_flushes_to_the_fence(read):
    study = read("allreduce")
    assert "issues 8 L2 write-backs and 8 L2 invalidates" in study.answer[1] and "allreduce.py:" in study.answer[1]
    assert "A cached FIFO is stale on mi300x and mi300x-cpx without the fence" in study.answer[0]
    shown = {(run.policy, run.machine) for run in study.runs}
    for policy in ("bypass-stores", "bypass-stores+nt-stores", "cheap-fence"):
        assert {(policy, "mi300x"), (policy, "mi300x-cpx")} <= shown


@pytest.mark.slow
def test_lock_stripes_finds_the_read_only_victim_and_what_padding_leaves(read):
    study = read("lock-stripes")
    for table, growth in (("mutexes", 49_152), ("stripes", 16_384)):
        hits = [run_of(study, table, name).figures["false_sharing_hits"] for name in ("packed", "pad", "spaced")]
        assert hits[0] > 0 and hits[1:] == [0, 0]
        assert run_of(study, table, "pad").bytes_added == growth
    assert "100% of the hits are on fields that nobody writes (stripes[]." in study.answer[1]
    assert run_of(study, "gather", "pad").figures["true_sharing_hits"] > 0 and " to 0. " in study.answer[-1]


@pytest.mark.slow
def test_dslash_moves_the_same_bytes_in_every_order(read):
    study = read("dslash")
    assert {run.machine for run in study.runs} == {"b200", "mi250x"}
    single = {run.counters["dram_read_bytes"] for run in study.runs if "precision" not in run.settings}
    assert single == {128 * (576 + 96)}
    assert all(0 < run.figures["peak_share"] < 1 and run.verdict == "safe" for run in study.runs)


@pytest.mark.slow
def test_team_atomics_charges_the_gap_to_flushes_and_not_to_retries(read):
    study = read("team-atomics")
    old, new = (run for run in study.runs if run.variant == "baseline")
    assert "both retry 63,488 times" in study.answer[0]
    assert new.figures["flush_ns"] - old.figures["flush_ns"] == pytest.approx(new.time_ns - old.time_ns, 0.25)
    assert [row.reported for row in study.reported[:2]] == ["136x", "14.5x"]


@pytest.mark.slow
def test_warp_put_names_the_safe_way_to_signal(read):
    assert "The cheapest safe way is signal=correct: a barrier" in read("warp-put").answer[0]


@pytest.mark.slow
def test_warp_put_is_printed_with_both_verdicts_in_every_row_and_written_as_a_page(cli, tmp_path):
    outcome = cli("study", "warp-put", "-o", "put.html")
    rows = {line.split()[0]: line for line in outcome.out.splitlines() if line.endswith(("fresh", "stale"))}
    assert rows["correct"].endswith("safe, fresh") and rows["device-scope"].endswith("race, stale")
    assert " 4,096 " in rows["barrier-only"] and " 3,968 " in rows["fence-first"]
    assert max(map(len, outcome.out.splitlines())) <= 80
    page = (tmp_path / "put.html").read_text()
    assert (
        page.index("The cheapest safe way is signal=correct")
        < page.index("What differs")
        < page.rindex("leader.atomic")
    )
    assert "give --force" in cli("study", "warp-put", "-o", "put.html").err


def test_an_unknown_study_gets_the_nearest_name(cli):
    outcome = cli("study", "warp_put")
    assert outcome.status == 2 and "Did you mean 'warp-put'?" in outcome.err
