"""Rows regrouped by stream in a scratch file.

Streams drift apart without bound, and Parquet cannot serve thousands of cursors. The file is read with `pread`,
because mapped pages would count as resident memory.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tracekit_replay.folders import scratch_folder
from tracekit_replay.jit import compiled
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events
from tracekit_schemas.vocabulary import Flag

CHUNK_ROWS = 1 << 20
_CONTINUES = int(Flag.CONTINUES)

# The columns of Events. `place` is the row's source position within its chunk.
ROW = np.dtype(
    [
        ("addr", "u8"),
        ("stride", "i8"),
        ("mask", "u8"),
        ("value", "u8"),
        ("request", "u4"),
        ("work", "u4"),
        ("place", "u4"),
        ("flags", "u1"),
    ],
    align=True,
)
# A chunk of single lanes with small values, as a CPU's nearly always are, is stored in half the bytes.
NARROW_ROW = np.dtype(
    [("addr", "u8"), ("request", "u4"), ("work", "u4"), ("place", "u4"), ("value", "u2"), ("flags", "u1")], align=True
)
# One stream's rows within one chunk. `chunk` is the chunk's first row in the source, and `start` a byte of the file.
SEGMENT = np.dtype([("chunk", "i8"), ("start", "i8"), ("rows", "i4"), ("narrow", "?")], align=True)


class Spool(NamedTuple):
    descriptor: int
    segments: Array  # by stream, then in order
    first_segment: Array  # of each stream
    stream_rows: Array
    longest: int  # the most rows in one instruction


@contextmanager
def spooled(batches: Iterable[Events], streams: int) -> Iterator[Spool]:
    folder = scratch_folder()
    owners, segments = [np.empty(0, np.uint32)], [np.empty(0, SEGMENT)]
    stream_rows = np.zeros(streams, np.int64)
    written, longest, buffer = 0, 1, np.empty(0, np.uint8)
    with tempfile.TemporaryFile(dir=folder) as file:
        for chunk in _chunks(batches):
            counts = np.bincount(np.concatenate([events.stream for events in chunk]), minlength=streams)
            ends = np.cumsum(counts) - counts
            present = np.flatnonzero(counts)
            found = np.empty(len(present), SEGMENT)
            narrow = all(map(_is_narrow, chunk))
            kind = NARROW_ROW if narrow else ROW
            found["chunk"], found["rows"], found["narrow"] = written, counts[present], narrow
            found["start"] = file.tell() + ends[present] * kind.itemsize
            owners.append(present.astype(np.uint32))
            segments.append(found)
            stream_rows += counts
            # Fresh pages for each chunk would cost more than the sorting.
            if len(buffer) < (size := counts.sum() * kind.itemsize):
                buffer = np.empty(size + size // 4, np.uint8)
            rows, place = buffer[:size].view(kind), 0
            for events in chunk:
                longest = max(longest, (_scatter_narrow if narrow else _scatter)(events, place, ends, rows))
                place += events.rows
            try:
                file.write(rows.view(np.uint8).data)
                file.flush()
            except OSError as error:
                raise TracekitError(
                    f"cannot write scratch rows in {folder} ({error.strerror}): "
                    f"set TMPDIR to a folder with up to {ROW.itemsize} bytes free per row of the trace"
                ) from error
            written += len(rows)
        owner = np.concatenate(owners)
        order = np.argsort(owner, kind="stable")
        first = np.searchsorted(owner[order], np.arange(streams, dtype=np.uint32))
        yield Spool(file.fileno(), np.concatenate(segments)[order], first, stream_rows, longest)


def _chunks(batches: Iterable[Events]) -> Iterator[list[Events]]:
    chunk, rows = [], 0
    for events in batches:
        chunk.append(events)
        rows += events.rows
        if rows >= CHUNK_ROWS:
            yield chunk
            chunk, rows = [], 0
    if rows:
        yield chunk


def _is_narrow(events: Events) -> bool:
    single = events.mask.max(initial=0) <= 1 and not events.stride.any() and not (events.flags & _CONTINUES).any()
    return bool(single and events.value.max(initial=0) < 1 << 16)


@compiled
def _scatter_narrow(events: Events, place: int, ends: Array, rows: Array) -> int:
    for index in range(len(events.stream)):
        row = rows[ends[events.stream[index]]]
        ends[events.stream[index]] += 1
        row.addr, row.request, row.work = events.addr[index], events.request[index], events.work[index]
        row.place, row.value, row.flags = place + index, events.value[index], events.flags[index]
    return 1


@compiled
def _scatter(events: Events, place: int, ends: Array, rows: Array) -> int:
    longest = span = 1
    for index in range(len(events.stream)):
        stream = events.stream[index]
        row = rows[ends[stream]]
        ends[stream] += 1
        row.addr, row.stride, row.mask = events.addr[index], events.stride[index], events.mask[index]
        row.value, row.request, row.work = events.value[index], events.request[index], events.work[index]
        row.place, row.flags = place + index, events.flags[index]
        span = span + 1 if row.flags & _CONTINUES else 1
        longest = max(longest, span)
    return longest
