"""L2: reads, writes, and the dirty lines that writes leave. A function that returns a float returns a latency.

Where L2 has two partitions, a unit talks to the nearer. That one keeps a copy of what it gets from the other, so data
which every unit reads has only half of the capacity.
"""

from tracekit_replay.compiled.bits import count_bits
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.machines.lowering.steps import Access
from tracekit_replay.timing.gpu import cache as caches
from tracekit_replay.timing.gpu.cache import drop, entry_at, fill, has_way, missing_from, to_fetch
from tracekit_replay.timing.gpu.coalesce import sector_count, touched_sectors, whole_sectors
from tracekit_replay.timing.gpu.memory_side import cross_link, home_of, partition, side_of, slice_of, transfer
from tracekit_replay.timing.gpu.state import CacheSet, Gpu, GpuCache, Slice, Transaction
from tracekit_replay.timing.gpu.transaction import count, count_refetch, enqueue
from tracekit_replay.timing.tallies import L2_REFETCHES
from tracekit_schemas.vocabulary import Cause, Counter

PAST_L2 = Access.THROUGH_L2 | Access.UNCACHED


@inlined
def l2_for(gpu: Gpu, home: int) -> int:
    """The L2 that holds, for this unit, the memory of device `home`."""
    return home * gpu.spec.l2_count if home != gpu.txn.device and gpu.spec.peer_cached_at_home else gpu.txn.l2


@inlined
def slice_at(gpu: Gpu, l2: int, side: int, column: int) -> Slice:
    return gpu.slices[(l2 * gpu.spec.l2_partitions + side) * gpu.spec.slices + column]


@inlined
def is_streaming(txn: Transaction) -> bool:
    return (txn.access & Access.STREAMING) != 0


@inlined
def read_l2(gpu: Gpu, line: int, sectors: int, prefetches: bool) -> float:
    spec, txn = gpu.spec, gpu.txn
    home, column, amount = home_of(gpu, line), slice_of(spec, line), sector_count(sectors)
    l2, latency, txn.level = l2_for(gpu, home), spec.l2_latency_ns, Cause.L2
    service = spec.l2_request_ns if prefetches else max(spec.l2_request_ns, amount * spec.l2_read_sector_ns)
    enqueue(txn, slice_at(gpu, l2, txn.side, column).queue, service, Cause.L2)
    if l2 != txn.l2:
        if not prefetches:
            latency += cross_link(gpu, home, txn.device, amount, txn.request)
    elif (txn.access & Access.UNCACHED) or ((txn.access & Access.THROUGH_L2) and home != txn.device):
        count(gpu, txn.request, Counter.L2_MISSES, 1)
        return latency + transfer(gpu, l2, home, line, sectors, txn.request, False, is_streaming(txn))
    side = side_of(spec, line)
    if side == txn.side or prefetches:
        latency += 0.0 if side == txn.side else spec.l2_far_ns
        latency = fetch_into_l2(gpu, l2, side, home, line, sectors, latency, False)[0]
    else:
        near = partition(gpu, l2, txn.side)
        index, way = _claim(gpu, l2, near, line)
        copy = entry_at(gpu, gpu.sets[index], way)
        missing = missing_from(txn, near, copy, sectors)
        if missing:
            missing = to_fetch(copy, missing, spec.l2_fetch)
            service = max(spec.l2_request_ns, sector_count(missing) * spec.l2_read_sector_ns)
            enqueue(txn, slice_at(gpu, l2, side, column).queue, service, Cause.L2)
            latency = fetch_into_l2(gpu, l2, side, home, line, missing, latency, True)[0] + spec.l2_far_ns
            fill(txn, copy, missing, latency)
    if l2 != txn.l2:
        txn.level = Cause.LINK
    return latency


@inlined
def fetch_into_l2(
    gpu: Gpu, l2: int, side: int, home: int, line: int, sectors: int, latency: float, copied: bool
) -> tuple[float, int, int]:
    """Have the sectors in the line's own partition. Returns the latency so far, and the line's set and way."""
    txn, cache = gpu.txn, partition(gpu, l2, side)
    index, way = _claim(gpu, l2, cache, line)
    entry = entry_at(gpu, gpu.sets[index], way)
    if copied:
        gpu.sets[index].copied |= 1 << way
    missing = missing_from(txn, cache, entry, sectors)
    if missing:
        if missing & entry.lost:
            count_refetch(gpu, entry.payer, L2_REFETCHES, 1)
        missing = to_fetch(entry, missing, gpu.spec.l2_fetch)
        count(gpu, txn.request, Counter.L2_MISSES, 1)
        latency += transfer(gpu, l2, home, line, missing, txn.request, False, is_streaming(txn))
        fill(txn, entry, missing, latency)
        if l2 == txn.l2 and home != txn.device:
            caches.mark_invalidatable(cache, entry)
    return latency, index, way


@internal
def write_l2(gpu: Gpu, line: int, words: int, joined: bool) -> float:
    """One that has `joined` an earlier write takes no time of a slice."""
    spec, txn = gpu.spec, gpu.txn
    home, column, sectors = home_of(gpu, line), slice_of(spec, line), touched_sectors(words)
    l2, latency, txn.level = l2_for(gpu, home), spec.l2_latency_ns, Cause.L2
    service = max(spec.l2_request_ns, sector_count(sectors) * spec.l2_write_sector_ns)
    near, side, whole = partition(gpu, l2, txn.side), side_of(spec, line), whole_sectors(words)
    merging = service if whole == sectors else max(service, spec.l2_merge_ns)
    if not joined:
        enqueue(txn, slice_at(gpu, l2, side, column).queue, merging, Cause.L2)
    if l2 != txn.l2:
        latency += cross_link(gpu, txn.device, home, sector_count(sectors), txn.request)
        txn.level = Cause.LINK
    elif txn.access & PAST_L2:
        drop(gpu, near, line)
        return latency + transfer(gpu, l2, home, line, sectors, txn.request, True, is_streaming(txn))
    if side != txn.side:
        if whole:
            index, way = _claim(gpu, l2, near, line)
            entry_at(gpu, gpu.sets[index], way).valid |= whole
        if not joined:
            enqueue(txn, slice_at(gpu, l2, txn.side, column).queue, service, Cause.L2)
        latency += spec.l2_far_ns
    _, index, way = fetch_into_l2(gpu, l2, side, home, line, 0, latency, side != txn.side)
    make_dirty(gpu, l2, side, index, way, words, side == txn.side)
    return latency


@internal
def make_dirty(gpu: Gpu, l2: int, side: int, index: int, way: int, words: int, drops_copy: bool) -> None:
    """Only so many ways of a set may be dirty, and fewer still may hold sectors that are written in part."""
    spec, cache, cache_set = gpu.spec, partition(gpu, l2, side), gpu.sets[index]
    entry = entry_at(gpu, cache_set, way)
    if drops_copy and has_way(cache_set.copied, way):
        cache_set.copied &= ~(1 << way)
        drop(gpu, partition(gpu, l2, 1 - side), entry.line)
    entry.dirty |= words
    entry.valid |= whole_sectors(signed(entry.dirty))
    entry.payer, entry.lost = gpu.txn.request, 0
    if not cache_set.listed:
        cache_set.listed = True
        gpu.dirty_sets[cache.first_set + cache.listed] = index
        cache.listed += 1
    cache_set.dirty |= 1 << way
    cache_set.partial &= ~(1 << way)
    if spec.partial_writes_fetch and (touched_sectors(signed(entry.dirty)) & ~signed(entry.valid)):
        cache_set.partial |= 1 << way
        if count_bits(unsigned(cache_set.partial)) > spec.l2_partial_ways:
            _make_room(gpu, l2, cache_set, caches.oldest(cache_set, signed(cache_set.partial)), False)
    if count_bits(unsigned(cache_set.dirty)) > spec.l2_dirty_ways:
        _make_room(gpu, l2, cache_set, caches.oldest(cache_set, signed(cache_set.dirty)), True)


@internal
def clean_line(gpu: Gpu, l2: int, cache_set: CacheSet, way: int, writes: bool) -> float:
    """Fetch the rest of the sectors that are written in part and, if `writes`, write the line back."""
    entry, latency = entry_at(gpu, cache_set, way), 0.0
    sectors, writer = touched_sectors(signed(entry.dirty)), signed(entry.payer)
    home, streaming = home_of(gpu, entry.line), has_way(cache_set.streaming, way)
    partial = sectors & ~signed(entry.valid)
    if partial and has_way(cache_set.partial, way):
        latency += transfer(gpu, l2, home, entry.line, partial, writer, False, streaming)
        entry.valid |= partial
    cache_set.partial &= ~(1 << way)
    if writes:
        latency += transfer(gpu, l2, home, entry.line, sectors, writer, True, streaming)
        entry.dirty = 0
        cache_set.dirty &= ~(1 << way)
    return latency


@inlined
def _claim(gpu: Gpu, l2: int, cache: GpuCache, line: int) -> tuple[int, int]:
    """The line's set and way, which is taken from another line if need be."""
    index, streaming = caches.set_of(cache, line), is_streaming(gpu.txn)
    cache_set = gpu.sets[index]
    way = caches.find(gpu, cache_set, line)
    if way < 0:
        way = caches.victim(gpu, cache, cache_set)
        if has_way(cache_set.dirty, way):
            _make_room(gpu, l2, cache_set, way, True)
        caches.install(cache, cache_set, entry_at(gpu, cache_set, way), way, line, streaming)
    caches.note_use(gpu.txn, cache_set, way)
    return index, way


@internal
def _make_room(gpu: Gpu, l2: int, cache_set: CacheSet, way: int, writes: bool) -> None:
    """Clean a line behind the back of the current transaction, which is held up only once the buffers are full."""
    txn = gpu.txn
    wait, wait_cause, level, ready, repeat = txn.wait, txn.wait_cause, txn.level, txn.ready, txn.repeat
    txn.wait, txn.repeat = 0.0, 1
    clean_line(gpu, l2, cache_set, way, writes)
    if writes:
        count(gpu, signed(entry_at(gpu, cache_set, way).payer), Counter.L2_DIRTY_EVICTIONS, 1)
    txn.wait -= gpu.spec.store_buffer_ns
    if txn.wait < wait:
        txn.wait, txn.wait_cause = wait, wait_cause
    txn.level, txn.ready, txn.repeat = level, ready, repeat
