"""A stream's place in the spool."""

import numpy as np
from numba import types

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.host_prefetch import prefetch, prefetch_whole
from tracekit_replay.compiled.integers import signed
from tracekit_replay.compiled.records import HOST_LINE
from tracekit_replay.compiled.rows import words_at
from tracekit_replay.schedule.packing import ROW_WORDS, prepare, skipped_by, unpack
from tracekit_replay.schedule.spool import Segment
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


@internal
def position_unfetched(schedule: Schedule, stream: int) -> int:
    """That of the stream's current instruction. It takes no slot, since the stream whose turn it is may have that."""
    cursor = schedule.cursors[stream]
    if cursor.buffered and schedule.slot_owners[stream & schedule.control[0].slot_mask] == stream:
        return position(schedule, stream)
    index, taken = _segment_at(schedule, cursor, 0)
    segment = schedule.segments[index]
    packing = schedule.packings[segment.chunk]
    return segment.first + taken + skipped_by(packing, words_at(_read(schedule, segment, taken, 1), packing.words))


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
    for row in range(cursor.at, cursor.at + min(2 * cursor.span + 1, cursor.buffered)):
        prefetch(schedule.rows, row)
    if cursor.buffered <= cursor.span and cursor.buffered < cursor.left:
        index, taken = _segment_at(schedule, cursor, signed(cursor.buffered))
        segment = schedule.segments[index]
        packing, count = schedule.packings[segment.chunk], min(segment.rows - taken, control.slot_rows)
        words = words_at(segment.start, 0)
        for word in range(taken * packing.words, (taken + count) * packing.words * packing.held, HOST_LINE // 8):
            prefetch(words, word)
        first = (stream & control.slot_mask) * control.slot_rows
        for row in range(first, min(first + count, cursor.at) if cursor.buffered else first + count):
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
    rows = schedule.row_words[cursor.at * ROW_WORDS : (cursor.at + count) * ROW_WORDS]
    if cursor.taken == 0 or not is_own:
        prepare(rows, packing)
    unpack(rows, packing, words_at(_read(schedule, segment, signed(cursor.taken), count), count * packing.words))
    if count < remaining:
        # The last instruction may be cut, so leave it for the next refill.
        count -= 1
        while count > 1 and schedule.rows[cursor.at + count].flags & Flag.CONTINUES:
            count -= 1
    cursor.buffered = count


@inlined
def _segment_at(schedule: Schedule, cursor: Cursor, rows: int) -> tuple[int, int]:
    """Of the row that is so many on, at most one past the buffered ones, and that row's place in it."""
    taken = cursor.taken + rows
    if taken == schedule.segments[cursor.segment].rows:
        return cursor.segment + 1, signed(0)
    return signed(cursor.segment), taken


@inlined
def _read(schedule: Schedule, segment: Segment, first: int, count: int) -> int:
    """The address of some of a segment's packed rows. Those from the scratch file last until the next call."""
    control, packing = schedule.control[0], schedule.packings[segment.chunk]
    size, start = count * packing.words * 8, segment.start + first * packing.words * 8
    if not packing.held:
        address = schedule.packed_rows.ctypes.data
        control.read_failed |= _pread(np.int32(control.descriptor), address, size, start) != size
        start = signed(address)
    return start
