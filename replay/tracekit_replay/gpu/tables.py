"""The engine's final state, as the tables of effects."""

from typing import Any

import numpy as np
import polars as pl

from tracekit_replay.frames import frame
from tracekit_replay.gpu import codes
from tracekit_replay.gpu.cas import LAST_ATTEMPT, WIN_COLUMNS
from tracekit_replay.gpu.sharing import NO_LINE
from tracekit_replay.gpu.state import Gpu
from tracekit_replay.schedule.state import Schedule
from tracekit_schemas.effects import EFFECTS
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Cause, Counter, Op

_FLUSHES = (
    ("l1", "invalidate", codes.L1_INVALIDATES, codes.L1_LINES_DROPPED, codes.L1_REFETCHES),
    ("l2", "invalidate", codes.L2_INVALIDATES, codes.L2_LINES_DROPPED, codes.L2_REFETCHES),
    ("l2", "writeback", codes.L2_WRITEBACKS, codes.LINES_WRITTEN_BACK, None),
)


def effect_tables(gpu: Gpu, schedule: Schedule, time_ns: float) -> dict[str, pl.DataFrame]:
    counts, per_launch = np.split(gpu.memory.counts.reshape(-1, codes.COLUMNS), [len(gpu.lanes.requests)])
    active = np.flatnonzero(counts[:, : len(Counter)].any(axis=1))
    spans = {"start_ns": schedule.launches["start"] - gpu.memory.spec["launch_ns"], "end_ns": schedule.launches["end"]}
    tables: dict[str, Any] = {
        "costs": _costs(gpu, schedule.waited),
        "traffic": {"request": active, **_counters(counts[active])},
        "launches": {"launch": np.arange(len(per_launch)), **spans, **_counters(per_launch)},
        "flushes": _flushes(counts),
        "cas": _cas(counts),
        "cas_histogram": _cas_histogram(gpu, counts),
        "sharing": _sharing(gpu),
        "timeline": _timeline(gpu.memory.timeline, time_ns),
    }
    return {name: frame(EFFECTS[name], pl.DataFrame(columns)) for name, columns in tables.items()}


def _counters(counts: Array) -> dict[str, Array]:
    return {counter.label: counts[:, counter] for counter in Counter}


def _costs(gpu: Gpu, waited: Array) -> dict[str, Any]:
    costs, launch_ns = gpu.ledger.costs, float(gpu.ledger.books["launch_ns"])
    thread_ns = costs["thread_ns"].copy()
    thread_ns.reshape(-1, codes.CAUSES)[: len(waited), Cause.WAIT] += waited
    slots = np.flatnonzero(thread_ns)
    return {
        "request": pl.Series(slots // codes.CAUSES).extend_constant(None, 1),
        "cause": np.append(slots % codes.CAUSES, Cause.LAUNCH),
        "time_ns": np.append(costs["time_ns"][slots], launch_ns),
        "thread_ns": np.append(thread_ns[slots], launch_ns),
    }


def _flushes(counts: Array) -> pl.DataFrame:
    parts = []
    for level, kind, operations, lines, refetches in _FLUSHES:
        who = np.flatnonzero(counts[:, operations])
        columns = {"request": who, "operations": counts[who, operations], "lines": counts[who, lines]}
        columns["refetches"] = np.zeros_like(who) if refetches is None else counts[who, refetches]
        parts.append(pl.DataFrame(columns).with_columns(level=pl.lit(level), kind=pl.lit(kind)))
    return pl.concat(parts)


def _cas(counts: Array) -> dict[str, Any]:
    who = np.flatnonzero(counts[:, codes.CAS_ATTEMPTS])
    return {
        "request": who,
        "attempts": counts[who, codes.CAS_ATTEMPTS],
        "retries": counts[who, codes.CAS_RETRIES],
        "observed_attempts": pl.Series(counts[who, codes.OBSERVED_ATTEMPTS]).replace(0, None),
    }


def _cas_histogram(gpu: Gpu, counts: Array) -> dict[str, Array]:
    requests = gpu.lanes.requests
    wins = gpu.atomics.wins.reshape(-1, WIN_COLUMNS)[1:, : LAST_ATTEMPT + 1].cumsum(axis=1)
    loop, attempt = np.nonzero(wins)
    won = counts[:, codes.CAS_ATTEMPTS] - counts[:, codes.CAS_RETRIES]
    single = np.flatnonzero((requests["op"] == Op.CAS) & (won > 0))
    return {
        "request": np.append(np.flatnonzero(requests["loop"])[loop], single),
        "attempt": np.append(attempt, np.ones_like(single)),
        "successes": np.append(wins[loop, attempt], won[single]),
    }


def _sharing(gpu: Gpu) -> pl.DataFrame:
    rows = gpu.atomics.sharing[: gpu.atomics.pools["sharing_rows"]]
    table = pl.DataFrame(
        {
            "line": rows["line"].astype(np.uint64) << np.uint64(gpu.memory.spec["line_shift"]),
            "offset": rows["place"] >> 16,
            "request": rows["pair"] >> 32,
            "other_offset": rows["place"] >> 8 & 255,
            "other_request": rows["pair"] & 0xFFFFFFFF,
            "is_false": rows["place"] & 1 == 1,
            "hits": rows["hits"].copy(),
        }
    )
    known = pl.Series(rows["line"] != NO_LINE)
    return table.with_columns(pl.when(known).then(pl.col("line", "offset", "other_offset")))


def _timeline(timeline: Any, time_ns: float) -> dict[str, Array]:
    """Buckets reach as far as the last cache operation."""
    counts, width = timeline["counts"], float(timeline["width"])
    counts = counts[: np.flatnonzero(counts.any(axis=1)).max(initial=-1) + 1]
    starts = width * np.arange(len(counts))
    named = dict(zip(("writebacks", "invalidates", "refetches"), counts.T, strict=True))
    return {"start_ns": starts, "end_ns": np.minimum(starts + width, time_ns), **named}
