"""Each race and stale read, as its two sides and the missing edge."""

from collections.abc import Iterator
from typing import Any

from tracekit.analysis.findings.finding import of_data, place
from tracekit.queries import run_rows
from tracekit.reporting.page import Block, Card, Heading, Section, Sql, Text
from tracekit.reporting.subject import Subject
from tracekit.runs.run import BASELINE, Run
from tracekit.wording import counted, sentence

SHOWN_OF_A_RUN = 3
SHOWN_RUNS = 8


def hazards(subject: Subject) -> Iterator[Section]:
    for view, noun in (("races", "Race"), ("stale_reads", "Stale read")):
        # A race is the program's and the same on every machine; a stale read is one machine's.
        runs = [subject.baseline, *subject.what_ifs] if view == "races" else subject.runs
        groups = [blocks for run in runs if (blocks := _of_run(subject, run, view, noun))]
        if groups:
            yield Section(f"{noun}s", [block for blocks in groups[:SHOWN_RUNS] for block in blocks], in_summary=True)


def _of_run(subject: Subject, run: Run, view: str, noun: str) -> list[Block]:
    query = run_rows(view, run) + ("" if run.policy == BASELINE else " AND added")
    pairs = subject.rows(f"""
        SELECT * REPLACE ((sum(accesses) OVER pair)::BIGINT AS accesses) {query}
        WINDOW pair AS (PARTITION BY site, other_site, symbol)
        QUALIFY row_number() OVER (pair ORDER BY {view}.accesses DESC, launch, other_launch, reason) = 1
        ORDER BY accesses DESC, site, other_site, symbol
    """)
    if not pairs:
        return []
    whose = "In the program as traced" if run.policy == BASELINE else f"Added by {run.policy}"
    cards = [
        Card(
            f"{noun}{of_data('on', [pair['symbol']])}, {counted(pair['accesses'], 'access', 'accesses')}",
            [f"First: {_side(subject, pair, '')}", f"Then: {_side(subject, pair, 'other_')}", sentence(pair["reason"])],
            alarming=True,
        )
        for pair in pairs[:SHOWN_OF_A_RUN]
    ]
    more = [Text(f"There are {len(pairs):,} such pairs of sites.", quiet=True)] if len(pairs) > len(cards) else []
    return [Heading(whose + ("" if view == "races" else f", on {run.machine}")), *cards, *more, Sql(query)]


def _side(subject: Subject, pair: dict[str, Any], side: str) -> str:
    launch = f" of launch {pair[f'{side}launch']}" if len(subject.info.launches) > 1 else ""
    return f"the {pair[f'{side}op']} at {place(pair[f'{side}site'])}, by thread {pair[f'{side}thread']}{launch}."
