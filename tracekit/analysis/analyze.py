"""Ranked findings for a trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracekit.analysis.advice.offers import with_offers
from tracekit.analysis.advice.trials import Trials
from tracekit.analysis.findings.atomics import atomic_costs, cas_loops
from tracekit.analysis.findings.finding import MOST_OF_A_KIND, SMALLEST_SHARE, Evidence, Finding
from tracekit.analysis.findings.hazards import hazards
from tracekit.analysis.findings.limits import arithmetic, branches, launches, occupancy, system_work
from tracekit.analysis.findings.locks import locks
from tracekit.analysis.findings.ordering import fences, waits
from tracekit.analysis.findings.reorderings import reorderings
from tracekit.analysis.findings.sharing import false_sharing, true_sharing
from tracekit.analysis.findings.spread import grouped, merged
from tracekit.analysis.findings.traffic import memory_traffic
from tracekit.analysis.sampled import sampled_findings
from tracekit.runs.accept import Accepted
from tracekit.runs.replay import Judged, judge_jobs, machines_for, plan_jobs, policy_labels
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.database import Database, open_database
from tracekit.store.run import Run
from tracekit.store.trace import read_manifest
from tracekit.store.views import run_rows
from tracekit_replay.progress import each
from tracekit_schemas.vocabulary import Blind

BY_VARIABLE = (false_sharing, true_sharing)
KINDS = (
    cas_loops,
    fences,
    atomic_costs,
    memory_traffic,
    arithmetic,
    branches,
    system_work,
    occupancy,
    launches,
    locks,
    waits,
)
# The source shows none of these, and they grow with the thread count, so even a small one is worth a note.
_ALWAYS_NOTED = ("false_sharing", "cas_retries", "cache_flush")


@dataclass(frozen=True)
class Analysis:
    runs: list[Run]  # one for each machine
    # For each run: races, stale reads and reorderings, then costs from the largest, then waiting.
    findings: list[Finding]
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
    accepted = Accepted()
    chosen = [one for one in judge_jobs(wanted, accepted, jobs=jobs, cluster=None) if one.run.policy == labels[-1]]
    with open_database(trace) as database:
        findings = [finding for one in chosen for finding in findings_of(database, one, accepted, jobs)]
        measured = [row for one in chosen for row in measured_beside(database, one.run)]
    return Analysis([one.run for one in chosen], findings, measured)


def findings_of(database: Database, judged: Judged, accepted: Accepted, jobs: int | None) -> list[Finding]:
    evidence = Evidence(database, judged.run, judged.job.machine, judged.job.trace)
    faults = [*(hazards(evidence) if judged.tables else ()), *reorderings(judged, accepted, jobs)]
    return [*faults, *with_offers(costs_found(evidence), evidence, Trials(judged.job, accepted, jobs))]


def costs_found(evidence: Evidence) -> list[Finding]:
    """The largest first. Their suggestions have yet to be replayed."""
    found = [finding for kind in BY_VARIABLE for finding in merged(evidence, list(kind(evidence)))]
    found += [finding for kind in each("ranking costs", KINDS) for finding in kind(evidence)]
    noted = [f for f in found if (f.share or 0) >= SMALLEST_SHARE or f.kind in _ALWAYS_NOTED]
    ranked = sorted(noted, key=_rank)
    return sorted((f for alike in grouped(ranked, lambda f: f.kind) for f in alike[:MOST_OF_A_KIND]), key=_rank)


def _rank(finding: Finding) -> tuple[bool, bool, float]:
    """Too few blocks are the cause of the costs whose time they share, so they go first where that is most of it."""
    is_main_cause = finding.kind == "occupancy" and (finding.share or 0) >= 0.5
    return not is_main_cause, finding.kind == "wait", -round(finding.share or 0, 9)


def measured_beside(database: Database, run: Run) -> list[dict[str, Any]]:
    return database.rows(f"{run_rows('measured_counters', run)} ORDER BY launch, counter")
