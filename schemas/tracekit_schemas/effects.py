"""The tables of one replay. They are aggregates, so their size follows the program and not the length of the run."""

from typing import NamedTuple

import pyarrow as pa

from tracekit_schemas.vocabulary import Counter

_ID, _COUNT, _TIME, _ADDRESS = pa.uint32(), pa.int64(), pa.float64(), pa.uint64()
_COUNTERS = {counter.label: _COUNT for counter in Counter}

EFFECTS = {
    # `time_ns` is the share of the run's time and adds up to it; `thread_ns` is the delay summed over streams.
    # What belongs to no request, such as launch overhead, has a null one.
    "costs": pa.schema({"request": _ID, "cause": pa.uint8(), "time_ns": _TIME, "thread_ns": _TIME}),
    # A run's counters are the sums of this table.
    "traffic": pa.schema({"request": _ID, **_COUNTERS}),
    "launches": pa.schema({"launch": _ID, "start_ns": _TIME, "end_ns": _TIME, **_COUNTERS}),
    # `level` is `l1` or `l2`, and `kind` is `writeback` or `invalidate`.
    "flushes": pa.schema(
        {
            "request": _ID,
            "level": pa.string(),
            "kind": pa.string(),
            "operations": _COUNT,
            "lines": _COUNT,
            "refetches": _COUNT,
        }
    ),
    # Counted per lane. `observed_attempts` is what the recording saw, or null.
    "cas": pa.schema({"request": _ID, "attempts": _COUNT, "retries": _COUNT, "observed_attempts": _COUNT}),
    "cas_histogram": pa.schema({"request": _ID, "attempt": pa.uint32(), "successes": _COUNT}),
    # `request` suffered and `other_request` wrote. Past a bound on rows, further hits have a null line and offsets.
    "sharing": pa.schema(
        {
            "line": _ADDRESS,
            "offset": pa.uint32(),
            "request": _ID,
            "other_offset": pa.uint32(),
            "other_request": _ID,
            "is_false": pa.bool_(),
            "hits": _COUNT,
        }
    ),
    # Who touches which bytes of the most contended lines. Past a bound on rows, further streams have a null one.
    "line_uses": pa.schema(
        {
            "line": _ADDRESS,
            "offset": pa.uint32(),
            "size": pa.uint32(),
            "stream": _ID,
            "request": _ID,
            "reads": _COUNT,
            "writes": _COUNT,
        }
    ),
    # `contended` counts the acquisitions that waited. Past a bound on rows, further locks have a null address.
    "locks": pa.schema(
        {
            "request": _ID,
            "addr": _ADDRESS,
            "acquisitions": _COUNT,
            "contended": _COUNT,
            "held_ns": _TIME,
            "idle_ns": _TIME,  # the part of that in which the holder waited at a flag, a barrier or a join
            "waited_ns": _TIME,
        }
    ),
    "timeline": pa.schema(
        {"start_ns": _TIME, "end_ns": _TIME, "writebacks": _COUNT, "invalidates": _COUNT, "refetches": _COUNT}
    ),
}

# A row per pair of requests. `request` is the earlier access of a race, and the write of a stale read. The address and
# threads are those of an early instance, and `accesses` counts the lane accesses that came second in one.
_PAIR = pa.schema(
    {
        "request": _ID,
        "other_request": _ID,
        "addr": _ADDRESS,
        "stream": _ID,
        "lane": pa.uint8(),
        "other_stream": _ID,
        "other_lane": pa.uint8(),
        "accesses": _COUNT,
        "missing": pa.string(),  # the kind of fault, for programs
        "reason": pa.string(),  # the same in words
        "scope": pa.uint8(),  # the narrowest that holds both threads
        "signal_request": _ID,  # this and the next two are the faulty hand-over, or null
        "wait_request": _ID,
        "fence_request": _ID,
    }
)

# A row for each thread of each cycle of atomics that the memory model allows, in the order of the cycle. A thread that
# only stores, inside a link, has the same access twice. Cycles are distinct by their requests, and the addresses and
# threads are those of an early instance.
REORDERINGS = pa.schema(
    {
        "cycle": _ID,  # numbered from 0 in each run, shortest first
        "request": _ID,  # the thread's earlier access
        "other_request": _ID,  # its later one
        "addr": _ADDRESS,
        "other_addr": _ADDRESS,
        "stream": _ID,
        "lane": pa.uint8(),
        "swaps": pa.bool_(),  # the two need an order that they lack; every cycle has such a row
        "on_machine": pa.bool_(),  # this machine allows the cycle, and lets these two swap
        "fence_order": pa.uint8(),  # the weakest fence between them that does its part, or null unless `swaps`
        "fence_scope": pa.uint8(),
        # The rest is of the whole cycle, and the same in each of its rows.
        "accesses": _COUNT,  # of lanes, that were seen to close it
        "shape": pa.string(),  # such as `store buffering`
        "outcome": pa.string(),  # what no interleaving gives, in words
        "repair": pa.string(),  # a policy that forbids it with those fences
        "order_repair": pa.string(),  # one that does so with stronger orders on the accesses, or null
    }
)


class Checker(NamedTuple):
    """One question that is asked of every run."""

    field: str  # of Safety and of a run, that holds its answer
    passes: str  # that answer when all is well
    fails: str  # and when it has findings
    table: str  # of those
    schema: pa.Schema


CHECKERS = (
    Checker("verdict", "safe", "race", "races", _PAIR),
    Checker("visibility", "fresh", "stale", "stale_reads", _PAIR),
)
SAFETY = {checker.table: checker.schema for checker in CHECKERS} | {"reorderings": REORDERINGS}
