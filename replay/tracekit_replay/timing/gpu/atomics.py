"""Read-modify-writes, which are done in the line's own L2 slice or, past L2, at its memory channel.

Lanes on different words of a sector share a packet; lanes on one word need a packet each. The unit that does them is
an in-order pipeline, which stalls when a packet follows another on the same sector. Packets from many compute units
arrive mixed, so the chance of that is the sector's share of the unit's recent work. On some machines an integer's
result is ready for the next packet, and only floats stall.
"""

from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.hashing import evenly
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import Records
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.state import Cursor
from tracekit_replay.timing.gpu import coalesce, memory_side
from tracekit_replay.timing.gpu.cache import drop
from tracekit_replay.timing.gpu.coalesce import half_sector_count, line_and_offset, sector_count, touched_sectors
from tracekit_replay.timing.gpu.l2 import PAST_L2, fetch_into_l2, l2_for, make_dirty, slice_at
from tracekit_replay.timing.gpu.memory_side import channel_of, home_of, partition, side_of, slice_of
from tracekit_replay.timing.gpu.state import CAS, Gpu, GpuSpec, HotLine, Slice, Touch
from tracekit_replay.timing.gpu.transaction import count, enqueue, occupy
from tracekit_replay.timing.tallies import OBSERVED_ATTEMPTS, note_sharing
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.vocabulary import Cause, Counter, Space

# Below this share of its unit's work, a line is queueing with everything else, and padding would not help.
_HOT_SHARE = 1 / 8
_WHOLE_WORDS = unsigned((1 << 64) - 4)  # a narrower atomic is made on the word that holds it


@internal
def group_lanes(gpu: Gpu, rows: Records[Row], cursor: Cursor, number: int) -> None:
    """Fill loop `number` with the instruction's lanes, by word. Lanes that meet on a word are true sharing."""
    first = number * MAX_LANES
    coalesce.forget_keys(gpu)
    for index in range(cursor.at, cursor.at + cursor.span):
        row = rows[index]
        left, combines = row.mask, gpu.requests[row.request].combines
        while left and gpu.pools.keys < MAX_LANES:
            addr = lane_address(row.addr, row.stride, row.mask, lowest_bit(left)) & _WHOLE_WORDS
            same = left if row.stride == 0 else coalesce.lowest_lane(left)
            left ^= same
            place, is_new = coalesce.number_key(gpu, signed(addr))
            group = gpu.groups[first + place]
            if is_new:
                group.addr, group.request, group.lanes = addr, row.request, 0
            group.lanes = 1 if combines else min(group.lanes + count_bits(same), MAX_LANES)
    loop = gpu.loops[number]
    loop.groups = gpu.pools.keys
    for index in range(first, first + loop.groups):
        request, hits = signed(gpu.groups[index].request), gpu.groups[index].lanes - 1
        if hits and gpu.requests[request].space == Space.GLOBAL:
            line, offset = line_and_offset(gpu.spec, gpu.groups[index].addr)
            note_sharing(gpu.sharing, line, request, offset, request, offset, False, hits)
            count(gpu, request, Counter.TRUE_SHARING_HITS, hits)


@internal
def touch_groups(gpu: Gpu, number: int) -> int:
    """Fill `gpu.touches` from the lanes that have yet to win. Returns the most lanes on one word of shared memory."""
    loop, in_shared = gpu.loops[number], 0
    coalesce.forget_keys(gpu)
    for index in range(number * MAX_LANES, number * MAX_LANES + loop.groups):
        group = gpu.groups[index]
        left, request = group.lanes, gpu.requests[group.request]
        if request.space == Space.SHARED:
            in_shared = max(in_shared, left)
        elif left:
            line, first = line_and_offset(gpu.spec, group.addr)
            touch = coalesce.touch_bytes(
                gpu, line, first, min(first + request.size, gpu.spec.line), signed(group.request)
            )
            sector = first >> 5
            touch.packets += max(left - _packets_on(touch, sector), 0) << (8 * sector)
    return in_shared


@internal
def update_line(gpu: Gpu, touch: Touch, compares: bool, returns: bool) -> float:
    """Returns the latency."""
    spec, txn, line = gpu.spec, gpu.txn, touch.line
    sectors, home = touched_sectors(touch.words), home_of(gpu, line)
    packets, waves = _packets(touch)
    l2, side, column = l2_for(gpu, home), side_of(spec, line), slice_of(spec, line)
    count(gpu, txn.request, Counter.L2_ATOMIC_SECTORS, packets * txn.repeat)
    drop(gpu, gpu.caches[txn.unit], line)
    # A CAS has two operands, so its packets cover only half a sector.
    slots = packets * half_sector_count(touch.words) / sector_count(sectors) if compares else float(packets)
    sending = slots * (spec.port_write_ns if returns else spec.port_out_sector_ns)
    enqueue(txn, gpu.units[txn.unit].port_out, sending, Cause.TRUE_SHARING if waves > 1 else Cause.ATOMIC)
    latency, txn.level = spec.l2_latency_ns, Cause.ATOMIC
    if l2 == txn.l2 and (txn.access & PAST_L2):
        drop(gpu, partition(gpu, l2, txn.side), line)
        latency += memory_side.transfer(gpu, l2, home, line, sectors, txn.request, True, False)
        unit = gpu.channels[channel_of(spec, home, line)]
        txn.level = Cause.ATOMIC if home == txn.device else Cause.LINK
    else:
        if l2 != txn.l2:
            latency += memory_side.cross_link(gpu, txn.device, home, packets, txn.request)
            txn.level = Cause.LINK
        if side != txn.side:
            near = slice_at(gpu, l2, txn.side, column)
            passing = slots * (spec.atomic_link_ns + (spec.atomic_return_ns if returns else 0.0))
            enqueue(txn, near.queue, passing, Cause.ATOMIC)
            near.atomic_busy += passing * txn.repeat
            latency += spec.l2_far_ns
        latency, index, way = fetch_into_l2(gpu, l2, side, home, line, sectors, latency, False)
        make_dirty(gpu, l2, side, index, way, touch.words, True)
        unit = slice_at(gpu, l2, side, column)
    _take_turn(gpu, unit, touch, slots * spec.atomic_ns, sending)
    return latency


@internal
def _take_turn(gpu: Gpu, unit: Slice, touch: Touch, working: float, sending: float) -> None:
    """Queue at the atomic unit. `working` is its time with no stall, and `sending` the time spent at the port."""
    spec, txn, hot = gpu.spec, gpu.txn, gpu.hot_lines[evenly(touch.line, len(gpu.hot_lines))]
    packets, waves = _packets(touch)
    if hot.line != touch.line:
        hot.line, hot.packets, hot.until = touch.line, -spec.atomic_window, 0.0
    unit.packets += packets
    unit.recent_packets = unit.recent_packets * _faded(spec, packets) + packets
    kept, on_line, on_sectors = _faded(spec, unit.packets - hot.packets), 0.0, 0.0
    for sector in range(4):
        mine = _packets_on(touch, sector)
        hot.recent_packets[sector] = hot.recent_packets[sector] * kept + mine
        on_line += hot.recent_packets[sector]
        if mine:
            on_sectors += hot.recent_packets[sector]
    sectors = sector_count(touched_sectors(touch.words))
    share = min(on_sectors / (unit.recent_packets * sectors), 1.0)
    stall = max(spec.atomic_repeat_ns - working / packets - spec.atomic_request_ns, 0.0)
    stall *= gpu.requests[txn.request].stalls
    service = working + (packets - sectors + 1) * spec.atomic_request_ns + waves * stall * share
    cause = Cause.TRUE_SHARING if waves > 1 else Cause.ATOMIC
    if hot.until > txn.now and hot.stream != txn.stream and on_line >= _HOT_SHARE * unit.recent_packets:
        cause = _note_queueing(gpu, hot, touch)
    in_turn = txn.wait + max(waves * spec.atomic_repeat_ns - sending, 0.0)
    wait = max(occupy(txn, unit.queue, service), in_turn)
    unit.atomic_busy += service * txn.repeat
    if wait > in_turn or txn.wait < spec.l2_latency_ns:
        txn.wait_cause = cause
    txn.wait = wait
    hot.packets, hot.until, hot.words = unit.packets, unit.queue.free, touch.words
    hot.stream, hot.request = txn.stream, txn.request


@inlined
def _note_queueing(gpu: Gpu, ahead: HotLine, touch: Touch) -> Cause:
    txn, common = gpu.txn, touch.words & ahead.words
    mine, theirs = (common, common) if common else (touch.words, signed(ahead.words))
    offset, other, other_offset = 4 * lowest_bit(unsigned(mine)), ahead.request, 4 * lowest_bit(unsigned(theirs))
    note_sharing(gpu.sharing, touch.line, txn.request, offset, signed(other), other_offset, common == 0, txn.repeat)
    count(gpu, txn.request, Counter.TRUE_SHARING_HITS if common else Counter.FALSE_SHARING_HITS, txn.repeat)
    return Cause.TRUE_SHARING if common else Cause.FALSE_SHARING


@inlined
def _packets_on(touch: Touch, sector: int) -> int:
    return (touch.packets >> (8 * sector)) & 255


@inlined
def _packets(touch: Touch) -> tuple[int, int]:
    """In all, and in the fullest sector."""
    a, b, c, d = _packets_on(touch, 0), _packets_on(touch, 1), _packets_on(touch, 2), _packets_on(touch, 3)
    return a + b + c + d, max(a, b, c, d)


@inlined
def _faded(spec: GpuSpec, packets_since: int) -> float:
    return min(max(1 - packets_since / spec.atomic_window, 0.0), 1.0)


@internal
def count_recorded(gpu: Gpu, rows: Records[Row], cursor: Cursor) -> None:
    """What the trace itself shows: the outcome of a single CAS, or the attempts of a folded loop."""
    for index in range(cursor.at, cursor.at + cursor.span):
        who, lanes = signed(rows[index].request), count_bits(rows[index].mask)
        if gpu.requests[who].kind == CAS:
            count(gpu, who, Counter.CAS_INSTRUCTIONS, 1 if index == cursor.at else 0)
            count(gpu, who, Counter.CAS_ATTEMPTS, lanes)
            count(gpu, who, Counter.CAS_RETRIES, 0 if gpu.requests[who].ok else lanes)
            count(gpu, who, OBSERVED_ATTEMPTS, lanes)
        else:
            count(gpu, who, OBSERVED_ATTEMPTS, lanes * signed(rows[index].value))
