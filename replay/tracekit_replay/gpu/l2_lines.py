"""The lines of an L2 partition: taking a way, making it dirty, and cleaning it."""

from typing import Any

import numpy as np

from tracekit_replay.bits import count_bits
from tracekit_replay.gpu import codes
from tracekit_replay.gpu.addresses import home_of
from tracekit_replay.gpu.cache import find, install, oldest, promote, set_of, victim
from tracekit_replay.gpu.counting import count
from tracekit_replay.gpu.memory_side import transfer
from tracekit_replay.gpu.sectors import touched_sectors, whole_sectors
from tracekit_replay.gpu.state import Hierarchy
from tracekit_replay.jit import inlined, step
from tracekit_replay.lowering.steps import Access

_STREAMING = int(Access.STREAMING)


@inlined
def claim(memory: Hierarchy, l2: Any, cache: Any, line: Any) -> tuple[Any, Any]:
    """The line's set and way, which is taken from another line if need be."""
    trip, index = memory.trip, set_of(cache, line)
    group, streaming = memory.sets[index], trip.access & _STREAMING != 0
    way = find(group, memory.ways, line)
    if way < 0:
        way = victim(trip, cache, group)
        if group.dirty >> way & 1:
            make_room(memory, l2, group, way, True)
        install(cache, group, memory.ways[group.first_way + way], way, line, streaming)
    elif not streaming:
        group.streaming &= ~(1 << way)
    promote(group, way)
    return index, way


@step
def make_dirty(memory: Hierarchy, l2: Any, cache: Any, index: Any, way: Any, words: Any) -> None:
    """Only so many ways of a set may be dirty, and fewer still may hold sectors that are written in part."""
    spec, group = memory.spec, memory.sets[index]
    entry = memory.ways[group.first_way + way]
    entry.dirty |= words
    entry.valid |= whole_sectors(np.int64(entry.dirty))
    entry.request, entry.lost = memory.trip.request, 0
    if not group.listed:
        group.listed = 1
        memory.dirty_sets[cache.first_set + cache.listed] = index
        cache.listed += 1
    group.dirty |= 1 << way
    group.partial &= ~(1 << way)
    if spec.partial_writes_fetch and touched_sectors(np.int64(entry.dirty)) & ~np.int64(entry.valid):
        group.partial |= 1 << way
        if count_bits(np.uint64(group.partial)) > spec.l2_partial_ways:
            make_room(memory, l2, group, oldest(group, np.int64(group.partial)), False)
    if count_bits(np.uint64(group.dirty)) > spec.l2_dirty_ways:
        make_room(memory, l2, group, oldest(group, np.int64(group.dirty)), True)


@step
def make_room(memory: Hierarchy, l2: Any, group: Any, way: Any, writes: bool) -> None:
    """Settle a line behind the back of the current trip, which is held up only once the buffers are full."""
    trip = memory.trip
    wait, queued_at, level, ready, repeat = trip.wait, trip.queued_at, trip.level, trip.ready, trip.repeat
    trip.wait, trip.repeat = 0.0, 1
    settle(memory, l2, group, way, writes)
    writer = np.int64(memory.ways[group.first_way + way].request)
    count(memory.counts, trip, writer, codes.L2_DIRTY_EVICTIONS, np.int64(writes))
    trip.wait -= memory.spec.store_buffer_ns
    if trip.wait < wait:
        trip.wait, trip.queued_at = wait, queued_at
    trip.level, trip.ready, trip.repeat = level, ready, repeat


@step
def settle(memory: Hierarchy, l2: Any, group: Any, way: Any, writes: bool) -> Any:
    """Fetch the rest of the sectors that are written in part and, if `writes`, write the line back."""
    entry, latency = memory.ways[group.first_way + way], 0.0
    sectors, writer = touched_sectors(np.int64(entry.dirty)), np.int64(entry.request)
    home, streaming = home_of(memory.spec, memory.homes, entry.line), group.streaming >> way & 1 != 0
    partial = sectors & ~np.int64(entry.valid)
    if partial and group.partial >> way & 1:
        latency += transfer(memory, l2, home, entry.line, partial, writer, False, streaming)
        entry.valid |= partial
    group.partial &= ~(1 << way)
    if writes:
        latency += transfer(memory, l2, home, entry.line, sectors, writer, writes, streaming)
        entry.dirty = 0
        group.dirty &= ~(1 << way)
    return latency
