"""Races and stale reads, for the baseline and each policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tracekit.analysis.sql import sql
from tracekit.runs.replay import machines_for, policy_labels, replay
from tracekit.runs.run import BASELINE, Run
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.trace import read_manifest
from tracekit_schemas.vocabulary import Blind

_ONLY_SAMPLES = "Safety is unknown: the trace holds only samples. They give no time or counters either."


@dataclass(frozen=True, kw_only=True)
class Check:
    """The runs, with their rows of the `races` and `stale_reads` views. What a policy adds comes first."""

    runs: list[Run]
    races: pl.DataFrame
    stale_reads: pl.DataFrame

    @property
    def passed(self) -> bool | None:
        """Whether all is safe and fresh, or None if that is unknown. With policies, baselines do not count."""
        judged = [run for run in self.runs if run.policy != BASELINE] or self.runs
        if any(run.verdict == "race" or run.visibility == "stale" for run in judged):
            return False
        return all((run.verdict, run.visibility) == ("safe", "fresh") for run in judged) or None


def check(
    trace: AnyPath = DEFAULT_TRACE,
    policies: Sequence[str] = (),
    machines: Sequence[str] = (),
    *,
    jobs: int | None = None,
    cluster: str | None = None,
) -> Check:
    """Does the memory model order every conflict, and could a reader see stale data on each machine?"""
    if Blind.SAMPLED in read_manifest(Path(trace))["blind"]:
        runs = _unreplayed(trace, policies, machines)
    else:
        runs = replay(trace, policies, machines, jobs=jobs, cluster=cluster)
    return Check(runs=runs, races=_rows(trace, "races", runs), stale_reads=_rows(trace, "stale_reads", runs))


def _rows(trace: AnyPath, view: str, runs: Sequence[Run]) -> pl.DataFrame:
    wanted = pl.DataFrame({"policy": [run.policy for run in runs], "machine": [run.machine for run in runs]})
    rows = sql(
        trace,
        f"FROM {view} ORDER BY added DESC, accesses DESC, site, other_site, symbol, launch, other_launch, missing",
    )
    return wanted.join(rows, on=wanted.columns, maintain_order="left_right").select(rows.columns)


def _unreplayed(trace: AnyPath, policies: Sequence[str], machines: Sequence[str]) -> list[Run]:
    return [
        Run(
            policy=policy,
            machine=machine.name,
            time_ns=0.0,
            speedup=1.0,
            clear_change=False,
            bottleneck="unknown",
            verdict="unknown",
            visibility="unknown",
            calibration=machine.calibration,
            schedule="recorded",
            bytes_added=0,
            added_races=0,
            added_stale_reads=0,
            caveats=[_ONLY_SAMPLES],
            counters={},
        )
        for machine in machines_for(trace, machines)
        for policy in policy_labels(policies)
    ]
