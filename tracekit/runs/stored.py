"""Runs on disk: one folder for each policy and machine, which the latest run of that pair replaces whole."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tracekit.runs.job import Job, digest
from tracekit.runs.run import BASELINE, Run
from tracekit.store import AnyPath
from tracekit.store.atomic import locked, replace_folder, staging_folder
from tracekit.store.reader import read_parquet
from tracekit.store.trace import data_folder
from tracekit_replay.frames import frame
from tracekit_replay.machine import Machine
from tracekit_replay.results import Effects
from tracekit_schemas.effects import EFFECTS

_RECORD = "run.json"


@dataclass(frozen=True)
class Timed:
    time_ns: float
    bottleneck: str
    counters: dict[str, int]
    bytes_added: int
    caveats: list[str]


@dataclass(frozen=True)
class Checked:
    verdict: str
    visibility: str
    caveats: list[str]
    added_races: int = 0
    added_stale_reads: int = 0


def runs_folder(trace: AnyPath) -> Path:
    return data_folder(Path(trace)) / "runs"


def run_table(trace: AnyPath, run: Run, name: str) -> pl.DataFrame:
    """One of EFFECTS or SAFETY, with names beside the numbers."""
    return read_parquet(_folder(trace, run.policy, run.machine) / f"{name}.parquet")


def stored_timing(job: Job) -> Timed | None:
    record = _current(job)
    return Timed(**record["timed"]) if record else None


def stored_check(job: Job) -> Checked | None:
    record = _current(job)
    return Checked(**record["checked"]) if record and record["checked"] else None


def stored_table(job: Job, name: str) -> pl.DataFrame:
    return read_parquet(_folder(job.trace, job.policy, job.machine.name) / f"{name}.parquet")


def stored_effects(job: Job) -> Effects | None:
    if (timed := stored_timing(job)) is None:
        return None
    tables = {name: frame(schema, stored_table(job, name)) for name, schema in EFFECTS.items()}
    return Effects(timed.time_ns, timed.bottleneck, tables, tuple(timed.caveats))


def stored_requests(trace: AnyPath) -> list[tuple[str, Machine, str]]:
    """The policy, machine and schedule of each stored run, oldest first."""
    paths = sorted(runs_folder(trace).glob(f"*/{_RECORD}"), key=lambda path: path.stat().st_mtime_ns)
    records = [record for path in paths if (record := _read_record(path.parent))]
    return [(record["policy"], Machine(**record["machine"]), record["schedule"]) for record in records]


def store_run(job: Job, run: Run, timed: Timed, checked: Checked | None, tables: Mapping[str, pl.DataFrame]) -> None:
    """Tables that are not given stay as they are, if they belong to the same job."""
    target = _folder(job.trace, job.policy, job.machine.name)
    record = {
        "key": job.key,
        "policy": job.policy,
        "machine": asdict(job.machine),
        "schedule": job.schedule,
        "timed": asdict(timed),
        "checked": checked and asdict(checked),
    }
    with staging_folder(target) as folder:
        for name, table in tables.items():
            write_run_table(folder, name, table, run)
        summary_table(run).write_parquet(folder / "summary.parquet")
        (folder / _RECORD).write_text(json.dumps(record), encoding="utf-8")
        with locked(target.parent):
            for kept in target.glob("*.parquet") if _current(job) else ():
                if not (folder / kept.name).exists():
                    shutil.copyfile(kept, folder / kept.name)
            replace_folder(folder, target)


def forget(trace: AnyPath, runs: Iterable[Run]) -> None:
    """Remove stored runs, other than baselines."""
    for run in runs:
        folder = _folder(trace, run.policy, run.machine)
        with staging_folder(folder) as bin_folder, locked(folder.parent):
            if run.policy != BASELINE and folder.exists():
                folder.replace(bin_folder)


def write_run_table(folder: Path, name: str, table: pl.DataFrame, run: Run) -> None:
    labels = {"policy": pl.lit(run.policy), "machine": pl.lit(run.machine)}
    table.with_columns(**labels).write_parquet(folder / f"{name}.parquet")


def summary_table(run: Run) -> pl.DataFrame:
    return pl.DataFrame([asdict(run)], schema_overrides={"caveats": pl.List(pl.String)})


def _folder(trace: AnyPath, policy: str, machine: str) -> Path:
    return runs_folder(trace) / digest(policy, machine)


def _read_record(folder: Path) -> dict[str, Any] | None:
    try:
        record: dict[str, Any] = json.loads((folder / _RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return record


def _current(job: Job) -> dict[str, Any] | None:
    record = _read_record(_folder(job.trace, job.policy, job.machine.name))
    return record if record and record["key"] == job.key else None
