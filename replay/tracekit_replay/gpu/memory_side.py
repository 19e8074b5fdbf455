"""What lies behind L2: the fabric, the links between devices, a memory-side cache if there is one, and DRAM."""

from typing import Any

import numpy as np

from tracekit_replay.gpu import codes
from tracekit_replay.gpu.addresses import channel_of
from tracekit_replay.gpu.cache import drop, fill, find, install, missing_from, promote, set_of, victim
from tracekit_replay.gpu.counting import count
from tracekit_replay.gpu.dram import read_dram, write_dram
from tracekit_replay.gpu.sectors import sector_count
from tracekit_replay.gpu.spec import SECTOR
from tracekit_replay.gpu.state import CHANNEL_QUEUES, DRAM_BUS, FABRIC, L2_QUEUES, MEMORY_SIDE, Hierarchy
from tracekit_replay.gpu.trip import enqueue
from tracekit_replay.jit import inlined, step


@inlined
def channel_queues(spec: Any, home: Any, line: Any) -> Any:
    return spec.channel_queues + (home * spec.channels + channel_of(spec, line)) * CHANNEL_QUEUES


@step
def cross_link(memory: Hierarchy, source: Any, target: Any, sectors: Any, request: Any) -> Any:
    """Data goes from one device to another. Returns what that adds to a round trip."""
    spec, trip = memory.spec, memory.trip
    link = spec.link_queues + source * spec.devices + (target if spec.link_per_pair else source)
    enqueue(trip, memory.queues[link], sectors * spec.link_sector_ns, codes.LINK)
    count(memory.counts, trip, request, codes.LINK_BYTES, sectors * SECTOR * trip.repeat)
    return spec.link_latency_ns


@step
def transfer(
    memory: Hierarchy, l2: Any, home: Any, line: Any, sectors: Any, request: Any, writes: bool, streaming: bool
) -> Any:
    """Move sectors between an L2 and the memory of device `home`. Returns the latency beyond L2."""
    spec, trip = memory.spec, memory.trip
    amount, device = sector_count(sectors), l2 // spec.l2_count
    fabric = memory.queues[spec.l2_queues + l2 * L2_QUEUES + FABRIC]
    enqueue(trip, fabric, amount * spec.fabric_sector_ns, codes.L2)
    queues = channel_queues(spec, home, line)
    if spec.mall_size:
        latency = _through_mall(memory, home, queues, line, sectors, request, writes, streaming)
    else:
        latency = _to_dram(spec, trip, memory.queues[queues + DRAM_BUS], memory.counts, line, amount, request, writes)
    if home != device:
        source, target = (device, home) if writes else (home, device)
        latency += cross_link(memory, source, target, amount, request)
        trip.level = codes.LINK
    if writes and (home != device or spec.l2_count > 1):
        _probe(memory, l2, home, line)
    return latency


@step
def _to_dram(spec: Any, trip: Any, bus: Any, counts: Any, line: Any, amount: Any, request: Any, writes: bool) -> Any:
    count(counts, trip, request, codes.DRAM_WRITE_BYTES if writes else codes.DRAM_READ_BYTES, amount * SECTOR)
    if not writes:
        return read_dram(spec, trip, bus, line, amount)
    write_dram(spec, trip, bus, line, amount)
    trip.level = codes.DRAM
    return max(spec.dram_latency_ns - spec.l2_latency_ns, 0.0)


@step
def _through_mall(
    memory: Hierarchy, home: Any, queues: Any, line: Any, sectors: Any, request: Any, writes: bool, streaming: bool
) -> Any:
    """Streaming data may hit there, and takes no way."""
    spec, trip, counts = memory.spec, memory.trip, memory.counts
    cache, bus = memory.caches[spec.malls + home], memory.queues[queues + DRAM_BUS]
    enqueue(trip, memory.queues[queues + MEMORY_SIDE], sector_count(sectors) * spec.mall_sector_ns, codes.MALL)
    group = memory.sets[set_of(cache, line)]
    way = find(group, memory.ways, line)
    if way < 0 and streaming:
        count(counts, trip, request, codes.MALL_MISSES, np.int64(not writes))
        return _to_dram(spec, trip, bus, counts, line, sector_count(sectors), request, writes)
    if way < 0:
        way = victim(trip, cache, group)
        old = memory.ways[group.first_way + way]
        if old.dirty:
            writer, old_bus = np.int64(old.request), memory.queues[channel_queues(spec, home, old.line) + DRAM_BUS]
            _to_dram(spec, trip, old_bus, counts, old.line, sector_count(np.int64(old.dirty)), writer, old.dirty != 0)
            count(counts, trip, writer, codes.MALL_DIRTY_EVICTIONS, 1)
            old.dirty = 0
        install(cache, group, old, way, line, streaming)
    promote(group, way)
    entry = memory.ways[group.first_way + way]
    trip.level, latency = codes.MALL, max(spec.mall_latency_ns - spec.l2_latency_ns, 0.0)
    if writes:
        entry.valid |= sectors
        entry.dirty |= sectors  # whole sectors, at this level
        entry.request = request
        return latency
    missing = missing_from(trip, cache, entry, sectors)
    if missing:
        count(counts, trip, request, codes.MALL_MISSES, 1)
        latency = _to_dram(spec, trip, bus, counts, line, sector_count(missing), request, writes)
        fill(trip, entry, missing, spec.l2_latency_ns + latency)
    return latency


@step
def _probe(memory: Hierarchy, writer: Any, home: Any, line: Any) -> None:
    """A write that reaches memory drops the copies in the other L2s of that memory's own device."""
    spec = memory.spec
    per_device = spec.l2_count * spec.l2_partitions
    for index in range(home * per_device, (home + 1) * per_device):
        if index // spec.l2_partitions != writer:
            drop(memory.caches[spec.l2s + index], memory.sets, memory.ways, line)
