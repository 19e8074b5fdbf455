"""From what an engine has counted to the tables of effects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from tracekit_replay.timing import tallies
from tracekit_replay.timing.tallies import NO_LINE, SharingTable, Timeline
from tracekit_schemas.effects import EFFECTS
from tracekit_schemas.events import Array
from tracekit_schemas.frames import frame
from tracekit_schemas.vocabulary import Cause, Counter

_NONE = -1
# The columns that count each cache operation, the lines that it affected, and the misses that it caused.
_FLUSHES = (
    ("l1", "invalidate", Counter.L1_INVALIDATES, tallies.L1_LINES_DROPPED, tallies.L1_REFETCHES),
    ("l2", "invalidate", Counter.L2_INVALIDATES, tallies.L2_LINES_DROPPED, tallies.L2_REFETCHES),
    ("l2", "writeback", Counter.L2_WRITEBACKS, tallies.LINES_WRITTEN_BACK, _NONE),
)


def effect_tables(counts: Array, **tables: Mapping[str, Any] | pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The given tables, and those that follow from each request's counts."""
    active, tried = np.flatnonzero(counts[:, : len(Counter)].any(1)), np.flatnonzero(counts[:, Counter.CAS_ATTEMPTS])
    tables["traffic"] = {"request": active, **_counters(counts[active])}
    tables["flushes"] = _flushes(counts)
    tables["cas"] = {
        "request": tried,
        "attempts": counts[tried, Counter.CAS_ATTEMPTS],
        "retries": counts[tried, Counter.CAS_RETRIES],
        "observed_attempts": [seen or None for seen in counts[tried, tallies.OBSERVED_ATTEMPTS].tolist()],
    }
    return {name: frame(EFFECTS[name], columns) for name, columns in tables.items()}


def cost_table(shares: Array, delays: Array, launch_ns: float | None = None) -> pl.DataFrame:
    """Both arrays are by request and cause."""
    request, cause = np.divmod(np.flatnonzero(shares + delays != 0), shares.shape[1])
    costs = pl.DataFrame(
        {"request": request, "cause": cause, "time_ns": shares[request, cause], "thread_ns": delays[request, cause]}
    )
    if launch_ns is None:
        return costs
    return costs.vstack(pl.DataFrame([(None, int(Cause.LAUNCH), launch_ns, launch_ns)], costs.schema, orient="row"))


def launch_table(starts: Array, ends: Array, counts: Array) -> dict[str, Array]:
    return {"launch": np.arange(len(counts)), "start_ns": starts, "end_ns": ends, **_counters(counts)}


def sharing_table(table: SharingTable, line_shift: int) -> pl.DataFrame:
    if not table.room.used:
        return frame(EFFECTS["sharing"])
    rows = table.rows[: table.room.used]
    columns = {name: rows[name].copy() for name in EFFECTS["sharing"].names}
    columns["line"] = rows["line"].astype(np.uint64) << np.uint64(line_shift)
    placed = pl.Series(rows["line"] != NO_LINE)
    return pl.DataFrame(columns).with_columns(pl.when(placed).then(pl.col("line", "offset", "other_offset")))


def timeline_table(timeline: Timeline, width: float, time_ns: float) -> dict[str, Array]:
    """In buckets of `width`, a multiple of its own. They reach as far as the last cache operation."""
    used = np.flatnonzero(timeline.counts.any(1)).max(initial=-1) + 1
    counts = np.add.reduceat(timeline.counts[:used], np.arange(0, used, max(int(width / timeline.width), 1)))
    starts = width * np.arange(len(counts))
    columns = (starts, np.minimum(starts + width, time_ns), *counts.T)
    return dict(zip(EFFECTS["timeline"].names, columns, strict=True))


def _counters(counts: Array) -> dict[str, Array]:
    columns = counts.T.copy()
    return {counter.label: columns[counter] for counter in Counter}


def _flushes(counts: Array) -> dict[str, Any]:
    levels, kinds, operations, lines, refetches = map(np.array, zip(*_FLUSHES, strict=True))
    which, request = np.nonzero(counts[:, operations].T)
    return {
        "request": request,
        "level": levels[which].tolist(),
        "kind": kinds[which].tolist(),
        "operations": counts[request, operations[which]],
        "lines": counts[request, lines[which]],
        "refetches": np.where(refetches[which] == _NONE, 0, counts[request, refetches[which]]),
    }
