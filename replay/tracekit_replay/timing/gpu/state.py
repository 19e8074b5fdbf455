"""The engine's state. Nearly all of it starts as zeros, so that the pages which a trace never touches cost nothing.

Times are in nanoseconds, and a line is an address shifted right. A line is up to four sectors of eight 4-byte words,
and `sectors` and `words` are bit sets. A slot is where a delay is charged: `request * CAUSES + cause`.
"""

from typing import Annotated, NamedTuple

import numpy as np

from tracekit_replay.compiled.records import F64, I32, I64, U8, U16, U32, U64, Bool, Record, Records
from tracekit_replay.machines.values import MAX_GPU_WAYS, GpuValues
from tracekit_replay.timing.tallies import SharingTable, Timeline
from tracekit_schemas.events import Array
from tracekit_schemas.vocabulary import Agent, Cause

CAUSES = len(Cause)
NOBODY = -1  # in place of a request
RECENT_EPOCHS = 16
MAX_COLUMNS = 256
AGENTS = len(Agent) - 1  # that make copies
LEAD = 8  # how many lines ahead their sets are fetched into the host's own caches
RECENT_GROUPS = 16  # a group of copies with so many behind it is taken to be complete

# What a request does to its lines.
NO_ACCESS, LOAD, STORE, ATOMIC, CAS, PREFETCH = range(6)

# What a warp does next. Each phase that takes time ends the turn, so that caches and queues see events in time order.
UNBORN = 0  # wait for its block to start
LEAD_UP = 1  # wait for the loads that the instruction uses, and run the other instructions ahead of it
ISSUE = 2  # take an issue slot
RELOAD = 3  # in a CAS loop, load the words
STEPS_BEFORE = 4  # fences and cache operations; a CAS loop that does not load again goes round from here
MAKE_ACCESS = 5
STEPS_AFTER = 6
DONE = 7


class GpuSpec(GpuValues):
    """A machine's values, and what follows from them and from the trace."""

    line_shift: I64  # log2 of `line`
    page_shift: I64  # log2 of the lines in a page, which is what one group of slices shares out
    slices: I64  # in a partition
    columns: I64  # slices in a group
    slice_groups: I64  # in a partition
    channels: I64  # of a device
    devices: I64  # that the trace uses
    default_home: I64  # the device whose memory holds what no region places elsewhere
    first_l2: I64  # where the L2 partitions start in `Gpu.caches`
    first_mall: I64  # and the memory-side caches
    port_in_sector_ns: F64  # this and the next seven are how long a sector holds one queue of that bandwidth
    port_out_sector_ns: F64  # a unit's port
    l2_read_sector_ns: F64  # a slice
    l2_write_sector_ns: F64  # a slice
    fabric_sector_ns: F64  # an L2's path to memory
    mall_sector_ns: F64  # a channel
    dram_sector_ns: F64  # a channel's bus
    link_sector_ns: F64  # a link
    counts_work: Bool  # the trace counts the other instructions
    has_dependencies: Bool  # and says which instructions use a load
    column_of: Annotated[Array, np.uint8, MAX_COLUMNS]  # by a line's low bits, those that `l2_slice_bits` picks


class GpuRequest(Record):
    site: I64  # its site's number among those that requests have, from 1; 0 if the site is unknown
    kind: I64  # NO_ACCESS to PREFETCH
    size: I64  # per lane; 0 with NO_ACCESS
    space: I64  # a Space; a cluster's memory counts as shared
    shared_ns: F64  # the latency of an access there
    before: I64  # bits of Step
    access: I64  # bits of Access
    after: I64  # bits of Step
    loop: I64  # its number among the requests that are CAS loops, from 1; otherwise 0
    op: U8  # an Op
    agent: U8  # an Agent
    counted: Bool  # among L1's loads and stores, which leave out local memory and bulk copies
    returns: Bool  # it brings a value back
    spins: Bool  # it is the read that ends a wait for a flag
    locks: Bool  # it takes a lock
    combines: Bool  # its lanes on one address go as one
    stalls: Bool  # its packets wait for the one before on their sector
    blocks: Bool  # its warp goes on only once it is complete
    posted: Bool  # it is a write that nothing waits for
    awaits: Bool  # it issues only once its warp's loads are back
    is_barrier: Bool  # after it, the scheduler may park its warp
    ok: Bool  # false for a CAS that failed
    selects: Bool  # it is a minimum or a maximum, which often leaves its word as it is


class Transaction(Record):
    """Whose turn it is, and how the line that is on its way has fared."""

    now: F64  # when the turn began
    stream: I64  # the warp
    launch_row: I64  # its launch's row in `Gpu.counts`
    device: I64  # that it runs on
    unit: I64  # its compute unit, among those of all devices
    l2: I64  # the L2 that the unit is behind, among those of all devices
    side: I64  # the partition of that L2 which is nearer
    repeat: I64  # the rounds of a CAS loop that go as one; otherwise 1
    request: I64  # that the line is for
    access: I64  # bits of Access
    wait: F64  # the longest in any queue so far
    wait_cause: I64  # the Cause of that queue
    level: I64  # the Cause of the level that serves it
    ready: F64  # when an earlier miss on its sectors returns
    ready_cause: I64  # the Cause of that miss
    invalidator: I64  # the request whose invalidate made this a miss, or NOBODY


class Queue(Record):
    free: F64  # when it has served all that it has been given
    busy: F64  # how long it has been serving, in all


Nested = Annotated[Queue, Queue.layout]


class LatestRequest(Record):
    """A unit's latest read or write of L2, which the next may join."""

    line: I64  # that it is for
    sectors: I64  # of that line
    room: I64  # for more
    open_until: F64  # when it no longer takes any
    done: F64  # when it is complete


class ComputeUnit(Record):
    issue: Nested  # its issue slots
    specials: Nested  # its pipelines for special functions
    tiles: Nested  # and for products of matrices
    barriers: Nested  # the arrivals at those of its blocks
    read: Annotated[LatestRequest, LatestRequest.layout]  # past L1
    write: Annotated[LatestRequest, LatestRequest.layout]
    l1: Nested  # the pipeline of L1 and shared memory
    l1_idle: F64  # its `busy` when it was last empty
    conflict_ns: F64  # what bank conflicts have added to it since
    conflict_slot: I64  # of the latest access that had any
    port_out: Nested  # requests and written data, to L2
    port_in: Nested  # replies from L2
    blocked_warps: I64  # in line for its full store buffers
    unblocked: F64  # when the last of those goes on
    blocking_slot: I64  # what that one waits for
    fence_round: F64  # when its latest round of device fences starts
    merge_until: F64  # a system fence that issues before this goes with the last one
    merged_done: F64  # when that one is acknowledged


class Slice(Record):
    """A slice of L2, or the memory-side end of a DRAM channel. Each has an atomic unit."""

    queue: Nested  # of all its requests
    atomic_busy: F64  # the part of the queue's busy time that was for atomics
    packets: I64  # atomic ones, in all
    recent_packets: F64  # the same, fading over `atomic_window`
    writing: Bool  # the latest hit in the memory-side cache here was a write


class L2Queues(Record):
    fabric: Nested  # from memory; writes go the other way, which is never the limit
    flushes: Nested  # write-backs and invalidates
    tlb_misses: I64  # so far


class Page(Record):
    """The latest miss of one L2's TLB on a page."""

    key: I64  # the page and the L2
    miss: I64  # its number among that TLB's misses, from 1


class DramBus(Record):
    queue: Nested  # of reads, and batches of writes
    refresh_due: F64  # when its next pause begins
    unsent_ns: F64  # how long the writes that have collected will hold it
    read_row: I64  # the row that is open for reads
    write_row: I64  # and for writes
    reading: Bool  # it must turn round before it writes


class DeviceQueues(Record):
    dispatch: Nested  # blocks that are starting
    device_fences: Nested  # the units' rounds
    system_fences: Nested  # the units' merged fences
    system_fence_done: F64  # when the latest of those is acknowledged


class GpuCache(Record):
    first_set: I64  # in `Gpu.sets`
    sets: I64  # how many
    ways: I64  # in each
    kept_dirty: I64  # so many dirty ways of a set outlive clean ones
    fold: I64  # log2 of the run of lines that is hashed as one
    epoch: I64  # an invalidate starts the next one, from 1
    invalidatable: I64  # the lines of this epoch, which the next invalidate drops
    listed: I64  # the length of its list in `Gpu.dirty_sets`
    launched: F64  # the start of the latest launch that has used it
    invalidators: Annotated[Array, np.int32, RECENT_EPOCHS]  # the request that ended each recent epoch


class CacheSet(Record):
    """It fills one line of the host's own cache."""

    prints: Annotated[Array, np.uint16, MAX_GPU_WAYS]  # by way: its tag's fingerprint, or 0 if it is empty
    order: U64  # the ways by recency, four bits each, latest lowest; 0 until the set is first used
    first_way: I32  # in `Gpu.ways`
    dirty: I32  # this and the next four have a bit for each way
    streaming: I32  # evicted first
    kept: I32  # evicted last
    partial: U16  # it has a partly written sector, whose rest must be fetched
    copied: U16  # the other partition may have a copy
    listed: Bool  # the set is in its cache's list of dirty sets


class Way(Record):
    line: I64  # its tag
    ready: F64  # when its pending sectors arrive
    dirty: U32  # words
    epoch: U32  # in which it was marked invalidatable; 0 if invalidates leave it alone
    payer: I32  # the request that answers for the traffic it owes: its write-back, or the refetch of what was lost
    valid: U8  # sectors that it holds, or that are on their way
    lost: U8  # sectors that an invalidate dropped
    pending: U8  # sectors that are on their way
    cause: U8  # the Cause of the miss that brings those


class Home(Record):
    """Lines in the memory of a device other than the default one."""

    first: I64  # line
    last: I64  # line
    device: I64  # that holds them


class Touch(Record):
    """One line of the current instruction."""

    line: I64  # that it is on
    words: I64  # that its lanes touch
    request: I64  # of the first of those lanes
    packets: I64  # for an atomic, a byte for each sector: the most lanes on any word of it


class Expected(Record):
    """Lines that one instruction is about to access, and where they will be looked for."""

    count: I64  # how many
    unit: I64  # this and the next two are as in Transaction
    l2: I64
    side: I64
    loads: Bool  # and so goes through L1
    lines: Annotated[Array, np.int64, LEAD]  # their numbers
    l1_sets: Annotated[Array, np.int32, LEAD]  # in `Gpu.sets`
    near_sets: Annotated[Array, np.int32, LEAD]  # in the nearer partition
    home_sets: Annotated[Array, np.int32, LEAD]  # in their own


class SeenKey(Record):
    """An entry of the hash table that tells an instruction's lines, or its words, apart."""

    key: I64  # the line or the address
    stamp: I64  # it is empty unless this is `Pools.stamp`
    number: I64  # among the distinct keys, in order of appearance


class Warp(Record):
    loads_done: F64  # when its outstanding loads are back
    stores_done: F64  # and its stores complete
    shared_done: F64  # and its latest read of shared memory back
    stall_ns: F64  # the longest delay of its last turn, whose share of the run's time is not yet known
    picked: F64  # when that turn began
    share: F64  # its block's `share` at that time
    loads_slot: I32  # what a wait for `loads_done` is charged to
    stores_slot: I32  # the same for `stores_done`
    stall_slot: I32  # and for `stall_ns`
    load_bytes: I32  # in flight, per lane
    loop: I32  # its index in `Gpu.loops` while it is in a CAS loop; otherwise 0
    site_set: I32  # its row of `Gpu.site_sets`, while it lives
    phase: I32  # UNBORN to DONE
    work: U32  # the other instructions ahead of the current one
    shared_reads: U8  # a bit for each of its latest reads, the last lowest: it was of shared memory
    blocked: Bool  # it has a place in line for its unit's full store buffers


class Copies(Record):
    """Those of one warp by one agent."""

    done: F64  # when all of them are complete
    read: F64  # and when their reads are
    source: F64  # when the reads of the latest one are
    group_done: Annotated[Array, np.float64, RECENT_GROUPS]  # a ring: `done` at each commit
    group_read: Annotated[Array, np.float64, RECENT_GROUPS]  # and `read`
    groups: I64  # committed so far
    slot: I32  # what a wait for them is charged to
    reading: Bool  # the latest one has made reads, and no write yet


class BlockAccount(Record):
    start: F64  # when the device started it; 0 until then
    share: F64  # of the run's time that one of its running warps has been due, in all
    seen: F64  # `Books.share` when that was last brought up to date
    parked: I64  # warps at its barrier
    running: I64  # its other live warps


class Cost(Record):
    thread_ns: F64  # the delay, summed over warps
    weight: F64  # its claim on the time that is not yet settled
    time_ns: F64  # its share of the time that is


class Books(Record):
    clock: F64  # the latest turn so far
    share: F64  # of the run's time up to `clock` that any one warp has been due
    rate: F64  # one warp's part of this instant
    settled: F64  # the time up to which costs have their shares
    horizon: F64  # when all that has retired is complete
    launch_ns: F64  # the time in which no warp was at work
    open: I64  # the length of `Ledger.open_slots`
    parked: I64  # warps at any barrier


class Ledger(NamedTuple):
    books: Books
    costs: Records[Cost]  # by slot
    open_slots: Array  # those with a weight


class LaneGroup(Record):
    """The lanes of one atomic instruction that are on one word."""

    addr: U64  # of the word
    seen: I64  # in a CAS loop, the word's `changes` when they last read it
    request: I32  # of the first of them
    lanes: I32  # how many have yet to win
    winning: I32  # of those, in the current round
    passing: I32  # further lanes that win beside the first, as they change nothing
    changes: Bool  # each win makes the lanes behind it fail


class CasLoop(Record):
    groups: I64  # how many of its MAX_LANES entries in `Gpu.groups` are used
    round: I64  # the current one, from 1
    repeat: I64  # the rounds that go as one, from the current one
    next_free: I64  # while it is unused, the next such loop


class CasWord(Record):
    addr: U64  # of the word
    changes: I64  # that CAS loops have made to it
    updates: I64  # the lanes that have begun one, in all


class HotLine(Record):
    """The latest atomic on a line."""

    line: I64  # that this entry is for
    packets: I64  # its slice's `packets`, once it had joined them
    until: F64  # when it is done
    words: U32  # that it updated
    stream: I32  # its warp
    request: I32  # that it was for
    recent_packets: Annotated[Array, np.float32, 4]  # on each sector, fading over `atomic_window`


class Pools(Record):
    """How much of each pool is in use."""

    ways: I64  # handed to sets
    loops: I64  # ever handed to warps
    free_loop: I64  # the first of those that is unused again, or 0
    site_sets: I64  # held by live warps
    keys: I64  # the distinct lines, or words, of the current instruction
    stamp: I64  # changing it empties `Gpu.seen`
    turns: I64  # that have filled an entry of `Gpu.expected`


class Gpu(NamedTuple):
    spec: GpuSpec
    txn: Transaction
    pools: Pools
    requests: Records[GpuRequest]
    warps: Records[Warp]  # by stream
    local_slots: Array  # by stream, if the program uses local memory: launches that never overlap use the same
    copies: Records[Copies]  # by stream and agent, if the program makes any
    blocks: Records[BlockAccount]
    site_sets: Array  # a row of bits for each live warp: the sites that it has passed since it last looped
    spare_site_sets: Array  # a stack of the other rows, from `pools.site_sets` on

    units: Records[ComputeUnit]  # this and the next five are by device first
    slices: Records[Slice]
    l2s: Records[L2Queues]
    channels: Records[Slice]
    buses: Records[DramBus]  # one for each channel
    links: Records[Queue]
    devices: Records[DeviceQueues]
    caches: Records[GpuCache]  # the L1s, then each partition of each L2, then the memory-side caches
    sets: Records[CacheSet]
    ways: Records[Way]  # handed to sets as they are first used
    dirty_sets: Array  # a list for each cache, which starts at its `first_set`
    homes: Records[Home]  # sorted
    pages: Records[Page]  # hashed, and forgotten on a collision

    touches: Records[Touch]  # the first `pools.keys` are the current instruction's
    seen: Records[SeenKey]
    expected: Records[Expected]  # the first lines of two turns to come, then a ring of this turn's later ones
    banks: Array  # where bank conflicts are worked out

    hot_lines: Records[HotLine]  # this and the next are hashed, and forget on a collision
    cas_words: Records[CasWord]
    loops: Records[CasLoop]  # loop 0 stands for a native atomic
    groups: Records[LaneGroup]  # MAX_LANES for each loop
    wins: Array  # by looping request and attempt, each as the difference from the attempt before

    ledger: Ledger
    counts: Array  # COLUMNS for each request, then for each launch
    timeline: Timeline
    sharing: SharingTable
