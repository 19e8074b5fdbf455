"""From the engine's state at the end of a run to its tables."""

import numpy as np
import polars as pl

from tracekit_replay.cpu import state
from tracekit_replay.cpu.build import Model
from tracekit_replay.cpu.tally import CAS_SUCCESSES, MOMENTS, OTHER_LINES, TIMELINE_BITS
from tracekit_replay.frames import frame
from tracekit_replay.results import Effects
from tracekit_schemas.effects import EFFECTS
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Cause, Counter

_NEAR_ITS_LIMIT = 0.7
_BOTTLENECKS = {
    "issue": (Cause.ISSUE,),
    "coherence": (Cause.FALSE_SHARING, Cause.TRUE_SHARING, Cause.LINK),
    "atomic": (Cause.ATOMIC, Cause.CAS_RETRY),
    "fence": (Cause.FENCE, Cause.WRITEBACK, Cause.INVALIDATE),
    "l2": (Cause.L2,),
    "latency": (Cause.L1, Cause.L3, Cause.DRAM, Cause.WAIT),
}


def collect_effects(model: Model, waited: Array | float, caveats: tuple[str, ...]) -> Effects:
    control, plans = model.cpu.control[0], model.cpu.plans
    counts = plans["counts"].copy()
    counts[plans["kind"] == state.PREFETCH, Counter.L1_MISSES : Counter.L3_MISSES + 1] = 0
    shares, delays = plans["spent"][:, 0::2].copy(), plans["spent"][:, 1::2].copy()
    delays[:, Cause.WAIT] += waited
    # Threads that idle at a barrier or a join take no share of the run's time. Those at a lock or a flag do.
    shares[:, Cause.WAIT] += waited * plans["contends"] / len(model.threads)
    time_ns = float(model.cpu.cores["clock"].max())
    shares *= time_ns / (shares.sum() or 1.0)
    dram_lines = (counts[:, Counter.DRAM_READ_BYTES] + counts[:, Counter.DRAM_WRITE_BYTES]) / control["line"]
    line_ns = max(control["dram_line_ns"], control["l3_dram_line_ns"] / len(model.cpu.l3_free))
    if not control["by_clock"] and (least := dram_lines.sum() * line_ns) > time_ns:
        # In the recorded order nothing queues for memory, so its bandwidth is a floor.
        shares[:, Cause.DRAM] += (least - time_ns) * dram_lines / dram_lines.sum()
        time_ns = float(least)
    line_ns = max(line_ns, min(control["core_read_line_ns"], control["core_streaming_line_ns"]) / control["used_cores"])
    saturated = time_ns > 0 and dram_lines.sum() * line_ns >= _NEAR_ITS_LIMIT * time_ns
    by_cause = shares.sum(axis=0)
    busiest = max(_BOTTLENECKS, key=lambda name: by_cause[list(_BOTTLENECKS[name])].sum())
    tallies = model.directory.tallies
    tallies = np.sort(tallies[tallies["count"] > 0], order=["subject", "requests", "detail"])
    request, cause = np.nonzero(shares + delays)
    busy = np.flatnonzero(counts.any(axis=1))
    totals = {counter.label: [counts[:, counter].sum()] for counter in Counter}
    columns = {
        "costs": {
            "request": request,
            "cause": cause,
            "time_ns": shares[request, cause],
            "thread_ns": delays[request, cause],
        },
        "traffic": {"request": busy} | {counter.label: counts[busy, counter] for counter in Counter},
        "launches": {"launch": [0], "start_ns": [0.0], "end_ns": [time_ns]} | totals,
    }
    tables = {name: frame(EFFECTS[name], table) for name, table in columns.items()}
    tables |= _cas_tables(plans, tallies[tallies["subject"] == CAS_SUCCESSES])
    tables["sharing"] = _sharing(tallies[tallies["subject"] >= OTHER_LINES], int(control["line_shift"]))
    if counts[:, Counter.L2_INVALIDATES].any():
        tables |= {"flushes": _flushes(plans), "timeline": _timeline(tallies[tallies["subject"] == MOMENTS], time_ns)}
    return Effects(time_ns, "dram" if saturated else busiest, tables, caveats)


def _cas_tables(plans: Array, successes: Array) -> dict[str, pl.DataFrame]:
    plans = plans[plans["counts"][:, Counter.CAS_ATTEMPTS] > 0]
    attempts = plans["counts"][:, Counter.CAS_ATTEMPTS]
    cas = {
        "request": plans["request"],
        "attempts": attempts,
        "retries": plans["counts"][:, Counter.CAS_RETRIES],
        "observed_attempts": pl.Series(np.where(plans["is_cas"], attempts, plans["observed"])).replace(0, None),
    }
    histogram = {"request": successes["requests"], "attempt": successes["detail"], "successes": successes["count"]}
    return {"cas": frame(EFFECTS["cas"], cas), "cas_histogram": frame(EFFECTS["cas_histogram"], histogram)}


def _sharing(hits: Array, line_shift: int) -> pl.DataFrame:
    unplaced = np.flatnonzero(hits["subject"] == OTHER_LINES)
    places = {
        "line": hits["subject"].astype(np.uint64) << np.uint64(line_shift),
        "offset": hits["detail"] >> 17,
        "other_offset": hits["detail"] >> 1 & 0xFFFF,
    }
    columns = {
        **{name: pl.Series(column).scatter(unplaced, None) for name, column in places.items()},
        "request": hits["requests"] >> 32,
        "other_request": hits["requests"] & 0xFFFFFFFF,
        "is_false": hits["detail"] & 1 == 1,
        "hits": hits["count"],
    }
    return frame(EFFECTS["sharing"], columns)


def _flushes(plans: Array) -> pl.DataFrame:
    """clflush empties every level. It is listed under L2, as the counters that it adds to are."""
    plans = plans[plans["counts"][:, Counter.L2_INVALIDATES] > 0]
    dirty = plans["counts"][:, Counter.L2_WRITEBACKS]
    columns = {
        "request": np.tile(plans["request"], 2),
        "level": ["l2"] * 2 * len(plans),
        "kind": ["invalidate"] * len(plans) + ["writeback"] * len(plans),
        "operations": np.concatenate([plans["counts"][:, Counter.L2_INVALIDATES], dirty]),
        "lines": np.concatenate([plans["flushed_lines"], dirty]),
        "refetches": np.concatenate([plans["refetches"], np.zeros_like(dirty)]),
    }
    return frame(EFFECTS["flushes"], columns).filter(pl.col("operations") > 0)


def _timeline(moments: Array, time_ns: float) -> pl.DataFrame:
    width = 1 << max(int(time_ns).bit_length() - TIMELINE_BITS, 0)
    counts = np.zeros((3, moments["detail"].max() // width + 1), np.int64)
    np.add.at(counts, (moments["requests"], moments["detail"] // width), moments["count"])
    starts = np.arange(counts.shape[1]) * float(width)
    columns = (starts, np.minimum(starts + width, time_ns), *counts)
    return frame(EFFECTS["timeline"], dict(zip(EFFECTS["timeline"].names, columns, strict=True)))
