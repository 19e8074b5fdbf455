"""Where a line belongs, and what lies behind L2: the fabric, links, a memory-side cache if there is one, and DRAM."""

from tracekit_replay.compiled.bits import count_bits
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.hashing import evenly, wrapped
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.searching import first_at_least
from tracekit_replay.machines.values import SECTOR
from tracekit_replay.timing.gpu.cache import drop, entry_at, fill, find, install, missing_from, promote, set_of, victim
from tracekit_replay.timing.gpu.coalesce import sector_count, touched_sectors, words_of
from tracekit_replay.timing.gpu.state import Gpu, GpuCache, GpuSpec
from tracekit_replay.timing.gpu.transaction import count, enqueue
from tracekit_schemas.vocabulary import Cause, Counter

_TLB_PAGE_SHIFT = 21  # drivers map a device's memory in pieces of 2 MiB


@inlined
def home_of(gpu: Gpu, line: int) -> int:
    """The device whose memory it is in."""
    homes = gpu.homes
    if len(homes):
        index = first_at_least(homes["last"], line, 0, len(homes))
        if index < len(homes) and homes[index].first <= line:
            return homes[index].device
    return gpu.spec.default_home


@inlined
def place_of(spec: GpuSpec, device: int, unit: int) -> tuple[int, int, int]:
    """A device's unit among those of all devices, the same of its L2, and the nearer partition of that."""
    l2, within = device, unit
    if spec.l2_count > 1:
        l2, within = device * spec.l2_count + unit % spec.l2_count, unit // spec.l2_count
    return device * spec.compute_units + unit, l2, within & (spec.l2_partitions - 1)


@inlined
def side_of(spec: GpuSpec, line: int) -> int:
    """The L2 partition in front of its DRAM."""
    return signed(count_bits(unsigned(line >> spec.page_shift))) & (spec.l2_partitions - 1)


@inlined
def slice_of(spec: GpuSpec, line: int) -> int:
    """Its slice within either partition.

    A page is dealt over one group of slices by a few address bits. Four pages in a row go to different groups, from a
    hashed start. So a table of a few KiB has only a few slices to serve it.
    """
    page = (line >> spec.page_shift) >> (spec.l2_partitions - 1)
    group = evenly(page >> 2, spec.slice_groups) + (page & 3)
    group = wrapped(group, spec.slice_groups)
    return group * spec.columns + (signed(spec.column_of[line & 255]) ^ evenly(page * 3, spec.columns))


@inlined
def channel_of(spec: GpuSpec, home: int, line: int) -> int:
    """Among those of all devices. Pages go round the stacks of memory, each lap from a hashed start."""
    page, stack = line >> spec.page_shift, signed(0)
    if spec.l2_count > 1:
        stack = (page + evenly(page // spec.l2_count * 5, spec.l2_count)) % spec.l2_count
    within = (stack * spec.l2_partitions + side_of(spec, line)) * spec.slices + slice_of(spec, line)
    return home * spec.channels + within


@inlined
def partition(gpu: Gpu, l2: int, side: int) -> GpuCache:
    return gpu.caches[gpu.spec.first_l2 + l2 * gpu.spec.l2_partitions + side]


@internal
def cross_link(gpu: Gpu, source: int, target: int, sector_total: int, request: int) -> float:
    """Data goes from one device to another. Returns what that adds to a round trip."""
    spec, txn = gpu.spec, gpu.txn
    link = gpu.links[source * spec.devices + (target if spec.link_per_pair else source)]
    enqueue(txn, link, sector_total * spec.link_sector_ns, Cause.LINK)
    count(gpu, request, Counter.LINK_BYTES, sector_total * SECTOR * txn.repeat)
    return spec.link_latency_ns


@internal
def transfer(
    gpu: Gpu, l2: int, home: int, line: int, sectors: int, request: int, writes: bool, streaming: bool
) -> float:
    """Move sectors between an L2 and the memory of device `home`. Returns the latency beyond L2."""
    spec, txn = gpu.spec, gpu.txn
    amount, device = sector_count(sectors), l2 if spec.l2_count == 1 else l2 // spec.l2_count
    if not writes:
        enqueue(txn, gpu.l2s[l2].fabric, amount * spec.fabric_sector_ns, Cause.L3 if spec.mall_size else Cause.DRAM)
    if spec.mall_size:
        latency = _through_mall(gpu, home, line, sectors, request, writes, streaming)
    else:
        latency = _use_dram(gpu, home, line, sectors, request, writes)
    if spec.tlb_reach and not writes and _misses_tlb(gpu, l2, line):
        latency += spec.tlb_miss_ns
    if home != device:
        source, target = (device, home) if writes else (home, device)
        latency += cross_link(gpu, source, target, amount, request)
        txn.level = Cause.LINK
    if writes and (home != device or spec.l2_count > 1):
        _drop_other_copies(gpu, l2, home, line)
    return latency


@inlined
def _misses_tlb(gpu: Gpu, l2: int, line: int) -> bool:
    """A TLB holds the pages of its latest misses. It covers far more than L2 does, so hits in L2 never ask it."""
    queues, key = gpu.l2s[l2], (line >> (_TLB_PAGE_SHIFT - gpu.spec.line_shift)) * len(gpu.l2s) + l2
    page = gpu.pages[evenly(key, len(gpu.pages))]
    if page.miss and page.key == key and queues.tlb_misses - page.miss < gpu.spec.tlb_reach >> _TLB_PAGE_SHIFT:
        return False
    queues.tlb_misses += 1
    page.key, page.miss = key, queues.tlb_misses
    return True


@internal
def _drop_other_copies(gpu: Gpu, writer: int, home: int, line: int) -> None:
    """A write that reaches memory drops the copies in the other L2s of that memory's own device."""
    for l2 in range(home * gpu.spec.l2_count, (home + 1) * gpu.spec.l2_count):
        if l2 != writer:
            for side in range(gpu.spec.l2_partitions):
                drop(gpu, partition(gpu, l2, side), line)


@internal
def _through_mall(gpu: Gpu, home: int, line: int, sectors: int, request: int, writes: bool, streaming: bool) -> float:
    """Streaming data may hit there, and takes no way."""
    spec, txn, channel = gpu.spec, gpu.txn, gpu.channels[channel_of(gpu.spec, home, line)]
    cache = gpu.caches[spec.first_mall + home]
    cache_set = gpu.sets[set_of(cache, line)]
    way, service = find(gpu, cache_set, line), sector_count(sectors) * spec.mall_sector_ns
    if way >= 0 and writes != channel.writing:
        service, channel.writing = service + spec.mall_turnaround_ns, writes
    enqueue(txn, channel.queue, service, Cause.L3)
    if way < 0 and streaming:
        if not writes:
            count(gpu, request, Counter.L3_MISSES, 1)
        return _use_dram(gpu, home, line, sectors, request, writes)
    if way < 0:
        way = victim(gpu, cache, cache_set)
        old = entry_at(gpu, cache_set, way)
        if old.dirty:
            _use_dram(gpu, home, old.line, touched_sectors(signed(old.dirty)), signed(old.payer), True)
            count(gpu, signed(old.payer), Counter.L3_DIRTY_EVICTIONS, 1)
            old.dirty = 0
        install(cache, cache_set, old, way, line, streaming)
    promote(cache_set, way)
    entry = entry_at(gpu, cache_set, way)
    txn.level, latency = Cause.L3, max(spec.mall_latency_ns - spec.l2_latency_ns, 0.0)
    if writes:
        entry.valid |= sectors
        entry.dirty |= words_of(sectors)
        entry.payer = request
        return latency
    missing = missing_from(txn, cache, entry, sectors)
    if missing:
        count(gpu, request, Counter.L3_MISSES, 1)
        latency = _use_dram(gpu, home, line, missing, request, False)
        fill(txn, entry, missing, spec.l2_latency_ns + latency)
    return latency


@internal
def _use_dram(gpu: Gpu, home: int, line: int, sectors: int, request: int, writes: bool) -> float:
    """Returns the latency beyond L2."""
    spec, txn, amount = gpu.spec, gpu.txn, sector_count(sectors)
    bus, row = gpu.buses[channel_of(spec, home, line)], line >> spec.page_shift
    count(gpu, request, Counter.DRAM_WRITE_BYTES if writes else Counter.DRAM_READ_BYTES, amount * SECTOR)
    # Channels pause in turn, so the more of them a warp waits for, the likelier it is to meet a pause.
    if txn.now >= bus.refresh_due:
        began = txn.now - (txn.now - bus.refresh_due) % spec.dram_refresh_period_ns
        bus.queue.free = max(bus.queue.free, began) + spec.dram_refresh_ns
        bus.refresh_due = began + spec.dram_refresh_period_ns
    service = max(float(amount), spec.dram_burst / SECTOR) * spec.dram_sector_ns
    if row != (bus.write_row if writes else bus.read_row):
        service = max(service, spec.dram_activate_ns)
    if writes:
        # Writes collect until they are worth turning the bus round for. Reads then wait for the whole batch.
        bus.unsent_ns += service
        bus.write_row, service = row, 0.0
        if bus.unsent_ns >= spec.dram_write_batch_ns:
            service = bus.unsent_ns + (spec.dram_turnaround_ns if bus.reading else 0.0)
            bus.unsent_ns, bus.reading = 0.0, False
    else:
        bus.read_row, bus.reading = row, True
    enqueue(txn, bus.queue, service, Cause.DRAM)
    txn.level = Cause.DRAM
    return max(spec.dram_latency_ns - spec.l2_latency_ns, 0.0)
