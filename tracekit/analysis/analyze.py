"""Ranked findings for a trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracekit.analysis.findings.atomics import atomic_costs, cas_loops
from tracekit.analysis.findings.finding import Evidence, Finding
from tracekit.analysis.findings.hazards import hazards
from tracekit.analysis.findings.ordering import fences, launches, waits
from tracekit.analysis.findings.sharing import false_sharing, true_sharing
from tracekit.analysis.findings.traffic import memory_traffic
from tracekit.analysis.sampled import sampled_findings
from tracekit.queries import run_rows, view_files
from tracekit.runs.replay import machines_for, plan_jobs, policy_labels, run_jobs
from tracekit.runs.run import Run
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.database import Database, open_database
from tracekit.store.trace import read_manifest
from tracekit_replay.machine import Machine
from tracekit_schemas.vocabulary import Blind

KINDS = (hazards, false_sharing, true_sharing, cas_loops, fences, atomic_costs, memory_traffic, launches, waits)
SMALLEST_SHARE = 0.005
# The source shows none of these, and they grow with the thread count, so even a small one is worth a note.
_ALWAYS_NOTED = ("false_sharing", "cas_retries", "cache_flush")


@dataclass(frozen=True)
class Analysis:
    runs: list[Run]  # one for each machine
    findings: list[Finding]  # for each run: races and stale reads, then costs from the largest, then waiting
    measured: list[dict[str, Any]]  # rows of the `measured_counters` view


def analyze(
    trace: AnyPath = DEFAULT_TRACE,
    policy: str | None = None,
    machines: Sequence[str] = (),
    *,
    check: bool = True,
    schedule: str = "clock",
    jobs: int | None = None,
) -> Analysis:
    """What costs most and why; with a policy, what is left."""
    if policy is None and Blind.SAMPLED in read_manifest(Path(trace))["blind"]:
        with open_database(trace) as database:
            return Analysis([], sampled_findings(database), [])
    labels = policy_labels([] if policy is None else [policy])
    wanted = plan_jobs(trace, labels, machines_for(trace, machines), check=check, schedule=schedule)
    done = zip(wanted, run_jobs(wanted, jobs=jobs, cluster=None), strict=True)
    chosen = [(run, job.machine) for job, run in done if run.policy == labels[-1]]
    with open_database(trace) as database:
        findings = [finding for run, machine in chosen for finding in findings_of(database, run, machine)]
        measured = [row for run, _ in chosen for row in measured_beside(database, run)]
    return Analysis([run for run, _ in chosen], findings, measured)


def findings_of(database: Database, run: Run, machine: Machine) -> list[Finding]:
    evidence = Evidence(database, run, machine, database.frame("FROM _requests ORDER BY request"))
    unchecked = run.verdict == run.visibility == "unknown"
    found = [finding for kind in KINDS if not (kind is hazards and unchecked) for finding in kind(evidence)]
    noted = [f for f in found if f.share is None or f.share >= SMALLEST_SHARE or f.kind in _ALWAYS_NOTED]
    return sorted(noted, key=lambda f: (f.share is not None, f.kind == "wait", -round(f.share or 0, 9)))


def measured_beside(database: Database, run: Run) -> list[dict[str, Any]]:
    if "measured_counters" not in view_files():
        return []
    return database.rows(f"{run_rows('measured_counters', run)} ORDER BY launch, counter")
