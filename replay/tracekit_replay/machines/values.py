"""Every value that a machine can have: its name, its type, what it may be and what it means.

A new value is one line here. With `default`, no machine file has to change. Times are in nanoseconds, sizes in bytes,
and bandwidths in GB/s, which is bytes per nanosecond. docs/cpu-model.md and docs/gpu-model.md give the mechanisms.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, get_type_hints

from tracekit_replay.compiled.records import F64, I64, Bool, Record
from tracekit_schemas.errors import TracekitError, unknown_name
from tracekit_schemas.quantities import parse_size

Value = bool | int | float | str

SECTOR = 32  # the bytes that a GPU's caches move as one
MAX_GPU_WAYS = 16
MAX_MISS_SLOTS = 128
MAX_WRITE_BUFFERS = 32


@dataclass(frozen=True)
class Rule:
    """What a value may be. Compiled code checks nothing, so these bounds are what keeps it within its arrays."""

    least: float = 0
    most: float = 1 << 20
    among: tuple[Value, ...] = ()  # if given, in place of the bounds
    default: tuple[Value, str] | None = None  # what a machine that lacks it is assumed to have, and why
    scenario: bool = False  # it says how the machine is used, so an override leaves it the machine that was measured
    kind: type = str  # `Values.rules` takes it from the field

    def parse(self, name: str, given: object, where: str) -> Value:
        text = str(given)
        if self.kind is str:
            if self.among and text not in self.among:
                raise TracekitError(f"{where}: {unknown_name(name, text, list(map(str, self.among)))}")
            return text
        if self.kind is bool and text.lower() in ("true", "false"):
            return text.lower() == "true"
        with suppress(ValueError):
            size = parse_size(text)
            number = float(size)
            allowed = number in self.among if self.among else self.least <= number <= self.most
            if allowed and (self.kind is float or self.kind is type(size)):
                return number if self.kind is float else int(size)
        raise TracekitError(f"{where}: '{text}' does not suit {name}, which is {self._wording()}")

    def _wording(self) -> str:
        if self.kind is bool:
            return "true or false"
        if self.among:
            return f"one of {', '.join(map(str, self.among))}"
        return f"a {'whole ' if self.kind is int else ''}number from {self.least:,} to {self.most:,}"


def rule(*bounds: Any, **details: Any) -> Any:
    """It stands where a field's default would, so to mypy it has the field's type."""
    return Rule(*bounds, **details)


_TIME, _BANDWIDTH, _COUNT, _FLAG = rule(0, 10**9), rule(0.001, 10**18), rule(1), rule()
_GPU_WAYS, _GPU_LINE = rule(1, MAX_GPU_WAYS), rule(among=(32, 64, 128))
_CPU_WAYS, _CPU_CACHE = rule(1, 1 << 16), rule(1, 1 << 38)
_NO_MERGING = rule(1, default=(1, "none are merged"))
_OF_THE_SYSTEM = rule(0, 10**9, default=(0.0, "left out, as it depends on the system more than on the CPU"))
_UNLESS_IN_ORDER = rule(0, 10**9, default=(0.0, "unused where loads and stores stay in order, as on x86"))
_NO_TIME = rule(0, 10**9, default=(0.0, "left out"))
_AS_A_LAUNCH = rule(0, 10**9, default=(1e9, "no less than launch_ns"))
_AS_ON_NVIDIA = rule(default=(False, "as on NVIDIA's GPUs"))


def _as_on_zen4(nanoseconds: float) -> Any:
    return rule(0, 10**9, default=(nanoseconds, "about what `calibrate` finds in a virtual machine on Zen 4"))


class Values(Record):
    """Those of every machine. A value without a type is text, which compiled code does not see."""

    lowering = rule()  # the table that turns order and scope into instructions
    instruction_ns: F64 = _TIME  # what any other instruction costs its thread or warp
    access_ns: F64 = _TIME  # what issuing an access does
    l1_latency_ns: F64 = _TIME  # a whole round trip, as every latency is
    l2_latency_ns: F64 = _TIME  # of a load that L2 serves
    dram_latency_ns: F64 = _TIME  # of one that memory does
    dram_bandwidth: F64 = _BANDWIDTH  # of all channels together

    @classmethod
    @cache
    def rules(cls) -> dict[str, Rule]:
        kinds = get_type_hints(cls)
        declared = {name: one for base in reversed(cls.__mro__) for name, one in vars(base).items()}
        return {name: replace(one, kind=kinds.get(name, str)) for name, one in declared.items() if type(one) is Rule}


class CpuValues(Values):
    placement = rule(among=("compact", "spread"), scenario=True)  # threads fill one L3 first, or go round them
    line: I64 = rule(among=tuple(16 << power for power in range(9)))  # the unit of caching and of coherence
    cores: I64 = rule(1, 4096)  # threads beyond these share them
    cores_per_l3: I64 = rule(1, 4096)  # that share one L3
    l1_size: I64 = _CPU_CACHE  # for each core; a whole number of sets
    l1_ways: I64 = _CPU_WAYS  # in a set
    l2_size: I64 = _CPU_CACHE  # for each core
    l2_ways: I64 = _CPU_WAYS  # in a set
    l3_size: I64 = _CPU_CACHE  # for each L3
    l3_ways: I64 = _CPU_WAYS  # in a set

    cycle_ns: F64 = rule(0, 10**9, default=(0.3, "3.3 GHz"))  # for instructions that wait for each other
    mispredict_ns: F64 = rule(0, 10**9, default=(6.0, "20 cycles, as is usual"))  # a branch that was guessed wrong
    window: I64 = _COUNT  # instructions that may issue behind a load that has missed
    store_buffer: I64 = _COUNT  # stores that may issue behind one that has missed
    miss_slots: I64 = rule(1, MAX_MISS_SLOTS)  # misses in flight, for each of loads, stores and prefetches
    prefetcher: Bool = _FLAG  # misses that follow a stride have no latency

    l3_latency_ns: F64 = _TIME  # of a load that L3 serves
    l2_bandwidth: F64 = _BANDWIDTH  # for one core, as are the next four
    l3_bandwidth: F64 = _BANDWIDTH  # from L3
    core_read_bandwidth: F64 = _BANDWIDTH  # from memory, or from under another L3
    core_writeback_bandwidth: F64 = _BANDWIDTH  # of dirty lines, to memory
    core_streaming_bandwidth: F64 = _BANDWIDTH  # of streaming stores that fill their lines
    l3_dram_bandwidth: F64 = _BANDWIDTH  # between one L3 and memory

    transfer_ns: F64 = _TIME  # of a line from a core under the same L3
    far_transfer_ns: F64 = _TIME  # and from a core under another
    hold_ns: F64 = _TIME  # how long a core keeps a contended line that came from under the same L3
    far_hold_ns: F64 = _TIME  # and one that came from under another
    # The part of a transfer that is left for a request that has waited in line.
    queued_share: F64 = rule(
        0, 1, default=(2 / 3, "the probe and the data, of three messages; chosen after seeing the accuracy programs")
    )

    # An update asks for its line as early as a load would, so that the misses of several overlap.
    updates_ask_early: Bool = rule(default=(False, "each waits for the one before"))
    locked_ns: F64 = _TIME  # an atomic update, once its line is here
    split_lock_ns: F64 = _TIME  # a locked one that straddles two lines
    fence_ns: F64 = _TIME  # a full fence with nothing outstanding
    store_fence_ns: F64 = _TIME  # a store fence with nothing outstanding
    load_fence_ns: F64 = _UNLESS_IN_ORDER  # a load fence with nothing outstanding
    ordered_access_ns: F64 = _UNLESS_IN_ORDER  # added to an access that acquires or releases by itself
    release_ns: F64 = _UNLESS_IN_ORDER  # from issuing such a releasing store until it is complete, if it hits
    flush_ns: F64 = _TIME  # flushing a line

    pause_ns: F64 = _as_on_zen4(20.0)  # one pause in a spin
    system_call_ns: F64 = _as_on_zen4(300.0)  # a futex call that neither sleeps nor wakes
    waking_ns: F64 = _as_on_zen4(11000.0)  # one that wakes a thread, for its caller
    wake_ns: F64 = _as_on_zen4(17000.0)  # from that call until the thread runs
    page_fault_ns: F64 = _OF_THE_SYSTEM  # the first access to a page
    spawn_ns: F64 = _OF_THE_SYSTEM  # starting a thread, for the one that does so
    write_buffers: I64 = rule(1, MAX_WRITE_BUFFERS)  # lines whose streaming stores a core can combine at once
    partial_write_ns: F64 = _TIME  # sending such a buffer when it is partly filled
    streaming_drain_ns: F64 = _TIME  # from sending one until a fence knows that it has arrived


class GpuValues(Values):
    # Warm caches are as a first run of the same trace leaves them.
    start = rule(among=("cold", "warm"), scenario=True, default=("cold", "nothing ran before"))
    compute_units: I64 = rule(1, 4096)  # of a device
    warp_size: I64 = rule(1, 64)  # lanes
    line: I64 = _GPU_LINE  # of every cache
    unit_blocks: I64 = _COUNT  # this and the next three are what fits on a compute unit at once
    unit_threads: I64 = _COUNT  # in whole warps
    unit_registers: I64 = rule(1, 1 << 30)  # of 32 bits
    unit_shared_bytes: I64 = rule(1, 1 << 30)  # of shared memory

    launch_ns: F64 = _TIME  # before a launch's first block
    queued_launch_ns: F64 = _AS_A_LAUNCH  # or this if it is less, for a launch, a copy or a memset behind another
    graph_launch_ns: F64 = _AS_A_LAUNCH  # and this for a node of a graph
    block_ns: F64 = _TIME  # between the starts of two blocks
    warp_ns: F64 = _NO_TIME  # or this for each warp of the first, if that is longer
    block_setup_ns: F64 = _NO_TIME  # from a block's start to its first instruction, with its arguments loaded
    ends_after_stores: Bool = _AS_ON_NVIDIA  # a warp keeps its place until its stores are complete
    issue_ns: F64 = _TIME  # how long an instruction holds its unit's issue slots
    special_ns: F64 = _NO_TIME  # how long a sine, a logarithm or a reciprocal holds its unit's pipelines for those
    tile_ns: F64 = _NO_TIME  # and a product of 16 by 8 by 32 bytes its tensor cores
    barrier_ns: F64 = _NO_TIME  # from a warp's arrival at its block's barrier until that counts
    barrier_warp_ns: F64 = _NO_TIME  # and how long each arrival holds its unit's barriers
    loop_instructions: I64 = rule(0)  # per round of a loop, where the trace counts no instructions
    scatter_instructions: I64 = rule(0)  # likewise, for working out addresses that follow no stride
    lane_load_bytes: I64 = _COUNT  # that a lane can have in flight
    store_buffer_ns: F64 = _TIME  # the queueing that a store can meet without holding up its warp
    blocked_warps: I64 = _COUNT  # of a unit, that can be in line for full store buffers

    l1_size: I64 = rule(SECTOR, 1 << 24)  # for each unit
    l1_ways: I64 = _GPU_WAYS  # in a set
    l1_fetch: I64 = _GPU_LINE  # the bytes that a miss brings
    l1_cycle_ns: F64 = _TIME  # of the L1 and shared-memory pipeline
    l1_width: I64 = rule(4, 4096)  # bytes per cycle
    l1_tag_banks: I64 = rule(among=(1, 2, 4))  # each looks up a line per cycle
    l1_bank_conflicts: Bool = _FLAG  # global loads meet them, as shared memory does
    l1_takes_quads: Bool = _AS_ON_NVIDIA  # it takes the addresses of four lanes a cycle, and has four banks
    l1_in_order: Bool = _AS_ON_NVIDIA  # it stops while the line that a miss would replace is still on its way
    shared_latency_ns: F64 = _TIME  # of shared memory
    # The next two are added to that of another block's shared memory, and to the reads of a bulk or tensor copy.
    cluster_latency_ns: F64 = rule(0, 10**9, default=(75.0, "about 150 cycles, between shared memory and L2"))
    bulk_copy_ns: F64 = rule(0, 10**9, default=(85.0, "about 170 cycles, to set the copy up and signal its end"))

    port_read_ns: F64 = _TIME  # how long a read request holds a unit's port to L2
    port_write_ns: F64 = _TIME  # and the least that a write does
    merged_reads: I64 = _NO_MERGING  # so many reads of the same sectors, one after another past L1, go as one
    merged_writes: I64 = _NO_MERGING  # and so many writes, while the first is held up
    port_out_bandwidth: F64 = _BANDWIDTH  # from a unit to L2
    port_in_bandwidth: F64 = _BANDWIDTH  # from L2 to a unit

    l2_count: I64 = rule(1, 64)  # of a device; the values below are those of one
    l2_size: I64 = rule(SECTOR, 1 << 32)  # in all partitions
    l2_ways: I64 = _GPU_WAYS  # in a set
    l2_partitions: I64 = rule(among=(1, 2))  # each is near to its share of the units
    l2_slices: I64 = rule(1, 1024)  # in all partitions, each with a DRAM channel
    l2_slice_bits: I64 = rule(0, (1 << 13) - 1)  # the address bits that choose a slice within a group
    l2_fetch: I64 = _GPU_LINE  # the bytes that a miss brings
    l2_dirty_ways: I64 = _GPU_WAYS  # the most of a set that may be dirty
    l2_kept_dirty_ways: I64 = rule(0, MAX_GPU_WAYS)  # so many dirty ways outlive clean ones
    partial_writes_fetch: Bool = _FLAG  # a partly written sector is read before it is written back
    l2_partial_ways: I64 = _GPU_WAYS  # the most of a set that may hold such sectors
    l2_far_ns: F64 = _TIME  # added for the other partition
    l2_request_ns: F64 = _TIME  # the least that a request holds a slice
    l2_merge_ns: F64 = _TIME  # and a write of part of a sector
    l2_read_bandwidth: F64 = _BANDWIDTH  # of all slices together
    l2_write_bandwidth: F64 = _BANDWIDTH  # likewise

    fabric_bandwidth: F64 = _BANDWIDTH  # of reads, from memory into one L2
    mall_size: I64 = rule(0, 1 << 32)  # of the memory-side cache; 0 for none
    mall_latency_ns: F64 = _TIME  # of a load that it serves
    mall_bandwidth: F64 = _BANDWIDTH  # of all channels together
    mall_turnaround_ns: F64 = _NO_TIME  # added to a hit that reads after a write on its channel, or the reverse
    tlb_reach: I64 = rule(0, 1 << 36, default=(0, "left out"))  # the memory that one L2's TLB covers; 0 for all
    tlb_miss_ns: F64 = _NO_TIME  # added to a trip past L2 whose page is not among that
    dram_refresh_ns: F64 = _TIME  # a channel pauses this long, once in each period
    dram_refresh_period_ns: F64 = _TIME  # between the starts of two pauses
    dram_burst: I64 = rule(1, 4096)  # the fewest bytes that a transfer takes the time of
    dram_activate_ns: F64 = _TIME  # the least that a transfer takes if it opens a row
    dram_write_batch_ns: F64 = _TIME  # writes collect until they would hold the bus this long
    dram_turnaround_ns: F64 = _TIME  # from reading to writing and back

    peer_cached_at_home: Bool = _FLAG  # a peer's memory is cached in the peer's L2, and not in the reader's
    link_per_pair: Bool = _FLAG  # each pair of devices has a link; otherwise each device has one to a switch
    link_bandwidth: F64 = _BANDWIDTH  # in one direction
    link_latency_ns: F64 = _TIME  # added to a round trip

    atomic_ns: F64 = _TIME  # how long a packet holds the atomic unit
    atomic_request_ns: F64 = _TIME  # added for each request
    atomic_repeat_ns: F64 = _TIME  # between two packets on one sector
    atomic_forwards_integers: Bool = rule(default=(False, "all types are alike"))  # so only floats stall for that
    atomic_link_ns: F64 = _TIME  # how long a packet for the far partition holds the near slice
    atomic_return_ns: F64 = _TIME  # added to that if it returns a value
    atomic_window: I64 = _COUNT  # the packets that count as a unit's recent work
    cas_round_ns: F64 = _TIME  # a CAS loop's own instructions

    block_fence_ns: F64 = _TIME  # with nothing outstanding
    device_fence_ns: F64 = _TIME  # from the start of a unit's round to the acknowledgement
    device_fence_round_ns: F64 = _TIME  # between the starts of two rounds
    device_fence_queue_ns: F64 = _TIME  # how long a round holds the device's slices
    system_fence_ns: F64 = _TIME  # of one alone
    system_fence_round_ns: F64 = _TIME  # added if another is under way
    system_fence_queue_ns: F64 = _TIME  # how long it holds the device's queue
    system_fence_merge_ns: F64 = _TIME  # a unit's fences within this time go as one
    system_fence_backlog_ns: F64 = _TIME  # the backlog at which two fences in the queue go as one
    l1_invalidate_ns: F64 = _TIME  # dropping all of an L1
    l2_flush_ns: F64 = _TIME  # a write-back or an invalidate of L2, alone
    l2_flush_queue_ns: F64 = _TIME  # how long one holds up the next


VALUES: dict[str, type[Values]] = {"cpu": CpuValues, "gpu": GpuValues}
