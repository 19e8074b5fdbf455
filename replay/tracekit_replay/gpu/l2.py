"""Reads and writes at L2. Each returns its latency.

Where L2 has two partitions, a unit talks to the nearer. That one keeps a copy of what it gets from the other, so data
which every unit reads has only half of the capacity.
"""

from typing import Any

import numpy as np

from tracekit_replay.gpu import codes
from tracekit_replay.gpu.addresses import home_of, side_of, slice_of
from tracekit_replay.gpu.cache import drop, expose, fill, missing_from
from tracekit_replay.gpu.counting import REFETCHES, count, mark
from tracekit_replay.gpu.l2_lines import claim, make_dirty
from tracekit_replay.gpu.memory_side import cross_link, transfer
from tracekit_replay.gpu.sectors import sector_count, touched_sectors, whole_sectors, widened
from tracekit_replay.gpu.state import Hierarchy
from tracekit_replay.gpu.trip import enqueue
from tracekit_replay.jit import inlined, step
from tracekit_replay.lowering.steps import Access

_STREAMING, _THROUGH, _UNCACHED = int(Access.STREAMING), int(Access.THROUGH_L2), int(Access.UNCACHED)


@inlined
def l2_for(spec: Any, trip: Any, home: Any) -> Any:
    """The L2 that holds, for this unit, the memory of device `home`."""
    return home * spec.l2_count if home != trip.device and spec.peer_cached_at_home else trip.l2


@inlined
def slice_queue(spec: Any, l2: Any, side: Any, column: Any) -> Any:
    return spec.slice_queues + (l2 * spec.l2_partitions + side) * spec.slices + column


@inlined
def partition(spec: Any, l2: Any, side: Any) -> Any:
    return spec.l2s + l2 * spec.l2_partitions + side


@step
def read_l2(memory: Hierarchy, line: Any, sectors: Any, prefetches: bool) -> Any:
    spec, trip = memory.spec, memory.trip
    home, column, amount = home_of(spec, memory.homes, line), slice_of(spec, line), sector_count(sectors)
    l2, latency, trip.level = l2_for(spec, trip, home), spec.l2_latency_ns, codes.L2
    service = spec.l2_request_ns if prefetches else max(spec.l2_request_ns, amount * spec.l2_read_sector_ns)
    enqueue(trip, memory.queues[slice_queue(spec, l2, trip.side, column)], service, codes.L2)
    if l2 != trip.l2:
        latency += 0.0 if prefetches else cross_link(memory, home, trip.device, amount, trip.request)
    elif trip.access & _UNCACHED or (trip.access & _THROUGH and home != trip.device):
        count(memory.counts, trip, trip.request, codes.L2_MISSES, 1)
        return latency + transfer(memory, l2, home, line, sectors, trip.request, False, trip.access & _STREAMING != 0)
    side = side_of(spec, line)
    if side != trip.side and not prefetches:
        cache = memory.caches[partition(spec, l2, trip.side)]
        index, way = claim(memory, l2, cache, line)
        copy = memory.ways[memory.sets[index].first_way + way]
        missing = missing_from(trip, cache, copy, sectors)
        if missing:
            missing = widened(missing, spec.l2_fetch) & ~np.int64(copy.valid)
            service = max(spec.l2_request_ns, sector_count(missing) * spec.l2_read_sector_ns)
            enqueue(trip, memory.queues[slice_queue(spec, l2, side, column)], service, codes.L2)
            latency = hold(memory, l2, side, home, line, missing, latency, True)[0] + spec.l2_far_ns
            fill(trip, copy, missing, latency)
    else:
        latency += spec.l2_far_ns if side != trip.side else 0.0
        latency = hold(memory, l2, side, home, line, sectors, latency, False)[0]
    if l2 != trip.l2:
        trip.level = codes.LINK
    return latency


@step
def hold(
    memory: Hierarchy, l2: Any, side: Any, home: Any, line: Any, sectors: Any, latency: float, copied: bool
) -> tuple[Any, Any, Any]:
    """Have the sectors in the line's own partition. Returns the latency so far, and the line's set and way."""
    spec, trip = memory.spec, memory.trip
    cache = memory.caches[partition(spec, l2, side)]
    index, way = claim(memory, l2, cache, line)
    group = memory.sets[index]
    entry = memory.ways[group.first_way + way]
    group.copied |= np.int64(copied) << way
    missing = missing_from(trip, cache, entry, sectors)
    if missing:
        if missing & entry.lost:
            trip.blame = entry.request
            count(memory.counts, trip, trip.blame, codes.L2_REFETCHES, 1)
            mark(memory.timeline, trip, REFETCHES)
        missing = widened(missing, spec.l2_fetch) & ~np.int64(entry.valid)
        count(memory.counts, trip, trip.request, codes.L2_MISSES, 1)
        latency += transfer(memory, l2, home, line, missing, trip.request, False, trip.access & _STREAMING != 0)
        fill(trip, entry, missing, latency)
        if l2 == trip.l2 and home != trip.device:
            expose(cache, entry)
    return latency, index, way


@step
def write_l2(memory: Hierarchy, line: Any, words: Any) -> Any:
    spec, trip = memory.spec, memory.trip
    home, column, sectors = home_of(spec, memory.homes, line), slice_of(spec, line), touched_sectors(words)
    l2, latency, trip.level = l2_for(spec, trip, home), spec.l2_latency_ns, codes.L2
    service = max(spec.l2_request_ns, sector_count(sectors) * spec.l2_write_sector_ns)
    near, side, whole = memory.caches[partition(spec, l2, trip.side)], side_of(spec, line), whole_sectors(words)
    merging = service if whole == sectors else max(service, spec.l2_merge_ns)
    enqueue(trip, memory.queues[slice_queue(spec, l2, side, column)], merging, codes.L2)
    if l2 != trip.l2:
        latency += cross_link(memory, trip.device, home, sector_count(sectors), trip.request)
        trip.level = codes.LINK
    elif trip.access & (_UNCACHED | _THROUGH):
        drop(near, memory.sets, memory.ways, line)
        return latency + transfer(memory, l2, home, line, sectors, trip.request, True, trip.access & _STREAMING != 0)
    if side != trip.side:
        if whole:
            index, way = claim(memory, l2, near, line)
            memory.ways[memory.sets[index].first_way + way].valid |= whole
        enqueue(trip, memory.queues[slice_queue(spec, l2, trip.side, column)], service, codes.L2)
        latency += spec.l2_far_ns
    _, index, way = hold(memory, l2, side, home, line, 0, latency, side != trip.side)
    modify(memory, l2, side, index, way, words, side == trip.side)
    return latency


@inlined
def modify(memory: Hierarchy, l2: Any, side: Any, index: Any, way: Any, words: Any, drops_copy: bool) -> None:
    spec, group = memory.spec, memory.sets[index]
    if drops_copy and group.copied >> way & 1:
        group.copied &= ~(1 << way)
        line = memory.ways[group.first_way + way].line
        drop(memory.caches[partition(spec, l2, 1 - side)], memory.sets, memory.ways, line)
    make_dirty(memory, l2, memory.caches[partition(spec, l2, side)], index, way, words)
