"""The last stage before the store: it batches rows, and holds back those behind a wait until its write has come."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracekit.emulator.execution import EXACT, REQUEST, ROW, STREAM, VALUED, WRITE, State, execute
from tracekit.emulator.grid import Grid
from tracekit.emulator.mistakes import LocatedError
from tracekit_schemas.events import Array, Events, concat_events, make_events
from tracekit_schemas.limits import MAX_LANES, MAX_WARPS
from tracekit_schemas.vocabulary import Op, Rmw

BATCH_ROWS = 1 << 18
MAX_HELD_ROWS = 1 << 22


class Instruction(NamedTuple):
    op: Op
    rmw: Rmw
    site: str
    symbol: str


class _Numbering:
    """Numbers keys from 0, and keeps each one's number as more arrive."""

    def __init__(self) -> None:
        self.keys = self._numbers = np.empty(0, np.int64)

    def number(self, keys: Array) -> Array:
        known = len(self.keys)
        merged = np.concatenate([self.keys, np.setdiff1d(keys, self.keys)])
        order = np.argsort(merged, kind="stable")
        self.keys = merged[order]
        self._numbers = np.concatenate([self._numbers, np.arange(known, len(merged))])[order]
        return self._numbers[np.searchsorted(self.keys, keys)]


class Sequencer:
    def __init__(self, write: Callable[[Events], None]) -> None:
        self.instructions: dict[int, Instruction] = {}  # by request
        self._write = write
        self._grids: list[Grid] = []
        self._edges: list[tuple[int, int]] = []
        self._pending: list[Events] = []
        self._rows = self._held = 0
        self._flags, self._viewers = _Numbering(), _Numbering()
        self._streams, self._writes = np.zeros(0, STREAM), np.zeros(0, WRITE)
        self._initial = self._latest = self._views = np.zeros(0, np.int64)
        self._used = np.zeros(1, np.int64)

    def launched(self, grid: Grid, edges: list[tuple[int, int]]) -> None:
        self._grids.append(grid)
        self._edges += edges

    def add(self, events: Events) -> None:
        self._pending.append(events)
        self._rows += events.rows
        # Rows that are held are tried again only when as many more have come, which keeps the work linear.
        if self._rows >= max(BATCH_ROWS, 2 * self._held):
            self.flush(last=False)

    def flush(self, *, last: bool) -> None:
        events = make_events(*concat_events(self._pending))
        self._pending, self._rows = [], 0
        valued = np.flatnonzero(events.flags & VALUED)
        if not len(valued):
            self._write(events)
            return
        rows = self._number(events, valued)
        order = execute(events, rows, self._state())
        value = np.maximum(rows["reads"], 0).astype(np.uint64)
        self._write(events._replace(value=value, flags=events.flags & ~np.uint8(VALUED | EXACT)).take(order))
        self._rows = self._held = events.rows - len(order)
        if not self._held:
            return
        held = np.delete(np.arange(events.rows), order)
        if last or self._held > MAX_HELD_ROWS:
            raise LocatedError(self._unsatisfied(events.take(held), rows[held], last))
        self._pending = [events.take(held)]

    def _number(self, events: Events, valued: Array) -> Array:
        """Each valued row's flag and view, with room made for the new ones."""
        rows = np.zeros(events.rows, ROW)
        flag = rows["flag"][valued] = self._flags.number(events.addr[valued].astype(np.int64))
        lane = events.stream[valued].astype(np.int64) * MAX_LANES + np.bitwise_count(events.mask[valued] - np.uint64(1))
        view = rows["seen"][valued] = self._viewers.number(flag * (MAX_WARPS * MAX_LANES) + lane)
        fresh = self._used[0] + np.arange(len(self._flags.keys) - len(self._initial))
        self._used += len(fresh)
        self._initial, self._latest = np.append(self._initial, fresh), np.append(self._latest, fresh)
        if self._used[0] + len(valued) > len(self._writes):
            self._writes = np.append(self._writes, np.zeros(len(self._writes) + len(fresh) + len(valued), WRITE))
        new = view >= len(self._views)
        self._views = np.pad(self._views, (0, len(self._viewers.keys) - len(self._views)))
        self._views[view[new]] = self._initial[flag[new]]
        return rows

    def _state(self) -> State:
        added = [_streams_of(grid) for grid in self._grids if grid.first_stream >= len(self._streams)]
        self._streams = np.concatenate([self._streams, *added])
        self._streams["head"] = -1
        requests = np.array([self.instructions[request][:2] for request in range(len(self.instructions))], REQUEST)
        edges, launches = np.array(self._edges, np.int64).reshape(-1, 2), self._grids[-1].launches[-1] + 1
        by_launch = [np.zeros(launches, dtype) for dtype in (np.int64, np.bool_, np.bool_)]
        return State(requests, self._streams, self._writes, self._used, self._latest, self._views, edges, *by_launch)

    def _unsatisfied(self, events: Events, rows: Array, last: bool) -> str:
        at = int(np.argmax(rows["reads"] < 0))
        wait = self.instructions[int(events.request[at])]
        grid = next(grid for grid in reversed(self._grids) if grid.first_stream <= events.stream[at])
        block, warp = divmod(int(events.stream[at]) - grid.first_stream, grid.block_warps)
        thread = block * grid.block_threads + warp * grid.warp_size + int(events.mask[at]).bit_length() - 1
        wanted = f"{'' if events.flags[at] & EXACT else 'at least '}{events.value.view(np.int64)[at]}"
        found = self._writes["value"][self._latest[rows["flag"][at]]]
        what = f"{grid.describe(thread)} waits for {wait.symbol} to be {wanted}, and it stays at {found}"
        if not last:
            return f"{wait.site}: {what} while over {MAX_HELD_ROWS:,} rows pile up: put the write before the wait"
        requests = np.unique(events.request[(events.addr == events.addr[at]) & (events.flags & VALUED != 0)])
        writes = [self.instructions[int(one)].site for one in requests if self.instructions[int(one)].op != Op.WAIT]
        cause = f". The write at {writes[0]} never runs: it is behind a wait, or in a later launch" if writes else ""
        return f"{wait.site}: nothing satisfies this wait: {what}{cause}"


def _streams_of(grid: Grid) -> Array:
    streams, number = np.zeros(grid.warps, STREAM), np.arange(grid.warps)
    streams["launch"] = np.repeat(grid.launches, grid.warps // len(grid.launches))
    streams["leader"] = grid.first_stream + number - number % grid.block_warps
    streams["warps"] = grid.block_warps
    return streams
