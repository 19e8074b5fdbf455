"""All that the second pass keeps. An index of 0 means none."""

from typing import Annotated, NamedTuple

import numpy as np

from tracekit_replay.checkers.clocks import CLOCK, Clock, Clocks
from tracekit_replay.checkers.contested import PAGE_BITS, AwaitedFlag, AwaitedWrite, Page
from tracekit_replay.checkers.layout import LEVELS, Layout
from tracekit_replay.checkers.meanings import FLUSHED, STAGES, Hardware, Meaning
from tracekit_replay.checkers.pools import Keyed, Pool, Room
from tracekit_replay.checkers.reordering.records import Access, Atom
from tracekit_replay.compiled.decorators import inlined
from tracekit_replay.compiled.records import I32, I64, U32, U64, Bool, Record, Records
from tracekit_schemas.events import Array

CELL_BITS = 4
CELL, CELLS = 1 << CELL_BITS, 1 << (PAGE_BITS - CELL_BITS)
LOG_ENTRIES = 1 << 20
WARPGROUP = 4  # warps, which make each matrix operation together
ClockByLevel = Annotated[Array, CLOCK, len(LEVELS)]


class ClockSet(Record):
    """What a thread knows of the others. All of it passes through a barrier."""

    ordered: Clock  # what happens before it, by the model
    reached: Annotated[Array, CLOCK, STAGES]  # by stage: the writes that have come so far on this machine


class Lane(Record):
    known: Annotated[ClockSet, ClockSet.layout]  # now
    fenced: ClockByLevel  # `known.ordered` at its last release fence that wide
    fenced_at: Annotated[Array, np.int32, len(LEVELS)]  # its own time then
    pending: ClockByLevel  # what its next acquire fence that wide will bring
    settled: Annotated[Array, np.int32, FLUSHED + 1]  # by stage: the time up to which its own writes have come so far
    fences: I64  # since its last access that was logged for reorderings


class Warp(Record):
    """A stream."""

    time: I32  # even at each synchronising row, and odd between them
    lanes: I32  # its first Lane, or 0 until it starts
    barrier: I32  # that it has arrived at and not left
    barriers: I32  # of its whole block, so far
    own_lanes: Bool  # until it first synchronises, all its lanes read the one Lane of its launch
    met_cluster: Bool  # it has passed its cluster's barrier, so all the blocks there have started
    doubtful: Bool  # it may be ordered by a hand-over that the trace does not show


class Channel(Record):
    lanes: I64  # a bit for each that has committed a group
    latest: I32  # Group
    commits: I32  # so far
    fellows: Annotated[Array, np.int32, WARPGROUP]  # for wgmma: the first threads of its warpgroup's channels, or -1
    awaited: I32  # the latest time that some lane has waited for


class Group(Record):
    """One commit."""

    lanes: I64  # a bit for each that made it
    time: I32  # of their warp, or for wgmma the group's number
    earlier: I32  # the Group before it


class Phase(Record):
    """The scheduler's Phase of the same number. In the next two, -1 means none."""

    earlier: I32  # of the same barrier
    following: I32
    within_block: Clock  # released by the threads of the mbarrier's own block
    within_cluster: Clock  # and by any, at the cluster's scope
    copies: Clock  # that complete on it
    reached: Annotated[Array, CLOCK, FLUSHED + 1]  # by stage, as those who arrived knew it
    waits: I32  # still to come
    is_whole: Bool  # the clocks of the earlier phases have been added to its own


class Block(Record):
    """The last three are kept for a whole cluster, in its first block."""

    rank: I32  # in its cluster
    visits: I32  # the first Entry for other blocks' accesses to its shared memory
    ended: Clock  # what those of its streams that have ended knew, if there can be such accesses
    pages: I32  # the first of its shared memory
    live: I32  # streams that have yet to end
    irregular: Bool  # as in the Survey


class Launch(Record):
    start: I32  # the Lane that its threads begin with, or 0 until the first of them does
    ended: Clock  # what happens before its end
    overlaps: I32  # the launch that it overlaps, until `ended` has that one's too; or -1
    early_after: I32  # the launch that it overlaps, or -1
    stands_for: I32  # so many launches, itself included, since those that repeat it may be left out


class Barrier(Keyed):
    """One opening of it. It is filed for as long as more streams may arrive."""

    known: Annotated[ClockSet, ClockSet.layout]  # by all who have arrived
    members: I32  # that wait at it and have not left
    arrivals: I32  # with those that went on


class Cell(Record):
    """Sixteen bytes of a page."""

    history: I32  # the first Entry
    flags: I32  # the first Flag that starts in it
    phase: I32  # of launches, that its history is from
    lives: I32  # that its bytes have begun, while accesses are logged for reorderings


class Entry(Record):
    """Accesses to a cell by one request: of lanes of one warp at one time, or merged from many such."""

    lanes: I64  # a bit for each, or 0 if merged
    next: I32  # of the same cell
    request: I32  # that made them
    first: I32  # the thread that is the warp's lane 0
    times: Clock  # of each thread's access; unless merged, a single time
    start: I32  # of the access, from the start of the cell
    bytes: I32  # a bit for each byte of the cell for which the entry still counts


class Flag(Record):
    """What a read of it can learn. Below the widest level, a release is in a map with a clock for each group."""

    reached: Annotated[Array, CLOCK, FLUSHED + 1]  # by stage, as its writers knew it
    released: ClockByLevel  # through it
    released_by_readers: ClockByLevel  # the same, by those who held it as a lock for reading
    writer: I32  # a thread in the warp that made its last write
    request: I32  # of that write
    next: I32  # of the same cell
    start: I32  # from the start of the cell
    bytes: I32  # a bit for each byte of the cell that it covers


class Region(Record):
    base: U64  # its first byte
    last: U64  # its last
    device: I32  # whose memory it is


class Logged(Record):
    """A synchronising operation, from which a finding's hand-over is worked out."""

    addr: I64  # of its flag
    lanes: I64  # a bit for each that took part
    ordinal: U32  # which write of its flag it makes or waits for, if any are waited for
    first: I32  # the thread that is its warp's lane 0
    time: I32  # of its warp
    request: I32  # that made it


class Moment(Record):
    request: I32  # of an access
    thread: I32  # that made it
    time: I32  # of that thread


class Finding(Keyed):
    """A pair of requests that a checker objects to, with an early instance."""

    accesses: I64  # of lanes, that came second in an instance
    in_all: I64  # the same, with those of the launches that were left out as repeats
    serial: I64  # of the last of them
    addr: I64  # of the later access
    logged: I64  # the length of the log by then
    earlier: Annotated[Moment, Moment.layout]  # in source order
    later: Annotated[Moment, Moment.layout]  # the other
    checker: I32  # its place in CHECKERS
    stage: I32  # of a stale read, the first that the write is not sure to have reached; or one of `findings`' own


class Now(Record):
    """The lane access in hand, and what the pass has come upon so far."""

    stream: I64  # of the row
    request: I64  # of the row
    block: I64  # of the stream
    phase: I64  # of its launch
    first: I64  # the thread that is the stream's lane 0
    lane: I64  # within the stream
    time: I64  # of the stream
    maker: I64  # this and the next are `first` and `time`, but for a copy, whose channel they are of
    made_at: I64
    fenced: I64  # for a copy through the other proxy: a clock of what lies before a proxy fence that the lane is behind
    addr: I64  # of the lane
    own: I64  # its Lane
    unit: I64  # the Lane with its machine's clocks: its own, or the first where lanes go in lockstep
    serial: I64  # rows and lane accesses so far
    logged: I64  # operations so far
    watched: I64  # accesses in the log for reorderings
    others: I64  # streams that were started and are not yet joined
    needs_machine: Bool  # a pair could not be judged without the machine's clocks
    doubted: Bool  # a finding was left out, because a hand-over that the trace does not show may order it
    relied_on_l2: Bool  # a pair on two devices was judged by what a scope does to L2


class Settings(NamedTuple):
    width: int  # a warp needs no lane past so many
    levels: int  # a bit for each that a strong request has
    narrowest: int  # the lowest of those
    follows_flags: bool  # the trace shows which write each read saw
    has_waits: bool  # or other reads that name their write
    has_proxies: bool  # so clocks have planes
    has_visits: bool  # to other blocks' shared memory
    has_joins: bool  # so a stream's lanes must outlast it
    machine: bool  # the machine's clocks are kept
    may_restart: bool  # with them
    watches: bool  # accesses are logged for reorderings
    all_started: bool  # so with no `others`, a stream is alone


class State(NamedTuple):
    settings: Settings
    hardware: Hardware
    layout: Layout
    meanings: Records[Meaning]  # by request
    atoms: Records[Atom]  # likewise
    regions: Records[Region]  # sorted
    waits_from: Array  # launch l waits for waits_for[waits_from[l] : waits_from[l + 1]]
    waits_for: Array
    now: Now
    room: Room
    clocks: Clocks
    warps: Records[Warp]
    blocks: Records[Block]
    launches: Records[Launch]
    channels: Records[Channel]
    channel_at: Array  # by a thread's number over `layout.span`: the channel that it is in
    groups: Pool[Group]
    phases: Records[Phase]
    lanes: Pool[Lane]  # in runs of `width`, after a single one for each launch
    barriers: Pool[Barrier]
    pages: Pool[Page]
    cells: Records[Cell]  # CELLS for each page
    entries: Pool[Entry]
    flags: Pool[Flag]
    awaited_flags: Pool[AwaitedFlag]
    awaited_writes: Pool[AwaitedWrite]
    log: Records[Logged]  # a ring
    watched: Records[Access]  # the log for reorderings, which is emptied whenever the loop returns
    findings: Pool[Finding]


@inlined
def own_lane(state: State) -> Lane:
    return state.lanes.items[state.now.own]


@inlined
def unit_lane(state: State) -> Lane:
    return state.lanes.items[state.now.unit]


@inlined
def log(state: State, lanes: int, ordinal: int) -> None:
    now, entry = state.now, state.log[state.now.logged & (LOG_ENTRIES - 1)]
    entry.addr, entry.ordinal, entry.lanes = now.addr, ordinal, lanes
    entry.first, entry.time, entry.request = now.first, now.time, now.request
    now.logged += 1
