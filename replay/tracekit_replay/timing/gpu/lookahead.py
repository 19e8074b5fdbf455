"""Fetching the model's state into the host's own caches ahead of its use. Nothing here changes a result.

The state of thousands of warps and of the caches is far larger than the host's L2, and a turn follows a chain through
it: the warp, its row, the line's sets, their ways. Each link is asked for a turn or more after the one before it.
"""

from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import inlined
from tracekit_replay.compiled.host_prefetch import prefetch, prefetch_whole
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.schedule.queue import KNOWN_AHEAD, upcoming
from tracekit_replay.schedule.state import Cursor, Schedule
from tracekit_replay.timing.gpu import cache as caches
from tracekit_replay.timing.gpu.coalesce import is_one_range, line_and_offset, lowest_lane, range_bytes
from tracekit_replay.timing.gpu.memory_side import partition, place_of, side_of
from tracekit_replay.timing.gpu.state import LEAD, LOAD, NO_ACCESS, Expected, Gpu
from tracekit_schemas.limits import MAX_LANES
from tracekit_schemas.vocabulary import Space

_WAYS_THAT_FIT_THE_HOST = 1 << 14


@inlined
def look_ahead(schedule: Schedule, gpu: Gpu) -> None:
    """Once a turn."""
    if schedule.control[0].ready < KNOWN_AHEAD:
        return
    stream = upcoming(schedule, 5)
    prefetch_whole(schedule.cursors, stream)
    prefetch_whole(gpu.warps, stream)
    prefetch(schedule.slot_owners, stream & schedule.control[0].slot_mask)

    stream = upcoming(schedule, 3)
    cursor = schedule.cursors[stream]
    prefetch_whole(schedule.blocks, cursor.block)
    prefetch_whole(gpu.blocks, cursor.block)
    prefetch(gpu.site_sets, gpu.warps[stream].site_set * gpu.site_sets.shape[1])
    for row in range(cursor.at, cursor.at + 2 * min(cursor.span, MAX_LANES) + 1):
        prefetch(schedule.rows, row)

    if gpu.pools.ways > _WAYS_THAT_FIT_THE_HOST:
        for index in range(gpu.pools.expected):
            _fetch_ways(gpu, gpu.expected[index])
        _expect_first_lines(schedule, gpu, schedule.cursors[upcoming(schedule, 1)])


@inlined
def look_ahead_of_line(gpu: Gpu, index: int, loads: bool) -> None:
    """Before each line of the current instruction."""
    txn, lines = gpu.txn, gpu.pools.keys
    if lines > LEAD and gpu.pools.ways > _WAYS_THAT_FIT_THE_HOST:
        far, near = index + LEAD, index + LEAD // 2
        if far < lines:
            one = gpu.expected[LEAD + (far & (LEAD - 1))]
            _expect(gpu, one, gpu.touches[far].line, txn.unit, txn.l2, txn.side, loads)
        if LEAD <= near < lines:
            _fetch_ways(gpu, gpu.expected[LEAD + (near & (LEAD - 1))])


@inlined
def _expect_first_lines(schedule: Schedule, gpu: Gpu, cursor: Cursor) -> None:
    spec, pools = gpu.spec, gpu.pools
    unit, l2, side = place_of(spec, signed(cursor.device), signed(cursor.unit))
    pools.expected, latest = 0, signed(-1)
    for index in range(cursor.at, cursor.at + min(cursor.span, cursor.buffered)):
        row = schedule.rows[index]
        request, left = gpu.requests[row.request], row.mask
        if request.kind == NO_ACCESS or request.space != Space.GLOBAL:
            return
        size = request.size
        if is_one_range(row, size):
            size, left = range_bytes(row, size), lowest_lane(left)
        while left:
            first, offset = line_and_offset(spec, lane_address(row.addr, row.stride, row.mask, lowest_bit(left)))
            left &= left - unsigned(1)
            for line in range(first + (first == latest), first + ((offset + size - 1) >> spec.line_shift) + 1):
                _expect(gpu, gpu.expected[pools.expected], line, unit, l2, side, request.kind == LOAD)
                pools.expected, latest = pools.expected + 1, line
                if pools.expected == LEAD:
                    return


@inlined
def _expect(gpu: Gpu, one: Expected, line: int, unit: int, l2: int, side: int, loads: bool) -> None:
    """Ask for the line's sets now, and leave its ways to `_fetch_ways`."""
    near = partition(gpu, l2, side)
    one.line, one.unit, one.l2, one.loads = line, unit, l2, loads
    one.near_set = caches.set_of(near, line)
    one.home_set = one.near_set + (side_of(gpu.spec, line) - side) * near.sets
    prefetch(gpu.sets, one.near_set)
    prefetch(gpu.sets, one.home_set)
    if loads:
        one.l1_set = caches.set_of(gpu.caches[unit], line)
        prefetch(gpu.sets, one.l1_set)


@inlined
def _fetch_ways(gpu: Gpu, one: Expected) -> None:
    l2, home = partition(gpu, one.l2, 0), gpu.sets[one.home_set]
    prefetch(gpu.ways, caches.likely_way(l2, gpu.sets[one.near_set], one.line))
    prefetch(gpu.ways, caches.likely_way(l2, home, one.line))
    if one.loads:
        prefetch(gpu.ways, caches.likely_way(gpu.caches[one.unit], gpu.sets[one.l1_set], one.line))
    elif count_bits(unsigned(home.dirty)) >= gpu.spec.l2_dirty_ways:
        prefetch(gpu.ways, home.first_way + caches.oldest(home, signed(home.dirty)))
