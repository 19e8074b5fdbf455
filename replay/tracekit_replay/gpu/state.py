"""The engine's state. All of it starts as zeros, so that the pages which a small trace never touches cost nothing."""

from typing import Any, NamedTuple

import numpy as np

from tracekit_schemas.events import Array


def _record(**fields: str) -> np.dtype[np.void]:
    return np.dtype([(name, kind) for kind, names in fields.items() for name in names.split()], align=True)


# Who is issuing, and how the line on its way has fared.
TRIP = _record(
    f8="now wait ready",  # `wait` is the longest in any queue; `ready` is when an earlier miss on the line returns
    i8="queued_at level ready_cause blame "  # three causes, and the invalidate that made this a miss
    "repeat launch device unit l2 side stream request access "  # `repeat` rounds of a CAS loop may go as one
    "touched stamp ways_used",
)
QUEUE = _record(
    f8="free busy atomic_busy held recent refresh_due",  # `held`: unsent writes, or a time that others must wait for
    i8="atomics read_row write_row reading blocked_warps slot",
)
# Queues of each compute unit, L2, DRAM channel and device.
ISSUE_QUEUE, L1_QUEUE, PORT_OUT, PORT_IN, FENCE_ROUND, FENCE_MERGE, UNIT_QUEUES = range(7)
FABRIC, FLUSHES, L2_QUEUES = range(3)
DRAM_BUS, MEMORY_SIDE, CHANNEL_QUEUES = range(3)
DISPATCH, DEVICE_FENCES, SYSTEM_FENCES, DEVICE_QUEUES = range(4)

BLAMES = 16
CACHE = np.dtype(
    [
        *((name, "i8") for name in ("first_set", "sets", "ways", "kept_dirty", "fold", "epoch", "live", "listed")),
        ("launched", "f8"),  # the start of the latest launch that has used it
        ("blames", "i4", (BLAMES,)),  # who ended each recent epoch
    ]
)
# `low` and `high` hold a byte of each way's tag, and `order` the ways by recency. `dirty` to `copied` are sets of ways.
SET = _record(u8="low high order", i8="first_way dirty streaming", i4="partial copied", u1="listed")
# `valid`, `lost` and `pending` are sets of sectors, and `dirty` of words. `request` wrote it, or else invalidated it.
WAY = _record(i8="line", f8="ready", u4="dirty epoch", i4="request", u1="valid lost pending cause")
HOME = _record(i8="first end device")  # a run of lines

REQUEST = _record(u8="site", i8="size op space before access after returns posted blocks awaits ok loop")
# One line of an instruction. For an atomic, `packets` has a byte per sector: the most lanes on any word of it.
TOUCH = _record(i8="line words request packets l1_set l2_set home_set")
SEEN = _record(i8="stamp index")
WARP = _record(
    f8="loads_done stores_done stall_ns picked share",
    u8="sites",  # a bit for each that it has passed since it last looped
    i4="loads_slot stores_slot stall_slot load_bytes loop phase",
    u4="work",
    u1="blocked",  # its last store found the buffers full
)

COST = _record(f8="thread_ns weight time_ns")
BOOKS = _record(f8="clock share rate settled horizon launch_ns", i8="open parked")
BLOCK = _record(f8="start share seen", i8="parked running")  # `parked` at its barrier
BUCKETS = 256
TIMELINE = np.dtype([("width", "f8"), ("counts", "i8", (BUCKETS, 3))])

# The lanes of one instruction on one word. In a CAS loop they win one a round, from round `first`.
GROUP = _record(u8="addr", i4="request lanes first")
LOOP = _record(i8="groups round rounds repeat next_free")
CONTENDED = _record(u8="addr", i8="lanes")  # in a CAS loop on this word now
HOT_LINE = np.dtype(
    [
        ("line", "i8"),
        ("stamp", "i8"),
        ("until", "f8"),
        ("words", "u4"),
        ("stream", "i4"),
        ("request", "i4"),
        ("recent", "f4", (4,)),
    ],
    align=True,
)
SHARING = _record(i8="line pair place hits")
POOLS = _record(i8="free_loop loops_used sharing_rows")


class Hierarchy(NamedTuple):
    spec: Any
    trip: Any
    timeline: Any
    queues: Array
    caches: Array  # the L1s, then each partition of each L2, then the memory-side caches
    sets: Array
    ways: Array  # handed to sets as they are first used
    dirty_sets: Array  # a list per cache, which starts at its `first_set`
    homes: Array  # sorted; only what is not on the default device
    counts: Array  # a row of columns per request, then per launch


class Lanes(NamedTuple):
    """The current instruction."""

    requests: Array
    touches: Array
    seen: Array  # a hash table over `touches`
    banks: Array


class Ledger(NamedTuple):
    books: Any
    costs: Array  # by slot
    open_slots: Array  # those with a weight


class Atomics(NamedTuple):
    pools: Any
    hot_lines: Array
    contended: Array
    loops: Array  # loop 0 stands for a native atomic
    groups: Array  # 64 per loop
    wins: Array  # by looping request and attempt, each as the difference from the attempt before
    sharing: Array
    sharing_index: Array


class Gpu(NamedTuple):
    memory: Hierarchy
    lanes: Lanes
    atomics: Atomics
    ledger: Ledger
    warps: Array
    blocks: Array
