"""The compiled loop that follows each lane from one record to its next, adding what ran in between."""

from typing import Any, NamedTuple

import numpy as np

from tracekit.sass.rows import CONTINUES, LANES, ROOM, new_rows, put_row
from tracekit.sass.steps import find_step
from tracekit.sass.warp import ACCESSES, MEETS, WARP, charge, execute
from tracekit_replay.bits import lowest_bit
from tracekit_replay.jit import compiled, inlined, step
from tracekit_schemas.events import Array

DONE, FULL, NEW_EDGE, NO_SLOT = range(4)
LAUNCH = np.dtype([(name, "i8") for name in ("first_stream", "threads", "entry")])
_CURSOR = np.dtype([(name, "i8") for name in ("at", "rows", "key", "free", "ended")])
_MOST_RUNNING = 1 << 18  # far more warps than GPUs run at once
_BARRIERS_PER_BLOCK = 16


class State(NamedTuple):
    cursor: Array
    launches: Array
    slot_of: Array  # by stream, from 1, while the warp runs
    free: Array
    warps: Array  # by slot
    last_places: Array  # by slot and lane
    rows: Array


def new_state(launches: Array, streams: int) -> State:
    slots = min(streams, _MOST_RUNNING)
    cursor = np.zeros(1, _CURSOR)
    cursor["free"] = slots
    by_slot = np.zeros(slots + 1, WARP), np.zeros((slots + 1, LANES), np.int32)
    return State(cursor, launches, np.zeros(streams, np.int32), np.arange(slots, 0, -1), *by_slot, new_rows())


@compiled
def follow(records: Array, places: Array, state: State, edges: Array, steps: Array) -> int:
    cursor = state.cursor[0]
    while cursor.at < len(records):
        record, place = records[cursor.at], np.int64(places[cursor.at])
        end, mask = cursor.at + 1, np.int64(record.mask)
        while end < len(records) and records[end].continues:
            mask |= records[end].mask
            end += 1
        launch = state.launches[record.launch]
        block = launch.first_stream + np.int64(record.block) * ((launch.threads + LANES - 1) // LANES)
        stream = block + record.warp
        if state.slot_of[stream] == 0 and not _begin(state, launch, stream, record.warp):
            return NO_SLOT
        slot = state.slot_of[stream]
        warp, last = state.warps[slot], state.last_places[slot]

        # Lanes may come here by different ways. All must be known before any is taken.
        left, needed = mask, ROOM
        while left:
            cursor.key = _key(last, left, place)
            edge = edges[find_step(edges, cursor.key)]
            if edge.key == 0:
                return NEW_EDGE
            left &= ~_companions(last, left)
            needed += 2 * edge.count
        if cursor.rows + needed > len(state.rows):
            return FULL
        left, final = mask, 0
        while left:
            edge, group = edges[find_step(edges, _key(last, left, place))], _companions(last, left)
            final = edge.first + edge.count - 1
            for number in range(edge.first, final):
                cursor.rows = _execute(warp, steps[number], stream, group, state.rows, cursor.rows)
            left &= ~group
        for lane in range(LANES):
            last[lane] = place if mask >> lane & 1 else last[lane]

        one = steps[final]
        if one.action == MEETS:
            warp.meeting_value = record.size // LANES if record.size < launch.threads else 0
            warp.meeting_addr = block * _BARRIERS_PER_BLOCK + np.int64(record.addr) if warp.meeting_value else 0
        cursor.rows = _execute(warp, one, stream, mask, state.rows, cursor.rows)
        for part in range(cursor.at, end if one.action == ACCESSES else 0):
            row = put_row(state.rows, cursor.rows, stream, one.code, records[part].mask)
            row.addr, row.stride, row.flags = records[part].addr, records[part].stride, CONTINUES
            if part == cursor.at:
                charge(warp, row)
            cursor.rows += 1
        if warp.live == 0:
            state.free[cursor.free], state.slot_of[stream] = slot, 0
            cursor.free += 1
            cursor.ended += 1
        cursor.at = end
    return DONE


@step
def _execute(warp: Any, one: Any, stream: int, mask: Any, rows: Array, at: int) -> int:
    return execute(warp, one, stream, mask, rows, at)


@inlined
def _begin(state: State, launch: Any, stream: int, number: int) -> bool:
    cursor = state.cursor[0]
    if cursor.free == 0:
        return False
    cursor.free -= 1
    slot = state.slot_of[stream] = state.free[cursor.free]
    warp = state.warps[slot]
    warp.live = (1 << min(LANES, launch.threads - LANES * number)) - 1
    for word in range(len(warp.loading)):
        warp.loading[word] = 0
    for lane in range(LANES):
        state.last_places[slot, lane] = launch.entry
    return True


@inlined
def _key(last: Array, lanes: Any, place: Any) -> int:
    return int((np.int64(last[lowest_bit(np.uint64(lanes))]) + 1) << 32 | place)


@inlined
def _companions(last: Array, lanes: Any) -> Any:
    """Those of the lanes that come from where the lowest does."""
    origin, group = last[lowest_bit(np.uint64(lanes))], 0
    for lane in range(LANES):
        group |= (last[lane] == origin) << lane
    return group & lanes
