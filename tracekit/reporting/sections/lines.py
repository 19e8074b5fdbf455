"""Each contended line as a map of bytes against threads."""

from collections.abc import Iterator
from typing import Any

import altair as alt

from tracekit.analysis.findings.finding import listing
from tracekit.reporting.charts import BLUE, ORANGE, chart, data
from tracekit.reporting.page import Block, Chart, Heading, Section, Sql, Table, Text
from tracekit.reporting.subject import Subject
from tracekit.wording import counted, duration

SHOWN_OF_A_KIND = 3
SHOWN_THREADS = 16
SHOWN_FIELDS = 16
INTRODUCTION = (
    "A false hit is on bytes that no other thread wrote, so padding removes it. "
    "A true hit is on bytes that another thread did write."
)


def contended_lines(subject: Subject) -> Iterator[Section]:
    lines = subject.rows(f"""
        WITH lines AS (
            SELECT line, sum(time_ns) AS time_ns, coalesce(sum(hits) FILTER (is_false), 0)::BIGINT AS false_hits,
                coalesce(sum(hits) FILTER (NOT is_false), 0)::BIGINT AS true_hits,
                list(DISTINCT coalesce(symbol, site) ORDER BY coalesce(symbol, site)) AS data
            {subject.view("_sharing")} AND line IN (SELECT line {subject.view("line_uses")}) GROUP BY line
        ), unlike AS (
            -- The lines of an array tend to look the same, so one stands for all on which the same data suffers.
            SELECT *, count(*) OVER alike - 1 AS others FROM lines
            WINDOW alike AS (PARTITION BY data, false_hits > true_hits)
            QUALIFY row_number() OVER (alike ORDER BY time_ns DESC, line) = 1
        )
        FROM unlike
        QUALIFY row_number() OVER (PARTITION BY false_hits > true_hits ORDER BY time_ns DESC, line) <= {SHOWN_OF_A_KIND}
            AND time_ns >= max(time_ns) OVER () / 100
            AND (false_hits > 0 OR time_ns >= {subject.baseline.time_ns / 1000})
        ORDER BY time_ns DESC, line
    """)
    if lines:
        yield Section("Contended lines", [Text(INTRODUCTION), *(b for line in lines for b in _line(subject, line))])


def _line(subject: Subject, line: dict[str, Any]) -> list[Block]:
    uses = subject.view("line_uses", line=line["line"])
    kind = "false" if line["false_hits"] > line["true_hits"] else "true"
    who = "warp" if subject.info.kind == "gpu" else "thread"
    cells = subject.rows(f"""
        WITH cells AS (
            SELECT thread, "offset", size, min(element) AS element, sum(reads)::BIGINT AS reads,
                sum(writes)::BIGINT AS writes {uses} GROUP BY ALL
        ), threads AS (
            SELECT thread, row_number() OVER (ORDER BY sum(reads + writes) DESC, thread) AS rank,
                count(*) OVER () AS threads
            FROM cells GROUP BY thread
        )
        FROM cells JOIN threads USING (thread) WHERE rank <= {SHOWN_THREADS}
        ORDER BY writes > 0, thread, "offset", size LIMIT 2000
    """)
    busiest = f" The map shows the busiest {SHOWN_THREADS}." if cells[0]["threads"] > SHOWN_THREADS else ""
    others = f" The same goes on in at least {counted(line['others'], 'more line')}." if line["others"] else ""
    return [
        Heading(
            f"Line {line['line']:#x}: {'mostly ' if line['false_hits'] and line['true_hits'] else ''}{kind} sharing"
        ),
        Text(
            f"{counted(line['false_hits'], 'false hit')} and {counted(line['true_hits'], 'true hit')} "
            f"among {counted(cells[0]['threads'], who)} cost {duration(line['time_ns'])}.{busiest}{others}"
        ),
        _byte_map(cells, subject.machines[0].integer("line"), "warp of thread" if who == "warp" else who),
        _fields(subject, line["line"], uses),
        Sql(f'{uses} ORDER BY "offset", thread'),
    ]


def _byte_map(cells: list[dict[str, Any]], line_bytes: int, who: str) -> Chart:
    threads = [f"{who} {thread}" for thread in sorted({cell["thread"] for cell in cells})]
    rows = [
        {
            "thread": f"{who} {cell['thread']}",
            "first": cell["offset"],
            "end": min(cell["offset"] + cell["size"], line_bytes),
            "middle": (cell["offset"] + min(cell["offset"] + cell["size"], line_bytes)) / 2,
            "use": "W: written" if cell["writes"] else "R: only read",
            "letter": "" if cell["size"] * 16 < line_bytes else "W" if cell["writes"] else "R",
            "field": cell["element"] or f"offset {cell['offset']}",
            "reads": cell["reads"],
            "writes": cell["writes"],
        }
        for cell in cells
    ]
    scale = alt.Scale(domain=[0, line_bytes], nice=False)
    axis = alt.Axis(values=list(range(0, line_bytes + 1, max(line_bytes // 8, 1))), title="byte of the line")
    base = data(rows).encode(y=alt.Y("thread:N", title=None, sort=threads, scale=alt.Scale(paddingInner=0.15)))
    boxes = base.mark_bar(stroke="white").encode(
        x=alt.X("first:Q", scale=scale, axis=axis),
        x2="end:Q",
        color=alt.Color("use:N", scale=alt.Scale(domain=["W: written", "R: only read"], range=[ORANGE, BLUE])),
        tooltip=["field:N", "thread:N", "reads:Q", "writes:Q"],
    )
    letters = base.mark_text(color="white", fontSize=11).encode(x=alt.X("middle:Q", scale=scale), text="letter:N")
    return chart(boxes + letters, 22 * len(threads), "Which thread reads or writes which bytes of the line")


def _fields(subject: Subject, line: int, uses: str) -> Table:
    fields = subject.rows(f"""
        WITH offsets AS (
            SELECT "offset", max(size) AS size, min(symbol) AS symbol, min(element) AS element,
                list(DISTINCT site ORDER BY site) AS sites,
                coalesce(list(DISTINCT thread ORDER BY thread) FILTER (writes > 0), []) AS writers,
                coalesce(list(DISTINCT thread ORDER BY thread) FILTER (reads > 0), []) AS readers,
                sum(reads) AS reads, sum(writes) AS writes
            {uses} GROUP BY "offset"
        ), hits AS (
            SELECT "offset", sum(hits) FILTER (is_false) AS false_hits, sum(hits) FILTER (NOT is_false) AS true_hits
            {subject.view("_sharing", line=line)} GROUP BY "offset"
        ), fields AS (
            -- Elements that the same threads use in the same way make one row.
            SELECT min("offset") AS first, max("offset" + size) - 1 AS last, sites, writers, readers,
                CASE WHEN count(DISTINCT element) > 1 THEN symbol ELSE min(element) END AS element,
                sum(COLUMNS('^(reads|writes|false_hits|true_hits)$'))::BIGINT AS '\\0'
            FROM offsets LEFT JOIN hits USING ("offset") GROUP BY symbol, sites, writers, readers
        )
        FROM (FROM fields ORDER BY reads + writes DESC, first LIMIT {SHOWN_FIELDS}) ORDER BY first
    """)
    figures = ("writes", "reads", "false_hits", "true_hits")
    rows = [
        (
            f"{field['first']}\N{EN DASH}{field['last']}",
            field["element"] or "",
            *(_threads(field[side]) for side in ("writers", "readers")),
            *(f"{field[name] or 0:,}" for name in figures),
            listing(field["sites"]),
        )
        for field in fields
    ]
    headings = [name.replace("_", " ") for name in figures]
    return Table(("bytes", "field", "writers", "readers", *headings, "sites"), rows, right=headings)


def _threads(numbers: list[int]) -> str:
    return f"thread{'s' if len(numbers) > 1 else ''}\N{NO-BREAK SPACE}{listing(map(str, numbers))}" if numbers else ""
