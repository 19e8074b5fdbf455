"""The scheduler's starting state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from tracekit_replay.program import Program
from tracekit_replay.schedule import state
from tracekit_replay.schedule.spool import NARROW_ROW, ROW, Spool, spooled
from tracekit_replay.schedule.state import Capacity, Schedule
from tracekit_replay.schedule.survey import Survey
from tracekit_schemas.events import Array

WINDOW_BYTES = 32 << 20
MAX_SLOTS = 1 << 16
MAX_SLOT_ROWS = 2048


@contextmanager
def new_schedule(program: Program, capacity: Capacity, *, recorded: bool, ticketed: bool) -> Iterator[Schedule]:
    """With `ticketed`, each lock is taken in the recorded order."""
    block_of = program.streams.select(pl.struct("launch", "block").rank("dense") - 1).to_series().to_numpy()
    survey = Survey(program, block_of.astype(np.int64), ticketed=ticketed)
    with spooled(survey.batches(), len(program.streams)) as spool:
        cursors = _cursors(program, spool, block_of, survey.spawned)
        members, blocks = _blocks(program, cursors, capacity.groups)
        launches, successors = _launches(program, blocks, capacity.launch_ns)
        flag_keys, flags, marks = _flags(survey.marks)
        roots = np.flatnonzero(launches["prerequisites"] == 0)
        launches["next_pending"][roots[:-1]] = roots[1:]
        slots = min(MAX_SLOTS, 1 << max(len(cursors) - 1, 0).bit_length())
        wanted = min(WINDOW_BYTES // ROW.itemsize // slots, MAX_SLOT_ROWS, int(spool.stream_rows.max(initial=0)))
        slot_rows = max(wanted, spool.longest + 1)
        control = _records(
            1,
            state.CONTROL,
            **capacity._asdict(),
            recorded=recorded,
            ticketed=ticketed,
            wake_all=ticketed or recorded or program.kind == "gpu",
            descriptor=spool.descriptor,
            slot_rows=slot_rows,
            slot_mask=slots - 1,
            running=-1,
            pending=roots[0] if len(roots) else -1,
            last_pending=roots[-1] if len(roots) else -1,
            first_lock=len(flag_keys),
            first_meeting=len(flag_keys) + len(survey.locks),
        )
        yield Schedule(
            control=control,
            cursors=cursors,
            rows=np.zeros(slots * slot_rows, ROW),
            narrow_rows=np.zeros(slot_rows, NARROW_ROW),
            slot_owners=np.full(slots, -1, np.int32),
            segments=spool.segments,
            ready=np.zeros(len(cursors) + 1, state.READY),
            meanings=survey.meanings,
            waited=np.zeros(len(program.requests)),
            blocks=blocks,
            members=members,
            launches=launches,
            successors=successors,
            units=np.zeros((int(launches["device"].max(initial=0)) + 1) * capacity.units, state.UNIT),
            keys=np.concatenate([flag_keys, survey.locks, survey.meetings]),
            flags=flags,
            marks=marks,
            locks=_records(len(survey.locks), state.LOCK, holder=-1, parked=-1),
            meetings=_records(len(survey.meetings), state.MEETING, parked=-1),
        )


def _records(length: int, dtype: np.dtype[np.void], /, **fields: Any) -> Array:
    records = np.zeros(length, dtype)
    for name, value in fields.items():
        records[name] = value
    return records


def _cursors(program: Program, spool: Spool, block_of: Array, spawned: Array) -> Array:
    launch = program.streams["launch"].to_numpy()
    return _records(
        len(launch),
        state.CURSOR,
        left=spool.stream_rows,
        segment=spool.first_segment,
        launch=launch,
        block=block_of,
        device=program.launches["device"].to_numpy()[launch],
        unborn=spawned,
        ended=spool.stream_rows == 0,
        **dict.fromkeys(("unit", "next_parked", "parked_on", "joiners"), -1),
    )


def _blocks(program: Program, cursors: Array, groups: int) -> tuple[Array, Array]:
    live = np.flatnonzero(~cursors["ended"])
    members = live[np.argsort(cursors["block"][live], kind="stable")]
    _, any_stream = np.unique(cursors["block"], return_index=True)
    count = np.bincount(cursors["block"][live], minlength=len(any_stream))
    blocks = _records(
        len(count),
        state.BLOCK,
        launch=cursors["launch"][any_stream],
        first=np.cumsum(count) - count,
        count=count,
        live=count,
        group=program.streams["block"].to_numpy()[any_stream] % groups,
        parked=-1,
    )
    return members, blocks


def _launches(program: Program, blocks: Array, launch_ns: float) -> tuple[Array, Array]:
    table, numbers = program.launches, np.arange(len(program.launches))
    edges = table.select("launch", "after").explode("after").drop_nulls().unique().sort("after", "launch")
    warp_size = table["warp_size"].to_numpy().astype(np.int64)
    threads = -(-table["block_threads"].to_numpy().astype(np.int64) // warp_size) * warp_size
    launches = _records(
        len(table),
        state.LAUNCH,
        device=table["device"].to_numpy(),
        next_block=np.searchsorted(blocks["launch"], numbers),
        end_block=np.searchsorted(blocks["launch"], numbers, "right"),
        live_blocks=np.bincount(blocks["launch"][blocks["count"] > 0], minlength=len(table)),
        prerequisites=np.bincount(edges["launch"].to_numpy(), minlength=len(table)),
        first_successor=np.searchsorted(edges["after"].to_numpy(), numbers),
        end_successor=np.searchsorted(edges["after"].to_numpy(), numbers, "right"),
        next_pending=-1,
        threads=threads,
        shared_bytes=table["shared_bytes"].to_numpy(),
        registers=threads * table["registers"].to_numpy(),
        start=launch_ns,
    )
    return launches, edges["launch"].to_numpy().astype(np.int64)


def _flags(awaited: pl.DataFrame) -> tuple[Array, Array, Array]:
    awaited = awaited.sort("key", "writes")
    keys, first, count = np.unique(awaited["key"].to_numpy(), return_index=True, return_counts=True)
    flags = _records(len(keys), state.FLAG, first_mark=first, next_mark=first, end_mark=first + count)
    return keys, flags, _records(len(awaited), state.MARK, writes=awaited["writes"].to_numpy(), parked=-1)
