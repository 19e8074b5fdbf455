"""Who touches which bytes of some lines."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracekit_replay.passes.lanes import spell_lanes, with_distinct_lanes
from tracekit_replay.passes.row_edits import repeated
from tracekit_replay.passes.survey import folded, rows_of
from tracekit_replay.passes.tables import matching
from tracekit_schemas.effects import EFFECTS
from tracekit_schemas.events import Array, Events
from tracekit_schemas.frames import frame
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.meanings import IS_GLOBAL, READS, TOUCHES_DATA, WRITES
from tracekit_schemas.program import Program

MOST_USES = 1 << 18
_KEY = ("line", "offset", "size", "stream", "request", "process")
_ROWS_AT_ONCE, _OTHERS = 1 << 15, np.iinfo(np.uint32).max


def line_uses(program: Program, lines: Array, line_bytes: int) -> pl.DataFrame:
    """Counts lanes. An atomic both reads and writes, and an access is clipped to each line that it touches.

    Past a bound on rows, only the first streams of each line are told apart, and the others count under a null one.
    """
    lines = np.unique(np.asarray(lines, np.uint64))
    if not lines.size:
        return frame(EFFECTS["line_uses"])
    uses = folded(_uses(program, lines, line_bytes), _Summing(len(lines)))
    request, count = uses["request"].to_numpy(), uses["count"].to_numpy()
    reads = count * matching(program, READS)[request]
    writes = count * matching(program, WRITES)[request]
    uses = uses.with_columns(reads=reads, writes=writes, line=lines[uses["line"].to_numpy()])
    # Each process has a line of its own at that address. Where some contend for theirs, the others are left out.
    contends = ((pl.col("stream").n_unique() > 1) | (pl.max("stream") == _OTHERS)) & (pl.col("writes").sum() > 0)
    uses = uses.with_columns(contends=contends.over("line", "process"))
    uses = uses.filter(pl.col("contends") == pl.col("contends").any().over("line")).sort(_KEY)
    return frame(EFFECTS["line_uses"], uses.with_columns(pl.col("stream").replace(_OTHERS, None)))


class _Summing:
    """A line's last stream only ever comes down, so the count of one that is told apart is whole."""

    def __init__(self, lines: int) -> None:
        self._last_streams = np.full(lines, _OTHERS, np.uint32)

    def __call__(self, uses: pl.DataFrame) -> pl.DataFrame:
        if len(uses := self._summed(uses)) <= MOST_USES:
            return uses
        each = max(MOST_USES // (2 * uses.select(_KEY).drop("stream").n_unique()), 2)
        lasts = uses.group_by("line").agg(pl.col("stream").unique().sort().get(each - 1, null_on_oob=True)).drop_nulls()
        np.minimum.at(self._last_streams, lasts["line"].to_numpy(), lasts["stream"].to_numpy())
        return self._summed(uses)

    def _summed(self, uses: pl.DataFrame) -> pl.DataFrame:
        stream = uses["stream"].to_numpy()
        stream = np.where(stream <= self._last_streams[uses["line"].to_numpy()], stream, _OTHERS)
        return uses.with_columns(stream=stream).group_by(_KEY).agg(pl.col("count").sum())


def _uses(program: Program, lines: Array, line_bytes: int) -> Iterator[pl.DataFrame]:
    """`line` is a place in `lines`."""
    sizes, ends = program.requests["size"].to_numpy().astype(np.uint64), lines + np.uint64(line_bytes - 1)
    processes = program.streams["process"].to_numpy()
    for events in rows_of(program, matching(program, TOUCHES_DATA & IS_GLOBAL)):
        near = _near(events, sizes, lines, ends)
        at_once = _ROWS_AT_ONCE * (MAX_LANES if program.kind == "cpu" else 1)
        for part in (near.take(slice(start, start + at_once)) for start in range(0, max(near.rows, 1), at_once)):
            counts = np.where(part.stride == 0, np.bitwise_count(part.mask), 1).astype(np.int64)
            row, _, first = spell_lanes(with_distinct_lanes(part))
            last = first + sizes[part.request[row]] - np.uint64(1)
            low = np.searchsorted(ends, first)
            which, nth = repeated(np.maximum(np.searchsorted(lines, last, "right") - low, 0))
            line, row = low[which] + nth, row[which]
            start = np.maximum(first[which], lines[line])
            place = (line, start - lines[line], np.minimum(last[which], ends[line]) - start + np.uint64(1))
            who = (part.stream[row], part.request[row], processes[part.stream[row]])
            yield pl.DataFrame(dict(zip((*_KEY, "count"), (*place, *who, counts[row]), strict=True)))


def _near(events: Events, sizes: Array, lines: Array, ends: Array) -> Events:
    """Leaves out most rows that miss the lines, without spelling out their lanes."""
    low, reach = events.addr, sizes[events.request]
    if events.stride.any():
        span = np.abs(events.stride).astype(np.uint64) * np.uint64(int(events.mask.max()).bit_length() - 1)
        low, reach = np.where(events.stride < 0, low - np.minimum(low, span), low), reach + span
    following = lines[np.minimum(np.searchsorted(ends, low), len(lines) - 1)]
    touches = (low <= ends[-1]) & ((following <= low) | (following - low < reach))
    return events.take(np.flatnonzero(touches | (np.abs(events.stride) >> 56 != 0)))
