"""The two verdicts of each run, then each race and stale read as its two sides and the missing piece."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tracekit.cli.runs import print_caveats
from tracekit.cli.terminal import print_table, say
from tracekit.runs.run import BASELINE, Run
from tracekit.wording import counted, sentence, verdict_words, visibility_words

if TYPE_CHECKING:
    import polars as pl

    from tracekit.analysis.check import Check

MOST_SHOWN = 8
Row = dict[str, Any]


def print_check(result: "Check") -> None:
    print_table(
        ("policy", "machine", "verdict", "visibility"),
        [(run.policy, run.machine, verdict_words(run), visibility_words(run)) for run in result.runs],
    )
    # The memory model is the same on every machine, so the races are those of the first.
    for run in result.runs:
        if run.machine == result.runs[0].machine:
            _print_run("Races", "races", result.races, run)
    for run in result.runs:
        _print_run(f"Stale reads on {run.machine}", "stale_reads", result.stale_reads, run)
    if result.passed:
        say("\nNo race and no stale read in this execution. Other inputs and schedules may take other paths.")
    print_caveats(result.runs)


def _print_run(title: str, view: str, table: "pl.DataFrame", run: Run) -> None:
    """Of a policy: what it adds, and what it leaves for a reason that the baseline's rows do not give."""
    rows, baseline = (table.filter(policy=policy, machine=run.machine).to_dicts() for policy in (run.policy, BASELINE))
    if run.policy == BASELINE:
        _print_pairs(title, view, rows)
        return
    told = {row["reason"] for row in baseline}
    left = [row for row in rows if not row["added"] and row["reason"] not in told]
    _print_pairs(f"{title} that {run.policy} adds", view, [row for row in rows if row["added"]])
    _print_pairs(f"{title} that {run.policy} leaves", view, left)


def _print_pairs(title: str, view: str, rows: Sequence[Row]) -> None:
    if rows:
        say()
        say(title, bold=True)
    # Launches of one kernel repeat each other's faults.
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in ("site", "op", "other_site", "other_op", "symbol")), []).append(row)
    for number, group in enumerate(list(groups.values())[:MOST_SHOWN], 1):
        row, accesses = group[0], counted(sum(row["accesses"] for row in group), "access", "accesses")
        data = f"{row['symbol']}: " if row["symbol"] else ""
        say(f"{number}. {data}{accesses}, such as at {row['addr']:#x}", hang=3)
        say(_side(row, ""), 3, hang=2)
        say(_side(row, "other_"), 3, hang=2)
        say(sentence(row["reason"]), 3)
    if len(groups) > MOST_SHOWN:
        say(f'And {len(groups) - MOST_SHOWN:,} more: tracekit sql "from {view}"')


def _side(row: Row, side: str) -> str:
    several = row["launch"] or row["other_launch"]
    launch = f" of launch {row[f'{side}launch']}" if several else ""
    return f"{row[f'{side}op']} at {row[f'{side}site']}, by thread {row[f'{side}thread']}{launch}"
