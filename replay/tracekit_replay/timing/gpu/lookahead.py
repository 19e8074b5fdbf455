"""Fetching the model's state into the host's own caches ahead of its use. Nothing here changes a result.

The state of thousands of warps and of the caches is far larger than the host's L2, and a turn follows a chain through
it: the warp, its row, the line's sets, their ways. Each link is asked for a turn or more after the one before it.
"""

from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import inlined
from tracekit_replay.compiled.host_prefetch import prefetch, prefetch_whole
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.schedule.cursor import prefetch_rows, prefetch_segment
from tracekit_replay.schedule.queue import KNOWN_AHEAD, upcoming
from tracekit_replay.schedule.state import Cursor, Schedule
from tracekit_replay.timing.gpu import cache as caches
from tracekit_replay.timing.gpu.coalesce import is_one_range, line_and_offset, lowest_lane, range_bytes
from tracekit_replay.timing.gpu.memory_side import partition, place_of, side_of
from tracekit_replay.timing.gpu.state import LEAD, LOAD, NO_ACCESS, Expected, Gpu
from tracekit_schemas.vocabulary import Space

_WAYS_THAT_FIT_THE_HOST = 1 << 14
_GROUP = LEAD // 2
_THIS_TURN = 2  # in `Gpu.expected`


@inlined
def look_ahead(schedule: Schedule, gpu: Gpu) -> None:
    """Once a turn."""
    if schedule.control[0].ready < KNOWN_AHEAD:
        return
    stream = upcoming(schedule, 10)
    prefetch(schedule.cursors, stream)
    prefetch_whole(gpu.warps, stream)
    prefetch(schedule.slot_owners, stream & schedule.control[0].slot_mask)

    stream = upcoming(schedule, 7)
    cursor = schedule.cursors[stream]
    prefetch_segment(schedule, cursor)
    prefetch_whole(schedule.blocks, cursor.block)
    prefetch_whole(gpu.blocks, cursor.block)
    prefetch(gpu.site_sets, gpu.warps[stream].site_set * gpu.site_sets.shape[1])

    prefetch_rows(schedule, upcoming(schedule, 4))

    if gpu.pools.ways > _WAYS_THAT_FIT_THE_HOST:
        gpu.pools.turns += 1
        ahead = gpu.expected[gpu.pools.turns & 1]
        for index in range(ahead.count):
            _fetch_ways(gpu, ahead, index)
        _expect_first_lines(schedule, gpu, ahead, schedule.cursors[upcoming(schedule, 2)])


@inlined
def look_ahead_of_line(gpu: Gpu, index: int, loads: bool) -> None:
    """Before each line of the current instruction. It sees to a few at once, whose misses of the host's TLB overlap."""
    txn, lines, later = gpu.txn, gpu.pools.keys, gpu.expected[_THIS_TURN]
    if lines > LEAD and index % _GROUP == 0 and gpu.pools.ways > _WAYS_THAT_FIT_THE_HOST:
        later.unit, later.l2, later.side, later.loads = txn.unit, txn.l2, txn.side, loads
        for far in range(index + LEAD, min(index + LEAD + _GROUP, lines)):
            _expect(gpu, later, far & (LEAD - 1), gpu.touches[far].line)
        for near in range(max(index + _GROUP, LEAD), min(index + LEAD, lines)):
            _fetch_ways(gpu, later, near & (LEAD - 1))


@inlined
def _expect_first_lines(schedule: Schedule, gpu: Gpu, ahead: Expected, cursor: Cursor) -> None:
    spec, ahead.count = gpu.spec, 0
    ahead.unit, ahead.l2, ahead.side = place_of(spec, signed(cursor.device), signed(cursor.unit))
    latest = signed(-1)
    for index in range(cursor.at, cursor.at + min(cursor.span, cursor.buffered)):
        row = schedule.rows[index]
        request, left = gpu.requests[row.request], row.mask
        if request.kind == NO_ACCESS or request.space != Space.GLOBAL:
            return
        size, ahead.loads = request.size, request.kind == LOAD
        if is_one_range(row, size):
            size, left = range_bytes(row, size), lowest_lane(left)
        while left:
            first, offset = line_and_offset(spec, lane_address(row.addr, row.stride, row.mask, lowest_bit(left)))
            left &= left - unsigned(1)
            for line in range(first + (first == latest), first + ((offset + size - 1) >> spec.line_shift) + 1):
                _expect(gpu, ahead, ahead.count, line)
                ahead.count, latest = ahead.count + 1, line
                if ahead.count == LEAD:
                    return


@inlined
def _expect(gpu: Gpu, expected: Expected, place: int, line: int) -> None:
    """Ask for the line's sets now, and leave its ways to `_fetch_ways`."""
    near, at = partition(gpu, expected.l2, expected.side), unsigned(place)
    near_set = caches.set_of(near, line)
    home_set = near_set + (side_of(gpu.spec, line) - expected.side) * near.sets
    expected.lines[at], expected.near_sets[at], expected.home_sets[at] = line, near_set, home_set
    prefetch(gpu.sets, near_set)
    prefetch(gpu.sets, home_set)
    if expected.loads:
        expected.l1_sets[at] = caches.set_of(gpu.caches[expected.unit], line)
        prefetch(gpu.sets, expected.l1_sets[at])


@inlined
def _fetch_ways(gpu: Gpu, expected: Expected, place: int) -> None:
    l2, at = partition(gpu, expected.l2, expected.side), unsigned(place)
    line, home = expected.lines[at], gpu.sets[expected.home_sets[at]]
    prefetch(gpu.ways, caches.likely_way(l2, gpu.sets[expected.near_sets[at]], line))
    prefetch(gpu.ways, caches.likely_way(l2, home, line))
    if expected.loads:
        prefetch(gpu.ways, caches.likely_way(gpu.caches[expected.unit], gpu.sets[expected.l1_sets[at]], line))
    elif count_bits(unsigned(home.dirty)) >= gpu.spec.l2_dirty_ways:
        prefetch(gpu.ways, home.first_way + caches.oldest(home, signed(home.dirty)))
