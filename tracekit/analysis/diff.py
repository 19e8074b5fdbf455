"""Two traces side by side, by site and by symbol."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tracekit.queries import run_rows
from tracekit.runs.replay import machines_for, plan_jobs, run_jobs
from tracekit.runs.run import Run
from tracekit.store import AnyPath
from tracekit.store.database import open_database
from tracekit.store.trace import read_manifest
from tracekit_schemas.errors import TracekitError


@dataclass(frozen=True, kw_only=True)
class Comparison:
    machine: str
    old: Run
    new: Run
    speedup: float  # the old time over the new
    clear_change: bool
    # Rows of `site` or `symbol`, `cause`, `old_ns`, `new_ns` and `change_ns`, with the largest change first.
    sites: list[dict[str, Any]]
    symbols: list[dict[str, Any]]


def diff(
    old: AnyPath, new: AnyPath, machines: Sequence[str] = (), *, check: bool = True, jobs: int | None = None
) -> list[Comparison]:
    """Both baselines on each machine; by default on the one that suits the old trace."""
    kinds = [read_manifest(Path(trace))["kind"].upper() for trace in (old, new)]
    if kinds[0] != kinds[1]:
        raise TracekitError(
            f"{Path(old)} is a {kinds[0]} trace and {Path(new)} a {kinds[1]} trace: compare like with like"
        )
    chosen = machines_for(old, machines)
    wanted = [job for trace in (old, new) for job in plan_jobs(trace, (), chosen, check=check, schedule="clock")]
    runs = run_jobs(wanted, jobs=jobs, cluster=None)
    comparisons = []
    for machine, before, after in zip(chosen, runs, runs[len(chosen) :], strict=False):
        speedup = before.time_ns / after.time_ns if after.time_ns else 1.0
        sites, symbols = (_changes(_costs(old, before, by), _costs(new, after, by), by) for by in ("site", "symbol"))
        comparisons.append(
            Comparison(
                machine=machine.name,
                old=before,
                new=after,
                speedup=speedup,
                clear_change=machine.is_clear(speedup),
                sites=sites,
                symbols=symbols,
            )
        )
    return comparisons


def _costs(trace: AnyPath, run: Run, by: str) -> pl.DataFrame:
    with open_database(trace) as database:
        return database.frame(f"SELECT {by}, cause, time_ns {run_rows(f'{by}_costs', run)} AND {by} IS NOT NULL")


def _changes(old: pl.DataFrame, new: pl.DataFrame, by: str) -> list[dict[str, Any]]:
    both = old.rename({"time_ns": "old_ns"}).join(
        new.rename({"time_ns": "new_ns"}), on=[by, "cause"], how="full", coalesce=True
    )
    changes = both.fill_null(0.0).with_columns(change_ns=pl.col("new_ns") - pl.col("old_ns"))
    size = pl.col("change_ns").abs()
    # Sums taken in another order differ in their last digits.
    return changes.filter(size > 1e-9 * pl.col("old_ns")).sort(-size, by, "cause").to_dicts()
