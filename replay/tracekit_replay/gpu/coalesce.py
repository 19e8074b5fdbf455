"""From the lanes of an instruction to the distinct lines that it touches."""

from typing import Any

import numpy as np

from tracekit_replay.bits import count_bits, lowest_bit
from tracekit_replay.gpu.addresses import LOCAL_BASE, LOCAL_DEVICE_SHIFT
from tracekit_replay.gpu.hashing import evenly
from tracekit_replay.gpu.state import Lanes
from tracekit_replay.jit import inlined, step
from tracekit_replay.lanes import lane_address
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Space

_SHARED, _LOCAL = int(Space.SHARED), int(Space.LOCAL)
_ONE = np.uint64(1)
_LOCAL_WINDOW = np.uint64((1 << 24) - 1)


@inlined
def start_touches(trip: Any) -> None:
    trip.touched = 0
    trip.stamp += 1


@inlined
def touch_of(trip: Any, lanes: Lanes, line: Any, request: Any) -> Any:
    slot = evenly(line, len(lanes.seen))
    while lanes.seen[slot].stamp == trip.stamp:
        touch = lanes.touches[lanes.seen[slot].index]
        if touch.line == line:
            return touch
        slot = slot + 1 & len(lanes.seen) - 1
    lanes.seen[slot].stamp, lanes.seen[slot].index = trip.stamp, trip.touched
    touch = lanes.touches[trip.touched]
    touch.line, touch.words, touch.request, touch.packets = line, 0, request, 0
    trip.touched += 1
    return touch


@inlined
def words_between(first: Any, end: Any) -> Any:
    """The words under those bytes of a line."""
    return (1 << (end + 3 >> 2)) - (1 << (first >> 2))


@step
def coalesce(spec: Any, trip: Any, lanes: Lanes, rows: Array, cursor: Any) -> None:
    """Lanes in shared memory touch no line."""
    start_touches(trip)
    for index in range(cursor.at, cursor.at + cursor.span):
        row = rows[index]
        request = np.int64(row.request)
        size, space, left = lanes.requests[request].size, lanes.requests[request].space, row.mask
        if space == _SHARED:
            continue
        if space != _LOCAL and is_one_range(row, size):
            size, left = size + row.stride * (count_bits(left) - 1), left & ~(left - _ONE)
        while left:
            lane = lowest_bit(left)
            left &= left - _ONE
            addr = lane_address(row.addr, row.stride, row.mask, lane)
            if space == _LOCAL:
                addr = _local_address(spec, trip, addr, size, lane)
            line, first = np.int64(addr >> np.uint64(spec.line_shift)), np.int64(addr) & spec.line - 1
            end = first + size
            while end > 0:
                touch = touch_of(trip, lanes, line, request)
                touch.words |= words_between(first, min(end, spec.line))
                line, first, end = line + 1, 0, end - spec.line


@inlined
def is_one_range(row: Any, size: Any) -> bool:
    run = row.mask >> np.uint64(lowest_bit(row.mask))
    return bool(row.stride == 0 or (0 < row.stride <= size and run & run + _ONE == 0))


@inlined
def _local_address(spec: Any, trip: Any, addr: Any, size: Any, lane: Any) -> Any:
    """The lanes' copies of a variable lie side by side, so that a spill is coalesced."""
    within = np.int64(addr & _LOCAL_WINDOW) * spec.warp_size + lane * size
    return LOCAL_BASE + np.uint64((trip.device << LOCAL_DEVICE_SHIFT) + (trip.stream << 30) + within)
