"""The scheduler's state, as record arrays. In every index, -1 means none."""

from typing import NamedTuple

import numpy as np

from tracekit_schemas.events import Array


def _record(integers: str, times: str = "") -> np.dtype[np.void]:
    return np.dtype([(name, "f8") for name in times.split()] + [(name, "i8") for name in integers.split()], align=True)


CURSOR = np.dtype(
    [
        ("clock", "f8"),
        ("left", "i8"),  # rows not yet retired
        ("at", "i4"),  # the current instruction is rows[at : at + span]
        ("span", "i4"),
        ("buffered", "i4"),  # rows from `at` on that are in memory
        ("segment", "i4"),
        ("taken", "i4"),  # rows of the segment already retired
        ("launch", "i4"),
        ("block", "i4"),  # an index into `blocks`
        ("device", "i4"),
        ("unit", "i4"),  # the compute unit within its device
        ("next_parked", "i8"),
        ("parked_on", "i4"),  # the request that it waits at
        ("joiners", "i8"),
        ("admitted", "?"),  # the current instruction has passed its wait, lock or join
        ("unborn", "?"),
        ("ended", "?"),
    ],
    align=True,
)
# Its streams are members[first : first + count], and `group` is the block's number modulo Capacity.groups.
BLOCK = _record("launch first count live group unit arrived parked", "arrival")
LAUNCH = _record(
    "device next_block end_block live_blocks prerequisites first_successor end_successor next_pending "
    "threads shared_bytes registers",
    "start end",
)
UNIT = _record("blocks threads shared_bytes registers")
LOCK = _record("holder holders exclusive parked last_parked tickets", "freed")
MEETING = _record("arrived parked", "arrival")  # a counted barrier
FLAG = np.dtype([("writes", "u8"), ("first_mark", "i4"), ("next_mark", "i4"), ("end_mark", "i4")], align=True)
MARK = np.dtype([("writes", "u8"), ("time", "f8"), ("parked", "i8")], align=True)  # a write that some wait names
READY = np.dtype([("key", "f8"), ("tag", "i8")])
CONTROL = np.dtype(
    [
        (name, "f8" if name == "launch_ns" else "i8")
        for name in (
            *("recorded", "ticketed", "wake_all", "descriptor", "slot_rows", "slot_mask", "read_failed"),
            *("ready", "sequence", "running", "retired", "pending", "last_pending", "next_unit", "overcommitted"),
            *("units", "groups", "blocks", "threads", "shared_bytes", "registers", "launch_ns"),
            *("first_lock", "first_meeting", "lenient", "abandoned"),
        )
    ]
)

# What a request means to the scheduler, and the bit that says its addresses belong to one block.
NOTHING, SIGNAL, WAIT, TAKE, TAKE_SHARED, FREE, BARRIER, SPAWN, JOIN = range(9)
PER_BLOCK = 16


class Capacity(NamedTuple):
    """Compute units per device, and what fits on each. The defaults hold everything at once."""

    units: int = 1
    groups: int = 1  # block b runs on a unit u with u % groups == b % groups
    blocks: int = 1 << 30
    threads: int = 1 << 30
    shared_bytes: int = 1 << 30
    registers: int = 1 << 30
    launch_ns: float = 0.0  # from the end of a launch's prerequisites to its first block


class Schedule(NamedTuple):
    control: Array  # one record
    cursors: Array  # by stream
    rows: Array  # a window on the spool for each slot; stream s uses slot s & slot_mask
    narrow_rows: Array  # where narrow rows are read to, before they are widened into `rows`
    slot_owners: Array
    segments: Array
    ready: Array  # a binary heap
    meanings: Array  # by request
    waited: Array  # by request, in nanoseconds
    blocks: Array
    members: Array
    launches: Array
    successors: Array
    units: Array
    keys: Array  # the addresses of the flags, then the locks, then the meetings, each part sorted
    flags: Array
    marks: Array
    locks: Array
    meetings: Array
