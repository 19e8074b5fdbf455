"""All that the second pass keeps, as record arrays, and the pools that it takes them from."""

from typing import Any, NamedTuple

import numpy as np

from tracekit_replay.checker.clocks import Clocks
from tracekit_replay.checker.contested import PAGE_BITS
from tracekit_replay.checker.layout import Layout
from tracekit_replay.checker.meanings import FLUSHED
from tracekit_replay.checker.table import Table, wide
from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import Array

CELL_BITS = 4
CELL, CELLS = 1 << CELL_BITS, 1 << (PAGE_BITS - CELL_BITS)
LOG_ENTRIES = 1 << 20

# The columns of a sheet, which holds the clocks of a lane, a flag, a barrier or a launch. KNOWN is what happens before
# it by the model. Then come the writes that have reached each stage, from ISSUED to FLUSHED.
KNOWN = 0
# Added to DRAINED or FLUSHED: the same as of the last invalidate of that cache.
PAST_L1, PAST_L2 = 2, 4
COMMON = FLUSHED + PAST_L2 + 1  # the columns so far pass through a barrier
# A lane's, by scope: KNOWN and its own time at its last release fence, and what its next acquire fence will bring.
FENCED, FENCED_AT, PENDING = COMMON, COMMON + 3, COMMON + 6
OWN = COMMON + 8  # plus a stage: the time up to which the lane's own writes have reached it
COLUMNS = OWN + FLUSHED + 1
# A flag's: by scope what was released through it, and apart from that by a lock's readers; then its last write.
RELEASED, RELEASED_BY_READERS, WRITER, WRITE = COMMON, COMMON + 3, COMMON + 6, COMMON + 7
# A barrier's, or a launch's.
MEMBERS, ENDED = COMMON, COMMON + 1

# Spaces in `names`, beside those of waits.
TABLES = 3
RACES, STALE_READS, COUNTED_BARRIERS = (-(1 << 31) + number for number in range(TABLES))

# What stops a run early.
NEEDS_MACHINE, OUT_OF_ROOM = 1, 2

# Accesses to a cell by lanes of one warp at one time. In a crowd, which has no `lanes`, `time` is a clock of them all.
# In a cell's list of flags, `time` is the flag's sheet.
ENTRY = np.dtype(
    [
        ("lanes", "i8"),
        ("next", "i4"),
        ("request", "i4"),
        ("first", "i4"),
        ("time", "i4"),
        ("start", "i4"),  # of the access, from the start of the cell
        ("bytes", "i4"),
    ]
)
HISTORY, FLAGS = 0, 1  # a cell's two lists


def _integers(names: str, kind: str = "i8") -> np.dtype[np.void]:
    return np.dtype([(name, kind) for name in names.split()])


# A stream's time is even at each synchronising row, and odd between them. Until it has sheets of its own, one for
# each lane, its `stride` is 0 and it reads its launch's.
WARP = _integers("time sheet stride meeting barriers", "i4")
BLOCK = _integers("meeting pages live irregular", "i4")  # `pages` is its shared memory, linked through their `item`
# A synchronising operation. `ordinal` is which write of its address it makes or waits for, if any are waited for.
LOGGED = np.dtype([("addr", "i8"), ("ordinal", "i8"), ("lanes", "i8"), *_integers("first time request", "i4").descr])
FINDING = _integers("table request thread time other_request other_thread other_time addr logged accesses serial stage")
CONTROL = _integers(
    # Fixed for a run.
    "width scopes narrowest follows_flags has_waits keeps_ended "
    "machine may_restart coherent private_l2 lockstep honoured "
    # The lane access in hand. `sheet` is the lane's, and `unit` that of its wave where lanes go in lockstep.
    "stream request block first lane time addr sheet unit serial "
    # Pools.
    "entries free_entry sheets free_sheet free_warp findings logged "
    # Outcomes.
    "stop doubted relied_on_flush"
)


class State(NamedTuple):
    control: Array  # one record
    layout: Layout
    meanings: Array  # by request
    clocks: Clocks
    sheets: Array  # those of the launches come first, from 1
    warps: Array  # by stream
    blocks: Array
    waits_from: Array  # launch l waits for waits_for[waits_from[l] : waits_from[l + 1]]
    waits_for: Array
    doubtful: Array  # by stream: it may be ordered by a hand-over that the trace does not show
    homes: Array  # the first and last byte and the device of each region, sorted
    pages: Table
    heads: Array  # by cell of a page, then HISTORY or FLAGS
    entries: Array
    names: Table
    log: Array  # a ring
    findings: Array


@inlined
def new_entry(state: State) -> int:
    control = state.control[0]
    index = control.free_entry
    if index:
        control.free_entry = state.entries[index].next
    elif control.entries + 1 < len(state.entries):
        control.entries += 1
        index = control.entries
    else:
        control.stop = OUT_OF_ROOM
    return wide(index)


@inlined
def drop_entry(state: State, cell: int, kind: int, before: int, index: int) -> None:
    entry, control = state.entries[index], state.control[0]
    if before:
        state.entries[before].next = entry.next
    else:
        state.heads[cell, kind] = entry.next
    entry.next, entry.time, control.free_entry = control.free_entry, 0, index


@step
def new_sheets(control: Any, sheets: Array, count: int) -> int:
    """Blank sheets in a row: one, or one for each lane of a warp."""
    first = control.free_sheet if count == 1 else control.free_warp
    if first:
        _set_free(control, count, sheets[first, 0])
        sheets[first, 0] = 0
    elif control.sheets + count < len(sheets):
        first = control.sheets + 1
        control.sheets += count
    else:
        control.stop = OUT_OF_ROOM
    return wide(first)


@step
def drop_sheets(control: Any, sheets: Array, first: int, count: int) -> None:
    for sheet in range(first, first + count):
        for column in range(COLUMNS):
            sheets[sheet, column] = 0
    sheets[first, 0] = control.free_sheet if count == 1 else control.free_warp
    _set_free(control, count, np.int32(first))


@inlined
def _set_free(control: Any, count: int, first: Any) -> None:
    if count == 1:
        control.free_sheet = first
    else:
        control.free_warp = first


@inlined
def log(state: State, lanes: int, ordinal: int) -> None:
    control = state.control[0]
    entry = state.log[control.logged & (LOG_ENTRIES - 1)]
    entry.addr, entry.ordinal, entry.lanes = control.addr, ordinal, lanes
    entry.first, entry.time, entry.request = control.first, control.time, control.request
    control.logged += 1
