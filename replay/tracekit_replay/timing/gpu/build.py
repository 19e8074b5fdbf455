"""The engine's starting state, for one program on one machine."""

import numpy as np
import polars as pl

from tracekit_replay.compiled.records import Records, plain
from tracekit_replay.machines.lowering.steps import Access, Lowered, Step
from tracekit_replay.machines.machine import Machine
from tracekit_replay.machines.values import MAX_GPU_WAYS, SECTOR
from tracekit_replay.passes.launch_order import places_in_phase
from tracekit_replay.timing.gpu import state
from tracekit_replay.timing.gpu.cas_loops import WIN_COLUMNS
from tracekit_replay.timing.gpu.coalesce import BANK_DEPTH, BANKS, LOCAL_BASE, LOCAL_DEVICE_SHIFT
from tracekit_replay.timing.gpu.state import CAUSES, Gpu, GpuCache, GpuRequest, GpuSpec, Home, Ledger
from tracekit_replay.timing.requests import ACCESS, AFTER, BEFORE, first_of, has_access, request_records
from tracekit_replay.timing.tallies import COLUMNS, Timeline, new_sharing_table
from tracekit_schemas.errors import TracekitError
from tracekit_schemas.limits import MAX_DEVICES, MAX_LANES
from tracekit_schemas.meanings import IS_COPY, IS_GLOBAL, IS_SHARED, READS, TAKES_LOCK, TRIES_TO_WRITE, UPDATES, is_op
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import UNCOMBINED, Agent, Blind, DataType, Op, Rmw, Space

DETAILED_SHARING_ROWS = 1 << 14
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly
_MAX_LOOPS = 1 << 17
_MAX_WAYS_IN_ALL = 1 << 28
_TRACKED = 1 << 16  # pages in TLBs, lines that atomics queue on, and words that CAS loops are after
_OUTLASTS_LAUNCHES = (
    *("units", "slices", "l2s", "channels", "buses", "links", "devices"),
    *("caches", "sets", "ways", "dirty_sets", "pages", "hot_lines", "cas_words", "sharing"),
)


def read_spec(program: Program, machine: Machine) -> GpuSpec:
    spec = machine.record(GpuSpec)
    line, partitions = int(spec.line), int(spec.l2_partitions)
    machine.require(spec.compute_units % spec.l2_count == 0, "compute_units is a multiple of l2_count")
    machine.require(spec.l2_slices % partitions == 0, "l2_slices is a multiple of l2_partitions")
    machine.require(spec.dram_refresh_ns < spec.dram_refresh_period_ns, "dram_refresh_ns is under its period")
    ways = {"l1_size": spec.l1_ways, "l2_size": spec.l2_ways * partitions, "mall_size": MAX_GPU_WAYS}
    for name, least in ways.items():
        holds = not 0 < machine.integer(name) < least * line
        machine.require(holds, f"{name} is at least {least * line}, for one set of lines")
    spec.line_shift, spec.slices = line.bit_length() - 1, spec.l2_slices // partitions
    spec.l1_fetch, spec.l2_fetch = min(spec.l1_fetch, line), min(spec.l2_fetch, line)
    spec.channels = spec.l2_slices * spec.l2_count
    queues = dict.fromkeys(("port_in", "port_out", "fabric", "link"), 1)
    queues |= {"l2_read": spec.l2_slices, "l2_write": spec.l2_slices, "mall": spec.channels, "dram": spec.channels}
    for name, sharers in queues.items():
        setattr(spec, f"{name}_sector_ns", SECTOR * sharers / machine.number(f"{name}_bandwidth"))

    chosen = int(spec.l2_slice_bits) // line
    bits = [bit for bit in range(chosen.bit_length()) if (chosen >> bit) & 1]
    while spec.slices % (1 << len(bits)):
        bits.pop()
    spec.page_shift, spec.columns = bits[-1] + 1 if bits else 0, 1 << len(bits)
    spec.slice_groups = spec.slices // spec.columns
    spec.column_of[:] = sum(((np.arange(state.MAX_COLUMNS) >> bit) & 1) << at for at, bit in enumerate(bits))

    running = program.launches["device"].to_numpy()
    spec.devices = 1 + int(max(running.max(initial=0), program.regions["device"].to_numpy().max(initial=0)))
    if spec.devices > MAX_DEVICES:
        raise TracekitError(f"device {spec.devices - 1}: the limit is {MAX_DEVICES} devices, numbered from 0")
    # A trace of a single GPU has all of its memory there, whatever its number.
    spec.default_home = running[0] if len(set(running)) == 1 else 0
    spec.first_l2 = spec.devices * spec.compute_units
    spec.first_mall = spec.first_l2 + spec.devices * spec.l2_count * partitions
    spec.counts_work = Blind.INSTRUCTIONS not in program.blind
    spec.has_dependencies = Blind.DEPENDENCIES not in program.blind
    return spec


def new_gpu(program: Program, lowered: Lowered, spec: GpuSpec, blocks: int) -> Gpu:
    requests, caches, devices = _requests(program, lowered, spec), _caches(spec), spec.devices
    sets, ways = int(caches["sets"].sum()), int((caches["sets"] * caches["ways"]).sum())
    if ways > _MAX_WAYS_IN_ALL:
        raise TracekitError(f"the caches of {devices} devices hold {ways} lines: the limit is {_MAX_WAYS_IN_ALL}")
    most_lines = MAX_LANES * (int(requests["size"].max(initial=0)) // int(spec.line) + 2)
    looping, slots = int(requests["loop"].max(initial=0)), max(len(requests), 1) * CAUSES
    loops = 1 + (min(len(program.streams), _MAX_LOOPS) if looping else 0)
    # Any run of multiples would stagger the channels' pauses. The accuracy figures are for this one.
    multiples = devices * (6 * spec.compute_units + spec.channels + 2 * spec.l2_count)
    stagger = (multiples + 2 * np.arange(devices * spec.channels)) * _GOLDEN % 1
    return Gpu(
        spec=spec,
        txn=state.Transaction.one(),
        pools=state.Pools.one(),
        requests=requests,
        warps=state.Warp.aligned(len(program.streams)),
        local_slots=places_in_phase(program) if (requests["space"] == Space.LOCAL).any() else np.zeros(0, np.uint32),
        copies=state.Copies.array(len(program.streams) * state.AGENTS * bool(requests["agent"].any())),
        blocks=state.BlockAccount.array(blocks),
        site_sets=np.zeros((len(program.streams), requests["site"].max(initial=0) // 64 + 1), np.int64),
        spare_site_sets=np.arange(len(program.streams), dtype=np.int32),
        units=state.ComputeUnit.array(devices * spec.compute_units),
        slices=state.Slice.array(devices * spec.channels),
        l2s=state.L2Queues.array(devices * spec.l2_count),
        channels=state.Slice.array(devices * spec.channels),
        buses=state.DramBus.array(len(stagger), refresh_due=stagger * spec.dram_refresh_period_ns),
        links=state.Queue.array(devices * devices),
        devices=state.DeviceQueues.array(devices),
        caches=caches,
        sets=state.CacheSet.aligned(sets),
        ways=state.Way.aligned(ways),
        dirty_sets=np.zeros(sets, np.int32),
        homes=_homes(program.regions, spec),
        pages=state.Page.array(_TRACKED),
        touches=state.Touch.array(most_lines),
        seen=state.SeenKey.array(2 << most_lines.bit_length()),
        expected=state.Expected.array(3),
        banks=np.zeros(BANKS * BANK_DEPTH, np.int64),
        hot_lines=state.HotLine.array(_TRACKED),
        cas_words=state.CasWord.array(_TRACKED),
        loops=state.CasLoop.array(loops),
        groups=state.LaneGroup.array(loops * MAX_LANES),
        wins=np.zeros((looping + 1) * WIN_COLUMNS, np.int64),
        ledger=Ledger(state.Books.one(), state.Cost.array(slots), np.zeros(slots, np.int64)),
        counts=np.zeros((len(requests) + len(program.launches)) * COLUMNS, np.int64),
        timeline=Timeline.one(width=16),
        sharing=new_sharing_table(DETAILED_SHARING_ROWS, len(requests)),
    )


def with_caches_of(gpu: Gpu, earlier: Gpu) -> Gpu:
    """What an earlier run of the same program left in them has all arrived."""
    earlier.caches["launched"] = earlier.ways[: earlier.pools.ways]["ready"] = 0.0
    gpu.pools.ways = earlier.pools.ways
    return gpu._replace(caches=earlier.caches, sets=earlier.sets, ways=earlier.ways, dirty_sets=earlier.dirty_sets)


def going_on_from(gpu: Gpu, earlier: Gpu, clock: float) -> Gpu:
    """`gpu` is for the launches that follow those of `earlier`, which ended at `clock`."""
    books, gpu.pools.ways = gpu.ledger.books, earlier.pools.ways
    books.clock = books.settled = books.horizon = clock
    return gpu._replace(**{name: getattr(earlier, name) for name in _OUTLASTS_LAUNCHES})


def _requests(program: Program, lowered: Lowered, spec: GpuSpec) -> Records[GpuRequest]:
    # A bulk reduction moves whole lines, as a store does.
    kinds = {state.CAS: is_op(Op.CAS), state.ATOMIC: UPDATES & ~IS_COPY, state.STORE: TRIES_TO_WRITE, state.LOAD: READS}
    kind, loops = first_of(kinds | {state.PREFETCH: is_op(Op.PREFETCH)}), has_access(Access.LOOP)
    returns, writes = READS & (~UPDATES | pl.col("returns")), TRIES_TO_WRITE & ~IS_COPY
    # The pieces of one copy share a site, and are no loop.
    is_piece = IS_COPY & (TRIES_TO_WRITE | (pl.col("agent") != Agent.COPY))
    blocks = is_op(Op.WAIT) | TAKES_LOCK | (AFTER != 0)
    awaits = (BEFORE & (Step.DRAIN | Step.BLOCK_FENCE)) != 0
    on_integers = (pl.col("dtype") == DataType.INT) & (Blind.TYPES not in program.blind)
    forwarded = (on_integers | loops | is_op(Op.CAS)) & bool(spec.atomic_forwards_integers)
    if not spec.has_dependencies:
        awaits |= writes | is_op(Op.FENCE, Op.BARRIER, Op.BARRIER_ARRIVE, Op.PHASE_ARRIVE, Op.CLUSTER_ARRIVE)
    return request_records(
        GpuRequest,
        program,
        lowered,
        site=pl.when((pl.col("site") != 0) & ~is_piece).then(pl.col("site").rank("dense")).otherwise(0),
        kind=kind,
        size=pl.when(kind != state.NO_ACCESS).then("size").otherwise(0),
        space=pl.when(IS_SHARED).then(Space.SHARED).otherwise("space"),
        shared_ns=(pl.col("space") == Space.CLUSTER) * float(spec.cluster_latency_ns) + float(spec.shared_latency_ns),
        op=pl.col("op"),
        agent=pl.col("agent"),
        counted=IS_GLOBAL & (pl.col("agent") != Agent.BULK),
        before=BEFORE,
        access=ACCESS,
        after=AFTER,
        loop=pl.when(loops).then(loops.cum_sum()).otherwise(0),
        returns=returns,
        spins=is_op(Op.WAIT),
        locks=TAKES_LOCK,
        # Only AMD's compilers combine floats, and they do so before they make any loop.
        combines=pl.col("form").is_in(list(UNCOMBINED)) & (~loops | (pl.col("dtype") == DataType.FLOAT)),
        stalls=~forwarded,
        blocks=blocks,
        posted=writes & ~(returns | blocks | loops) & (BEFORE == 0),
        awaits=awaits,
        is_barrier=is_op(Op.BARRIER),
        ok=pl.col("ok"),
        selects=pl.col("rmw").is_in([int(Rmw.MIN), int(Rmw.MAX)]),
    )


def _caches(spec: GpuSpec) -> Records[GpuCache]:
    partitions = spec.l2_partitions
    each = spec.devices * np.array([spec.compute_units, spec.l2_count * partitions, 1])
    ways = np.repeat([spec.l1_ways, spec.l2_ways, MAX_GPU_WAYS], each)
    sets = np.repeat([spec.l1_size, spec.l2_size // partitions, spec.mall_size], each) // spec.line // ways
    caches = GpuCache.array(len(sets), first_set=np.cumsum(sets) - sets, sets=sets, ways=ways, epoch=1)
    caches["kept_dirty"] = np.repeat([0, spec.l2_kept_dirty_ways, 0], each)
    # Neighbouring pages have their homes in different partitions, so they share sets to fill each evenly.
    caches["fold"] = np.repeat([5, 4 + partitions, 5], each)
    return caches


def _homes(regions: pl.DataFrame, spec: GpuSpec) -> Records[Home]:
    if spec.devices == 1:
        return Home.array(0)
    away = regions.filter((pl.col("device") != spec.default_home) & (pl.col("size") > 0))
    devices, shift = np.arange(spec.devices, dtype=np.uint64), np.uint64(spec.line_shift)
    base = np.concatenate([away["base"].to_numpy(), LOCAL_BASE + (devices << np.uint64(LOCAL_DEVICE_SHIFT))])
    size = np.concatenate([away["size"].to_numpy(), np.full(len(devices), 1 << LOCAL_DEVICE_SHIFT, np.uint64)])
    homes = Home.array(len(base), first=base >> shift, last=(base + (size - np.uint64(1))) >> shift)
    homes["device"] = np.concatenate([away["device"].to_numpy(), devices])
    plain(homes).sort(order="first")
    homes["last"] = np.maximum.accumulate(homes["last"])
    return homes
