"""Hardware's own counters, what the trace could not see, and how far each machine's model is validated."""

from collections.abc import Iterator

from tracekit.analysis.analyze import measured_beside
from tracekit.reporting.page import Block, Bullets, Heading, Section, Sql, Table, Text
from tracekit.reporting.subject import Subject
from tracekit.wording import MEASURED_COLUMNS, caveat_lines, counted, measured_cells, percent

SHOWN_ROWS = 60


def measured(subject: Subject) -> Iterator[Section]:
    if rows := measured_beside(subject.database, subject.baseline):
        table = Table(MEASURED_COLUMNS, [measured_cells(row) for row in rows[:SHOWN_ROWS]], right=MEASURED_COLUMNS[2:])
        yield Section("Measured beside modelled", [table, Sql(subject.view("measured_counters"))])


def limits(subject: Subject) -> Iterator[Section]:
    info = subject.info
    accesses = sum(count for counts in info.accesses.values() for count in counts.values())
    blocks: list[Block] = [
        Text(
            f"The trace is from {info.source}, and has {counted(accesses, 'access', 'accesses')} by "
            f"{counted(info.threads, 'thread')}." + (" Every time here is a model's." if subject.runs else "")
        ),
        Bullets(
            [
                f"{machine.name}: {machine.validation} A speed-up within {percent(machine.error)} is no clear change."
                for machine in subject.machines
            ]
            + [line for line in caveat_lines(subject.runs)[:SHOWN_ROWS] if line not in info.cannot_see.values()]
        ),
    ]
    unseen = [*info.cannot_see.values(), *(f"Skipped: {row['what']}: {row['count']:,}." for row in info.skipped)]
    if unseen:
        blocks += [Heading("What the trace could not see"), Bullets(unseen[:SHOWN_ROWS])]
    yield Section("How far to trust this", blocks, in_summary=True)
