"""The baseline beside each policy, on each machine."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tracekit.runs.accept import Accepted
from tracekit.runs.compute import Outcome
from tracekit.runs.faults import Faults, compared
from tracekit.runs.job import Job
from tracekit.runs.libraries import with_libraries
from tracekit.runs.unstored import outcomes_of
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.reader import checked_data
from tracekit.store.recordings import CPU_RECORDER
from tracekit.store.run import Run
from tracekit.store.runs import (
    Checked,
    Timed,
    damaged_runs,
    drop_damaged,
    store_run,
    stored_check,
    stored_table,
    stored_timing,
)
from tracekit.store.shell import refresh_database
from tracekit.store.trace import Manifest, read_manifest
from tracekit_replay.machines.machine import Machine, load_machine, machine_names
from tracekit_replay.schedule import SCHEDULES
from tracekit_schemas import BASELINE
from tracekit_schemas.effects import SAFETY
from tracekit_schemas.errors import TracekitError, unknown_name
from tracekit_schemas.vocabulary import Blind
from tracekit_schemas.words import duration

DEFAULT_MACHINES = {"cpu": "zen3", "gpu": "h100", "aarch64": "graviton3"}  # by architecture, or else by kind
UNCHECKED = Checked("unknown", "unknown", ["Safety was not checked."])
MEMORY_ALONE = "The trace has no instruction counts, so times are for memory alone: they leave out all other work."
_AFFECTS_TIMING = (Blind.THREADS, Blind.SIZES, Blind.DROPPED, Blind.PLACEMENT, Blind.TRIP_COUNTS)


@dataclass(frozen=True)
class Judged:
    job: Job
    run: Run
    tables: Mapping[str, pl.DataFrame]  # as in Faults, unless the run was not checked


class _Result(NamedTuple):
    timed: Timed
    faults: Faults | None


def replay(
    trace: AnyPath = DEFAULT_TRACE,
    policies: Sequence[str] = (),
    machines: Sequence[str] = (),
    *,
    accept: Sequence[str] = (),
    check: bool = True,
    schedule: str = "clock",
    reuse: bool = True,
    jobs: int | None = None,
    cluster: str | None = None,
) -> list[Run]:
    """For each machine, the baseline and then each policy. Runs are stored in the trace, and reused while they hold.

    The faults at each WHERE in `accept` do not count for the answers. The stored runs still count them.
    Without `reuse`, a GPU's launches are all replayed and checked, however often they repeat.
    """
    wanted = plan_jobs(trace, policies, machines_for(trace, machines), check=check, schedule=schedule, reuse=reuse)
    return [one.run for one in judge_jobs(wanted, Accepted(listed(accept)), jobs=jobs, cluster=cluster)]


def default_machine(manifest: Manifest) -> str:
    """Only a recording is known to have run on a CPU like the one that was calibrated."""
    calibrated = manifest["source"] == CPU_RECORDER and "host" in machine_names()
    usual = DEFAULT_MACHINES.get(manifest["architecture"] or "", DEFAULT_MACHINES[manifest["kind"]])
    return manifest["machine"] or ("host" if calibrated else usual)


def is_work_known(manifest: Manifest) -> bool:
    return not manifest["blind"].keys() & {Blind.INSTRUCTIONS, Blind.TRIP_COUNTS}


def machines_for(trace: AnyPath, specs: Sequence[str]) -> list[Machine]:
    """The machines named, or the one that suits the trace."""
    manifest = read_manifest(Path(trace))
    machines: dict[str, Machine] = {}
    for spec in listed(specs) or [default_machine(manifest)]:
        machine = load_machine(spec)
        if machine.kind != manifest["kind"]:
            raise TracekitError(
                f"{machine.name} is a {machine.kind.upper()}, and this is a {manifest['kind'].upper()} trace: "
                f"try --machine {DEFAULT_MACHINES[manifest['kind']]}"
            )
        if machines.setdefault(machine.name, machine) != machine:
            raise TracekitError(f"two different machines are named {machine.name}: rename one of the files")
    return list(machines.values())


def policy_labels(policies: Sequence[str]) -> list[str]:
    from tracekit_replay.policies.parse import parse_policy

    labels = (str(parse_policy(text)) for text in map(str, listed(policies)) if text.strip().lower() != BASELINE)
    return list(dict.fromkeys([BASELINE, *labels]))


def listed(values: Iterable[Any]) -> list[Any]:
    """A value given alone is a list of one: nobody means a string's letters."""
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def plan_jobs(
    trace: AnyPath,
    policies: Sequence[str],
    machines: Sequence[Machine],
    *,
    check: bool,
    schedule: str,
    reuse: bool = True,
) -> list[Job]:
    manifest = read_manifest(Path(trace))
    labels = policy_labels(policies)
    if schedule not in SCHEDULES:
        raise unknown_name("schedule", schedule, SCHEDULES)
    if Blind.SAMPLED in manifest["blind"]:
        raise TracekitError(
            "this trace holds samples, and a replay needs every access. `tracekit analyze` shows what samples can; "
            "for a what-if, trace the program with `tracekit cc` and `tracekit record`"
        )
    path = Path(trace).resolve()
    return [
        Job(path, manifest["id"], label, machine, schedule, check, reuse) for machine in machines for label in labels
    ]


def run_jobs(wanted: Sequence[Job], *, jobs: int | None, cluster: str | None) -> list[Run]:
    return [one.run for one in judge_jobs(wanted, Accepted(), jobs=jobs, cluster=cluster)]


def judge_jobs(
    wanted: Sequence[Job], accepted: Accepted, *, jobs: int | None, cluster: str | None, keep: bool = True
) -> list[Judged]:
    """Each job's baseline comes before it in `wanted`. With `keep`, a run is stored once both are done."""
    for trace in dict.fromkeys(job.trace for job in wanted):
        checked_data(trace)
        if _is_writable(trace):
            refresh_database(trace)
            drop_damaged(trace, wanted)
    for job in wanted:
        accepted.refuse_unmatched(job.baseline)
    results = _results(wanted, jobs, cluster, keep=keep)
    judged: list[Judged] = []
    shown: dict[str, Faults] = {}
    for job in wanted:
        timed, faults = results[job.key]
        if faults:
            baseline = None if job.policy == BASELINE else shown[job.baseline.key]
            faults = shown[job.key] = accepted.set_aside(job, faults, baseline)
        run = _run(job, timed, faults.checked if faults else None, results[job.baseline.key].timed, accepted.wheres)
        judged.append(Judged(job, run, faults.tables if faults else {}))
    return judged


def _results(wanted: Sequence[Job], jobs: int | None, cluster: str | None, *, keep: bool) -> dict[str, _Result]:
    results: dict[str, _Result] = {}
    missing = []
    for job in wanted:
        timed, checked = stored_timing(job), stored_check(job) if job.check else None
        if timed and (checked or not job.check):
            faults = Faults(checked, {name: stored_table(job, name) for name in SAFETY}) if checked else None
            results[job.key] = _Result(timed, faults)
        elif _is_writable(job.trace) or not keep:
            missing.append(job)
        else:
            raise TracekitError(
                f"{job.trace} is read-only, and the run of {job.policy} on {job.machine.name} must be stored in it: "
                "use a copy that you can write to"
            )
    waiting: dict[int, Outcome] = {}
    with closing(outcomes_of(missing, jobs, cluster, remember=not keep)) as outcomes:
        for finished, outcome in outcomes:
            waiting[finished] = outcome
            for index in sorted(waiting):
                job = missing[index]
                if job.policy == BASELINE or job.baseline.key in results:
                    baseline = None if job.policy == BASELINE else results[job.baseline.key]
                    results[job.key] = _finished(job, waiting.pop(index), baseline, keep=keep)
    return results


def mend_runs(trace: AnyPath) -> None:
    """Make damaged stored runs again, if each can still tell what it was."""
    known = list(damaged_runs(trace).values())
    if all(known) and _is_writable(Path(trace)):
        jobs = [
            job
            for (policy, machine, schedule), check in filter(None, known)
            for job in plan_jobs(trace, [policy], [machine], check=check, schedule=schedule)
        ]
        unique = {job.key: job for job in sorted(jobs, key=lambda job: job.check)}
        run_jobs(sorted(unique.values(), key=lambda job: job.policy != BASELINE), jobs=None, cluster=None)


def _is_writable(trace: Path) -> bool:
    return os.access(trace, os.W_OK)


def _finished(job: Job, outcome: Outcome, baseline: _Result | None, *, keep: bool) -> _Result:
    faults = (
        compared(outcome.checked, outcome.tables, baseline.faults if baseline else None) if outcome.checked else None
    )
    if keep:
        kept = faults.checked if faults and faults.checked.lasting else None
        run = _run(job, outcome.timed, kept, (baseline or outcome).timed)
        store_run(job, run, outcome.timed, kept, {**outcome.tables, **(faults.tables if faults else {})})
    return _Result(outcome.timed, faults)


def _run(job: Job, timed: Timed, checked: Checked | None, baseline: Timed, accepted: Sequence[str] = ()) -> Run:
    manifest = read_manifest(job.trace)
    blind = manifest["blind"]
    safety = with_libraries(checked, blind, accepted) if checked else UNCHECKED
    speedup = baseline.time_ns / timed.time_ns if timed.time_ns else 1.0
    caveats = [*timed.caveats, *safety.caveats, *(blind[what] for what in _AFFECTS_TIMING if what in blind)]
    if Blind.INSTRUCTIONS in blind:
        caveats.append(MEMORY_ALONE)
    if measured_ns := manifest["measured_ns"] if job.policy == BASELINE else None:
        part = ", and the trace has only a part of that run" if Blind.DROPPED in blind else ""
        caveats.append(f"Unrecorded, the program really took {duration(measured_ns)} where it was recorded{part}.")
    if job.machine.calibration != "measured":
        values = "overridden" if job.machine.calibration == "assumed" else "published and assumed"
        caveats.append(f"{job.machine.name} has {values} values, and was not measured.")
    return Run(
        policy=job.policy,
        machine=job.machine.name,
        time_ns=timed.time_ns,
        measured_ns=measured_ns,
        speedup=speedup,
        clear_change=job.machine.is_clear(speedup),
        work_known=is_work_known(manifest),
        bottleneck=timed.bottleneck,
        verdict=safety.verdict,
        visibility=safety.visibility,
        robust=safety.robust,
        robust_on_machine=safety.robust_on_machine,
        calibration=job.machine.calibration,
        schedule=job.schedule,
        bytes_added=timed.bytes_added,
        added_races=safety.added_races,
        added_stale_reads=safety.added_stale_reads,
        added_reorderings=safety.added_reorderings,
        accepted=safety.accepted,
        doubts=safety.doubts,
        caveats=list(dict.fromkeys(caveats)),
        counters=timed.counters,
    )
