import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tracekit
from tracekit.cli import options
from tracekit.cli.app import app
from tracekit.cli.runs import print_caveats
from tracekit.cli.terminal import note, print_json, print_table, say
from tracekit.reporting.wording import RUN_COLUMNS, counter_changes, run_cells
from tracekit_replay.progress import stage
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.words import duration, three_figures

if TYPE_CHECKING:
    from tracekit.analysis.diff import Comparison

SHOWN = 8


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The trace from before the change.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The trace from after it.")],
    machine: options.Machines = None,
    fail_over: Annotated[
        str | None, typer.Option("--fail-over", metavar="PERCENT", help="Exit with 1 if NEW is slower by more.")
    ] = None,
    no_check: options.NoCheck = False,
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare two traces by site and symbol."""
    allowed = None if fail_over is None else _percentage(fail_over)
    with stage("comparing"):
        comparisons = tracekit.diff(old, new, machine or (), check=not no_check, jobs=jobs)
    if as_json:
        print_json({"comparisons": comparisons})
    else:
        for number, comparison in enumerate(comparisons):
            _print(comparison, first=not number)
        print_caveats([run for comparison in comparisons for run in (comparison.old, comparison.new)])
    slowest = min(comparisons, key=lambda comparison: comparison.speedup)
    if allowed is not None and slowest.speedup * (1 + allowed / 100) < 1:
        note(f"{new} is slower than {old} on {slowest.machine} by more than {allowed:g}%")
        raise typer.Exit(1)


def _percentage(text: str) -> float:
    try:
        if (value := float(text.removesuffix("%"))) >= 0:
            return value
    except ValueError:
        pass
    raise TracekitError(f"--fail-over takes a percentage such as 5, not '{text}'")


def _print(comparison: "Comparison", *, first: bool) -> None:
    old, new, speedup = comparison.old, comparison.new, comparison.speedup
    factor = speedup if speedup >= 1 else 1 / speedup if speedup else math.inf
    change = f"{three_figures(factor)}x {'faster' if speedup >= 1 else 'slower'}"
    if not first:
        say()
    say(f"On {comparison.machine}: {change if comparison.clear_change else 'no clear change'}", bold=True)
    rows = [(name, *run_cells(run)[1:2], *run_cells(run)[3:]) for name, run in (("old", old), ("new", new))]
    print_table(("trace", "time", *RUN_COLUMNS[3:]), rows, right=("time",))
    if comparison.old_units and comparison.new_units:
        sides = ((old, comparison.old_units), (new, comparison.new_units))
        was, now = (f"{duration(run.time_ns / units)} (of {units:,})" for run, units in sides)
        say(f"\nThe comparison is for each unit of work, which took {was} and now takes {now}.")
    if comparison.old_units == comparison.new_units and (counters := counter_changes(new, old)):
        say(f"\nChanged: {'; '.join(counters)}.")
    for by, changes in (("symbol", comparison.symbols), ("site", comparison.sites)):
        shown = [row for row in changes if abs(row["change_ns"]) * 1000 >= old.time_ns][:SHOWN]
        if shown:
            say()
            times = ("old_ns", "new_ns", "change_ns")
            cells = [(row[by], row["cause"], *(duration(row[name]) for name in times)) for row in shown]
            print_table((by, "cause", "old", "new", "change"), cells, right=("old", "new", "change"))
