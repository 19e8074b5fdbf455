"""Each contended line as a map of bytes against threads."""

from collections.abc import Iterator
from typing import Any

import altair as alt

from tracekit.reporting.charts import BLUE, INK, ORANGE, chart, data
from tracekit.reporting.page import Block, Chart, Heading, Section, Sql, Table, Text, left_out
from tracekit.reporting.subject import Subject
from tracekit_schemas.words import counted, duration, listing

SHOWN_OF_A_KIND = 3
SHOWN_THREADS = 16
SHOWN_FIELDS = 16
SHOWN_CELLS = 2000
INTRODUCTION = (
    "A hit is an access that has to wait for its line because of another thread. It is false if the access needs none "
    "of the bytes that the other wrote, and true if it does. Padding removes the false hits between the elements or "
    "fields that it moves apart, and no others."
)


def contended_lines(subject: Subject) -> Iterator[Section]:
    lines = subject.rows(f"""
        WITH lines AS (
            SELECT line, sum(time_ns) AS time_ns, coalesce(sum(hits) FILTER (is_false), 0)::BIGINT AS false_hits,
                coalesce(sum(hits) FILTER (NOT is_false), 0)::BIGINT AS true_hits,
                list(DISTINCT coalesce(symbol, site) ORDER BY coalesce(symbol, site)) AS data, count(*) OVER () AS lines
            {subject.view("_sharing")} AND line IS NOT NULL GROUP BY line
        ), unlike AS (
            -- The lines of an array tend to look the same, so one stands for all on which the same data suffers.
            FROM lines WHERE line IN (SELECT line {subject.view("line_uses")})
            QUALIFY row_number() OVER (PARTITION BY data, false_hits > true_hits ORDER BY time_ns DESC, line) = 1
        )
        FROM unlike
        QUALIFY row_number() OVER (PARTITION BY false_hits > true_hits ORDER BY time_ns DESC, line) <= {SHOWN_OF_A_KIND}
            AND time_ns >= max(time_ns) OVER () / 100
            AND (false_hits > 0 OR time_ns >= {subject.baseline.time_ns / 1000})
        ORDER BY time_ns DESC, line
    """)
    if lines:
        blocks = [Text(INTRODUCTION), *(block for line in lines for block in _line(subject, line))]
        rest = left_out(len(lines), lines[0]["lines"], "contended line")
        yield Section("Contended lines", [*blocks, *rest])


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
            FROM cells WHERE thread IS NOT NULL GROUP BY thread
        )
        SELECT *, EXISTS (FROM cells WHERE thread IS NULL) AS has_others
        FROM cells JOIN threads USING (thread) WHERE rank <= {SHOWN_THREADS}
        ORDER BY writes > 0, thread, "offset", size LIMIT {SHOWN_CELLS}
    """)
    totals = (
        f"SELECT sum(false_hits) AS false_hits, sum(true_hits) AS true_hits, sum(time_ns) AS time_ns,\n"
        f"    (SELECT count(DISTINCT thread) {uses}) AS {who}s\nFROM ({_meetings(subject, line['line'])})"
    )
    by_field = _fields_query(subject, line["line"], uses)
    fields = subject.rows(by_field)
    busiest = sorted(fields, key=lambda field: -field["reads"] - field["writes"])[:SHOWN_FIELDS]
    held = listing(cell["element"] for cell in sorted(cells, key=lambda cell: cell["offset"]))
    mostly = "Mostly " if line["false_hits"] and line["true_hits"] else ""
    at_least = "at least " * cells[0]["has_others"]
    return [
        Heading(f"{(mostly + kind).capitalize()} sharing on the line at {line['line']:#x}{held and f', with {held}'}"),
        Text(
            f"{counted(line['false_hits'], 'false hit')} and {counted(line['true_hits'], 'true hit')} "
            f"among {at_least}{counted(cells[0]['threads'], who)} cost {duration(line['time_ns'])} on this line."
        ),
        _byte_map(cells, subject.machines[0].integer("line"), "warp of thread" if who == "warp" else who),
        *left_out(SHOWN_THREADS, cells[0]["threads"], who),
        _field_table([field for field in fields if field in busiest]),
        *left_out(len(busiest), len(fields), "field"),
        Sql([totals, by_field]),
    ]


def _meetings(subject: Subject, line: int) -> str:
    """From the public views, as a reader may run it."""
    return "\n    UNION ALL ".join(
        f'SELECT "offset", time_ns, {false} AS false_hits, {true} AS true_hits {subject.view(view, line=line)}'
        for view, false, true in (("false_sharing", "hits", "0"), ("true_sharing", "0", "hits"))
    )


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
    names = (
        data(_field_names(rows, line_bytes))
        .mark_text(align="left", angle=325, dx=6, color=INK, fontSize=12)
        .encode(x=alt.X("middle:Q", scale=scale), y=alt.value(-4), text="field:N")
    )
    return chart(boxes + letters + names, 22 * len(threads), "Which thread reads or writes which bytes of the line")


def _field_names(rows: list[dict[str, Any]], line_bytes: int) -> list[dict[str, Any]]:
    """Those that have room, from the left."""
    names: list[dict[str, Any]] = []
    for row in sorted(rows, key=lambda row: (row["middle"], row["field"])):
        if not names or (row["middle"] - names[-1]["middle"] >= line_bytes / 16 and row["field"] != names[-1]["field"]):
            names.append({"middle": row["middle"], "field": row["field"]})
    # The end of a name tells the fields of one structure apart.
    return [one | {"field": one["field"] if len(one["field"]) <= 28 else f"…{one['field'][-27:]}"} for one in names]


def _fields_query(subject: Subject, line: int, uses: str) -> str:
    """Elements that the same threads use in the same way make one row."""
    return f"""WITH offsets AS (
    SELECT "offset", max(size) AS size, min(symbol) AS symbol, min(element) AS element,
        list(DISTINCT site ORDER BY site) AS sites,
        coalesce(list(DISTINCT thread ORDER BY thread) FILTER (writes > 0), []) AS writers,
        coalesce(list(DISTINCT thread ORDER BY thread) FILTER (reads > 0), []) AS readers,
        sum(reads) AS reads, sum(writes) AS writes
    {uses} GROUP BY "offset"
), hits AS (
    SELECT "offset", sum(false_hits) AS false_hits, sum(true_hits) AS true_hits
    FROM ({_meetings(subject, line)})
    GROUP BY "offset"
)
SELECT min("offset") AS first, max("offset" + size) - 1 AS last, sites, writers, readers,
    CASE WHEN count(DISTINCT element) > 1 THEN symbol ELSE min(element) END AS element,
    coalesce(sum(COLUMNS('^(reads|writes|false_hits|true_hits)$')), 0)::BIGINT AS '\\0'
FROM offsets LEFT JOIN hits USING ("offset") GROUP BY symbol, sites, writers, readers ORDER BY first"""


def _field_table(fields: list[dict[str, Any]]) -> Table:
    figures = ("writes", "reads", "false_hits", "true_hits")
    rows = [
        (
            f"{field['first']}\N{EN DASH}{field['last']}",
            field["element"] or "",
            *(_threads(field[side]) for side in ("writers", "readers")),
            *(f"{field[name]:,}" for name in figures),
            listing(field["sites"]),
        )
        for field in fields
    ]
    headings = [name.replace("_", " ") for name in figures]
    return Table(("bytes", "field", "writers", "readers", *headings, "sites"), rows, right=headings)


def _threads(numbers: list[int | None]) -> str:
    """A null stands for those that are too many to tell apart."""
    names = [str(number) for number in numbers if number is not None]
    if None in numbers:
        return f"thread\N{NO-BREAK SPACE}{names[0]} and others" if names else "other threads"
    return f"thread{'s' if len(names) > 1 else ''}\N{NO-BREAK SPACE}{listing(names)}" if names else ""
