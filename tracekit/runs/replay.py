"""The baseline beside each policy, on each machine."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from tracekit.runs.compute import Outcome, compute
from tracekit.runs.job import Job, engine_version
from tracekit.runs.pool import run_tasks
from tracekit.runs.run import BASELINE, Run
from tracekit.runs.stored import Checked, Timed, store_run, stored_check, stored_table, stored_timing
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.database import refresh_database
from tracekit.store.trace import read_manifest
from tracekit_replay.machine import Machine, load_machine
from tracekit_replay.schedule import SCHEDULES
from tracekit_schemas.effects import SAFETY
from tracekit_schemas.errors import TracekitError, unknown_name
from tracekit_schemas.vocabulary import Blind

DEFAULT_MACHINES = {"cpu": "zen3", "gpu": "h100"}
UNCHECKED = Checked("unknown", "unknown", ["Safety was not checked."])
MEMORY_ALONE = "The trace has no instruction counts, so times are for memory alone and a speed-up is an upper bound."
_AFFECTS_TIMING = (Blind.THREADS, Blind.SIZES, Blind.DROPPED)


def replay(
    trace: AnyPath = DEFAULT_TRACE,
    policies: Sequence[str] = (),
    machines: Sequence[str] = (),
    *,
    check: bool = True,
    schedule: str = "clock",
    jobs: int | None = None,
    cluster: str | None = None,
) -> list[Run]:
    """For each machine, the baseline and then each policy. Runs are stored in the trace, and reused while they hold."""
    wanted = plan_jobs(trace, policies, machines_for(trace, machines), check=check, schedule=schedule)
    return run_jobs(wanted, jobs=jobs, cluster=cluster)


def machines_for(trace: AnyPath, specs: Sequence[str]) -> list[Machine]:
    """The machines named, or the one that suits the trace."""
    manifest = read_manifest(Path(trace))
    machines: dict[str, Machine] = {}
    for spec in listed(specs) or [manifest["machine"] or DEFAULT_MACHINES[manifest["kind"]]]:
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

    labels = (str(parse_policy(text)) for text in listed(policies) if text.strip().lower() != BASELINE)
    return list(dict.fromkeys([BASELINE, *labels]))


def listed(values: Iterable[Any]) -> list[Any]:
    """A value given alone is a list of one: nobody means a string's letters."""
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def plan_jobs(
    trace: AnyPath, policies: Sequence[str], machines: Sequence[Machine], *, check: bool, schedule: str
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
    return [Job(path, manifest["id"], label, machine, schedule, check) for machine in machines for label in labels]


def run_jobs(wanted: Sequence[Job], *, jobs: int | None, cluster: str | None) -> list[Run]:
    """Each job's baseline comes before it in `wanted`. A run is stored as soon as it and its baseline are done."""
    for trace in dict.fromkeys(job.trace for job in wanted):
        if _is_writable(trace):
            refresh_database(trace)
    results: dict[str, tuple[Timed, Checked | None]] = {}
    missing = []
    for job in wanted:
        timed, checked = stored_timing(job), stored_check(job)
        if timed and (checked or not job.check):
            results[job.key] = timed, checked
        elif _is_writable(job.trace):
            missing.append(job)
        else:
            raise TracekitError(
                f"{job.trace} is read-only, and the run of {job.policy} on {job.machine.name} must be stored in it: "
                "use a copy that you can write to"
            )
    tasks = [partial(compute, job, engine_version()) for job in missing]
    waiting: dict[int, Outcome] = {}
    with closing(run_tasks("replaying", tasks, jobs, cluster)) as outcomes:
        for finished, outcome in outcomes:
            waiting[finished] = outcome
            for index in sorted(waiting):
                job = missing[index]
                if job.policy == BASELINE or job.baseline.key in results:
                    results[job.key] = _store(job, waiting.pop(index), results.get(job.baseline.key))
    return [_run(job, *results[job.key], results[job.baseline.key][0]) for job in wanted]


def _is_writable(trace: Path) -> bool:
    return os.access(trace, os.W_OK)


def _store(job: Job, outcome: Outcome, baseline: tuple[Timed, Checked | None] | None) -> tuple[Timed, Checked | None]:
    tables, checked = dict(outcome.tables), outcome.checked
    if checked:
        for name in SAFETY:
            before = tables[name] if job.policy == BASELINE else stored_table(job.baseline, name)
            tables[name] = _mark_added(tables[name], before)
        races, stale_reads = (int(tables[name]["added"].sum()) for name in ("races", "stale_reads"))
        checked = replace(checked, added_races=races, added_stale_reads=stale_reads)
    run = _run(job, outcome.timed, checked, baseline[0] if baseline else outcome.timed)
    store_run(job, run, outcome.timed, checked, tables)
    return outcome.timed, checked


def _mark_added(pairs: pl.DataFrame, baseline: pl.DataFrame) -> pl.DataFrame:
    """A pair of sites is the policy's doing if it has more faulty accesses than it had in the baseline."""
    one, other = (
        pl.concat_str(f"{side}site", f"{side}symbol", separator="\0", ignore_nulls=True) for side in ("", "other_")
    )
    pair = pl.concat_list(one, other).list.sort().list.join("\0").alias("_pair")
    before = baseline.group_by(pair).agg(_before=pl.col("accesses").sum())
    joined = pairs.with_columns(pair).join(before, on="_pair", how="left", maintain_order="left")
    added = pl.col("accesses").sum().over("_pair") > pl.col("_before").fill_null(-1)
    return joined.with_columns(added=added).drop("_pair", "_before")


def _run(job: Job, timed: Timed, checked: Checked | None, baseline: Timed) -> Run:
    safety = checked if checked and job.check else UNCHECKED
    speedup = baseline.time_ns / timed.time_ns if timed.time_ns else 1.0
    blind = read_manifest(job.trace)["blind"]
    caveats = [*timed.caveats, *safety.caveats, *(blind[what] for what in _AFFECTS_TIMING if what in blind)]
    if Blind.LIBRARIES in blind and safety.verdict == "safe":
        caveats.append(blind[Blind.LIBRARIES])
    if Blind.INSTRUCTIONS in blind:
        caveats.append(MEMORY_ALONE)
    if job.machine.calibration != "measured":
        caveats.append(f"{job.machine.name} has published and assumed values, and was not measured.")
    return Run(
        policy=job.policy,
        machine=job.machine.name,
        time_ns=timed.time_ns,
        speedup=speedup,
        clear_change=job.machine.is_clear(speedup),
        bottleneck=timed.bottleneck,
        verdict=safety.verdict,
        visibility=safety.visibility,
        calibration=job.machine.calibration,
        schedule=job.schedule,
        bytes_added=timed.bytes_added,
        added_races=safety.added_races,
        added_stale_reads=safety.added_stale_reads,
        caveats=list(dict.fromkeys(caveats)),
        counters=timed.counters,
    )
