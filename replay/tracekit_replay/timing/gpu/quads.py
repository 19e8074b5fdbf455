"""The cycles of an L1 that takes a warp's addresses a quad at a time, as AMD's does. A quad is four aligned lanes.

A quad takes a cycle, whatever the size of its elements. Neighbouring elements lie in four banks, and distinct ones in
one bank take a cycle each. Words or less go four quads a cycle, if each quad keeps to four neighbouring elements.
"""

from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import Records
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.state import Cursor
from tracekit_replay.timing.gpu.cache import widened
from tracekit_replay.timing.gpu.coalesce import sector_count, touched_sectors
from tracekit_replay.timing.gpu.state import Gpu

_QUAD = 4
_ONE, _TWO, _FIRST_LANES = unsigned(1), unsigned(2), unsigned(0x1111111111111111)


@internal
def quad_cycles(gpu: Gpu, rows: Records[Row], cursor: Cursor) -> int:
    """For an instruction that has been coalesced. It takes no less than a cycle for each `l1_fetch` bytes it is on."""
    first, sectors = rows[cursor.at], 0
    size = gpu.requests[first.request].size
    for index in range(gpu.pools.keys):
        sectors += sector_count(widened(touched_sectors(gpu.touches[index].words), gpu.spec.l1_fetch))
    if cursor.span == 1 and 0 <= first.stride <= size:
        pairs = first.mask | (first.mask >> _ONE)
        cycles, close = signed(count_bits((pairs | (pairs >> _TWO)) & _FIRST_LANES)), True
    else:
        cycles, close = _lane_by_lane(gpu, rows, cursor, max(size, 4))
    return max(-(-cycles // _QUAD) if close and size <= 4 else cycles, -(-32 * sectors // gpu.spec.l1_fetch))


@internal
def _lane_by_lane(gpu: Gpu, rows: Records[Row], cursor: Cursor, size: int) -> tuple[int, bool]:
    """The quads' cycles, and whether each quad keeps to four neighbouring elements."""
    elements, lanes = gpu.banks, unsigned(0)
    for index in range(cursor.at, cursor.at + cursor.span):
        row = rows[index]
        left = row.mask
        lanes |= left
        while left:
            lane = lowest_bit(left)
            left &= left - _ONE
            elements[lane] = lane_address(row.addr, row.stride, row.mask, lane) // unsigned(size)
    cycles, close = 0, True
    while lanes:
        base = lowest_bit(lanes) & -_QUAD
        active = signed(lanes >> unsigned(base)) & 15
        lanes ^= unsigned(active) << unsigned(base)
        deepest, spread = _in_quad(gpu, base, active)
        cycles, close = cycles + deepest, close and spread < _QUAD
    return cycles, close


@inlined
def _in_quad(gpu: Gpu, base: int, active: int) -> tuple[int, int]:
    """The most distinct elements in one bank, and the distance between the furthest two."""
    elements, depths, spread = gpu.banks, 0, 0  # `depths` has four bits for each bank
    for lane in range(_QUAD):
        if (active >> lane) & 1:
            mine, is_new = elements[base + lane], True
            for other in range(lane):
                if (active >> other) & 1:
                    apart = abs(elements[base + other] - mine)
                    spread, is_new = max(spread, apart), is_new and apart != 0
            depths += signed(is_new) << (4 * (mine & 3))
    return max(depths & 15, (depths >> 4) & 15, (depths >> 8) & 15, depths >> 12), spread
