"""The scheduler's starting state."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from tracekit_replay.compiled.records import Records, plain
from tracekit_replay.passes.survey import blocks_of
from tracekit_replay.passes.transfers import transfers_of
from tracekit_replay.schedule import state
from tracekit_replay.schedule.lock_uses import new_locks
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.phases import new_phases
from tracekit_replay.schedule.queue import new_queue
from tracekit_replay.schedule.spool import Spool, spooled
from tracekit_replay.schedule.state import Block, Capacity, Cursor, Launch, Resources, Schedule
from tracekit_replay.schedule.survey import Survey
from tracekit_schemas.events import Array
from tracekit_schemas.program import Program

WINDOW_BYTES = 32 << 20
FILE_WINDOW_BYTES = 96 << 20  # where each refill is a system call
MAX_SLOTS = 1 << 16
MAX_SLOT_ROWS = 256


@contextmanager
def new_schedule(program: Program, capacity: Capacity, *, recorded: bool, ticketed: bool) -> Iterator[Schedule]:
    """With `ticketed`, each lock is taken in the recorded order."""
    survey = Survey(program, ticketed=ticketed)
    with spooled(survey.batches(), len(program.streams)) as spool:
        schedule = _schedule(program, capacity, survey, spool, recorded=recorded, ticketed=ticketed)
        del survey, spool  # each has tables by stream, which the run would otherwise hold
        yield schedule


def _schedule(
    program: Program, capacity: Capacity, survey: Survey, spool: Spool, *, recorded: bool, ticketed: bool
) -> Schedule:
    cursors = _cursors(program, spool, survey.spawned)
    members, blocks = _blocks(program, cursors, survey.salts, capacity.groups)
    launches, successors = _launches(program, blocks, capacity)
    flags, awaited_writes = _flags(survey.awaited)
    locks, lock_uses = new_locks(survey.locks, survey.takers)
    ready, bins = new_queue(len(cursors))
    roots = np.flatnonzero(launches["prerequisites"] == 0)
    launches["next_pending"][roots[:-1]] = roots[1:]
    launches["listed"][roots] = True
    slots = min(MAX_SLOTS, 1 << max(len(cursors) - 1, 0).bit_length())
    window = WINDOW_BYTES if spool.descriptor < 0 else FILE_WINDOW_BYTES
    wanted = min(window // Row.layout.itemsize // slots, MAX_SLOT_ROWS, int(spool.stream_rows.max(initial=0)))
    # A refill leaves out its last instruction, which may be cut. After whole ones, that wastes only one row.
    slot_rows = max(round(wanted / spool.longest), 1) * spool.longest + 1
    control = state.Control.array(
        1,
        capacity=(capacity.blocks, capacity.threads, capacity.shared_bytes, capacity.registers),
        units=capacity.units,
        groups=capacity.groups,
        recorded=recorded,
        ticketed=ticketed,
        wake_all=ticketed or recorded or program.kind == "gpu",
        descriptor=spool.descriptor,
        slot_rows=slot_rows,
        slot_mask=slots - 1,
        running=-1,
        pending=roots[0] if len(roots) else -1,
        last_pending=roots[-1] if len(roots) else -1,
    )
    rows = Row.aligned(slots * slot_rows)
    return Schedule(
        control=control,
        cursors=cursors,
        rows=rows,
        row_words=plain(rows).view(np.uint64),
        packed_rows=np.empty(slot_rows * int(spool.packings["words"].max(initial=0)), np.uint64),
        packings=spool.packings,
        slot_owners=np.full(slots, -1, np.int32),
        segments=spool.segments,
        ready=ready,
        bins=bins,
        actions=survey.actions,
        waited=np.zeros(len(program.requests)),
        blocks=blocks,
        members=members,
        launches=launches,
        successors=successors,
        units=Resources.array((int(launches["device"].max(initial=0)) + 1) * capacity.units),
        flags=flags,
        awaited_writes=awaited_writes,
        locks=locks,
        lock_uses=lock_uses,
        barriers=state.CountedBarrier.array(len(survey.barriers), key=survey.barriers, parked=-1),
        phases=new_phases(survey.phases),
    )


def _cursors(program: Program, spool: Spool, spawned: Array) -> Records[Cursor]:
    launch = program.streams["launch"].to_numpy()
    return Cursor.aligned(
        len(launch),
        left=spool.stream_rows,
        segment=spool.first_segment,
        launch=launch,
        block=blocks_of(program) - 1,
        device=program.launches["device"].to_numpy()[launch],
        unborn=spawned,
        ended=spool.stream_rows == 0,
        **dict.fromkeys(("asked", "unit", "next_parked", "parked_on", "joiners"), -1),
    )


def _blocks(program: Program, cursors: Records[Cursor], salts: Array, groups: int) -> tuple[Array, Records[Block]]:
    live = np.flatnonzero(~cursors["ended"])
    members = live[np.argsort(cursors["block"][live], kind="stable")]
    _, any_stream = np.unique(cursors["block"], return_index=True)
    count = np.bincount(cursors["block"][live], minlength=len(any_stream))
    return members, Block.array(
        len(count),
        salts=salts[any_stream],
        launch=cursors["launch"][any_stream],
        first_member=np.cumsum(count) - count,
        end_member=np.cumsum(count),
        live=count,
        group=program.streams["block"].to_numpy()[any_stream] % groups,
        parked=-1,
    )


def _launches(program: Program, blocks: Records[Block], capacity: Capacity) -> tuple[Records[Launch], Array]:
    table, numbers = program.launches, np.arange(len(program.launches))
    edges = pl.concat([table.select("launch", "after").explode("after"), table.select("launch", after="overlaps")])
    edges = edges.drop_nulls().unique().sort("after", "launch")
    overlaps = table["overlaps"].cast(pl.Int64).fill_null(-1).to_numpy()
    live_blocks = np.bincount(blocks["launch"][blocks["live"] > 0], minlength=len(table))
    prerequisites = np.bincount(edges["launch"].to_numpy(), minlength=len(table))
    delay = np.where(table["in_graph"], capacity.graph_launch_ns, capacity.launch_ns)
    delay = delay * (1 + table["commands_ahead"].to_numpy())
    if capacity.first_launch_ns is not None:
        delay[prerequisites == 0] = capacity.first_launch_ns
    delay[transfers_of(program)] = 0.0
    warp_size = table["warp_size"].to_numpy().astype(np.int64)
    threads = -(-table["block_threads"].to_numpy().astype(np.int64) // warp_size) * warp_size
    shared_bytes, registers = table["shared_bytes"].to_numpy(), threads * table["registers"].to_numpy()
    launches = Launch.array(
        len(table),
        needs=Resources.array(len(table), blocks=1, threads=threads, shared_bytes=shared_bytes, registers=registers),
        device=table["device"].to_numpy(),
        next_block=np.searchsorted(blocks["launch"], numbers),
        end_block=np.searchsorted(blocks["launch"], numbers, "right"),
        live_blocks=live_blocks + (overlaps >= 0),
        holding_blocks=np.maximum(live_blocks, 1),
        overlaps=overlaps,
        waiters=-1,
        prerequisites=prerequisites,
        first_successor=np.searchsorted(edges["after"].to_numpy(), numbers),
        end_successor=np.searchsorted(edges["after"].to_numpy(), numbers, "right"),
        next_pending=-1,
        start=delay,
        delay=delay,
    )
    return launches, edges["launch"].to_numpy().astype(np.int64)


def _flags(awaited: pl.DataFrame) -> tuple[Records[state.AwaitedFlag], Records[state.AwaitedWrite]]:
    awaited = awaited.sort("key", "number")
    keys, first, count = np.unique(awaited["key"].to_numpy(), return_index=True, return_counts=True)
    flags = state.AwaitedFlag.array(len(keys), key=keys, first_write=first, next_write=first, end_write=first + count)
    return flags, state.AwaitedWrite.array(len(awaited), number=awaited["number"].to_numpy(), parked=-1)
