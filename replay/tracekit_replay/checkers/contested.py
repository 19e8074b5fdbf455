"""The first pass, in any order: which lines could hold a race, which hold flags or linked atomics, and which
writes are waited for.

It may keep a line that turns out harmless, and never drops one that is not. Shared memory is judged between one block
barrier and the next, with all blocks of a kernel laid over each other.
"""

from typing import NamedTuple

import numpy as np

from tracekit_replay.checkers.layout import SAME_BLOCK, Layout, Place, level_between
from tracekit_replay.checkers.meanings import Meaning
from tracekit_replay.checkers.owners import new_owners, note_owners
from tracekit_replay.checkers.pools import Keyed, Pool, Room, add, find, grown, lengthened, likely, new_pool, taken
from tracekit_replay.checkers.reordering.records import LEADER, UPDATE, Atom
from tracekit_replay.compiled.bits import count_bits, lowest_bit
from tracekit_replay.compiled.decorators import compiled, inlined, internal
from tracekit_replay.compiled.hashing import scattered
from tracekit_replay.compiled.host_prefetch import prefetch_whole
from tracekit_replay.compiled.integers import signed, unsigned
from tracekit_replay.compiled.records import I8, I16, I32, I64, U8, U64, Bool, Record, Records
from tracekit_replay.passes.lanes import lane_address
from tracekit_replay.progress import stage
from tracekit_schemas.events import Array, Events
from tracekit_schemas.program import Program
from tracekit_schemas.vocabulary import Op

LINE_BITS, PAGE_BITS = 6, 10
LINE, PAGE, LINES = 1 << LINE_BITS, 1 << PAGE_BITS, 1 << (PAGE_BITS - LINE_BITS)

# What a line has seen in the current phase: a write that overlaps another access, several threads, several ways to map
# lanes to its bytes, an access that another may not match, a write of a flag, a read of one, an atomic that is more
# than a bystander to reorderings, and a leader among those.
_OVERLAP, _THREADS, _MAPPINGS, _UNMATCHED, _SIGNAL, _OBSERVER, _ATOMIC, _LEADER = (1 << bit for bit in range(8))
_LINK, _ANYTHING = _OVERLAP | _THREADS | _MAPPINGS | _ATOMIC, 2 * _LEADER - 1
_CONFLICT, _HANDOVER = _OVERLAP | _THREADS | _MAPPINGS | _UNMATCHED, _THREADS | _MAPPINGS | _SIGNAL | _OBSERVER
_INTERVALS = 840  # told apart; it has many divisors, so that a loop's intervals fall on their like
_ROWS_AHEAD = 16
_NO_ORIGIN = 1 << 14
_MAPPED_BLOCK = 1 << 17  # from this size a block goes back to the system when freed, so nothing touches it later
_LARGEST_BLOCK = 1 << 36


class Page(Keyed):
    """Under its number, in `space_of` or `interval_of`."""

    contested: I32  # a bit for each line that could hold a race
    signalled: I32  # and for each that holds a flag
    linked: I32  # and for each whose atomics could be on a cycle
    next_of_block: I32  # in the second pass, the same block's next page of shared memory


class AwaitedFlag(Keyed):
    """Under its address, in `space_of`."""

    writes: I64  # so far in the second pass


class AwaitedWrite(Keyed):
    """Under its number among the flag's writes. Its space is the AwaitedFlag."""

    waiters: I64  # that have yet to read it
    flag: I32  # in the second pass, a copy of the Flag as this write left it


class _Use(Record):
    """Of a line."""

    touched: I64  # a bit for each byte
    written: I64  # likewise
    phase: I32  # to which all this belongs
    thread: I32  # of the first access
    origin: I16  # where its lane 0 would be: one warp, size and origin give each byte to one lane
    size: I16  # of the first access
    seen: U8  # bits from _OVERLAP to _LEADER
    level: I8  # the lowest asked for
    needed: I8  # the lowest that holds all its threads


class _Tally(Record):
    """Of a stream."""

    lanes: U64  # all that it uses
    barriers: I64  # of its whole block, so far
    watched: I64  # a hash of the addresses of its last watched row, or 0
    unfenced: Bool  # it has used shared memory since the last of them


class _Overall(Record):
    root: I64  # the first stream to have a row, or -1
    started: I64  # streams so far, by another
    joined: I64
    all_started: Bool  # so the root is alone whenever it has joined as many as were started
    leads: Bool  # a linked line has a leader
    pairs: Bool  # a stream has watched rows at different addresses


_PAGE_BYTES = Page.layout.itemsize + LINES * _Use.layout.itemsize


class Survey(NamedTuple):
    pages: Pool[Page]
    awaited_flags: Pool[AwaitedFlag]
    awaited_writes: Pool[AwaitedWrite]
    handovers: Array  # by phase: the bits of _SIGNAL and _OBSERVER that passed between threads
    tallies: Records[_Tally]  # by stream
    irregular: (
        Array  # by a cluster's first block: all its shared memory is contested, as barriers do not divide its uses
    )
    overall: _Overall

    @property
    def contests(self) -> bool:
        return bool(self.pages.items["contested"].any() or self.irregular.any())

    @property
    def hands_over(self) -> Array:
        return np.asarray(self.handovers == _SIGNAL | _OBSERVER)


def survey(
    program: Program, layout: Layout, meanings: Records[Meaning], atoms: Records[Atom], room: Room
) -> Survey | None:
    """None past the budget. Its `pages` keep only the items with a line of interest."""
    found = _survey(program, layout, meanings, atoms, room, Op.SPAWN in meanings["op"])
    if found and found.overall.all_started and found.overall.started + 1 < np.count_nonzero(found.tallies["lanes"]):
        return _survey(program, layout, meanings, atoms, room, False)
    return found


def _survey(
    program: Program, layout: Layout, meanings: Records[Meaning], atoms: Records[Atom], room: Room, all_started: bool
) -> Survey | None:
    keys = program.rows * layout.span
    found = Survey(
        new_pool(Page, room, most=1 + room.budget // _PAGE_BYTES, keys=keys),
        new_pool(AwaitedFlag, room, keys=keys),
        new_pool(AwaitedWrite, room, keys=keys),
        np.zeros(len(program.launches), np.uint8),
        _Tally.array(len(layout.streams)),
        np.zeros(len(layout.ranges), bool),
        _Overall.one(root=-1, all_started=all_started),
    )
    uses, owners = _Use.array(len(found.pages.items) * LINES), new_owners()
    with stage("looking for shared data", program.rows) as advance:
        for events in program.batches():
            row = 0
            while row < events.rows:
                row = _note_rows(found, uses, owners, layout, meanings, atoms, events, row)
                found = grown(found)
                if room.lost:
                    return None
                uses = lengthened(uses, len(found.pages.items) * LINES)
            advance(events.rows)
    # A warp that ends early takes no part in the later barriers of its block.
    blocks, barriers = layout.streams["block"], np.zeros(len(layout.ranges), np.int64)
    np.maximum.at(barriers, blocks, found.tallies["barriers"])
    ends_early = found.tallies["unfenced"] & (found.tallies["barriers"] < barriers[blocks])
    found.irregular[layout.streams["home"][ends_early]] = True
    pages = taken(found.pages)
    found.overall.leads |= bool(found.irregular.any() and (meanings["shared"] & (atoms["watched"] == LEADER)).any())
    kept = (pages["contested"] | pages["signalled"] | pages["linked"]) != 0
    return found._replace(pages=found.pages._replace(items=pages[kept]))


@inlined
def space_of(stream: Place, meaning: Meaning) -> int:
    """Addresses in shared memory mean something only within a cluster."""
    return 1 + stream.home if meaning.shared else 0


@inlined
def offset_of(stream: Place, meaning: Meaning) -> int:
    """What is added to an address in that space."""
    return signed(stream.offset) if meaning.shared and not meaning.remote else 0


@inlined
def extent_of(meaning: Meaning, value: int) -> int:
    """The bytes of one lane's access."""
    return signed(min(unsigned(value), unsigned(_LARGEST_BLOCK))) if meaning.op == Op.FREE else signed(meaning.size)


@inlined
def write_named(meaning: Meaning, value: int, saw: int) -> int:
    """The number of the write that a row says that it reads, or -1. An update reads the one before its own."""
    if meaning.op == Op.WAIT:
        return max(signed(value), signed(saw) - 1)
    return signed(saw) - 1 if meaning.observes and not meaning.writes else -1


@inlined
def interval_of(stream: Place, barriers: int) -> int:
    """The space under which this pass keeps a stream's shared memory after so many block barriers."""
    return signed(-1 - (stream.kernel & 0xFFFFF) * _INTERVALS - barriers % _INTERVALS)


@inlined
def page_of(addr: int) -> int:
    """Addresses are signed throughout the checker."""
    return signed(unsigned(addr) >> unsigned(PAGE_BITS))


@compiled
def _note_rows(
    found: Survey,
    uses: Records[_Use],
    owners: Array,
    layout: Layout,
    meanings: Records[Meaning],
    atoms: Records[Atom],
    events: Events,
    start: int,
) -> int:
    """The row at which it stopped for want of room, or else their number."""
    page, page_key, page_space, overall = 0, -1, 0, found.overall
    if overall.root < 0:
        overall.root = events.stream[start]
    for row in range(start, len(events.stream)):
        if found.pages.room.low:
            return row
        if layout.span > 1 and row % _ROWS_AHEAD == 0:
            _look_ahead(found.pages, uses, meanings, events, row + _ROWS_AHEAD // 2)
        meaning, stream, mask = meanings[events.request[row]], layout.streams[events.stream[row]], events.mask[row]
        tally = found.tallies[events.stream[row]]
        tally.lanes |= mask
        if meaning.op == Op.BARRIER and events.value[row] == 0:
            tally.barriers, tally.unfenced = tally.barriers + 1, False
        if not meaning.accesses:
            overall.started += meaning.op == Op.SPAWN
            overall.joined += meaning.op == Op.JOIN
            continue
        space, stride, first = space_of(stream, meaning), events.stride[row], signed(stream.first)
        kinds, watched = _flag_bits(meaning), atoms[events.request[row]].watched
        alone = overall.all_started and overall.started == overall.joined and events.stream[row] == overall.root
        if alone and meaning.op == Op.FREE:
            continue
        if watched and not alone:
            kinds |= (_ATOMIC if watched >= UPDATE else 0) | (_LEADER if watched == LEADER else 0)
            addresses = scattered(scattered(space) + stride) + signed(events.addr[row]) - stride * lowest_bit(mask)
            overall.pairs |= tally.watched not in (0, addresses * 2 + 1)
            tally.watched = addresses * 2 + 1
        named = write_named(meaning, events.value[row], events.saw[row])
        if meaning.is_copy:
            kinds |= _THREADS | _MAPPINGS
        if meaning.shared:
            found.handovers[stream.phase] |= _flag_bits(meaning)
            # A wait counts the writes of its flag through all intervals. A copy, and another block, keep to none.
            found.irregular[stream.home] |= named >= 0 or meaning.is_copy or meaning.remote
            space, first = interval_of(stream, tally.barriers), first - layout.ranges[stream.block, SAME_BLOCK, 0]
            tally.unfenced = True
            if found.irregular[stream.home] and named < 0:
                continue
        # Neighbouring lanes that cover neighbouring bytes go as one.
        run, count = mask >> unsigned(lowest_bit(mask)), 1
        if stride == meaning.size and not run & (run + unsigned(1)) and named < 0:
            count = count_bits(mask)
        left = signed(mask)
        while left:
            lane = lowest_bit(unsigned(left))
            left = left & (left - 1) if count == 1 else 0
            addr = signed(lane_address(events.addr[row], stride, mask, lane)) + offset_of(stream, meaning)
            if named >= 0:
                flag = add(found.awaited_flags, space_of(stream, meaning), addr)
                found.awaited_writes.items[add(found.awaited_writes, flag, named)].waiters += 1
            at, rest = addr, count * extent_of(meaning, events.value[row])
            is_sparse = meaning.op == Op.FREE and rest >= _MAPPED_BLOCK
            while rest:
                if is_sparse and not find(found.pages, space, page_of(at)):
                    length = min(rest, PAGE - (at & (PAGE - 1)))
                    at, rest = at + length, rest - length
                    continue
                if page_of(at) != page_key or space != page_space:
                    page, page_key, page_space = add(found.pages, space, page_of(at)), page_of(at), space
                offset, line = at & (LINE - 1), (at >> LINE_BITS) & (LINES - 1)
                length = min(rest, LINE - offset)
                use, touched = uses[page * LINES + line], ((2 << (length - 1)) - 1) << offset
                origin = addr - lane * meaning.size - (at - offset) if meaning.size <= LINE else _NO_ORIGIN
                seen = _note(use, layout, meaning, kinds, stream, first + lane, count, addr, origin, touched)
                clashes = not meaning.shared or note_owners(
                    owners, space, at, length, addr, signed(meaning.size), first + lane, count, meaning.writes
                )
                if clashes and (seen & _CONFLICT) == _CONFLICT:
                    found.pages.items[page].contested |= 1 << line
                if (seen & _HANDOVER) == _HANDOVER:
                    found.pages.items[page].signalled |= 1 << line
                    found.handovers[stream.phase] = _SIGNAL | _OBSERVER
                if (seen & _LINK) == _LINK:
                    found.pages.items[page].linked |= 1 << line
                    overall.leads |= (seen & _LEADER) != 0
                at, rest = at + length, rest - length
    return len(events.stream)


@internal
def _look_ahead(pages: Pool[Page], uses: Records[_Use], meanings: Records[Meaning], events: Events, start: int) -> None:
    """Fetch into the host's own caches what some rows will need. With nothing else to do, their misses overlap."""
    for row in range(start, min(start + _ROWS_AHEAD, len(events.stream))):
        meaning, stride, mask = meanings[events.request[row]], events.stride[row], events.mask[row]
        left = signed(mask) if meaning.accesses and not meaning.shared else 0
        while left:
            addr = signed(lane_address(events.addr[row], stride, mask, lowest_bit(unsigned(left))))
            left = left & (left - 1) if abs(stride) > LINE // 4 else 0
            page = likely(pages, 0, page_of(addr))
            prefetch_whole(pages.items, page)
            prefetch_whole(uses, page * LINES + ((addr >> LINE_BITS) & (LINES - 1)))


@inlined
def _flag_bits(meaning: Meaning) -> int:
    return (_SIGNAL if meaning.signals else 0) | (_OBSERVER if meaning.observes else 0)


@inlined
def _note(
    use: _Use,
    layout: Layout,
    meaning: Meaning,
    kinds: int,
    at: Place,
    thread: int,
    count: int,
    addr: int,
    origin: int,
    bits: int,
) -> int:
    """All that the line has seen, once `count` lanes from `thread` on have touched the bytes in `bits`."""
    size, phase = min(meaning.size, LINE + 1), 0 if meaning.shared else at.phase
    if phase < use.phase:
        return _ANYTHING  # the rows go back to an earlier launch, whose uses are forgotten
    if phase > use.phase or use.touched == 0:
        use.touched = use.written = use.seen = use.needed = 0
        use.phase, use.thread, use.origin, use.size, use.level = phase, thread, origin, size, meaning.level
    seen = use.seen | kinds
    if use.thread != thread or count > 1:
        seen |= _THREADS
    if (use.thread ^ thread) >= layout.span:
        seen |= _MAPPINGS
        if not meaning.shared:
            use.needed = max(use.needed, level_between(layout, at.block, use.thread))
    if use.origin != origin or use.size != size or size > LINE:
        seen |= _MAPPINGS
    use.level = min(use.level, meaning.level)
    if not meaning.strong or use.size != size or (addr | size) & (size - 1) or use.level < use.needed:
        seen |= _UNMATCHED
    if bits & (use.touched if meaning.writes else use.written):
        seen |= _OVERLAP
    if meaning.writes:
        use.written |= bits
    use.touched, use.seen = use.touched | bits, seen
    return seen
