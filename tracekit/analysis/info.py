"""What is in a trace."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tracekit.runs.replay import default_machine
from tracekit.store import DEFAULT_TRACE, AnyPath
from tracekit.store.reader import read_program
from tracekit.store.shell import refresh_if_possible
from tracekit.store.trace import read_manifest
from tracekit_replay.progress import stage
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import ACCESSES, Op, Space


@dataclass(frozen=True, kw_only=True)
class Info:
    kind: str  # cpu or gpu
    source: str
    details: dict[str, str]
    format_version: int
    machine: str  # the default for replays
    rows: int
    threads: int
    accesses: dict[str, dict[str, int]]  # lanes, by space and op
    other_events: dict[str, int]  # rows, by op
    launches: list[dict[str, Any]]
    sites: list[dict[str, Any]]  # this and `symbols` have the most accessed first
    symbols: list[dict[str, Any]]
    cannot_see: dict[str, str]
    skipped: list[dict[str, Any]]


def info(trace: AnyPath = DEFAULT_TRACE) -> Info:
    """What is in a trace, and what its source could not see."""
    manifest, program = read_manifest(Path(trace)), read_program(trace)
    refresh_if_possible(Path(trace))
    requests, threads = _count(program)
    accesses = requests.filter(pl.col("op").is_in(ACCESSES))
    by_space: dict[str, dict[str, int]] = {}
    for space, op, lanes in accesses.group_by("space", "op").agg(pl.sum("lanes")).sort("space", "op").iter_rows():
        by_space.setdefault(Space(space).label, {})[Op(op).label] = lanes
    others = requests.filter(~pl.col("op").is_in([*ACCESSES, Op.WORK])).group_by("op").agg(pl.sum("rows")).sort("op")
    return Info(
        kind=manifest["kind"],
        source=manifest["source"],
        details=manifest["details"],
        format_version=manifest["version"],
        machine=default_machine(manifest),
        rows=manifest["rows"],
        threads=threads,
        accesses=by_space,
        other_events={Op(op).label: rows for op, rows in others.iter_rows()},
        launches=program.launches.select("launch", "kernel", "device", "blocks", "block_threads").to_dicts(),
        sites=_busiest(requests, "site", program.sites),
        symbols=_busiest(requests, "symbol", program.symbols),
        cannot_see=manifest["blind"],
        skipped=manifest["skipped"],
    )


def _count(program: Program) -> tuple[pl.DataFrame, int]:
    """The requests that occur, with their rows and lanes, and the number of threads."""
    rows, lanes = np.zeros((2, len(program.requests)), np.int64)
    active = np.zeros(len(program.streams), np.uint64)
    with stage("counting", program.rows) as advance:
        for events in program.batches():
            rows += np.bincount(events.request, minlength=len(rows))
            if program.kind == "gpu":
                lanes += np.bincount(events.request, np.bitwise_count(events.mask), len(rows)).astype(np.int64)
                np.bitwise_or.at(active, events.stream, events.mask)
            advance(events.rows)
    counted = program.requests.with_columns(rows=rows, lanes=lanes if program.kind == "gpu" else rows).filter(
        pl.col("rows") > 0
    )
    return counted, int(np.bitwise_count(active).sum()) if program.kind == "gpu" else len(active)


def _busiest(requests: pl.DataFrame, what: str, table: pl.DataFrame) -> list[dict[str, Any]]:
    known = requests.filter(pl.col(what) > 0).join(table.select(what, "name"), on=what)
    accesses = pl.col("lanes").filter(pl.col("op").is_in(ACCESSES)).sum()
    totals = known.group_by(pl.col("name").alias(what)).agg(accesses=accesses)
    return totals.sort("accesses", what, descending=[True, False]).to_dicts()
