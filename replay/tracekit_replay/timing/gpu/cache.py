"""A set-associative cache of sectored lines, for every level. Streaming lines go first, and kept ones last.

A set keeps a short fingerprint of each way's tag, so that a lookup compares all of its ways at once and reads only
those that match. An invalidate scans nothing: it ends an epoch, and a line finds out when it is next looked up.
"""

from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import inlined
from tracekit_replay.compiled.hashing import STIR, evenly, wrapped
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.searching import places_of
from tracekit_replay.machines.lowering.steps import Access
from tracekit_replay.timing.gpu.state import NOBODY, RECENT_EPOCHS, CacheSet, Gpu, GpuCache, Transaction, Way
from tracekit_replay.timing.gpu.transaction import arrival, main_cause

_EACH_NIBBLE, _NIBBLE_BODIES = unsigned(0x1111111111111111), unsigned(0x7777777777777777)
_FIRST_ORDER = unsigned(0xFEDCBA9876543210)
_ONE, _FOUR, _NIBBLE, _TOP_NIBBLE, _TOP_QUARTER = (unsigned(number) for number in (1, 4, 15, 60, 48))


@inlined
def set_of(cache: GpuCache, line: int) -> int:
    """Runs of 32 lines take neighbouring sets, which keeps a stream within the host's own caches."""
    return cache.first_set + wrapped(evenly(line >> cache.fold, cache.sets) + (line & 31), cache.sets)


@inlined
def entry_at(gpu: Gpu, cache_set: CacheSet, way: int) -> Way:
    return gpu.ways[cache_set.first_way + way]


@inlined
def find(gpu: Gpu, cache_set: CacheSet, line: int) -> int:
    """The line's way within its set, or -1."""
    matches = places_of(cache_set.prints, _fingerprint(line))
    while matches:
        way = lowest_bit(unsigned(matches))
        if entry_at(gpu, cache_set, way).line == line:
            return way
        matches &= matches - 1
    return -1


@inlined
def likely_way(cache: GpuCache, cache_set: CacheSet, line: int) -> int:
    """Where in `Gpu.ways` the line is or would go, as far as the set alone can tell."""
    matches = places_of(cache_set.prints, _fingerprint(line))
    return cache_set.first_way + (lowest_bit(unsigned(matches)) if matches else _next_out(cache, cache_set))


@inlined
def promote(cache_set: CacheSet, way: int) -> None:
    order = cache_set.order
    place = unsigned(lowest_bit(_zero_fields(order ^ (unsigned(way) * _EACH_NIBBLE), _NIBBLE_BODIES)) & 60)
    newer, older = order & ((_ONE << place) - _ONE), (order >> place) >> _FOUR
    cache_set.order = ((older << _FOUR) << place) | (newer << _FOUR) | unsigned(way)


@inlined
def note_use(txn: Transaction, cache_set: CacheSet, way: int) -> None:
    """A line stays streaming while all of its uses are, and kept until a streaming one."""
    if txn.access & Access.STREAMING:
        cache_set.kept &= ~(1 << way)
    else:
        cache_set.streaming &= ~(1 << way)
        if txn.access & Access.KEEP:
            cache_set.kept |= 1 << way
    promote(cache_set, way)


@inlined
def victim(gpu: Gpu, cache: GpuCache, cache_set: CacheSet) -> int:
    """The way to give up. A set is handed its ways when it first needs one."""
    if cache_set.order == 0:
        cache_set.order, cache_set.first_way = _FIRST_ORDER, gpu.pools.ways
        gpu.pools.ways += cache.ways
    return _next_out(cache, cache_set)


@inlined
def _next_out(cache: GpuCache, cache_set: CacheSet) -> int:
    """A cache that keeps dirty lines gives up clean ones first, until a set has more dirty ones than it keeps."""
    last, dirty = _least_recent(cache, cache_set), signed(cache_set.dirty)
    if not (dirty | cache_set.streaming | cache_set.kept):
        return last
    first_out = (cache_set.streaming & ~dirty) if cache.kept_dirty else cache_set.streaming
    if not first_out and has_way(dirty, last) and count_bits(unsigned(dirty)) <= cache.kept_dirty:
        first_out = ~dirty & ((1 << cache.ways) - 1)
    if cache_set.kept:
        others = ~signed(cache_set.kept) & ((1 << cache.ways) - 1)
        first_out = (first_out & others) or others
    return oldest(cache_set, first_out) if first_out and cache_set.prints[last] else last


@inlined
def has_way(ways: int, way: int) -> bool:
    return ((ways >> way) & 1) != 0


@inlined
def oldest(cache_set: CacheSet, among: int) -> int:
    order = cache_set.order
    while order and not has_way(among, signed(order >> _TOP_NIBBLE)):
        order <<= _FOUR
    return signed(order >> _TOP_NIBBLE)


@inlined
def install(cache: GpuCache, cache_set: CacheSet, entry: Way, way: int, line: int, streaming: bool) -> None:
    """Put an empty line in a way that is not dirty."""
    cache_set.prints[way] = _fingerprint(line)
    cache_set.streaming = (cache_set.streaming & ~(1 << way)) | (signed(streaming) << way)
    cache_set.copied &= ~(1 << way)
    cache_set.kept &= ~(1 << way)
    _empty(cache, entry)
    entry.line, entry.ready = line, 0.0


@inlined
def missing_from(txn: Transaction, cache: GpuCache, entry: Way, sectors: int) -> int:
    """The sectors that it lacks. One that is still on its way is a hit, which the transaction waits for."""
    if entry.epoch != 0 and entry.epoch != cache.epoch:
        invalidator = cache.invalidators[entry.epoch % RECENT_EPOCHS]
        entry.lost = (entry.lost | entry.valid) if invalidator != NOBODY and entry.dirty == 0 else 0
        if entry.lost:
            entry.payer = invalidator
        entry.epoch = entry.valid = entry.pending = 0
    if (sectors & entry.pending) and entry.ready > txn.ready:
        txn.ready, txn.ready_cause = entry.ready, entry.cause
    return sectors & ~signed(entry.valid)


@inlined
def widened(sectors: int, fetch_bytes: int) -> int:
    """A cache may fetch the other half of 64 bytes, or the whole line, along with a sector."""
    if fetch_bytes >= 128:
        sectors = 0b1111
    elif fetch_bytes >= 64:
        sectors |= ((sectors & 0b0101) << 1) | ((sectors & 0b1010) >> 1)
    return sectors


@inlined
def to_fetch(entry: Way, missing: int, fetch_bytes: int) -> int:
    return widened(missing, fetch_bytes) & ~signed(entry.valid)


@inlined
def fill(txn: Transaction, entry: Way, sectors: int, latency: float) -> None:
    entry.pending = (sectors | entry.pending) if entry.ready > txn.now else sectors
    entry.ready, entry.cause = max(entry.ready, arrival(txn, latency)), main_cause(txn, latency)
    entry.valid |= sectors
    entry.lost &= ~sectors


@inlined
def mark_invalidatable(cache: GpuCache, entry: Way) -> None:
    cache.invalidatable += entry.epoch == 0
    entry.epoch = cache.epoch


@inlined
def invalidate(cache: GpuCache, request: int) -> int:
    """Drop the marked lines, whose tags stay so that a later miss can be blamed on `request`. Returns how many."""
    dropped, cache.invalidatable = cache.invalidatable, 0
    if dropped:
        cache.invalidators[cache.epoch % RECENT_EPOCHS] = request
        cache.epoch += 1
    return dropped


@inlined
def drop(gpu: Gpu, cache: GpuCache, line: int) -> None:
    """Forget a line's clean data, and give its way up first."""
    cache_set = gpu.sets[set_of(cache, line)]
    way = find(gpu, cache_set, line)
    if way >= 0:
        _empty(cache, entry_at(gpu, cache_set, way))
        cache_set.streaming |= 1 << way
        cache_set.kept &= ~(1 << way)


@inlined
def _empty(cache: GpuCache, entry: Way) -> None:
    cache.invalidatable -= entry.epoch == cache.epoch
    entry.epoch = entry.valid = entry.lost = entry.pending = 0


@inlined
def _least_recent(cache: GpuCache, cache_set: CacheSet) -> int:
    return signed((cache_set.order >> unsigned(4 * cache.ways - 4)) & _NIBBLE)


@inlined
def _fingerprint(line: int) -> int:
    """Of 16 bits, and never 0."""
    return signed((unsigned(line) * STIR) >> _TOP_QUARTER) | 1


@inlined
def _zero_fields(fields: int, bodies: int) -> int:
    """The top bit of each field that is zero. `bodies` has every bit of each field but that one."""
    return ~(((fields & bodies) + bodies) | fields | bodies)
