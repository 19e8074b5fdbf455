"""Between one row per lane and one row per run of lanes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tracekit_replay.bits import count_bits, lowest_bit
from tracekit_replay.jit import compiled, inlined
from tracekit_schemas.events import Array, Events, make_events
from tracekit_schemas.vocabulary import Flag

_CONTINUES = int(Flag.CONTINUES)


@inlined
def lane_address(addr: Any, stride: Any, mask: Any, lane: int) -> Any:
    return np.uint64(addr) + np.uint64(stride * (lane - lowest_bit(mask)))


def pack_lanes(
    stream: ArrayLike,
    request: ArrayLike,
    addr: ArrayLike,
    lane: ArrayLike,
    starts: ArrayLike,
    value: ArrayLike = 0,
    work: ArrayLike = 0,
    flags: ArrayLike = 0,
) -> Events:
    """Rows from lanes. `starts` is true on each instruction's first lane, whose `work` and `flags` are kept.

    A run has rising lanes with one request and one value.
    """
    masks = np.uint64(1) << np.asarray(lane, np.uint64)
    continues = np.logical_not(starts)
    flags = np.where(continues, _CONTINUES, flags)
    return merge_runs(make_events(stream, request, addr, 0, masks, value, np.where(continues, 0, work), flags))


def merge_runs(lanes: Events) -> Events:
    """The fewest rows for single-lane ones."""
    first, stride, mask = _find_runs(lanes)
    runs = lanes.take(first)
    return make_events(runs.stream, runs.request, runs.addr, stride, mask, runs.value, runs.work, runs.flags)


def spell_lanes(events: Events) -> tuple[Array, Array, Array]:
    """For each lane: its row, its number and its address."""
    return _spell(events)


@compiled
def _find_runs(lanes: Events) -> tuple[Array, Array, Array]:
    first = np.empty(len(lanes.addr), np.int64)
    strides = np.empty(len(first), np.int64)
    masks = np.empty(len(first), np.uint64)
    run = -1
    for row in range(len(first)):
        if run >= 0 and lanes.flags[row] & _CONTINUES and lanes.mask[row] > masks[run]:
            head = first[run]
            if lanes.request[row] == lanes.request[head] and lanes.value[row] == lanes.value[head]:
                distance = np.int64(lanes.addr[row] - lanes.addr[head])
                apart = lowest_bit(lanes.mask[row]) - lowest_bit(masks[run])
                stride = distance // apart if row == head + 1 else strides[run]
                if stride * apart == distance:
                    strides[run] = stride
                    masks[run] |= lanes.mask[row]
                    continue
        run += 1
        first[run], strides[run], masks[run] = row, 0, lanes.mask[row]
    return first[: run + 1], strides[: run + 1], masks[: run + 1]


@compiled
def _spell(events: Events) -> tuple[Array, Array, Array]:
    total = 0
    for mask in events.mask:
        total += count_bits(mask)
    rows, lanes, addresses = np.empty(total, np.int64), np.empty(total, np.uint8), np.empty(total, np.uint64)
    at = 0
    for row in range(len(events.mask)):
        left = events.mask[row]
        while left:
            lane = lowest_bit(left)
            left &= left - np.uint64(1)
            rows[at], lanes[at] = row, lane
            addresses[at] = lane_address(events.addr[row], events.stride[row], events.mask[row], lane)
            at += 1
    return rows, lanes, addresses
