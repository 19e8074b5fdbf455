"""A buffer of rows for compiled code to fill."""

from typing import Any

import numpy as np

from tracekit_replay.bits import lowest_bit
from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import EVENT_TYPES, Array, Events, make_events
from tracekit_schemas.vocabulary import Flag

LANES = 32
ROOM = 4 * LANES  # rows to keep free before each instruction
CONTINUES = int(Flag.CONTINUES)
_ROW = np.dtype(list(EVENT_TYPES.items()), align=True)


def new_rows(count: int = 1 << 16) -> Array:
    return np.empty(count, _ROW)


def events_of(rows: Array) -> Events:
    return make_events(*(rows[name].copy() for name in EVENT_TYPES))


@inlined
def put_row(rows: Array, at: int, stream: Any, request: Any, mask: Any) -> Any:
    """The new row, with no address, value or work."""
    row = rows[at]
    row.stream, row.request, row.mask = stream, request, mask
    row.addr = row.stride = row.value = row.work = row.flags = 0
    return row


@step
def put_lanes(rows: Array, at: Any, stream: Any, request: Any, mask: Any, addresses: Array, values: Array) -> Any:
    """One instruction, in as few rows as its lanes allow. Returns the next free row."""
    first, head = at, 0
    while mask:
        lane = lowest_bit(np.uint64(mask))
        bit = 1 << lane
        mask ^= bit
        if at > first and rows[at - 1].value == values[lane]:
            run = rows[at - 1]
            distance = np.int64(addresses[lane] - run.addr)
            stride = distance // (lane - head) if run.mask == np.uint64(1 << head) else run.stride
            if stride * (lane - head) == distance:
                run.stride = stride
                run.mask |= np.uint64(bit)
                continue
        run = put_row(rows, at, stream, request, bit)
        run.addr, run.value, run.flags = addresses[lane], values[lane], CONTINUES if at > first else 0
        head = lane
        at += 1
    return at
