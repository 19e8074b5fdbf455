"""The engine's state, as record arrays. Times are in nanoseconds, and a line is an address shifted right."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from tracekit_replay.cpu.settings import MAX_WRITE_BUFFERS, SETTINGS
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Cause, Counter

# Numba turns signed and unsigned integers into floats where they meet, so all but addresses and masks are signed.
signed = cast(Callable[[Any], int], np.int64)

NEVER = 1 << 62
PREFETCH_STREAMS = 32
WORD_SLOTS = 4096

# What a request is to the engine.
OTHER, LOAD, STORE, STREAMING_STORE, LOCKED, FAILED_CAS, SPIN, PREFETCH, FLUSH, RENDEZVOUS = range(10)
# How far a thread is through its row.
UNISSUED, LOADING, ACCESSING = range(3)
# Where a line comes from. NEAR and FAR are other cores, under this L3 or under another.
L1, L2, L3, DRAM, NEAR, FAR = range(6)
# A core's queues of misses.
LOADS, STORES, PREFETCHES = range(3)


def _record(integers: str, times: str = "", *arrays: tuple[str, str, int]) -> np.dtype[np.void]:
    fields: list[Any] = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in times.split()]
    return np.dtype(fields + [(name, kind, (length,)) for name, kind, length in arrays], align=True)


CONTROL = np.dtype(
    SETTINGS.descr
    + _record(
        "by_clock "  # clocks run in step, so that shared resources can queue
        "tracked "  # the directory is kept
        "used_cores "
        "fuel "  # what is left of the room that the growing tables were given
        "stamp "  # counts writes, to tell which came first
        "lines contests copies writes free_write tallies sharing_rows",
        "weight dram_free",  # `weight` is the running thread's share of the run's time
    ).descr
)
THREAD = _record(
    "core phase bytes_done attempts seen cause",  # `seen` is the stamp at which a CAS loop last read
    "waited",  # `waited` is for the line of a locked operation, and is charged once its outcome is known
)
CORE = _record(
    "number group instructions stores loads_due stores_due owed_lines open_buffers",
    # `met` is when it last took a line from another core. `port_free` is for its path beyond L2.
    # `shadow` is how long its last load or locked operation held up later accesses, while other instructions could run.
    "clock met port_free loaded streamed shadow locked_at",
    ("stream_line", "i8", PREFETCH_STREAMS),
    ("stream_step", "i8", PREFETCH_STREAMS),
    ("buffer_line", "i8", MAX_WRITE_BUFFERS),
    ("buffer_filled", "u8", MAX_WRITE_BUFFERS),
    ("buffer_request", "i8", MAX_WRITE_BUFFERS),
    ("buffer_was_cached", "i8", MAX_WRITE_BUFFERS),
)
# Its sets start at tags[first]. `set_mask` is -1 unless their number is a power of two.
CACHE = _record("first sets set_mask ways")
MISS = _record("line due request cause", "done")
QUEUE = _record("first count", "last_done")  # a ring in `misses`
# A request: what it is, and what it has cost. `reach` is its size if `hits` can serve it, and otherwise NEVER.
PLAN = _record(
    "reach writes request kind size loops reloads is_cas before after synchronises contends "
    "observed flushed_lines refetches",
    "issue_ns",
    ("spent", "f8", 2 * len(Cause)),  # per cause: weighted, then plain
    ("counts", "i8", len(Counter)),
)
# `key` is the line plus one. Core c has bit c % 64 of `holders`, which may be stale. `owner` may hold it dirty.
LINE = np.dtype([("key", "i8"), ("holders", "u8"), ("owner", "i4"), ("contest", "i4")])
# A line that some core has lost. Index 0 of this and the next two tables means none.
CONTEST = np.dtype(
    [("written_until", "f8")]
    + [(name, "i4") for name in ("copies", "writes", "losers", "cause", "flusher", "unbroken")]
)
# One core's part in a contest. `lost` is the stamp of the write that took the line, or 0.
# `wrote` is one more than the request of its last plain store in its latest turn, or 0.
COPY = np.dtype(
    [("lost", "i8"), ("arrived", "f8"), ("reads_until", "f8"), ("writes_until", "f8")]
    + [(name, "i4") for name in ("core", "next", "wrote")]
    + [("wrote_offset", "i2"), ("wrote_end", "i2")]
)
# The bytes from `start` to `end`, of which the latest access began at `offset`.
WRITE = np.dtype(
    [("stamp", "i8"), ("request", "i4"), ("next", "i4")] + [(name, "i2") for name in ("core", "start", "end", "offset")]
)
TALLY = _record("subject requests detail count")
WORD = np.dtype([("addr", "u8"), ("stamp", "i8"), ("core", "i8")])


class Cpu(NamedTuple):
    control: Array  # one record
    cores: Array
    plans: Array  # by request
    caches: Array  # three per core
    tags: Array
    queues: Array  # three per core
    misses: Array
    l3_free: Array  # when each L3's path to memory is free


class Directory(NamedTuple):
    """The tables that grow with the program's footprint, and what CAS loops compare with."""

    lines: Array  # a hash table
    contests: Array
    copies: Array
    writes: Array
    tallies: Array  # a hash table
    words: Array


class Rows(NamedTuple):
    """The columns of Events that a CPU reads."""

    request: Array
    addr: Array
    value: Array
    work: Array
    flags: Array
