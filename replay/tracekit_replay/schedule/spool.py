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
# One stream's rows within one chunk. `chunk` is the chunk's first row, both in the file and in the source.
SEGMENT = np.dtype([("chunk", "i8"), ("offset", "i4"), ("rows", "i4")])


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
    written, longest = 0, 1
    with tempfile.TemporaryFile(dir=folder) as file:
        for chunk in _chunks(batches):
            counts = np.bincount(np.concatenate([events.stream for events in chunk]), minlength=streams)
            ends = np.cumsum(counts) - counts
            present = np.flatnonzero(counts)
            found = np.empty(len(present), SEGMENT)
            found["chunk"], found["offset"], found["rows"] = written, ends[present], counts[present]
            owners.append(present.astype(np.uint32))
            segments.append(found)
            stream_rows += counts
            rows, place = np.empty(counts.sum(), ROW), 0
            for events in chunk:
                longest = max(longest, _scatter(events, place, ends, rows))
                place += events.rows
            try:
                file.write(rows.view(np.uint8).data)
                file.flush()
            except OSError as error:
                raise TracekitError(
                    f"cannot write scratch rows in {folder} ({error.strerror}): "
                    f"set TMPDIR to a folder with {ROW.itemsize} bytes free per row of the trace"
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
