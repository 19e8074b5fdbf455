"""Folds an instruction that a warp repeats on the same addresses into one, with each lane's attempts as its value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tracekit.sass.rows import CONTINUES, LANES, ROOM, events_of, new_rows, put_lanes, put_row
from tracekit_replay.bits import lowest_bit
from tracekit_replay.jit import compiled, inlined, step
from tracekit_replay.lanes import lane_address
from tracekit_schemas.events import Array, Events

# What becomes of each static instruction.
KEEP = 0
DROP = 1  # repeats go on across it
DROP_AND_END = 2  # the load that opens a CAS loop, which the replay makes again
FOLD = 3
FOLD_AND_SHOW = 4  # the earlier attempts stay, with the value 0

_MOST_HELD = 1 << 18  # far more warps than a GPU runs at once
_STREAM = np.dtype([("left", "i8"), ("slot", "i4"), ("work", "u4"), ("flags", "u4")], align=True)
_HELD = np.dtype([(name, "i8") for name in ("code", "lanes", "latest", "work", "flags", "next_free")])


class _State(NamedTuple):
    modes: Array
    streams: Array
    held: Array  # slot 0 is never used, and heads the list of free ones
    addresses: Array  # by slot and lane
    attempts: Array
    rows: Array


class Folder:
    def __init__(self, modes: Array, stream_rows: Array) -> None:
        streams = np.zeros(len(stream_rows), _STREAM)
        streams["left"] = stream_rows
        slots = min(len(streams), _MOST_HELD) + 1
        held = np.zeros(slots, _HELD)
        held["next_free"][:-1] = np.arange(1, slots)
        lanes = [np.zeros((slots, LANES), np.uint64) for _ in range(2)]
        self._state = _State(modes.astype(np.uint8), streams, held, lanes[0], lanes[1], new_rows())

    def fold(self, events: Events) -> Iterator[Events]:
        done = 0
        while done < events.rows:
            done, count = _fold(self._state, events, done)
            yield events_of(self._state.rows[:count])


@compiled
def _fold(state: _State, events: Events, first: int) -> tuple[int, int]:
    at, total = np.int64(0), len(events.stream)
    addresses, zeros = np.zeros(LANES, np.uint64), np.zeros(LANES, np.uint64)
    while first < total and at + ROOM < len(state.rows):
        end, mask = first + 1, np.int64(events.mask[first])
        while end < total and events.flags[end] & CONTINUES:
            mask |= np.int64(events.mask[end])
            end += 1
        number, code = np.int64(events.stream[first]), np.int64(events.request[first])
        stream, mode = state.streams[number], state.modes[code]
        stream.left -= end - first
        stream.work += events.work[first]
        stream.flags |= events.flags[first]
        held = state.held[stream.slot]
        if mode >= FOLD:
            _spell(events, first, end, addresses)
        if mode >= FOLD and stream.slot and _repeats(held, state.addresses[stream.slot], code, mask, addresses):
            held.latest = mask
            for lane in range(LANES):
                state.attempts[stream.slot, lane] += np.uint64(mask >> lane & 1)
            if mode == FOLD_AND_SHOW:
                at = put_lanes(state.rows, at, number, code, mask, addresses, zeros)
            stream.work = stream.flags = 0
        elif mode != DROP:
            # Lanes that left a loop may run on while the others are still in it.
            at = _release(state, number, held.latest & ~mask if mode == KEEP else np.int64(0), at)
            if mode >= FOLD and state.held[0].next_free:
                _hold(state, stream, code, mask, addresses)
            elif mode != DROP_AND_END:
                at = _copy(events, first, end, stream, mode >= FOLD, state.rows, at)
        if stream.left == 0:
            at = _release(state, number, np.int64(0), at)
        first = end
    return first, int(at)


@inlined
def _spell(events: Events, first: int, end: int, addresses: Array) -> None:
    for row in range(first, end):
        left = events.mask[row]
        while left:
            lane = lowest_bit(left)
            left &= left - np.uint64(1)
            addresses[lane] = lane_address(events.addr[row], events.stride[row], events.mask[row], lane)


@inlined
def _repeats(held: Any, held_addresses: Array, code: Any, mask: Any, addresses: Array) -> bool:
    same = held.code == code and mask & ~held.latest == 0
    for lane in range(LANES):
        same &= mask >> lane & 1 == 0 or held_addresses[lane] == addresses[lane]
    return bool(same)


@inlined
def _hold(state: _State, stream: Any, code: Any, mask: Any, addresses: Array) -> None:
    stream.slot = state.held[0].next_free
    held = state.held[stream.slot]
    state.held[0].next_free = held.next_free
    held.code, held.lanes, held.latest, held.work, held.flags = code, mask, mask, stream.work, stream.flags
    stream.work = stream.flags = 0
    for lane in range(LANES):
        state.addresses[stream.slot, lane], state.attempts[stream.slot, lane] = addresses[lane], 1


@step
def _release(state: _State, number: Any, staying: Any, at: Any) -> Any:
    stream = state.streams[number]
    slot = stream.slot
    held = state.held[slot]
    leaving = held.lanes & ~staying
    if leaving == 0:
        return at
    end = put_lanes(state.rows, at, number, held.code, leaving, state.addresses[slot], state.attempts[slot])
    state.rows[at].work, state.rows[at].flags = held.work, held.flags
    held.work = held.flags = 0
    held.lanes = held.latest = staying
    if staying == 0:
        held.next_free, state.held[0].next_free = state.held[0].next_free, slot
        stream.slot = 0
    return end


@inlined
def _copy(events: Events, first: int, end: int, stream: Any, one_attempt: bool, rows: Array, at: Any) -> Any:
    for index in range(first, end):
        row = put_row(rows, at + index - first, events.stream[index], events.request[index], events.mask[index])
        row.addr, row.stride, row.flags = events.addr[index], events.stride[index], CONTINUES
        row.value = np.uint64(1) if one_attempt else events.value[index]
    rows[at].work, rows[at].flags = stream.work, stream.flags
    stream.work = stream.flags = 0
    return at + end - first
