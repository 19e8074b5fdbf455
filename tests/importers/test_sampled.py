import pytest

import tracekit
from tests.importers.binary_inputs import HITM, L1_HIT


@pytest.fixture(scope="module")
def trace(tmp_path_factory, fixtures):
    return tracekit.ingest(fixtures / "perf/counters.script.txt", tmp_path_factory.mktemp("sampled") / "trace").path


def test_lines_are_told_apart_by_offset_and_process(trace):
    # 0x7000 is only read, and the store at 0x5010 is another process's.
    query = "SELECT line, samples, threads, writers, hitm, latency, offsets, sharing FROM sampled_lines ORDER BY line"
    assert tracekit.sql(trace, query).rows() == [
        (0x5000, 12, 2, 2, 6, 3 * 200 + 3 * 300, [0, 8], "false"),
        (0x6000, 4, 2, 2, 4, 400, [0], "true"),
    ]


def test_findings_rank_lines_then_sites_and_their_sql_runs(trace):
    analysis = tracekit.analyze(trace)
    assert analysis.runs == []
    assert [(finding.kind, finding.site, finding.other_site) for finding in analysis.findings[:4]] == [
        ("false_sharing", "0x401200", "0x401100"),
        ("true_sharing", "0x401300", "0x401300"),
        ("sampled_site", "0x401200", None),
        ("sampled_site", "0x401100", None),
    ]
    assert "47% of their latency" in analysis.findings[2].why  # 900 of 1,920 cycles
    assert [len(tracekit.sql(trace, analysis.findings[n].sql)) for n in (0, 2)] == [12, 3]


def test_accesses_counts_the_samples(trace):
    assert tracekit.sql(trace, "SELECT op, count(*) FROM accesses GROUP BY op ORDER BY op").rows() == [
        ("load", 12),
        ("store", 7),
    ]


def test_without_a_sampled_write_readers_of_one_address_are_not_blamed(tmp_path):
    kernel = 0xFFFF888000000000
    loads = [(1, 1, 0x40, HITM), (1, 2, 0x40, HITM), (1, 1, kernel, HITM), (2, 3, kernel + 8, L1_HIT)]
    lines = [f"{pid},{tid},0x1,{addr:#x},9,{source:#x},app:f\n" for pid, tid, addr, source in loads]
    (tmp_path / "dump").write_text("# PID, TID, IP, ADDR, LOCAL WEIGHT, DSRC, SYMBOL\n" + "".join(lines))
    trace = tracekit.ingest(tmp_path / "dump", tmp_path / "trace")
    assert [finding.kind for finding in tracekit.analyze(trace).findings] == [
        "contended_line",
        "false_sharing",
        "sampled_site",
    ]


@pytest.mark.parametrize("command", [["replay"], ["analyze", "--policy", "pad"]])
def test_samples_are_not_replayed(cli, trace, command):
    outcome = cli(*command, trace)
    assert outcome.status == 2
    assert "holds samples" in outcome.err


def test_the_report_opens_with_the_first_finding(cli, trace):
    assert "Likely false sharing: the line at 0x5000" in cli("report", trace).out
