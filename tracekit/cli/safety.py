"""The two verdicts of each run, then each race and stale read as its two sides and the missing piece."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tracekit.cli.runs import print_caveats
from tracekit.cli.terminal import print_table, say
from tracekit.runs.run import BASELINE, Run
from tracekit.wording import counted, sentence, verdict_words, visibility_words

if TYPE_CHECKING:
    from tracekit.analysis.check import Check

MOST_SHOWN = 8
Row = dict[str, Any]


def print_check(result: "Check") -> None:
    print_table(
        ("policy", "machine", "verdict", "visibility"),
        [(run.policy, run.machine, verdict_words(run), visibility_words(run)) for run in result.runs],
    )
    # The memory model is the same on every machine, so each policy's races are shown once.
    for run in {run.policy: run for run in result.runs}.values():
        _print_pairs("Races", "races", run, "", result.races.filter(policy=run.policy, machine=run.machine).to_dicts())
    for run in result.runs:
        rows = result.stale_reads.filter(policy=run.policy, machine=run.machine).to_dicts()
        _print_pairs("Stale reads", "stale_reads", run, f" on {run.machine}", rows)
    if result.passed:
        say("\nNo race and no stale read in this execution. Other inputs and schedules may take other paths.")
    print_caveats(result.runs)


def _print_pairs(title: str, view: str, run: Run, where: str, rows: Sequence[Row]) -> None:
    new = [row for row in rows if row["added"] or run.policy == BASELINE]
    if new:
        say()
        say(f"{title}{where}" + ("" if run.policy == BASELINE else f" that {run.policy} adds"), bold=True)
    # Launches of one kernel repeat each other's faults.
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in new:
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
