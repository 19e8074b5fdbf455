"""The scheduler's state. In every index, -1 means none. Parked streams form lists, through `Cursor.next_parked`."""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from tracekit_replay.compiled.records import F64, I32, I64, U8, U64, Bool, Record, Records
from tracekit_replay.schedule.packing import Packing, Row
from tracekit_replay.schedule.spool import Segment
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Space


class Capacity(NamedTuple):
    """Compute units per device, and what fits on each. The defaults hold everything at once."""

    units: int = 1
    groups: int = 1  # block b runs on a unit u with u % groups == b % groups
    blocks: int = 1 << 30
    threads: int = 1 << 30
    shared_bytes: int = 1 << 30
    registers: int = 1 << 30
    launch_ns: float = 0.0  # from the end of a launch's prerequisites to its first block, and for each command ahead
    graph_launch_ns: float = 0.0  # in place of that, in a graph
    first_launch_ns: float | None = None  # in place of either, for a launch that waits for none


class Action(IntEnum):
    """What a request is to the scheduler. A SIGNAL is a strong write, which some WAIT may name."""

    NONE, SIGNAL, WAIT, LOCK, LOCK_SHARED, UNLOCK, BARRIER, SPAWN, JOIN = range(9)
    BARRIER_ARRIVE, COPY, PHASE_ARRIVE, PHASE_WAIT, LAUNCH_DEPENDENTS, LAUNCH_WAIT = range(9, 15)


class RequestAction(Record):
    action: U8  # an Action
    may_wait: Bool  # before it runs: for a flag, a lock, a phase, or the end of a thread or a launch
    spins: Bool  # for its lock, so all who wait there see it freed
    space: U8  # of its addresses; global if it has none


class Cursor(Record):
    """Where a stream has got to. What every turn needs fills one line of the host's own cache, and the rest another."""

    clock: F64  # when it may next run
    left: I64  # rows not yet retired
    at: I32  # the current instruction is rows[at : at + span]
    span: I32
    buffered: I32  # rows from `at` on that are in memory
    segment: I32  # the one that holds the current instruction
    taken: I32  # rows of that segment already retired
    launch: I32  # an index into `launches`
    block: I32  # an index into `blocks`
    device: I32  # its launch's
    unit: I32  # the compute unit within its device, once its block is placed
    next_parked: I32  # the next stream in the list that it is parked in
    parked_on: I32  # the request that it waits at
    admitted: Bool  # the current instruction has passed its wait, lock or join
    unborn: Bool  # it waits for a SPAWN
    ended: Bool  # its last instruction is over

    asked: F64  # when the current instruction first asked to be admitted, until it is
    idled: F64  # in all, waiting for anything but a lock
    awaited: F64  # when the write was seen that its latest wait named
    spun: F64  # how long the current instruction waited to be admitted
    joiners: I32  # the list of streams that wait for it to end
    pollers: I32  # the streams that were waiting at its flag or its lock, when that let it go
    padding: Annotated[Array, np.uint8, 24]


class Barrier(Record):
    latest: F64  # the time of the last arrival
    arrived: I32  # streams, since it last opened
    parked: I32  # the list of those


class CountedBarrier(Barrier):
    key: U64  # its address, salted with its block


class Phase(Record):
    """Of an mbarrier, or of a cluster's barrier."""

    key: U64  # the barrier's salted address, with the phase's number above it
    latest: F64  # the time of the last arrival
    missing: I32  # arrivals, of which the end of the phase before is one
    waits: I32  # for it, in the whole trace
    following: I32  # the barrier's next phase that any row names
    parked: I32  # the list of streams that wait for it


class Block(Barrier):
    """Its barrier opens once all of its live streams have arrived."""

    salts: Annotated[Array, np.uint64, len(Space)]  # by space: what keeps its addresses apart from other clusters'
    launch: I32  # an index into `launches`
    first_member: I32  # its streams that have rows are members[first_member:end_member]
    end_member: I32
    live: I32  # how many of those have not ended
    group: I32  # its number modulo Capacity.groups
    unit: I32  # the compute unit within its device, once it is placed
    lets_start: Bool  # it has issued LAUNCH_DEPENDENTS, or ended


class Resources(Record):
    """An amount of each thing that limits the blocks on a compute unit."""

    blocks: I64
    threads: I64  # in whole warps
    shared_bytes: I64
    registers: I64


class Launch(Record):
    start: F64  # when its first block may be placed
    end: F64  # when all that it has done so far is visible
    delay: F64  # from the end of its prerequisites to its start
    needs: Annotated[Resources, Resources.layout]  # for each block
    device: I32  # that it runs on
    next_block: I32  # blocks[next_block:end_block] are still to be placed
    end_block: I32
    live_blocks: I32  # those with rows that have not ended, and one more until the launch that it overlaps has
    holding_blocks: I32  # those that have yet to let the launches that overlap it start
    overlaps: I32  # the launch that it may start during
    waiters: I32  # the list of its streams that wait for the end of that
    prerequisites: I32  # launches that must still end, or let it start
    first_successor: I32  # it is a prerequisite of successors[first_successor:end_successor]
    end_successor: I32
    next_pending: I32  # the next in the list that starts at Control.pending
    listed: Bool  # it is in that list
    ended: Bool  # and its successors have been told


class Lock(Record):
    key: U64  # its address, which in shared memory is salted with its block
    freed: F64  # when it was last free of all holders
    since: F64  # up to when its uses have been charged for holding it
    idled: F64  # its holder's, by then
    tickets: I64  # how many have been served, in a ticketed schedule
    holders: I64  # takes not yet undone
    holder: I32  # the stream that made all of those; none if several did
    parked: I32  # the queue of streams that want it
    last_parked: I32  # that queue's end
    queued: I32  # the streams that have joined it since the lock was last free
    pollers: I32  # and those that had by then
    first_use: I32  # it is taken by lock_uses[first_use:end_use], in order of request
    end_use: I32
    use: I32  # the one that took it last
    exclusive: Bool  # it is held by a LOCK, and not only by LOCK_SHARED
    awaited: Bool  # for a CPU's engine: a taker has said that it may sleep, so the next to free it must wake one


class LockUse(Record):
    """A request that takes a lock, as a row of the `locks` table."""

    request: I64
    addr: U64
    acquisitions: I64
    contended: I64
    held_ns: F64
    idle_ns: F64
    waited_ns: F64


class AwaitedFlag(Record):
    """An address that some WAIT names."""

    key: U64  # its address, which in shared memory is salted with its block
    writes: U64  # strong writes to it so far
    first_write: I32  # those that are waited for are awaited_writes[first_write:end_write], in order
    next_write: I32  # the first of them not yet made
    end_write: I32
    queued: I32  # the streams that wait for any of them


class AwaitedWrite(Record):
    number: U64  # among its flag's strong writes, from 1; 0 is the initial value
    visible: F64  # when others saw it
    parked: I32  # the list of streams that wait for it
    queued: I32  # its length
    pollers: I32  # its flag's `queued`, when it was made


class ReadyStream(Record):
    key: F64  # its clock, or in the recorded order its source position
    tag: I64  # its order of arrival times MAX_WARPS, plus the stream


class Bin(Record):
    """Ready streams that are not yet in order."""

    least: F64  # no key in it is less, and none before it is greater
    start: I64  # in `Schedule.ready`


class Control(Record):
    capacity: Annotated[Resources, Resources.layout]  # of each compute unit
    units: I64  # this and the next are as in Capacity
    groups: I64
    slot_rows: I64  # the rows in one slot of the window
    slot_mask: I64  # stream s uses slot s & slot_mask
    ready: I64  # entries in the queue
    first: I64  # where the earliest of them is
    bins: I64  # how many hold the later ones
    arrivals: I64  # into the queue, ever
    running: I64  # the stream that ran last and can go on, which is kept out of the queue
    retired: I64  # rows
    pending: I64  # the list of launches that have started and have blocks to place
    last_pending: I64  # that list's end
    next_unit: I64  # where the search for room begins
    descriptor: I32  # of the spool's file
    recorded: Bool  # streams go in the source's order, and not by clock
    ticketed: Bool  # each lock is taken in the source's order
    wake_all: Bool  # a freed lock wakes its whole queue, and not only the first
    read_failed: Bool  # the spool could not be read back
    may_abandon: Bool  # the trace dropped events, so a wait may never be met
    abandoned: Bool  # one was not, and nothing has been waited for since
    overcommitted: Bool  # a block was placed where it did not fit


class Schedule(NamedTuple):
    control: Records[Control]  # one record
    cursors: Records[Cursor]  # by stream
    rows: Records[Row]  # a window on the spool, in slots
    row_words: Array  # the same memory, as words
    packed_rows: Array  # where rows are read to, before they are unpacked
    packings: Records[Packing]  # by chunk of the spool
    slot_owners: Array  # the stream whose rows each slot holds
    segments: Records[Segment]
    ready: Records[ReadyStream]  # this and the next are the queue
    bins: Records[Bin]
    actions: Records[RequestAction]  # by request
    waited: Array  # by request, in nanoseconds
    blocks: Records[Block]  # by launch, then by number
    members: Array  # streams, by block
    launches: Records[Launch]
    successors: Array  # launches, by prerequisite
    units: Records[Resources]  # in use, by device and then compute unit
    flags: Records[AwaitedFlag]  # this, `locks`, `barriers` and `phases` are sorted by key
    awaited_writes: Records[AwaitedWrite]
    locks: Records[Lock]
    lock_uses: Records[LockUse]
    barriers: Records[CountedBarrier]
    phases: Records[Phase]
