"""What the CPU formats that hold bare addresses have in common."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tracekit.importers.numbering import Lookup
from tracekit.store.writer import TraceWriter
from tracekit_schemas.events import Array, concat_events, make_events
from tracekit_schemas.vocabulary import Blind, Op

SIZE_SHIFT = 8
# Of an access whose size is not given. It never reaches into a neighbour or another line, so it invents no sharing.
ASSUMED_SIZE = 1
NO_SIZES = f"Sizes are not recorded, so each access is taken as {ASSUMED_SIZE} byte."
NO_THREADS = "Threads are not told apart, so no sharing can be found."
NO_SYMBOLS = "Data is known by its address alone."


class Threads:
    """Writes rows by thread number, and supplies the thread starts that such sources lack.

    No source names the parent. A process's first thread usually is, and it has at least come as far as the rows show.
    """

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._streams = Lookup(self._declare)
        self._first_of: dict[int, int] = {}
        self._unstarted: dict[int, int] = {}  # each with its parent
        self.count = 0

    def write(
        self, thread: Array, process: ArrayLike, request: Array, addr: Array, work: ArrayLike = 0, value: ArrayLike = 0
    ) -> None:
        rows = make_events(self._streams(thread, process), request, addr, value=value, work=work)
        if self._unstarted:
            children, parents = list(self._unstarted), list(self._unstarted.values())
            # Streams are numbered as they appear, so a new one is the highest so far.
            places = np.searchsorted(np.maximum.accumulate(rows.stream), children)
            order = np.insert(np.arange(rows.rows), places, rows.rows + np.arange(len(places)))
            rows = concat_events([rows, make_events(parents, self._writer.request(Op.SPAWN), value=children)]).take(
                order
            )
            self._unstarted = {}
        self._writer.write(rows)

    def _declare(self, thread: int, process: int) -> int:
        stream = self._writer.thread(thread, process)
        if self._first_of.setdefault(process, stream) != stream:
            self._unstarted[stream] = self._first_of[process]
        self.count += 1
        return stream


def plain_requests(writer: TraceWriter) -> Lookup:
    """Requests by pc and `size << SIZE_SHIFT | op`."""

    def declare(pc: int, kind: int) -> int:
        size, op = divmod(kind, 1 << SIZE_SHIFT)
        return writer.request(Op(op), size, site=pc_site(writer, pc))

    return Lookup(declare)


def pc_site(writer: TraceWriter, pc: int) -> int:
    return writer.site(pc=pc) if pc else 0


def hexadecimal(column: str) -> pl.Expr:
    return pl.col(column).str.to_integer(base=16, dtype=pl.UInt64, strict=False)


def declare_unmarked(writer: TraceWriter, source: str) -> None:
    """For a source in which every access looks plain."""
    writer.cannot_see(Blind.SYNCHRONISATION, f"{source} does not show atomics, fences, locks or joins.")
    writer.cannot_see(Blind.DEPENDENCIES, f"{source} does not show which instructions wait for a load.")
    writer.cannot_see(Blind.SYMBOLS, NO_SYMBOLS)
