"""A compute unit's L1, which writes through, and its port to L2. Each function returns a line's latency."""

from typing import Any

import numpy as np

from tracekit_replay.gpu import codes
from tracekit_replay.gpu.cache import expose, fill, find, install, missing_from, promote, set_of, victim
from tracekit_replay.gpu.counting import REFETCHES, count, mark
from tracekit_replay.gpu.l2 import read_l2, write_l2
from tracekit_replay.gpu.sectors import sector_count, touched_sectors, widened
from tracekit_replay.gpu.state import PORT_IN, PORT_OUT, UNIT_QUEUES, Hierarchy
from tracekit_replay.gpu.trip import enqueue
from tracekit_replay.jit import inlined, step
from tracekit_replay.lowering.steps import Access
from tracekit_schemas.events import Array

_MISS_L1, _STREAMING = int(Access.MISS_L1), int(Access.STREAMING)


@inlined
def load_line(memory: Hierarchy, line: Any, words: Any, is_global: bool) -> Any:
    """The L1 counters leave local memory out, as the profilers' do."""
    spec, trip, counts = memory.spec, memory.trip, memory.counts
    cache, sectors, cached = memory.caches[trip.unit], touched_sectors(words), not trip.access & _MISS_L1
    entry = memory.ways[_claim(trip, cache, memory.sets, memory.ways, line) if cached else 0]
    missing = missing_from(trip, cache, entry, sectors) if cached else sectors
    if is_global:
        count(counts, trip, trip.request, codes.L1_LOAD_LINES, trip.repeat)
        count(counts, trip, trip.request, codes.L1_LOAD_SECTORS, sector_count(sectors) * trip.repeat)
        count(counts, trip, trip.request, codes.L1_LOAD_HIT_SECTORS, sector_count(sectors ^ missing) * trip.repeat)
    if not missing:
        return spec.l1_latency_ns
    if cached:
        if missing & entry.lost:
            trip.blame = entry.request
            count(counts, trip, trip.blame, codes.L1_REFETCHES, trip.repeat)
            mark(memory.timeline, trip, REFETCHES)
        missing = widened(missing, spec.l1_fetch) & ~np.int64(entry.valid)
    amount, ports = sector_count(missing), trip.unit * UNIT_QUEUES
    count(counts, trip, trip.request, codes.L1_MISSES, trip.repeat)
    count(counts, trip, trip.request, codes.L2_READ_SECTORS, amount * trip.repeat)
    enqueue(trip, memory.queues[ports + PORT_OUT], spec.port_read_ns, codes.L2)
    enqueue(trip, memory.queues[ports + PORT_IN], amount * spec.port_in_sector_ns, codes.L2)
    latency = read_l2(memory, line, missing, False)
    if cached:
        fill(trip, entry, missing, latency)
        expose(cache, entry)
    return latency


@inlined
def store_line(memory: Hierarchy, line: Any, words: Any, is_global: bool) -> Any:
    """A copy in L1 is updated. Only local memory takes a way, since its thread is sure to read it back."""
    spec, trip = memory.spec, memory.trip
    sectors, cache = touched_sectors(words), memory.caches[trip.unit]
    amount = sector_count(sectors)
    if is_global:
        count(memory.counts, trip, trip.request, codes.L1_STORE_SECTORS, amount)
    else:
        entry = memory.ways[_claim(trip, cache, memory.sets, memory.ways, line)]
        missing = missing_from(trip, cache, entry, sectors)
        entry.valid |= missing
        expose(cache, entry)
    count(memory.counts, trip, trip.request, codes.L2_WRITE_SECTORS, amount)
    service = max(spec.port_write_ns, amount * spec.port_out_sector_ns)
    enqueue(trip, memory.queues[trip.unit * UNIT_QUEUES + PORT_OUT], service, codes.L2)
    return write_l2(memory, line, words)


@inlined
def prefetch_line(memory: Hierarchy, line: Any) -> Any:
    spec, trip = memory.spec, memory.trip
    enqueue(trip, memory.queues[trip.unit * UNIT_QUEUES + PORT_OUT], spec.port_read_ns, codes.L2)
    return read_l2(memory, line, (1 << (spec.line >> 5)) - 1, True)


@step
def _claim(trip: Any, cache: Any, sets: Array, ways: Array, line: Any) -> Any:
    group = sets[set_of(cache, line)]
    way = find(group, ways, line)
    if way < 0:
        way = victim(trip, cache, group)
        install(cache, group, ways[group.first_way + way], way, line, trip.access & _STREAMING != 0)
    else:
        group.streaming &= ~(np.int64(trip.access & _STREAMING == 0) << way)
    promote(group, way)
    return group.first_way + way
