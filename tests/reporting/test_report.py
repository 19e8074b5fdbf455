import os
from pathlib import Path

import pytest

import tracekit
from tests.reporting.browser import chromium, open_page
from tests.traces import hand_over, neighbours
from tracekit.reporting.page import Card, Source, Sql, Table
from tracekit.reporting.report import trace_page
from tracekit.store.writer import new_trace
from tracekit_schemas.events import make_events
from tracekit_schemas.vocabulary import Op, Order

AWKWARD = ('operator<<[0]."it\'s"', "</script><b>{{ x }}|*")


def blocks(page, kind):
    return [block for section in page.sections for block in section.blocks if isinstance(block, kind)]


def test_the_answer_says_what_costs_what_to_change_and_whether_it_is_safe(tmp_path):
    page = trace_page(neighbours(tmp_path / "t"))
    assert "stats.sent (counters.c:16) and stats.received (counters.c:19) share a line" in page.answer
    assert "With pad@stats the model expects" in page.answer
    assert page.answer.endswith("and it is safe.")
    assert [section.title for section in page.sections] == [
        "What each change would gain",
        "What costs most on zen3",
        "Contended lines",
        "How far to trust this",
    ]
    fields = next(table for table in blocks(page, Table) if "writers" in table.header)
    assert [row[1:5] for row in fields.rows] == [
        ("stats.sent", "thread\xa01", "thread\xa01", "50"),
        ("stats.received", "thread\xa02", "thread\xa02", "50"),
    ]


def test_a_gain_that_adds_a_race_is_never_offered_as_safe(tmp_path):
    page = trace_page(hand_over(tmp_path / "t"), ["native-atomics+order=relaxed"])
    assert "not safe: it adds a race" in page.answer
    [race] = [card for card in blocks(page, Card) if card.title.startswith("Race")]
    assert race.lines[:2] in [
        [f"First: the store at put.cu:1, by thread {lane}.", f"Then: the load at put.cu:7, by thread {32 + lane}."]
        for lane in range(32)
    ]


def test_every_query_on_the_page_gives_rows(tmp_path):
    trace = hand_over(tmp_path / "t", order=Order.RELAXED)
    page = trace_page(trace, ["native-atomics"], ["mi300x"])
    queries = [block.query for block in blocks(page, Sql)] + [card.sql for card in blocks(page, Card) if card.sql]
    assert len(queries) >= 7
    assert [query for query in queries if not len(tracekit.sql(trace, query))] == []


@pytest.mark.parametrize(
    ("name", "edited", "quoted"), [("k.c", False, True), ("k.c", True, False), ("key", False, False)]
)
def test_only_source_code_that_has_not_changed_is_quoted(tmp_path, name, edited, quoted):
    file = tmp_path / name
    file.write_text("int a;\na = 1;\n")
    os.utime(file, (0, 2**33 if edited else 0))
    with new_trace(tmp_path / "t", "test") as writer:
        writer.write(make_events(writer.thread(0), writer.request(Op.LOAD, site=writer.site(file=str(file), line=2))))
    costly = [line.text for source in blocks(trace_page(tmp_path / "t"), Source) for line in source.lines if line.note]
    assert costly == (["a = 1;"] if quoted else [])


def test_markdown_keeps_names_as_text_and_writes_no_page(cli):
    neighbours("tracekit.data", names=AWKWARD)
    out = cli("report", "--markdown", "--policy", "pad").out
    assert r"\</script\>\<b\>{{ x }}\|\*" in out
    assert "| policy | time | speed-up | bottleneck | verdict | visibility |" in out
    assert not Path("report.html").exists()


def test_only_its_own_default_page_is_replaced_without_force(cli):
    neighbours("tracekit.data")
    Path("report.html").write_text("mine")
    assert (cli("report").status, Path("report.html").read_text()) == (2, "mine")
    assert [cli("report", *more).status for more in (["--force"], [], ["-o", "a.html"], ["-o", "a.html"])] == [
        0,
        0,
        0,
        2,
    ]


def test_every_chart_draws_offline_wide_and_narrow_and_names_show_as_typed(tmp_path):
    with chromium() as browser:
        cpu = tracekit.report(neighbours(tmp_path / "cpu", names=AWKWARD, sites=AWKWARD), tmp_path / "cpu.html")
        gpu = tracekit.report(hand_over(tmp_path / "gpu"), tmp_path / "gpu.html", ["order=relaxed"], ["mi300x"])
        for report, charts, texts in ((cpu, 2, AWKWARD), (gpu, 4, ["STALE: order=relaxed"])):
            assert report.path.stat().st_size < 5_000_000
            for width in (1200, 380):
                page, faults = open_page(browser, report.path, width)
                assert faults == []
                assert page.locator(".chart svg").count() >= charts
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert all(text in page.inner_text("body") for text in texts)


def test_stored_runs_are_shown_on_todays_machine_or_on_the_stored_one_if_its_file_is_gone(tmp_path):
    trace, machine = neighbours(tmp_path / "t"), tmp_path / "mine.toml"
    machine.write_text('base = "zen3"')
    tracekit.replay(trace, ["pad"], [str(machine)])
    machine.write_text('base = "zen3"\n[values]\nline = 128')
    edited = tracekit.report(trace, None).markdown
    machine.unlink()
    assert "128-byte line" in edited
    assert tracekit.report(trace, None).markdown == edited
