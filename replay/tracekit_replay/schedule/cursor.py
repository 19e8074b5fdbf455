"""A stream's place in the spool."""

import numpy as np
from numba import types

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.host_prefetch import prefetch, prefetch_whole
from tracekit_replay.compiled.integers import signed
from tracekit_replay.compiled.records import HOST_LINE
from tracekit_replay.compiled.rows import words_at
from tracekit_replay.schedule.packing import ROW_WORDS, prepare, unpack
from tracekit_replay.schedule.state import Cursor, Schedule
from tracekit_schemas.vocabulary import Flag

_pread = types.ExternalFunction("pread", types.int64(types.int32, types.uintp, types.int64, types.int64))


@inlined
def fetch(schedule: Schedule, stream: int) -> None:
    """Bring the stream's current instruction, whole, into `rows`."""
    control, cursor = schedule.control[0], schedule.cursors[stream]
    slot = stream & control.slot_mask
    if cursor.buffered == 0 or schedule.slot_owners[slot] != stream:
        _refill(schedule, cursor, slot, schedule.slot_owners[slot] == stream)
        schedule.slot_owners[slot] = stream
    span = 1
    while span < cursor.buffered and schedule.rows[cursor.at + span].flags & Flag.CONTINUES:
        span += 1
    cursor.span = span


@inlined
def position(schedule: Schedule, stream: int) -> int:
    """The source row number of the instruction last fetched."""
    return position_ahead(schedule, schedule.cursors[stream], 0)


@inlined
def position_ahead(schedule: Schedule, cursor: Cursor, rows: int) -> int:
    """The same of a later row, among those that are buffered."""
    return schedule.segments[cursor.segment].first + cursor.taken + rows + schedule.rows[cursor.at + rows].skipped


@inlined
def move_on(cursor: Cursor) -> None:
    cursor.at += cursor.span
    cursor.taken += cursor.span
    cursor.buffered -= cursor.span
    cursor.left -= cursor.span
    cursor.admitted = False


@inlined
def prefetch_segment(schedule: Schedule, cursor: Cursor) -> None:
    """Into the host's own caches, if the rows after the current instruction will need it. `prefetch_rows` follows."""
    if cursor.buffered <= cursor.span:
        prefetch_whole(schedule.segments, cursor.segment)
        prefetch_whole(schedule.segments, cursor.segment + 1)


@inlined
def prefetch_rows(schedule: Schedule, stream: int) -> None:
    """Those of the current instruction and the next, or else all that a refill will read and write."""
    control, cursor = schedule.control[0], schedule.cursors[stream]
    first, end = signed(cursor.at), cursor.at + min(2 * cursor.span + 1, cursor.buffered)
    if cursor.buffered <= cursor.span and cursor.buffered < cursor.left:
        segment, taken = schedule.segments[cursor.segment], signed(cursor.taken + cursor.buffered)
        if taken == segment.rows:
            segment, taken = schedule.segments[cursor.segment + 1], 0
        packing, count = schedule.packings[segment.chunk], min(segment.rows - taken, control.slot_rows)
        words = words_at(segment.start, 0)
        for word in range(taken * packing.words, (taken + count) * packing.words * packing.held, HOST_LINE // 8):
            prefetch(words, word)
        first = (stream & control.slot_mask) * control.slot_rows
        end = first + count
        prefetch(schedule.rows, cursor.at)
    for row in range(first, end):
        prefetch(schedule.rows, row)


@internal
def _refill(schedule: Schedule, cursor: Cursor, slot: int, is_own: bool) -> None:
    """The slot `is_own` if it has the cursor's earlier rows."""
    control, segments = schedule.control[0], schedule.segments
    if cursor.taken == segments[cursor.segment].rows:
        cursor.segment += 1
        cursor.taken = 0
    segment = segments[cursor.segment]
    packing, remaining = schedule.packings[segment.chunk], segment.rows - cursor.taken
    count = min(remaining, control.slot_rows)
    cursor.at = slot * control.slot_rows
    size, start = count * packing.words * 8, segment.start + cursor.taken * packing.words * 8
    if not packing.held:
        address = schedule.packed_rows.ctypes.data
        control.read_failed |= _pread(np.int32(control.descriptor), address, size, start) != size
        start = signed(address)
    rows = schedule.row_words[cursor.at * ROW_WORDS : (cursor.at + count) * ROW_WORDS]
    if cursor.taken == 0 or not is_own:
        prepare(rows, packing)
    unpack(rows, packing, words_at(start, count * packing.words))
    if count < remaining:
        # The last instruction may be cut, so leave it for the next refill.
        count -= 1
        while count > 1 and schedule.rows[cursor.at + count].flags & Flag.CONTINUES:
            count -= 1
    cursor.buffered = count
