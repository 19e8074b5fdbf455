"""Policies against the baseline on each machine, with time split by cause."""

from collections.abc import Iterator

from tracekit.queries import quote, run_rows
from tracekit.reporting.answer import is_unsafe
from tracekit.reporting.charts import labelled_bars, time_unit
from tracekit.reporting.page import Block, Bullets, Chart, Heading, Section, Sql, Table, Text
from tracekit.reporting.subject import Subject
from tracekit.runs.run import BASELINE, Run
from tracekit.wording import RUN_COLUMNS, counter_changes, run_cells

# Blues for the memory hierarchy, warm colours for contention, purples for ordering, greys for the rest.
CAUSES = {
    "issue": ("instructions", "#8d96a5"),
    "l1": ("L1", "#b5d6f0"),
    "l2": ("L2", "#6fb0e0"),
    "l3": ("last-level cache", "#2f6fb0"),
    "dram": ("DRAM", "#173f6b"),
    "link": ("link", "#1b998b"),
    "false_sharing": ("false sharing", "#c62828"),
    "true_sharing": ("true sharing", "#f29e4c"),
    "atomic": ("atomics", "#ecd03f"),
    "cas_retry": ("CAS retries", "#8c510a"),
    "fence": ("fences", "#c9a5e0"),
    "writeback": ("write-backs", "#6a3d9a"),
    "invalidate": ("invalidates", "#e06fb0"),
    "wait": ("waiting", "#d5d9e0"),
    "launch": ("launch", "#4d5461"),
}
LEGEND = (
    "Verdict is the memory model's answer, and visibility is whether a reader could see stale data on this machine. "
    "Unproven means no race here, but one execution cannot vouch for the change. "
    "Unknown means that the trace cannot tell."
)


def what_ifs(subject: Subject) -> Iterator[Section]:
    blocks: list[Block] = []
    for machine in subject.machines:
        runs = [run for run in subject.runs if run.machine == machine.name]
        changes = [(run.policy, counter_changes(run, runs[0])) for run in runs[1:]]
        blocks += [
            Heading(f"On {machine.name} ({machine.calibration} values)"),
            _time_by_cause(subject, runs),
            Table(RUN_COLUMNS, [run_cells(run) for run in runs], right=("time", "speed-up")),
            Bullets([f"{policy}: {'; '.join(words)}." for policy, words in changes if words]),
            Sql(
                f"SELECT policy, cause, sum(time_ns) AS time_ns FROM site_costs WHERE machine = {quote(machine.name)} "
                "GROUP BY ALL ORDER BY policy, time_ns DESC"
            ),
        ]
    tried = any(run.policy != BASELINE for run in subject.runs)
    title = "What each change would gain" if tried else "Where the time goes"
    yield Section(title, [*blocks, Text(LEGEND, quiet=True)], in_summary=True)


def _time_by_cause(subject: Subject, runs: list[Run]) -> Chart:
    unit, size = time_unit(max(run.time_ns for run in runs))
    parts = [
        (number, CAUSES[cost["cause"]][0], cost["time_ns"] / size)
        for number, run in enumerate(runs)
        for cost in subject.rows(f"SELECT cause, sum(time_ns) AS time_ns {run_rows('site_costs', run)} GROUP BY ALL")
        if cost["time_ns"] >= run.time_ns / 1000
    ]
    labels = [_mark(run) + run.policy for run in runs]
    return labelled_bars(labels, parts, f"time ({unit})", "Each run's time, split by cause", dict(CAUSES.values()))


def _mark(run: Run) -> str:
    if is_unsafe(run):
        return f"\N{BALLOT X} {'STALE' if run.visibility == 'stale' else 'RACE'}: "
    return "? UNPROVEN: " if run.verdict == "unproven" else ""
