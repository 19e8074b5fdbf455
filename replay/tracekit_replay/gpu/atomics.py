"""Read-modify-writes, which are done in the line's own L2 slice or, past L2, at its memory channel.

Lanes on different words of a sector share a packet; lanes on one word need a packet each. The unit that does them is
an in-order pipeline, which stalls when a packet follows another on the same sector. Packets from many compute units
arrive mixed, so the chance of that is the sector's share of the unit's recent work.
"""

from typing import Any

import numpy as np

from tracekit_replay.bits import lowest_bit
from tracekit_replay.gpu import codes
from tracekit_replay.gpu.addresses import home_of, side_of, slice_of
from tracekit_replay.gpu.cache import drop
from tracekit_replay.gpu.counting import count
from tracekit_replay.gpu.hashing import evenly
from tracekit_replay.gpu.l2 import hold, l2_for, modify, partition, slice_queue
from tracekit_replay.gpu.memory_side import channel_queues, cross_link, transfer
from tracekit_replay.gpu.sectors import sector_count, touched_halves, touched_sectors
from tracekit_replay.gpu.sharing import note_sharing
from tracekit_replay.gpu.state import MEMORY_SIDE, PORT_OUT, UNIT_QUEUES, Atomics, Hierarchy
from tracekit_replay.gpu.trip import enqueue, occupy
from tracekit_replay.jit import inlined, step
from tracekit_replay.lowering.steps import Access
from tracekit_schemas.events import Array

_PAST_L2 = int(Access.THROUGH_L2 | Access.UNCACHED)
# Below this share of its unit's work, a line is queueing with everything else, and padding would not help.
_HOT_SHARE = 1 / 8


@step
def update_line(memory: Hierarchy, atomics: Atomics, touch: Any, compares: bool, returns: bool) -> Any:
    """Returns the latency."""
    spec, trip, line = memory.spec, memory.trip, touch.line
    sectors, home = touched_sectors(touch.words), home_of(spec, memory.homes, line)
    packets, waves = _packets(touch.packets)
    l2, side, column = l2_for(spec, trip, home), side_of(spec, line), slice_of(spec, line)
    count(memory.counts, trip, trip.request, codes.L2_ATOMIC_SECTORS, packets * trip.repeat)
    drop(memory.caches[trip.unit], memory.sets, memory.ways, line)
    port = memory.queues[trip.unit * UNIT_QUEUES + PORT_OUT]
    # A CAS has two operands, so its packets cover only half a sector.
    slots = packets * touched_halves(touch.words) / sector_count(sectors) if compares else np.float64(packets)
    sending = slots * (spec.port_write_ns if returns else spec.port_out_sector_ns)
    enqueue(trip, port, sending, codes.TRUE_SHARING if waves > 1 else codes.ATOMIC)
    latency, trip.level = spec.l2_latency_ns, codes.ATOMIC
    if l2 == trip.l2 and trip.access & _PAST_L2:
        drop(memory.caches[partition(spec, l2, trip.side)], memory.sets, memory.ways, line)
        latency += transfer(memory, l2, home, line, sectors, trip.request, True, False)
        unit = memory.queues[channel_queues(spec, home, line) + MEMORY_SIDE]
        trip.level = codes.ATOMIC if home == trip.device else codes.LINK
    else:
        if l2 != trip.l2:
            latency += cross_link(memory, trip.device, home, packets, trip.request)
            trip.level = codes.LINK
        if side != trip.side:
            near = memory.queues[slice_queue(spec, l2, trip.side, column)]
            enqueue(trip, near, slots * spec.atomic_link_ns, codes.ATOMIC)
            near.atomic_busy += slots * spec.atomic_link_ns * trip.repeat
            latency += spec.l2_far_ns
        latency, index, way = hold(memory, l2, side, home, line, sectors, latency, False)
        modify(memory, l2, side, index, way, touch.words, True)
        unit = memory.queues[slice_queue(spec, l2, side, column)]
    _take_turn(
        spec,
        trip,
        memory.counts,
        atomics,
        unit,
        touch,
        slots * (spec.atomic_ns + returns * spec.atomic_return_ns),
        sending,
    )
    return latency


@step
def _take_turn(
    spec: Any, trip: Any, counts: Array, atomics: Atomics, unit: Any, touch: Any, working: float, sending: float
) -> None:
    hot = atomics.hot_lines[evenly(touch.line, len(atomics.hot_lines))]
    packets, waves = _packets(touch.packets)
    if hot.line != touch.line:
        hot.line, hot.stamp, hot.until = touch.line, -spec.atomic_window, 0.0
    unit.atomics += packets
    unit.recent = unit.recent * _faded(spec, packets) + packets
    kept, on_line, on_sectors = _faded(spec, unit.atomics - hot.stamp), 0.0, 0.0
    for sector in range(4):
        mine = touch.packets >> 8 * sector & 255
        hot.recent[sector] = hot.recent[sector] * kept + mine
        on_line += hot.recent[sector]
        on_sectors += hot.recent[sector] if mine else 0.0
    sectors = sector_count(touched_sectors(touch.words))
    share = min(on_sectors / (unit.recent * sectors), 1.0)
    stall = max(spec.atomic_repeat_ns - working / packets - spec.atomic_request_ns, 0.0)
    service = working + (packets - sectors + 1) * spec.atomic_request_ns + waves * stall * share
    cause = codes.TRUE_SHARING if waves > 1 else codes.ATOMIC
    if hot.until > trip.now and hot.stream != trip.stream and on_line >= _HOT_SHARE * unit.recent:
        cause = _note_queueing(trip, counts, atomics, hot, touch)
    in_turn = trip.wait + max(waves * spec.atomic_repeat_ns - sending, 0.0)
    wait = max(occupy(trip, unit, service), in_turn)
    unit.atomic_busy += service * trip.repeat
    if wait > in_turn or trip.wait < spec.l2_latency_ns:
        trip.queued_at = cause
    trip.wait = wait
    hot.stamp, hot.until, hot.words = unit.atomics, unit.free, touch.words
    hot.stream, hot.request = trip.stream, trip.request


@inlined
def _note_queueing(trip: Any, counts: Array, atomics: Atomics, ahead: Any, touch: Any) -> Any:
    common = touch.words & ahead.words
    mine, theirs = (common, common) if common else (touch.words, np.int64(ahead.words))
    place = lowest_bit(np.uint64(mine)) << 18 | lowest_bit(np.uint64(theirs)) << 10 | (common == 0)
    other = np.int64(ahead.request)
    note_sharing(
        atomics.pools, atomics.sharing, atomics.sharing_index, touch.line, trip.request, other, place, trip.repeat
    )
    count(counts, trip, trip.request, codes.TRUE_SHARING_HITS if common else codes.FALSE_SHARING_HITS, trip.repeat)
    return codes.TRUE_SHARING if common else codes.FALSE_SHARING


@inlined
def _packets(per_sector: Any) -> tuple[Any, Any]:
    """In all, and in the fullest sector."""
    a, b, c, d = per_sector & 255, per_sector >> 8 & 255, per_sector >> 16 & 255, per_sector >> 24
    return a + b + c + d, max(max(a, b), max(c, d))


@inlined
def _faded(spec: Any, packets_since: Any) -> Any:
    return min(max(1 - packets_since / spec.atomic_window, 0.0), 1.0)
