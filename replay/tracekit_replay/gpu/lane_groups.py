"""The lanes of an atomic, grouped by the word that they update."""

from typing import Any

import numpy as np

from tracekit_replay.bits import count_bits, lowest_bit
from tracekit_replay.gpu import codes
from tracekit_replay.gpu.coalesce import start_touches, touch_of, words_between
from tracekit_replay.gpu.counting import count
from tracekit_replay.gpu.sharing import note_sharing
from tracekit_replay.gpu.state import Atomics, Lanes
from tracekit_replay.jit import inlined, step
from tracekit_replay.lanes import lane_address
from tracekit_schemas.events import Array
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.vocabulary import Space

_GLOBAL, _SHARED = int(Space.GLOBAL), int(Space.SHARED)


@step
def group_lanes(
    spec: Any, trip: Any, counts: Array, lanes: Lanes, atomics: Atomics, rows: Array, cursor: Any, number: Any
) -> None:
    """Fill loop `number`. Lanes that meet on a word are true sharing."""
    start_touches(trip)
    for index in range(cursor.at, cursor.at + cursor.span):
        row = rows[index]
        left = row.mask
        while left and trip.touched < MAX_LANES:
            addr = lane_address(row.addr, row.stride, row.mask, lowest_bit(left))
            same = left if row.stride == 0 else left & ~(left - np.uint64(1))
            left ^= same
            word = touch_of(trip, lanes, np.int64(addr), np.int64(row.request))
            word.packets += count_bits(same)
    loop = atomics.loops[number]
    loop.groups, loop.round, loop.rounds, loop.repeat = trip.touched, 1, 1, 1
    for index in range(trip.touched):
        word, group = lanes.touches[index], atomics.groups[number * MAX_LANES + index]
        group.addr, group.request, group.lanes, group.first = word.line, word.request, min(word.packets, MAX_LANES), 1
        if word.packets > 1 and lanes.requests[word.request].space == _GLOBAL:
            line, offset = np.int64(group.addr >> np.uint64(spec.line_shift)), word.line & spec.line - 1
            place, hits = offset << 16 | offset << 8, word.packets - 1
            note_sharing(
                atomics.pools, atomics.sharing, atomics.sharing_index, line, word.request, word.request, place, hits
            )
            count(counts, trip, word.request, codes.TRUE_SHARING_HITS, hits)


@inlined
def lanes_left(group: Any, round_: Any) -> Any:
    return max(group.lanes - max(round_ - group.first, 0), 0)


@step
def touch_groups(spec: Any, trip: Any, lanes: Lanes, groups: Array, loop: Any, number: Any) -> Any:
    """The lines of the lanes that have yet to win. Returns the most lanes on one word of shared memory."""
    start_touches(trip)
    in_shared = 0
    for index in range(number * MAX_LANES, number * MAX_LANES + loop.groups):
        group = groups[index]
        left, request = lanes_left(group, loop.round), lanes.requests[group.request]
        if request.space == _SHARED:
            in_shared = max(in_shared, left)
        elif left:
            line, first = np.int64(group.addr >> np.uint64(spec.line_shift)), np.int64(group.addr) & spec.line - 1
            touch = touch_of(trip, lanes, line, np.int64(group.request))
            touch.words |= words_between(first, min(first + request.size, spec.line))
            shift = 8 * (first >> 5)
            touch.packets += max(left - (touch.packets >> shift & 255), 0) << shift
    return in_shared
