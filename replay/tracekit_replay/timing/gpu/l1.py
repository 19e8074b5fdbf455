"""A compute unit's L1, which writes through, and its port to L2. Every line of an instruction sets out from here."""

from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed
from tracekit_replay.machines.lowering.steps import Access
from tracekit_replay.machines.values import SECTOR
from tracekit_replay.timing.gpu import cache as caches
from tracekit_replay.timing.gpu import merging, transaction
from tracekit_replay.timing.gpu.atomics import update_line
from tracekit_replay.timing.gpu.cache import entry_at, fill, missing_from, to_fetch
from tracekit_replay.timing.gpu.coalesce import lookup_cycles, needed_sectors, sector_count, touched_sectors
from tracekit_replay.timing.gpu.l2 import is_streaming, read_l2, write_l2
from tracekit_replay.timing.gpu.lookahead import look_ahead_of_line
from tracekit_replay.timing.gpu.state import CAS, LOAD, PREFETCH, STORE, ComputeUnit, Gpu, GpuCache, Touch, Way
from tracekit_replay.timing.gpu.transaction import arrival, count, count_refetch, enqueue, occupy, slot_of
from tracekit_replay.timing.tallies import L1_REFETCHES
from tracekit_schemas.vocabulary import Cause, Counter, Space


@internal
def send_lines(gpu: Gpu, kind: int, first_request: int, conflicts: int) -> tuple[float, float, float, int]:
    """Returns the wait for the L1 pipeline and the longest in any queue, when all is done, and the slot to blame."""
    spec, txn, lines = gpu.spec, gpu.txn, gpu.pools.keys
    unit = gpu.units[txn.unit]
    entry = longest = occupy(txn, unit.l1, max(float(conflicts), lookup_cycles(gpu)) * spec.l1_cycle_ns)
    done = txn.now + entry + (0.0 if lines else gpu.requests[first_request].shared_ns * txn.repeat)
    slot = slot_of(first_request, Cause.L1)
    if kind == LOAD and gpu.requests[first_request].counted:
        count(gpu, first_request, Counter.L1_LOAD_REQUESTS, txn.repeat)
    if kind in (LOAD, STORE) and gpu.requests[first_request].counted:
        count(gpu, first_request, Counter.L1_NEEDED_SECTORS, needed_sectors(gpu) * txn.repeat)
    for index in range(lines):
        look_ahead_of_line(gpu, index, kind == LOAD)
        touch = gpu.touches[index]
        request = gpu.requests[touch.request]
        txn.request, txn.access = touch.request, request.access
        transaction.begin(txn, entry, Cause.L1)
        if kind == LOAD:
            latency = _load_line(gpu, unit, touch, request.counted)
        elif kind == STORE:
            latency = _store_line(gpu, unit, touch, request.counted, request.space == Space.LOCAL)
        elif kind == PREFETCH:
            enqueue(txn, unit.port_out, spec.port_read_ns, Cause.L2)
            latency = read_l2(gpu, touch.line, (1 << (spec.line // SECTOR)) - 1, True)
        else:
            latency = update_line(gpu, touch, kind == CAS, kind == CAS or request.returns)
        longest = max(longest, txn.wait)
        if arrival(txn, latency) > done:
            done, slot = arrival(txn, latency), transaction.blamed_slot(txn, latency)
    if spec.l1_in_order:
        entry = unit.l1.free - txn.now
    return entry, longest, done, slot


@inlined
def _load_line(gpu: Gpu, unit: ComputeUnit, touch: Touch, counted: bool) -> float:
    """Returns the latency."""
    spec, txn, sectors = gpu.spec, gpu.txn, touched_sectors(touch.words)
    # In a CAS loop, MISS_L1 is for the CAS, and the load is an ordinary one.
    cache, cached = gpu.caches[txn.unit], (txn.access & (Access.MISS_L1 | Access.LOOP)) != Access.MISS_L1
    entry = gpu.ways[_claim(gpu, cache, touch.line) if cached else 0]
    missing = missing_from(txn, cache, entry, sectors) if cached else sectors
    if counted:
        count(gpu, txn.request, Counter.L1_LOAD_LINES, txn.repeat)
        count(gpu, txn.request, Counter.L1_LOAD_SECTORS, sector_count(sectors) * txn.repeat)
        count(gpu, txn.request, Counter.L1_LOAD_HIT_SECTORS, sector_count(sectors ^ missing) * txn.repeat)
    if not missing:
        return spec.l1_latency_ns
    if cached:
        if missing & entry.lost:
            count_refetch(gpu, entry.payer, L1_REFETCHES, txn.repeat)
        missing = to_fetch(entry, missing, spec.l1_fetch)
    count(gpu, txn.request, Counter.L1_MISSES, txn.repeat)
    if not cached and merging.joins(txn, unit.read, touch.line, sectors):
        return spec.l2_latency_ns
    count(gpu, txn.request, Counter.L2_READ_SECTORS, sector_count(missing) * txn.repeat)
    enqueue(txn, unit.port_out, spec.port_read_ns, Cause.L2)
    enqueue(txn, unit.port_in, sector_count(missing) * spec.port_in_sector_ns, Cause.L2)
    latency = read_l2(gpu, touch.line, missing, False)
    if cached:
        fill(txn, entry, missing, latency)
        caches.mark_invalidatable(cache, entry)
    else:
        merging.lead(txn, unit.read, touch.line, sectors, spec.merged_reads, latency)
    return latency


@inlined
def _store_line(gpu: Gpu, unit: ComputeUnit, touch: Touch, counted: bool, is_local: bool) -> float:
    """A copy in L1 is updated. Only local memory takes a way, since its thread is sure to read it back."""
    spec, txn, sectors = gpu.spec, gpu.txn, touched_sectors(touch.words)
    amount, cache = sector_count(sectors), gpu.caches[txn.unit]
    if counted:
        count(gpu, txn.request, Counter.L1_STORE_SECTORS, amount)
    if is_local:
        entry = gpu.ways[_claim(gpu, cache, touch.line)]
        missing = missing_from(txn, cache, entry, sectors)
        entry.valid |= missing
        caches.mark_invalidatable(cache, entry)
    if merging.joins(txn, unit.write, touch.line, sectors):
        return write_l2(gpu, touch.line, touch.words, True)
    count(gpu, txn.request, Counter.L2_WRITE_SECTORS, amount)
    enqueue(txn, unit.port_out, max(spec.port_write_ns, amount * spec.port_out_sector_ns), Cause.L2)
    latency = write_l2(gpu, touch.line, touch.words, False)
    merging.lead(txn, unit.write, touch.line, sectors, spec.merged_writes, latency)
    # A write can be joined only while full buffers keep it in its unit.
    unit.write.open_until = txn.now + txn.wait - spec.store_buffer_ns
    return latency


@inlined
def _claim(gpu: Gpu, cache: GpuCache, line: int) -> int:
    """The line's index in `gpu.ways`. It takes another line's way if need be."""
    cache_set, streaming = gpu.sets[caches.set_of(cache, line)], is_streaming(gpu.txn)
    way = caches.find(gpu, cache_set, line)
    if way < 0:
        way = caches.victim(gpu, cache, cache_set)
        if gpu.spec.l1_in_order:
            _await_way(gpu, entry_at(gpu, cache_set, way))
        caches.install(cache, cache_set, entry_at(gpu, cache_set, way), way, line, streaming)
    caches.note_use(gpu.txn, cache_set, way)
    return cache_set.first_way + way


@inlined
def _await_way(gpu: Gpu, old: Way) -> None:
    """The pipeline stops until the way's last line has come. What delayed that line is blamed, and not L1."""
    txn, unit = gpu.txn, gpu.units[gpu.txn.unit]
    if old.ready > unit.l1.free:
        unit.conflict_ns += old.ready - unit.l1.free
        unit.l1.free, unit.conflict_slot = old.ready, slot_of(txn.request, signed(old.cause))
    if old.ready - txn.now > txn.wait:
        txn.wait, txn.wait_cause = old.ready - txn.now, old.cause
