"""A stream's place in the spool."""

from typing import Any

import numpy as np
from numba import types

from tracekit_replay.jit import inlined, step
from tracekit_replay.schedule.spool import NARROW_ROW, ROW
from tracekit_replay.schedule.state import Schedule
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Flag

_CONTINUES = int(Flag.CONTINUES)
_ROW_BYTES, _NARROW_BYTES = ROW.itemsize, NARROW_ROW.itemsize
_pread = types.ExternalFunction("pread", types.int64(types.int32, types.uintp, types.int64, types.int64))


@inlined
def fetch(schedule: Schedule, stream: int) -> None:
    """Bring the stream's current instruction, whole, into `rows`."""
    control, cursor = schedule.control[0], schedule.cursors[stream]
    slot = stream & control.slot_mask
    if cursor.buffered == 0 or schedule.slot_owners[slot] != stream:
        schedule.slot_owners[slot] = stream
        _refill(control, cursor, schedule.segments, schedule.rows, schedule.narrow_rows, slot)
    span = 1
    while span < cursor.buffered and schedule.rows[cursor.at + span].flags & _CONTINUES:
        span += 1
    cursor.span = span


@inlined
def position(schedule: Schedule, stream: int) -> int:
    """The source row number of the instruction last fetched."""
    cursor = schedule.cursors[stream]
    return int(schedule.segments[cursor.segment].chunk + schedule.rows[cursor.at].place)


@inlined
def move_on(cursor: Any) -> None:
    cursor.at += cursor.span
    cursor.taken += cursor.span
    cursor.buffered -= cursor.span
    cursor.left -= cursor.span
    cursor.admitted = False


@step
def _refill(control: Any, cursor: Any, segments: Array, rows: Array, narrow_rows: Array, slot: int) -> None:
    if cursor.taken == segments[cursor.segment].rows:
        cursor.segment += 1
        cursor.taken = 0
    segment = segments[cursor.segment]
    remaining = segment.rows - cursor.taken
    count = min(remaining, control.slot_rows)
    cursor.at = slot * control.slot_rows
    row_bytes = _NARROW_BYTES if segment.narrow else _ROW_BYTES
    target = narrow_rows.ctypes.data if segment.narrow else rows.ctypes.data + np.uint64(cursor.at * _ROW_BYTES)
    offset = segment.start + cursor.taken * row_bytes
    if _pread(np.int32(control.descriptor), target, count * row_bytes, offset) != count * row_bytes:
        control.read_failed = 1
    for index in range(count if segment.narrow else 0):
        row, stored = rows[np.uint64(cursor.at + index)], narrow_rows[index]
        row.addr, row.stride, row.mask, row.value = stored.addr, 0, 1, stored.value
        row.request, row.work, row.place, row.flags = stored.request, stored.work, stored.place, stored.flags
    if count < remaining:
        # The last instruction may be cut, so leave it for the next refill.
        count -= 1
        while count > 1 and rows[cursor.at + count].flags & _CONTINUES:
            count -= 1
    cursor.buffered = count
