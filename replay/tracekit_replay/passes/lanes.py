"""Between one row per lane and one row per run of lanes."""

import numpy as np
from numpy.typing import ArrayLike

from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import compiled, inlined
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_schemas.events import ROW_COLUMNS, Array, Events, make_events
from tracekit_schemas.vocabulary import Flag


@inlined
def lane_address(addr: int, stride: int, mask: int, lane: int) -> int:
    return unsigned(addr) + unsigned(stride * (lane - lowest_bit(mask)))


def pack_lanes(
    stream: ArrayLike,
    request: ArrayLike,
    addr: ArrayLike,
    lane: ArrayLike,
    starts: ArrayLike,
    *,
    work: ArrayLike = 0,
    flags: ArrayLike = 0,
    **columns: ArrayLike,
) -> Events:
    """Rows from lanes. `starts` is true on each instruction's first lane, whose `work` and `flags` are kept.

    A run has rising lanes that agree in each column that is `per_run`.
    """
    masks = np.uint64(1) << np.asarray(lane, np.uint64)
    continues = np.logical_not(starts)
    flags = np.where(continues, Flag.CONTINUES.value, flags)
    return merge_runs(
        make_events(stream, request, addr=addr, mask=masks, work=np.where(continues, 0, work), flags=flags, **columns)
    )


def with_distinct_lanes(events: Events) -> Events:
    """For a question about addresses alone. A row whose lanes are all at one, as at a counter, keeps only one lane."""
    return events.having(mask=np.where(events.stride == 0, np.uint64(1), events.mask))


def merge_runs(lanes: Events) -> Events:
    """The fewest rows for single-lane ones."""
    joins = lanes.flags & Flag.CONTINUES.value > 0
    for column in (getattr(lanes, name) for name, declared in ROW_COLUMNS.items() if declared.per_run):
        joins[1:] &= column[1:] == column[:-1]
    first, stride, mask = _find_runs(lanes, joins)
    return lanes.take(first).having(stride=stride, mask=mask)


@compiled
def _find_runs(lanes: Events, joins: Array) -> tuple[Array, Array, Array]:
    first = np.empty(len(lanes.addr), np.int64)
    strides = np.empty(len(first), np.int64)
    masks = np.empty(len(first), np.uint64)
    run = -1
    for row in range(len(first)):
        if run >= 0 and joins[row] and lanes.mask[row] > masks[run]:
            head = first[run]
            distance = signed(lanes.addr[row] - lanes.addr[head])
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
def spell_lanes(events: Events) -> tuple[Array, Array, Array]:
    """For each lane: its row, its number and its address."""
    total = 0
    for mask in events.mask:
        total += count_bits(mask)
    rows, lanes, addresses = np.empty(total, np.int64), np.empty(total, np.uint8), np.empty(total, np.uint64)
    at = 0
    for row in range(len(events.mask)):
        left = events.mask[row]
        while left:
            lane = lowest_bit(left)
            left &= left - unsigned(1)
            rows[at], lanes[at] = row, lane
            addresses[at] = lane_address(events.addr[row], events.stride[row], events.mask[row], lane)
            at += 1
    return rows, lanes, addresses
