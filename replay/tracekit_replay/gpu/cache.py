"""A set-associative cache of sectored lines, for every level. Streaming lines go first, then the least recent."""

from typing import Any

import numpy as np

from tracekit_replay.bits import count_bits, lowest_bit
from tracekit_replay.gpu.hashing import evenly
from tracekit_replay.gpu.state import BLAMES
from tracekit_replay.gpu.trip import arrival, main_cause
from tracekit_replay.jit import inlined, step
from tracekit_schemas.events import Array

_BYTES, _NIBBLES = np.uint64(0x0101010101010101), np.uint64(0x1111111111111111)
_BYTE_BODIES, _NIBBLE_BODIES = np.uint64(0x7F7F7F7F7F7F7F7F), np.uint64(0x7777777777777777)
_ODD = np.uint64(0xD6E8FEB86659FD93)
_FIRST_ORDER = np.uint64(0xFEDCBA9876543210)
_ONE, _FOUR, _FIFTEEN = np.uint64(1), np.uint64(4), np.uint64(15)


@inlined
def set_of(cache: Any, line: Any) -> Any:
    """Runs of 32 lines take neighbouring sets, which keeps a stream within the host's own caches."""
    index = evenly(line >> cache.fold, cache.sets) + (line & 31)
    return cache.first_set + (index if index < cache.sets else index % cache.sets)


@inlined
def find(group: Any, ways: Array, line: Any) -> Any:
    """The line's way within its set, or -1."""
    matches = _matches(group, line)
    while matches:
        way = _first_match(matches)
        if ways[group.first_way + way].line == line:
            return way
        matches &= matches - _ONE
    return -1


@inlined
def likely_way(cache: Any, group: Any, line: Any) -> tuple[Any, Any]:
    """Where the line is or would go, and which of the two, as far as the set alone can tell."""
    matches = _matches(group, line)
    return group.first_way + (_first_match(matches) if matches else _least_recent(cache, group)), matches != 0


@inlined
def promote(group: Any, way: Any) -> None:
    place = np.uint64(lowest_bit(_zeros(group.order ^ np.uint64(way) * _NIBBLES, _NIBBLE_BODIES)) & 60)
    newer = group.order & (_ONE << place) - _ONE
    group.order = group.order >> place >> _FOUR << _FOUR << place | newer << _FOUR | np.uint64(way)


@inlined
def victim(trip: Any, cache: Any, group: Any) -> Any:
    """A cache that keeps dirty lines gives up clean ones first, until a set has more dirty ones than it keeps."""
    if group.order == 0:
        group.order, group.first_way = _FIRST_ORDER, trip.ways_used
        trip.ways_used += cache.ways
    last = _least_recent(cache, group)
    first_out = group.streaming & ~group.dirty if cache.kept_dirty else group.streaming
    if not first_out and group.dirty >> last & 1 and count_bits(np.uint64(group.dirty)) <= cache.kept_dirty:
        first_out = ~group.dirty & (1 << cache.ways) - 1
    if first_out and (group.low if last < 8 else group.high) >> np.uint64(last % 8 * 8) & np.uint64(255):
        return oldest(group, np.int64(first_out))
    return last


@step
def oldest(group: Any, among: Any) -> Any:
    order, found = group.order, np.int64(0)
    while among:
        found = np.int64(order & _FIFTEEN)
        among &= ~(1 << found)
        order >>= _FOUR
    return found


@inlined
def install(cache: Any, group: Any, entry: Any, way: Any, line: Any, streaming: bool) -> None:
    """Put an empty line in a way that is not dirty."""
    shift = np.uint64(way % 8 * 8)
    keep, mine = ~(np.uint64(255) << shift), _print_of(line) << shift
    if way < 8:
        group.low = group.low & keep | mine
    else:
        group.high = group.high & keep | mine
    group.streaming = group.streaming & ~(1 << way) | np.int64(streaming) << way
    group.copied &= ~(1 << way)
    cache.live -= entry.epoch == cache.epoch
    entry.line, entry.ready, entry.epoch, entry.valid, entry.lost, entry.pending = line, 0.0, 0, 0, 0, 0


@inlined
def missing_from(trip: Any, cache: Any, entry: Any, sectors: Any) -> Any:
    """The sectors that it lacks. One that is still on its way is a hit, which the trip waits for."""
    if entry.epoch != 0 and entry.epoch != cache.epoch:
        blame = cache.blames[entry.epoch % BLAMES]
        entry.lost = entry.lost | entry.valid if blame >= 0 and entry.dirty == 0 else 0
        if entry.lost:
            entry.request = blame
        entry.epoch = entry.valid = entry.pending = 0
    if sectors & entry.pending and entry.ready > trip.ready:
        trip.ready, trip.ready_cause = entry.ready, entry.cause
    return sectors & ~np.int64(entry.valid)


@inlined
def fill(trip: Any, entry: Any, sectors: Any, latency: float) -> None:
    entry.pending = sectors | entry.pending if entry.ready > trip.now else sectors
    entry.ready, entry.cause = max(entry.ready, arrival(trip, latency)), main_cause(trip, latency)
    entry.valid |= sectors
    entry.lost &= ~sectors


@inlined
def expose(cache: Any, entry: Any) -> None:
    """The next invalidate drops this line."""
    cache.live += entry.epoch == 0
    entry.epoch = cache.epoch


@inlined
def invalidate(cache: Any, request: Any) -> Any:
    """Drop the exposed lines, whose tags stay so that a later miss can be blamed on `request`. Returns how many."""
    dropped, cache.live = cache.live, 0
    if dropped:
        cache.blames[cache.epoch % BLAMES] = request
        cache.epoch += 1
    return dropped


@inlined
def drop(cache: Any, sets: Array, ways: Array, line: Any) -> None:
    """Forget a line's clean data, and give its way up first."""
    group = sets[set_of(cache, line)]
    way = find(group, ways, line)
    if way >= 0:
        entry = ways[group.first_way + way]
        cache.live -= entry.epoch == cache.epoch
        entry.epoch = entry.valid = entry.lost = entry.pending = 0
        group.streaming |= 1 << way


@inlined
def _least_recent(cache: Any, group: Any) -> Any:
    return np.int64(group.order >> np.uint64(4 * cache.ways - 4) & _FIFTEEN)


@inlined
def _matches(group: Any, line: Any) -> Any:
    """Bit 8 * w for each way w of the first eight whose byte is the line's, and the next bit for way w + 8."""
    wanted = _print_of(line) * _BYTES
    low, high = _zeros(group.low ^ wanted, _BYTE_BODIES), _zeros(group.high ^ wanted, _BYTE_BODIES)
    return low >> np.uint64(7) | high >> np.uint64(6)


@inlined
def _first_match(matches: Any) -> Any:
    bit = lowest_bit(matches)
    return bit >> 3 | (bit & 1) << 3


@inlined
def _print_of(line: Any) -> Any:
    return ((np.uint64(line) * _ODD >> np.uint64(32)) * np.uint64(255) >> np.uint64(32)) + _ONE


@inlined
def _zeros(fields: Any, bodies: Any) -> Any:
    """The top bit of each field that is zero."""
    return ~((fields & bodies) + bodies | fields | bodies)
