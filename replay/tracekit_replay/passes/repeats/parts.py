"""A program of some of another's phases."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from tracekit_replay.passes.repeats import CannotReuseError
from tracekit_replay.passes.repeats.likeness import Likeness
from tracekit_replay.passes.repeats.ordinals import Ordinals
from tracekit_schemas.events import Array, Events
from tracekit_schemas.program import Program

MOST_ROWS_HELD = 1 << 21


class Part(NamedTuple):
    program: Program  # it has the same requests
    launches: Array  # for each of its own, the number in the whole; and so are the next
    streams: Array


class Parts:
    """Of one program."""

    def __init__(self, program: Program, likeness: Likeness) -> None:
        self._program, self._likeness = program, likeness
        self._ordinals = Ordinals(program, likeness.phase_of_stream)
        self._unread = self._ordinals.within_phases(program.batches())
        self._held: list[Events] = []
        self._streams_by_phase = np.argsort(likeness.phase_of_stream, kind="stable")
        self.first_streams = np.append(
            0, np.cumsum(np.bincount(likeness.phase_of_stream, minlength=len(likeness.rows)))
        )
        self._numbers = np.zeros(len(program.streams), np.uint32)

    def next_part(self, start: int, end: int) -> Part:
        """Of those phases, which come after all that were asked for so far. One pass over the rows serves them all.

        So its rows can be read only once, and only before the next part is made.
        """
        once = iter([self._read(start, end)])

        def batches() -> Iterator[Events]:
            if (rows := next(once, None)) is None:
                raise CannotReuseError
            return rows

        streams = np.sort(self._streams_by_phase[self.first_streams[start] : self.first_streams[end]])
        launches = np.arange(*np.searchsorted(self._likeness.phase_of_launch, [start, end]))
        return self._part(launches, streams, int(self._likeness.rows[start:end].sum()), batches, self._numbers)

    def only(self, kept: Array) -> Part:
        """The phases that are true here. Their rows stay in memory if they are few, since the others may be many."""
        likeness, rows = self._likeness, int(self._likeness.rows[kept].sum())
        streams_kept = kept[likeness.phase_of_stream]

        def batches() -> Iterator[Events]:
            left = rows
            for events in self._ordinals.within_phases(self._program.batches()) if left else ():
                if (own := _where(events, streams_kept[events.stream])).rows:
                    yield own
                if not (left := left - own.rows):
                    return

        launches, numbers = np.flatnonzero(kept[likeness.phase_of_launch]), np.zeros_like(self._numbers)
        part = self._part(launches, np.flatnonzero(streams_kept), rows, batches, numbers)
        if rows > MOST_ROWS_HELD // 2:
            return part
        held = [events.take(np.arange(events.rows)) for events in part.program.batches()]  # a view would hold its batch
        return part._replace(program=replace(part.program, batches=lambda: iter(held)))

    def _read(self, start: int, end: int) -> Iterator[Events]:
        left, earlier, self._held = int(self._likeness.rows[start:end].sum()), self._held[::-1], []
        while left:
            events = earlier.pop() if earlier else next(self._unread)
            phases = self._likeness.phase_of_stream[events.stream]
            if (later := _where(events, phases >= end)).rows:
                self._held.append(later)
                if sum(held.rows for held in self._held[:-1]) > MOST_ROWS_HELD:
                    raise CannotReuseError
            if (own := _where(events, (start <= phases) & (phases < end))).rows:
                left -= own.rows
                if not left:
                    self._held += earlier[::-1]
                    earlier = []
                yield own
        self._held += earlier[::-1]

    def _part(
        self, launches: Array, streams: Array, rows: int, batches: Callable[[], Iterable[Events]], numbers: Array
    ) -> Part:
        """`numbers` is room for the new number of each stream."""
        whole, numbers[streams] = self._program, np.arange(len(streams))
        table = whole.streams[streams]
        table = table.with_columns(stream=np.arange(len(streams)), launch=np.searchsorted(launches, table["launch"]))

        def renumbered() -> Iterator[Events]:
            for events in self._ordinals.from_the_start(batches()):
                yield events.having(stream=numbers[events.stream])

        launch_table = _chained(whole.launches[launches], self._likeness.phase_of_launch[launches])
        program = replace(whole, streams=table.cast(whole.streams.schema), launches=launch_table)
        return Part(replace(program, rows=rows, batches=renumbered), launches, streams)


def _chained(launches: pl.DataFrame, phases: Array) -> pl.DataFrame:
    """Renumbered. The first launches of each phase wait for the last ones of the phase that is now before it."""
    numbers = {old: new for new, old in enumerate(launches["launch"].to_list())}
    overlaps = [numbers.get(old) for old in launches["overlaps"].to_list()]
    firsts, afters = np.searchsorted(phases, phases).tolist(), []
    lasts: set[int] = set()
    for launch, (first, after) in enumerate(zip(firsts, launches["after"].to_list(), strict=True)):
        if launch == first:
            before, lasts = sorted(lasts), set()
        afters.append([numbers[old] for old in after if numbers.get(old, -1) >= first] or before)
        lasts.difference_update(afters[-1], [overlaps[launch]])
        lasts.add(launch)
    columns = {"launch": range(len(firsts)), "after": afters, "overlaps": overlaps}
    return launches.with_columns(pl.Series(name, values, launches.schema[name]) for name, values in columns.items())


def _where(events: Events, chosen: Array) -> Events:
    """Rows nearly always come in the order of their phases, and then this copies nothing."""
    first, count = int(chosen.argmax()) if len(chosen) else 0, np.count_nonzero(chosen)
    together = slice(first, first + count)
    return events.take(together if chosen[together].all() else np.flatnonzero(chosen))
