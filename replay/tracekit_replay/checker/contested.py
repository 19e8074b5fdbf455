"""The first pass, in any order: which lines could hold a race, which hold flags, and which writes are waited for.

It may keep a line that turns out harmless, and never drops one that is not. Shared memory is judged between one block
barrier and the next, with all blocks of a kernel laid over each other.
"""

from typing import Any, NamedTuple

import numpy as np

from tracekit_replay.bits import count_bits, lowest_bit
from tracekit_replay.checker.layout import SAME_BLOCK, Layout, nearness, scope_for
from tracekit_replay.checker.table import SLOT, Table, add, new_table, wide
from tracekit_replay.jit import compiled, inlined
from tracekit_replay.lanes import lane_address
from tracekit_replay.program import Program
from tracekit_replay.progress import stage
from tracekit_schemas.events import Array, Events
from tracekit_schemas.vocabulary import Op

LINE_BITS, PAGE_BITS = 6, 10
LINE, LINES = 1 << LINE_BITS, 1 << (PAGE_BITS - LINE_BITS)

# A page's `count` has a bit for each line that is contested, and above those one for each that holds a flag.
CONTESTED, SIGNALLED = 1, 1 << LINES
# What a line has seen in the current phase.
_OVERLAP, _THREADS, _MAPPINGS, _UNMATCHED, _SIGNAL, _OBSERVER = (1 << bit for bit in range(6))
_CONFLICT, _HANDOVER = _OVERLAP | _THREADS | _MAPPINGS, _THREADS | _MAPPINGS | _SIGNAL | _OBSERVER
_WAIT, _BARRIER = int(Op.WAIT), int(Op.BARRIER)
_INTERVALS = 840  # told apart; it has many divisors, so that a loop's intervals fall on their like
_NO_ORIGIN = 1 << 14

_USE = np.dtype(
    [
        ("touched", "i8"),  # this and `written` have a bit for each byte
        ("written", "i8"),
        ("phase", "i4"),
        ("thread", "i4"),  # this and the next two are of the first access
        ("origin", "i2"),  # where its lane 0 would be: one warp, size and origin give each byte to one lane
        ("size", "i2"),
        ("seen", "u1"),
        ("scope", "i1"),  # the narrowest asked for
        ("needed", "i1"),  # the narrowest that holds all its threads
    ],
    align=True,
)


# Of a stream: every lane that it uses, its block barriers, and whether it used shared memory since the last.
_TALLY = np.dtype([("lanes", "u8"), ("barriers", "i8"), ("unfenced", "?")], align=True)


class Survey(NamedTuple):
    pages: Table
    names: Table  # each address that is waited on, and under its negated slot each write that is, with its waiters
    handovers: Array  # by phase: the bits of _SIGNAL and _OBSERVER that passed between threads
    tallies: Array  # by stream
    irregular: Array  # by block: all its shared memory is contested, as barriers do not divide its uses

    @property
    def contests(self) -> bool:
        return bool((self.pages.slots["count"] % SIGNALLED).any() or self.irregular.any())

    @property
    def hands_over(self) -> Array:
        return np.asarray(self.handovers == _SIGNAL | _OBSERVER)


def survey(program: Program, layout: Layout, meanings: Array, budget: int) -> Survey:
    """Its `pages` are those with a contested line or a flag. Past the budget it raises MemoryError."""
    capacity = budget // (LINES * _USE.itemsize + SLOT.itemsize)
    found = Survey(
        new_table(capacity, program.rows),
        new_table(budget // SLOT.itemsize, program.rows),
        np.zeros(len(program.launches), np.uint8),
        np.zeros(len(layout.streams), _TALLY),
        np.zeros(len(layout.ranges), bool),
    )
    uses = np.zeros((capacity + 1) * LINES, _USE)
    with stage("looking for shared data", program.rows) as advance:
        for events in program.batches():
            _note_rows(found, uses, layout, meanings, events)
            if found.pages.pool["full"] or found.names.pool["full"]:
                raise MemoryError
            advance(events.rows)
    # A warp that ends early takes no part in the later barriers of its block.
    blocks, barriers = layout.streams["block"], np.zeros(len(layout.ranges), np.int64)
    np.maximum.at(barriers, blocks, found.tallies["barriers"])
    found.irregular[blocks[found.tallies["unfenced"] & (found.tallies["barriers"] < barriers[blocks])]] = True
    slots = found.pages.slots[: found.pages.used]
    return found._replace(pages=found.pages._replace(slots=slots[slots["count"] != 0]))


@inlined
def space_of(stream: Any, meaning: Any) -> int:
    """Addresses mean something only within a process, or in shared memory a block."""
    return wide(2 * stream.block + 1 if meaning.shared else 2 * stream.process)


@inlined
def interval_of(stream: Any, barriers: int) -> int:
    """The space under which this pass keeps a stream's shared memory after so many block barriers."""
    return wide(-1 - (stream.kernel & 0xFFFFF) * _INTERVALS - barriers % _INTERVALS)


@inlined
def address_of(addr: Any, stride: int, mask: Any, lane: int) -> int:
    """Signed, like every address in the checker."""
    return wide(lane_address(addr, stride, mask, lane))


@inlined
def page_of(addr: int) -> int:
    return wide(np.uint64(addr) >> np.uint64(PAGE_BITS))


@compiled
def _note_rows(found: Survey, uses: Array, layout: Layout, meanings: Array, events: Events) -> None:
    page, page_key, page_space = 0, -1, 0
    for row in range(len(events.stream)):
        meaning, stream, mask = meanings[events.request[row]], layout.streams[events.stream[row]], events.mask[row]
        tally = found.tallies[events.stream[row]]
        tally.lanes |= mask
        if meaning.op == _BARRIER and events.value[row] == 0:
            tally.barriers, tally.unfenced = tally.barriers + 1, False
        if not meaning.accesses:
            continue
        space, stride, first = space_of(stream, meaning), events.stride[row], wide(stream.first)
        if meaning.shared:
            found.handovers[stream.phase] |= _SIGNAL * meaning.signals | _OBSERVER * meaning.observes
            # A wait counts the writes of its flag through all intervals.
            found.irregular[stream.block] |= meaning.op == _WAIT
            space, first = interval_of(stream, tally.barriers), first - layout.ranges[stream.block, SAME_BLOCK, 0]
            tally.unfenced = True
        # Neighbouring lanes that cover neighbouring bytes go as one.
        run, count = mask >> np.uint64(lowest_bit(mask)), 1
        if stride == meaning.size and not run & (run + np.uint64(1)) and meaning.op != _WAIT:
            count = count_bits(mask)
        left = wide(mask)
        while left:
            lane = lowest_bit(np.uint64(left))
            left = left & (left - 1) if count == 1 else 0
            addr = address_of(events.addr[row], stride, mask, lane)
            if meaning.op == _WAIT:
                awaited = add(found.names, -add(found.names, space_of(stream, meaning), addr), wide(events.value[row]))
                found.names.slots[awaited].count += 1
            at, rest = addr, count * meaning.size
            while rest:
                if page_of(at) != page_key or space != page_space:
                    page, page_key, page_space = add(found.pages, space, page_of(at)), page_of(at), space
                offset, line = at & (LINE - 1), (at >> LINE_BITS) & (LINES - 1)
                length = min(rest, LINE - offset)
                use, touched = uses[page * LINES + line], ((2 << (length - 1)) - 1) << offset
                origin = addr - lane * meaning.size - (at - offset) if meaning.size <= LINE else _NO_ORIGIN
                kept = _note(use, layout, meaning, stream, first + lane, count, addr, origin, touched)
                found.pages.slots[page].count |= kept << line
                if kept & SIGNALLED:
                    found.handovers[stream.phase] = _SIGNAL | _OBSERVER
                at, rest = at + length, rest - length


@inlined
def _note(
    use: Any, layout: Layout, meaning: Any, stream: Any, thread: int, count: int, addr: int, origin: int, touched: int
) -> int:
    size, phase = min(meaning.size, LINE + 1), 0 if meaning.shared else stream.phase
    if phase < use.phase:
        return CONTESTED | SIGNALLED  # the rows go back to an earlier launch, whose uses are forgotten
    if phase > use.phase or use.touched == 0:
        use.touched = use.written = use.seen = use.needed = 0
        use.phase, use.thread, use.origin, use.size = phase, thread, origin, size
        use.scope = meaning.scope
    seen = use.seen | _SIGNAL * meaning.signals | _OBSERVER * meaning.observes
    if use.thread != thread or count > 1:
        seen |= _THREADS
    if (use.thread ^ thread) >= layout.span:
        seen |= _MAPPINGS
        if not meaning.shared:
            use.needed = max(use.needed, scope_for(nearness(layout.ranges, stream.block, use.thread)))
    if use.origin != origin or use.size != size or size > LINE:
        seen |= _MAPPINGS
    use.scope = min(use.scope, meaning.scope)
    if not meaning.strong or use.size != size or (addr | size) & (size - 1) or use.scope < use.needed:
        seen |= _UNMATCHED
    if touched & (use.touched if meaning.writes else use.written):
        seen |= _OVERLAP
    use.touched |= touched
    use.written |= touched * meaning.writes
    use.seen = seen
    contested = seen & _CONFLICT == _CONFLICT and seen & _UNMATCHED != 0
    return wide(CONTESTED * contested | SIGNALLED * (seen & _HANDOVER == _HANDOVER))
