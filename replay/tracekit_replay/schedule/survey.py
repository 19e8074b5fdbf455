"""What the scheduler must know before it starts: the flags, locks, barriers and threads that rows name."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracekit_replay.lanes import spell_lanes
from tracekit_replay.program import Program
from tracekit_replay.progress import stage
from tracekit_replay.schedule import state
from tracekit_replay.schedule.synchronise import BLOCK_SALT
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.events import Array, Events, make_events
from tracekit_schemas.vocabulary import Op, Order, Role, Space


def meanings_of(requests: pl.DataFrame) -> Array:
    op, role = pl.col("op"), pl.col("role")
    writes = op.is_in([Op.STORE, Op.ATOMIC]) | ((op == Op.CAS) & pl.col("ok"))
    meaning = pl.coalesce(
        op.replace_strict(
            {Op.WAIT: state.WAIT, Op.BARRIER: state.BARRIER, Op.SPAWN: state.SPAWN, Op.JOIN: state.JOIN}, default=None
        ),
        pl.when(writes & (role == Role.LOCK)).then(state.TAKE),
        pl.when(writes & (role == Role.LOCK_SHARED)).then(state.TAKE_SHARED),
        pl.when(writes & (role != Role.NONE)).then(state.FREE),
        pl.when(writes & (pl.col("order") != Order.PLAIN) & (op == Op.WAIT).any()).then(state.SIGNAL),
        state.NOTHING,
    )
    per_block = (pl.col("space") == Space.SHARED) & meaning.is_between(state.SIGNAL, state.FREE)
    return requests.select((meaning + per_block * state.PER_BLOCK).cast(pl.Int16)).to_series().to_numpy().copy()


class Survey:
    """Notes them down as the rows pass on their way to the spool."""

    def __init__(self, program: Program, block_of: Array, *, ticketed: bool) -> None:
        self.meanings = meanings_of(program.requests)
        self.marks = pl.DataFrame(schema={"key": pl.UInt64, "writes": pl.UInt64})
        self.locks = self.meetings = np.empty(0, np.uint64)
        self.spawned = np.zeros(len(program.streams), bool)
        self._program = program
        self._salts = BLOCK_SALT * (block_of + 1).astype(np.uint64)
        self._ticketed = ticketed
        self._tickets = pl.DataFrame(schema={"key": pl.UInt64, "issued": pl.Int64})

    def batches(self) -> Iterator[Events]:
        named = (self.meanings & ~state.PER_BLOCK) > state.SIGNAL
        with stage("sorting by thread", self._program.rows) as advance:
            for events in self._program.batches():
                rows = np.flatnonzero(named[events.request]) if named.any() else ()
                yield self._note(events, np.asarray(rows)) if len(rows) else events
                advance(events.rows)

    def _note(self, events: Events, rows: Array) -> Events:
        some = events.take(rows)
        meaning = self.meanings[some.request] & ~state.PER_BLOCK
        salt = np.where(self.meanings[some.request] & state.PER_BLOCK, self._salts[some.stream], np.uint64(0))
        if (some.value[meaning >= state.SPAWN] >= len(self.spawned)).any():
            raise TracekitError("the trace starts or joins a thread that it does not have")
        self.spawned[some.value[meaning == state.SPAWN]] = True
        self.meetings = np.union1d(self.meetings, some.addr[(meaning == state.BARRIER) & (some.value > 0)])
        keyed = np.flatnonzero(meaning <= state.FREE)
        row, _, addr = spell_lanes(some.take(keyed))
        row = keyed[row]
        key, is_wait = addr + salt[row], meaning[row] == state.WAIT
        self.locks = np.union1d(self.locks, key[~is_wait])
        if is_wait.any():
            found = pl.DataFrame({"key": key[is_wait], "writes": some.value[row[is_wait]]})
            self.marks = pl.concat([self.marks, found]).unique()
        if not self._ticketed:
            return events
        takes = np.isin(meaning, (state.TAKE, state.TAKE_SHARED)) & (np.bitwise_count(some.mask) == 1)
        # A single lane has no use for its stride, so the ticket travels there.
        stride = events.stride.copy()
        stride[rows[takes]] = self._issue_tickets((some.addr + salt)[takes])
        return make_events(*events._replace(stride=stride))

    def _issue_tickets(self, keys: Array) -> Array:
        takers = pl.DataFrame({"key": keys}).join(self._tickets, on="key", how="left", maintain_order="left")
        takers = takers.with_columns(ticket=pl.col("issued").fill_null(0) + pl.int_range(pl.len()).over("key"))
        latest = takers.select("key", issued=pl.col("ticket") + 1)
        self._tickets = pl.concat([self._tickets, latest]).group_by("key").max()
        return takers["ticket"].to_numpy()
