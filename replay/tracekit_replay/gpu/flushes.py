"""Write-backs and invalidates. Neither scans a cache: one walks a list of dirty sets, the other ends an epoch."""

from typing import Any

import numpy as np

from tracekit_replay.bits import lowest_bit
from tracekit_replay.gpu import codes
from tracekit_replay.gpu.cache import invalidate
from tracekit_replay.gpu.counting import INVALIDATES, WRITEBACKS, count, mark
from tracekit_replay.gpu.l2 import partition
from tracekit_replay.gpu.l2_lines import settle
from tracekit_replay.gpu.state import FLUSHES, L2_QUEUES, Hierarchy
from tracekit_replay.gpu.trip import occupy, set_out
from tracekit_replay.jit import inlined, step

_JAM = 200


@inlined
def write_back_l2(memory: Hierarchy, request: Any) -> Any:
    """Returns when it ends, as do the two below."""
    trip = memory.trip
    lines, writing = _clean_l2(memory, trip.l2)
    count(memory.counts, trip, request, codes.L2_WRITEBACKS, trip.repeat)
    count(memory.counts, trip, request, codes.LINES_WRITTEN_BACK, lines)
    mark(memory.timeline, trip, WRITEBACKS)
    return _take_turn(memory) + writing


@inlined
def invalidate_l2(memory: Hierarchy, request: Any) -> Any:
    spec, trip = memory.spec, memory.trip
    for side in range(spec.l2_partitions):
        lines = invalidate(memory.caches[partition(spec, trip.l2, side)], request)
        count(memory.counts, trip, request, codes.L2_LINES_DROPPED, lines)
    count(memory.counts, trip, request, codes.L2_INVALIDATES, trip.repeat)
    mark(memory.timeline, trip, INVALIDATES)
    return _take_turn(memory)


@inlined
def invalidate_l1(memory: Hierarchy, request: Any) -> Any:
    trip = memory.trip
    count(memory.counts, trip, request, codes.L1_LINES_DROPPED, invalidate(memory.caches[trip.unit], request))
    count(memory.counts, trip, request, codes.L1_INVALIDATES, trip.repeat)
    mark(memory.timeline, trip, INVALIDATES)
    return trip.now + memory.spec.l1_invalidate_ns * trip.repeat


@inlined
def is_jammed(memory: Hierarchy) -> bool:
    """Whether an operation on this L2 would spend nearly all of its time in the queue."""
    spec, trip = memory.spec, memory.trip
    backlog = memory.queues[spec.l2_queues + trip.l2 * L2_QUEUES + FLUSHES].free - trip.now
    return bool(backlog > _JAM * (spec.l2_flush_ns + spec.dram_latency_ns))


@step
def begin_launch(memory: Hierarchy, start: float) -> None:
    """A launch starts with nothing stale. L2 stays warm, but L2s that are not coherent hand over their dirty lines."""
    spec, trip = memory.spec, memory.trip
    if memory.caches[trip.unit].launched < start:
        memory.caches[trip.unit].launched = start
        invalidate(memory.caches[trip.unit], codes.NOBODY)
    for l2 in range(trip.device * spec.l2_count, (trip.device + 1) * spec.l2_count):
        cache = memory.caches[partition(spec, l2, 0)]
        if cache.launched < start:
            cache.launched = start
            invalidate(cache, codes.NOBODY)
            if spec.l2_count > 1 or (spec.devices > 1 and not spec.peer_cached_at_home):
                _clean_l2(memory, l2)


@inlined
def _take_turn(memory: Hierarchy) -> Any:
    spec, trip = memory.spec, memory.trip
    turn = occupy(trip, memory.queues[spec.l2_queues + trip.l2 * L2_QUEUES + FLUSHES], spec.l2_flush_queue_ns)
    return trip.now + max(turn - spec.l2_flush_queue_ns + spec.l2_flush_ns, spec.l2_flush_ns * trip.repeat)


@step
def _clean_l2(memory: Hierarchy, l2: Any) -> tuple[Any, Any]:
    """The number of lines written, and how long the last of them takes."""
    spec, trip = memory.spec, memory.trip
    lines, latency, repeat, trip.repeat = 0, 0.0, trip.repeat, 1
    set_out(trip, 0.0, codes.WRITEBACK)
    for side in range(spec.l2_partitions):
        cache = memory.caches[partition(spec, l2, side)]
        for place in range(cache.first_set, cache.first_set + cache.listed):
            group = memory.sets[memory.dirty_sets[place]]
            group.listed = 0
            while group.dirty:
                latency = max(latency, settle(memory, l2, group, lowest_bit(np.uint64(group.dirty)), True))
                lines += 1
        cache.listed = 0
    trip.repeat = repeat
    return lines, latency + trip.wait
