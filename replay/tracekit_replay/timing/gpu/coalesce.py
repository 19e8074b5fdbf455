"""From the lanes of an instruction to the lines and sectors that it touches, and its cycles in the L1 pipeline."""

from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import inlined, internal
from tracekit_replay.compiled.hashing import evenly
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import Records
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.schedule.packing import Row
from tracekit_replay.schedule.state import Cursor
from tracekit_replay.timing.gpu.state import Gpu, GpuSpec, Touch
from tracekit_schemas.vocabulary import Space

# Local memory is given addresses that no allocation has, with its device in the top bits.
LOCAL_BASE = unsigned(0xE << 60)
LOCAL_DEVICE_SHIFT = 54
_LOCAL_WINDOW = unsigned((1 << 24) - 1)
BANKS = 32
BANK_DEPTH = 65  # a count, then that many distinct words
_ONE, _LOW_LANES = unsigned(1), unsigned(0xFFFFFFFF)


@internal
def coalesce(gpu: Gpu, rows: Records[Row], cursor: Cursor) -> None:
    """Fill `gpu.touches`. Lanes in shared memory touch no line."""
    spec = gpu.spec
    forget_keys(gpu)
    for index in range(cursor.at, cursor.at + cursor.span):
        row = rows[index]
        request = signed(row.request)
        size, space, left = gpu.requests[request].size, gpu.requests[request].space, row.mask
        if space == Space.SHARED:
            continue
        if space != Space.LOCAL and is_one_range(row, size):
            size, left = range_bytes(row, size), lowest_lane(left)
            if cursor.span == 1:
                _touch_range(gpu, row.addr, size, request)
                return
        while left:
            lane = lowest_bit(left)
            left &= left - _ONE
            addr = lane_address(row.addr, row.stride, row.mask, lane)
            if space == Space.LOCAL:
                addr = _local_address(gpu, addr, size, lane)
            line, first = line_and_offset(spec, addr)
            end = first + size
            while end > 0:
                touch_bytes(gpu, line, first, min(end, spec.line), request)
                line, first, end = line + 1, 0, end - spec.line


@inlined
def _touch_range(gpu: Gpu, addr: int, size: int, request: int) -> None:
    """The usual instruction, whose lines need no telling apart."""
    line, first = line_and_offset(gpu.spec, addr)
    end = first + size
    while end > 0:
        touch = gpu.touches[gpu.pools.keys]
        gpu.pools.keys += 1
        touch.line, touch.request, touch.packets = line, request, 0
        touch.words = _words_between(first, min(end, gpu.spec.line))
        line, first, end = line + 1, 0, end - gpu.spec.line


@inlined
def _words_between(first: int, end: int) -> int:
    return (1 << ((end + 3) >> 2)) - (1 << (first >> 2))


@inlined
def line_and_offset(spec: GpuSpec, addr: int) -> tuple[int, int]:
    return signed(addr >> unsigned(spec.line_shift)), signed(addr) & (spec.line - 1)


@inlined
def lowest_lane(mask: int) -> int:
    return mask & ~(mask - _ONE)


@inlined
def forget_keys(gpu: Gpu) -> None:
    gpu.pools.keys = 0
    gpu.pools.stamp += 1


@inlined
def number_key(gpu: Gpu, key: int) -> tuple[int, bool]:
    """The key's number among the distinct ones since `forget_keys`, and whether it is new."""
    pools, seen = gpu.pools, gpu.seen
    slot = evenly(key, len(seen))
    while seen[slot].stamp == pools.stamp:
        if seen[slot].key == key:
            return seen[slot].number, False
        slot = (slot + 1) & (len(seen) - 1)
    number = pools.keys
    seen[slot].key, seen[slot].stamp, seen[slot].number, pools.keys = key, pools.stamp, number, number + 1
    return number, True


@inlined
def touch_bytes(gpu: Gpu, line: int, first: int, end: int, request: int) -> Touch:
    number, is_new = number_key(gpu, line)
    touch = gpu.touches[number]
    if is_new:
        touch.line, touch.words, touch.request, touch.packets = line, 0, request, 0
    touch.words |= _words_between(first, end)
    return touch


@inlined
def touched_sectors(words: int) -> int:
    low = signed((words & 0xFF) != 0) | (signed((words & 0xFF00) != 0) << 1)
    return low | (signed((words & 0xFF0000) != 0) << 2) | (signed((words >> 24) != 0) << 3)


@inlined
def whole_sectors(words: int) -> int:
    return touched_sectors(~words & 0xFFFFFFFF) ^ 0b1111


@inlined
def words_of(sectors: int) -> int:
    """The product moves each sector's bit to the bottom of a byte."""
    return ((sectors * 0x204081) & 0x01010101) * 0xFF


@inlined
def sector_count(sectors: int) -> int:
    """The constant is a table of sixteen digits."""
    return (0x4332322132212110 >> (4 * sectors)) & 15


@inlined
def half_sector_count(words: int) -> int:
    return signed(count_bits(unsigned((words | (words >> 1) | (words >> 2) | (words >> 3)) & 0x11111111)))


@inlined
def lookup_cycles(gpu: Gpu) -> float:
    """Each tag bank looks up one line a cycle, and the data array moves `l1_width` bytes."""
    lookups = words = 0  # `lookups` has 16 bits for each bank
    for index in range(gpu.pools.keys):
        touch = gpu.touches[index]
        bank = (touch.line + evenly(touch.line >> 2, 4)) & (gpu.spec.l1_tag_banks - 1)
        lookups += 1 << (16 * bank)
        words += count_bits(unsigned(touch.words))
    busiest = max(lookups & 0xFFFF, (lookups >> 16) & 0xFFFF, (lookups >> 32) & 0xFFFF, (lookups >> 48) & 0xFFFF)
    return max(float(busiest), 4 * words / gpu.spec.l1_width)


@inlined
def needed_sectors(gpu: Gpu) -> int:
    words = 0
    for index in range(gpu.pools.keys):
        words += count_bits(unsigned(gpu.touches[index].words))
    return (words + 7) >> 3


@internal
def conflict_cycles(gpu: Gpu, rows: Records[Row], cursor: Cursor) -> tuple[int, int]:
    """The cycles that the 32 banks take, and the fewest that they could. They serve 32 lanes at a time."""
    size = gpu.requests[rows[cursor.at].request].size
    if cursor.span == 1 and is_one_range(rows[cursor.at], size):
        cycles = -(-range_bytes(rows[cursor.at], size) // (4 * BANKS))
        return cycles, cycles
    most, fewest = _pass_cycles(gpu, rows, cursor, _LOW_LANES)
    for index in range(cursor.at, cursor.at + cursor.span):
        if rows[index].mask > _LOW_LANES:
            more, fewer = _pass_cycles(gpu, rows, cursor, ~_LOW_LANES)
            return most + more, fewest + fewer
    return most, fewest


@internal
def _pass_cycles(gpu: Gpu, rows: Records[Row], cursor: Cursor, lanes: int) -> tuple[int, int]:
    """The most distinct words in any bank, and the fewest that there could be. Lanes on one word share it."""
    size, banks = gpu.requests[rows[cursor.at].request].size, gpu.banks
    for bank in range(BANKS):
        banks[bank * BANK_DEPTH] = 0
    most, distinct = 0, 0
    for index in range(cursor.at, cursor.at + cursor.span):
        row = rows[index]
        left = row.mask & lanes
        while left:
            word = signed(lane_address(row.addr, row.stride, row.mask, lowest_bit(left)) >> unsigned(2))
            left &= left - _ONE
            head, at = (word & (BANKS - 1)) * BANK_DEPTH, 1
            while at <= banks[head] and banks[head + at] != word:
                at += 1
            if banks[head] < at < BANK_DEPTH:
                banks[head], banks[head + at], most = at, word, max(most, at)
                distinct += 1
    return most, min(-(-distinct * max(size, 4) // (4 * BANKS)), most)


@inlined
def is_one_range(row: Row, size: int) -> bool:
    run = row.mask >> unsigned(lowest_bit(row.mask))
    return row.stride == 0 or (0 < row.stride <= size and (run & (run + _ONE)) == 0)


@inlined
def range_bytes(row: Row, size: int) -> int:
    return size + row.stride * signed(count_bits(row.mask) - 1)


@inlined
def _local_address(gpu: Gpu, addr: int, size: int, lane: int) -> int:
    """The lanes' copies of a variable lie side by side, so that a spill is coalesced."""
    within = signed(addr & _LOCAL_WINDOW) * gpu.spec.warp_size + lane * size
    slot = signed(gpu.local_slots[gpu.txn.stream])
    return LOCAL_BASE + unsigned((gpu.txn.device << LOCAL_DEVICE_SHIFT) + (slot << 30) + within)
