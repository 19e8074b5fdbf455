"""Rows regrouped by stream: in memory up to a limit, and beyond it in a scratch file.

Streams drift apart without bound, and Parquet cannot serve thousands of cursors. The file is read with `pread`,
because mapped pages would count as resident memory.
"""

import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import IO, NamedTuple

import numpy as np

from tracekit_replay.compiled.records import I32, I64, Record, Records, plain
from tracekit_replay.folders import scratch_folder
from tracekit_replay.schedule.packing import Packed, Packing, Row, packed
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events

CHUNK_ROWS = 1 << 20
HELD_BYTES = 256 << 20  # by all the spools of a process together
# A small chunk packs better and holds less while it waits, but each stream that it has takes a segment.
_LEAST_CHUNK_ROWS, _CHUNK_ROWS_PER_STREAM = 1 << 18, 256
_PACKERS = 2


class Segment(Record):
    """One stream's rows within one chunk."""

    first: I64  # the source position of the first
    start: I64  # an address if the chunk is held, and otherwise a byte of the file
    rows: I32  # how many
    chunk: I32  # an index into the packings


class Spool(NamedTuple):
    descriptor: int  # -1 if there is no file
    packings: Records[Packing]  # by chunk
    segments: Records[Segment]  # by stream, then in order
    first_segment: Array  # of each stream
    stream_rows: Array
    longest: int  # the most rows in one instruction


class _Store:
    """Where the chunks of one spool are."""

    _lock = threading.Lock()
    _held_by_all = 0

    def __init__(self) -> None:
        self._held: list[Array] = []
        self.file: IO[bytes] | None = None

    def put(self, words: Array) -> tuple[bool, int]:
        """Whether they are held, and where they start."""
        with self._lock:
            if _Store._held_by_all + words.nbytes <= HELD_BYTES:
                _Store._held_by_all += words.nbytes
                self._held.append(words)
                return True, words.ctypes.data
        try:
            self.file = self.file or tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
            start = self.file.tell()
            self.file.write(words.data)
            self.file.flush()
        except OSError as error:
            raise TracekitError(
                f"cannot write scratch rows in {scratch_folder()} ({error.strerror}): "
                f"set TMPDIR to a folder with up to {Row.layout.itemsize} bytes free per row of the trace"
            ) from error
        return False, start

    def close(self) -> None:
        with self._lock:
            _Store._held_by_all -= sum(words.nbytes for words in self._held)
        self._held.clear()
        if self.file:
            with suppress(OSError):  # after a failed write it tries again, and that error would replace ours
                self.file.close()


@contextmanager
def spooled(batches: Iterable[Events], streams: int) -> Iterator[Spool]:
    with closing(_Store()) as store:
        yield _filled(store, batches, streams)


def _filled(store: _Store, batches: Iterable[Events], streams: int) -> Spool:
    listed, packings = list[tuple[Array, Records[Segment]]](), [Packing.array(0)]
    stream_rows, stream_segments = np.zeros(streams, np.int64), np.zeros(streams, np.int64)
    written, longest = 0, 1
    with ThreadPoolExecutor(_PACKERS) as packers:
        for number, chunk in enumerate(_packed_chunks(batches, streams, packers)):
            packing, tallies = chunk.packing[0], chunk.tallies
            packing.held, start = store.put(chunk.words)
            first, starts = written + tallies["first"], start + tallies["start"] * packing.words * 8
            own = Segment.array(len(tallies), first=first, start=starts, rows=tallies["rows"], chunk=number)
            listed.append((chunk.streams.astype(np.uint32), own))
            packings.append(chunk.packing)
            stream_rows[chunk.streams] += tallies["rows"]
            stream_segments[chunk.streams] += 1
            written, longest = written + int(tallies["rows"].sum()), max(longest, chunk.longest)
    # Each stream's are filled from its last, which leaves `places` at its first.
    segments, places = Segment.array(int(stream_segments.sum())), np.cumsum(stream_segments)
    while listed:
        owners, own = listed.pop()
        places[owners] -= 1
        segments[places[owners]] = own
    by_chunk = Packing.array(len(packings) - 1)
    np.concatenate(list(map(plain, packings)), out=plain(by_chunk))
    return Spool(store.file.fileno() if store.file else -1, by_chunk, segments, places, stream_rows, longest)


def _packed_chunks(batches: Iterable[Events], streams: int, packers: ThreadPoolExecutor) -> Iterator[Packed]:
    """In order. They are packed while the next batches are read."""
    waiting: deque[Future[Packed]] = deque()
    constants: dict[int, Array] = {}
    for chunk in _chunks(batches, min(CHUNK_ROWS, max(_LEAST_CHUNK_ROWS, _CHUNK_ROWS_PER_STREAM * streams))):
        waiting.append(packers.submit(packed, chunk, streams, constants))
        while waiting and (len(waiting) > _PACKERS or waiting[0].done()):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _chunks(batches: Iterable[Events], least: int) -> Iterator[list[Events]]:
    chunk, rows = [], 0
    for events in batches:
        if events.rows:
            chunk.append(events)
            rows += events.rows
        if rows >= least:
            yield chunk
            chunk, rows = [], 0
    if rows:
        yield chunk
